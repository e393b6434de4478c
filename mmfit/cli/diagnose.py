"""mmfit diagnose"""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mmfit.arguments import make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import print_error, print_json, working
from mmfit.core.errors import MMFitError
from mmfit.diagnose.finding import Diagnosis
from mmfit.report.text import printable


@click.command()
@click.argument('file')
@options.target_options
@options.data_options
@click.option(
    '--import',
    'imports',
    multiple=True,
    metavar='MODULE',
    help="Import a fork's models. Nothing that a log names is imported.",
)
@click.option('-o', '--output', metavar='FILE', help='Write a config with the cause mended.')
@click.option('--force', is_flag=True, help='Overwrite an existing output file.')
@options.python_option
@options.json_option
def diagnose(file: str, output: str | None, force: bool, as_json: bool, **given: Any) -> None:
    """Name the cause of a crash from its log, slurm's output or a traceback (- reads a pipe).

    Given a training config instead, of any trainer, it lists the batch sizes and flags one that
    was forgotten.
    """
    from mmfit.diagnose.reading import diagnose_file
    from mmfit.diagnose.request import Request

    # The job died on another machine as often as on this one.
    target = make_target(*(given[name] for name in options.TARGET), local=False)
    workload = make_workload(*(given[name] for name in options.WORKLOAD))
    with working(given['python']) as (workers, progress):
        request = Request(
            path=None if file == '-' else Path(file).expanduser(),
            target=target,
            gpus_given=given['gpus'] is not None,
            workload=workload,
            output=None if output is None else Path(output).expanduser(),
            force=force,
            progress=progress,
        )
        diagnosis = diagnose_file(request, workers)
    if as_json:
        print_json(_document(diagnosis))
    else:
        _print(diagnosis)
    if diagnosis.error:
        print_error(MMFitError(diagnosis.error))
    sys.exit(2 if diagnosis.error else int(diagnosis.nothing_fits))


def _document(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        'schema': 1,
        'cause': diagnosis.cause,
        'summary': diagnosis.summary,
        'evidence': diagnosis.evidence,
        'advice': diagnosis.advice,
        'output': str(diagnosis.output) if diagnosis.output else None,
        'card': diagnosis.card,
        'gpus': diagnosis.gpus,
        'torch': diagnosis.torch,
        'memory': [asdict(each) for each in diagnosis.memory],
        **({'error': diagnosis.error} if diagnosis.error else {}),
    }


def _print(diagnosis: Diagnosis) -> None:
    from rich.table import Table

    from mmfit.report.console import make_console

    console = make_console()

    def say(text: str, style: str = '') -> None:
        # The terminal wraps, so that a line from the log can still be searched for.
        console.print(printable(text, sys.stdout), style=style, soft_wrap=True)

    colour = 'green' if diagnosis.cause == 'none' else 'red'
    say(f'{diagnosis.cause}: {diagnosis.summary}', f'bold {colour}')
    if diagnosis.evidence:
        say('\nEvidence', 'bold')
    for line in diagnosis.evidence:
        say(f'  {line}')
    if diagnosis.card:
        count = f'{diagnosis.gpus} x ' if diagnosis.gpus else ''
        torch = f', torch {diagnosis.torch}' if diagnosis.torch else ''
        unnamed = not count and diagnosis.card.endswith('iB')  # only the error gave its size
        say(f'\nIt ran on {count}{"a card of " * unnamed}{diagnosis.card}{torch}.')
    if diagnosis.memory:
        table = Table('Allocated MiB', box=None, pad_edge=False)
        table.add_column('Logged', justify='right')
        table.add_column('Estimated', justify='right')
        for row in diagnosis.memory:
            figures = (str(mib or '-') for mib in (row.logged_mib, row.estimated_mib))
            table.add_row('training' if row.phase == 'train' else 'validation', *figures)
        console.print('', table)
    if diagnosis.advice:
        say('\nAdvice', 'bold')
    for line in diagnosis.advice:
        say(f'  - {line}')
    if diagnosis.output:
        say(f'\nWrote {diagnosis.output}', 'bold')
