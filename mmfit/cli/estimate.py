"""mmfit estimate"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from mmfit.api import at_batch, load_job
from mmfit.arguments import make_batch, make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import print_json, working
from mmfit.cli.page_file import page_path, write_page
from mmfit.core.results import Estimate
from mmfit.estimation.cards import common_cards
from mmfit.report.batch_curve import trace_batches
from mmfit.report.document import estimate_document
from mmfit.report.other_cards import suggested_cards
from mmfit.report.page import estimate_page
from mmfit.report.terminal import print_estimate


@click.command(cls=options.WorkloadCommand)
@click.argument('config')
@options.target_options
@options.workload_options
@options.testing_options
@click.option('--batch', type=int, metavar='N', help="This batch per GPU, not the config's.")
@options.python_option
@options.html_option
@click.option('--force', is_flag=True, help='Let --html overwrite any file.')
@options.verbose_option
@options.json_option
def estimate(config: str, html: str | None, force: bool, as_json: bool, **given: Any) -> None:
    """Say how much memory CONFIG needs, and whether it fits the card.

    Needs no GPU, dataset or weights. A Python config is code, and is executed.
    """
    target = options.make(make_target)
    workload = options.make(make_workload)
    batch = options.make(make_batch)
    page = None if html is None else page_path(html, force)
    with working(given['python']) as (workers, progress):
        loaded, estimator = load_job(
            workers, config, given['cfg_options'], target, workload, progress
        )
        loaded = at_batch(loaded, batch, workload)
        result = replace(estimator.estimate(loaded), config=config)
        following = _next_command(config, result, batch)
        if page:
            curve = trace_batches(loaded, estimator, target.card)
            write_page(page, estimate_page(result, curve, following))
            progress.notify(f'Wrote {html}')
    if as_json:
        print_json(estimate_document(result))
    else:
        print_estimate(result, following, given['verbose'])


def _next_command(config: str, result: Estimate, batch: int | None) -> str:
    if result.target.card is None:
        card = (*suggested_cards(result), common_cards()[-1])[0]
        return options.command_line('fit', config, gpu=card.key, force=False, batch=None)
    if result.overflows and not result.unsupported:
        return options.command_line('fit', config, force=False, batch=None)
    if batch:
        return options.command_line('fit', config, force=False) if result.train else ''
    return options.command_line('check', config, force=False) if result.fits else ''
