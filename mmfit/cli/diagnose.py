"""mmfit diagnose"""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.table import Table

from mmfit.arguments import make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import print_error, print_json, working
from mmfit.core.errors import MMFitError
from mmfit.diagnose.diagnosis import Diagnosis
from mmfit.diagnose.input_file import diagnose_file
from mmfit.diagnose.request import Request
from mmfit.report import SCHEMA
from mmfit.report.terminal import Printer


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
    # The job died on another machine as often as on this one.
    target = options.make(make_target, local=False)
    workload = options.make(make_workload)
    with working(given['python']) as (workers, progress):
        request = Request(
            path=None if file == '-' else Path(file).expanduser(),
            target=target,
            gpus=given['gpus'],
            workload=workload,
            output=None if output is None else Path(output).expanduser(),
            force=force,
            workers=workers,
            progress=progress,
        )
        diagnosis = diagnose_file(request)
    if as_json:
        print_json(_document(diagnosis))
    else:
        _print(diagnosis)
    if diagnosis.error:
        print_error(MMFitError(diagnosis.error))
    sys.exit(2 if diagnosis.error else int(diagnosis.nothing_fits))


def _document(diagnosis: Diagnosis) -> dict[str, Any]:
    keys = ('cause', 'summary', 'evidence', 'advice', 'output', 'card', 'gpus', 'torch', 'memory')
    fields = {**asdict(diagnosis), 'output': diagnosis.output and str(diagnosis.output)}
    error = {'error': diagnosis.error} if diagnosis.error else {}
    return {'schema': SCHEMA, **{key: fields[key] for key in keys}, **error}


def _print(diagnosis: Diagnosis) -> None:
    out = Printer()
    colour = 'green' if diagnosis.cause == 'none' else 'red'
    out.line(f'{diagnosis.cause}: {diagnosis.summary}', f'bold {colour}')
    out.items('Evidence', diagnosis.evidence, bullet='')
    if diagnosis.card:
        count = f'{diagnosis.gpus} x ' if diagnosis.gpus else ''
        torch = f', torch {diagnosis.torch}' if diagnosis.torch else ''
        unnamed = not count and diagnosis.card.partition(' ')[2] in ('MiB', 'GiB')  # only a size
        out.line(f'\nIt ran on {count}{"a card of " * unnamed}{diagnosis.card}{torch}.')
    if diagnosis.memory:
        table = Table('Allocated MiB', box=None, pad_edge=False)
        table.add_column('Logged', justify='right')
        table.add_column('Estimated', justify='right')
        for row in diagnosis.memory:
            figures = (str(mib or '-') for mib in (row.logged_mib, row.estimated_mib))
            table.add_row('training' if row.phase == 'train' else 'validation', *figures)
        out.console.print('', table)
    out.items('Advice', diagnosis.advice)
    if diagnosis.output:
        out.heading(f'Wrote {diagnosis.output}')
