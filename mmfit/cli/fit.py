"""mmfit fit"""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from mmfit.api import load_job
from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import print_json, working
from mmfit.cli.page_file import page_path, write_page
from mmfit.core.results import LARGEST_BATCH, FitResult
from mmfit.levers.catalogue import LEVERS
from mmfit.planner.fit import fit_config
from mmfit.report.batch_curve import trace_batches
from mmfit.report.document import fit_document
from mmfit.report.other_cards import suggested_cards
from mmfit.report.page import fit_page
from mmfit.report.terminal import print_fit


@click.command(cls=options.WorkloadCommand, epilog=f'Levers: {", ".join(LEVERS)}.')
@click.argument('config')
@options.target_options
@options.workload_options
@options.testing_options
@click.option(
    '--batch',
    type=lambda word: word if word == LARGEST_BATCH else click.INT(word),
    metavar='N|max',
    help='Use exactly this batch per GPU, or the largest that fits.',
)
@click.option('--fastest', is_flag=True, help='Search for speed, also if the config fits.')
@click.option('--base-batch', type=int, metavar='N', help="The recipe's total batch.")
@click.option('--with', 'with_levers', multiple=True, metavar='LEVER', help='Force a lever.')
@click.option('--without', 'without_levers', multiple=True, metavar='LEVER', help='Forbid a lever.')
@click.option('--keep-recipe', is_flag=True, help='Forbid the levers that change results.')
@click.option('--hook', is_flag=True, help='Add MMFitHook to the child config.')
@click.option('--allow-tight', is_flag=True, help='Write the closest plan if it may fit.')
@click.option('-o', '--output', metavar='FILE', help='The child config. Default: beside CONFIG.')
@click.option('--force', is_flag=True, help='Overwrite existing output files.')
@click.option('--dry-run', is_flag=True, help='Show the child config instead of writing it.')
@options.python_option
@options.html_option
@options.verbose_option
@options.json_option
def fit(config: str, html: str | None, force: bool, as_json: bool, **given: Any) -> None:
    """Write a child of CONFIG that fits the card and trains the same recipe.

    CONFIG itself is never changed. Exits 1 when nothing fits.
    """
    target = options.make(make_target, needs_card=True)
    workload = options.make(make_workload)
    levers = options.make(make_fit_options)
    output = None if given['output'] is None else Path(given['output']).expanduser()
    page = None if html is None else page_path(html, force)
    with working(given['python']) as (workers, progress):
        loaded, estimator = load_job(
            workers, config, given['cfg_options'], target, workload, progress
        )
        result = fit_config(
            loaded,
            estimator,
            levers,
            output=output,
            force=force,
            dry_run=given['dry_run'],
            new_run=True,
        )
        result = _named_as_typed(result, config)
        following = _next_command(config, result)
        if page:
            curve = trace_batches(result.fitted, estimator, target.card)
            write_page(page, fit_page(loaded, result, curve, following))
            progress.notify(f'Wrote {html}')
    if as_json:
        print_json(fit_document(result))
    else:
        print_fit(result, following, given['verbose'])
    sys.exit(0 if result.usable else 1)


def _named_as_typed(result: FitResult, config: str) -> FitResult:
    output = result.output
    if output and not os.path.isabs(config) and Path.cwd() in output.parents:
        output = output.relative_to(Path.cwd())
    return replace(
        result,
        before=replace(result.before, config=config),
        after=replace(result.after, config=str(output or config)),
        output=output,
    )


def _next_command(config: str, result: FitResult) -> str:
    if result.usable:
        unwritten = result.text and not result.output
        return options.command_line('fit', config, dry_run=False) if unwritten else result.launch
    if result.after.verdict == 'tight':
        return options.command_line('fit', config, allow_tight=True)
    larger = suggested_cards(result.after)
    if 'host' in result.after.overflows or not larger:
        return ''
    return options.command_line('fit', config, gpu=larger[0].key, memory=None)
