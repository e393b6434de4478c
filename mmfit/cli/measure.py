"""mmfit measure"""

from __future__ import annotations

import logging
import sys
from typing import Any

import click

from mmfit.arguments import make_workload
from mmfit.cli import options
from mmfit.cli.output import print_json, working
from mmfit.config.header import with_recorded_workload
from mmfit.core.errors import MMFitError
from mmfit.estimation.card_records import record_context
from mmfit.estimation.context import context_allowance
from mmfit.estimation.local_gpu import memory_in_use_mib
from mmfit.measuring import Comparison, compare, context_mib
from mmfit.report import SCHEMA
from mmfit.report.escaping import printable

_IDLE_MIB = 64  # a card with no process on it still shows a few MiB in use


@click.command(cls=options.WorkloadCommand)
@click.argument('config')
@options.workload_options
@click.option('--no-record', is_flag=True, help='Keep nothing for later estimates.')
@options.python_option
@options.json_option
def measure(no_record: bool, as_json: bool, **given: Any) -> None:
    """Run CONFIG's worst batch on this machine's GPU, and print the real peak beside the estimate.

    Run it in the environment that you train in. It needs no dataset and no weights. The size of
    the CUDA context is recorded, and later estimates for this card and torch use it.
    """
    others_mib = memory_in_use_mib()  # before this process has a context
    found = run_comparison(**given)
    target = found.estimate.target
    allowance, measured, path = context_allowance(target), None, None
    if others_mib > _IDLE_MIB:
        note = (
            f'The CUDA context was not measured, as other processes hold {others_mib} MiB. '
            'To record it, make only an idle card visible.'
        )
    else:
        measured = context_mib()
        note = f'The CUDA context took {measured} MiB; the allowance is {allowance} MiB.'
    if measured and not no_record:
        try:
            path = str(record_context(target, measured))
            note += f'\nRecorded in {path}'
        except (OSError, MMFitError) as error:  # the figures are still worth printing
            note += f'\nIt was not recorded: {getattr(error, "cause", error)}'
    if as_json:
        context = {'allowance_mib': allowance, 'measured_mib': measured, 'record': path}
        print_json({'schema': SCHEMA, **peaks_document(found), 'context': context})
    else:
        click.echo(peaks_table(found))
    click.echo(printable(note, sys.stdout), err=as_json)


def run_comparison(
    config: str, cfg_options: tuple[str, ...], python: str | None, **workload: Any
) -> Comparison:
    given = make_workload(**workload)
    logging.disable(logging.WARNING)  # optimizer constructors log a line for each parameter
    try:
        with working(python) as (workers, progress):
            loaded = workers.load(config, cfg_options)
            return compare(loaded, with_recorded_workload(given, loaded.path), workers, progress)
    finally:
        logging.disable(logging.NOTSET)


def peaks_document(found: Comparison) -> dict[str, Any]:
    phases: dict[str, Any] = {
        phase: {'estimated_mib': found.estimate.phases[phase].allocated_mib, 'measured_mib': mib}
        for phase, mib in found.allocated_mib.items()
    }
    return {'gpu': found.gpu, 'torch': found.torch, **phases}


def peaks_table(found: Comparison) -> str:
    lines = [
        f'Peak allocated memory on {found.gpu}, torch {found.torch}',
        f'{"":6}{"estimated":>12}{"measured":>15}{"error":>9}',
    ]
    for phase, real in found.allocated_mib.items():
        estimated = found.estimate.phases[phase].allocated_mib
        measured = 'out of memory' if real is None else f'{real} MiB'
        error = f'{estimated / real - 1:+.1%}' if real else ''
        lines.append(f'{phase:6}{f"{estimated} MiB":>12}{measured:>15}{error:>9}'.rstrip())
    return '\n'.join(lines)
