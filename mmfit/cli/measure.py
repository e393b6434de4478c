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
_LARGEST_CONTEXT_MIB = 2500  # public reports end at 1700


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
    if not as_json:
        click.echo(peaks_table(found))
    target = found.estimate.target
    allowance = context_allowance(target)
    context: dict[str, Any] = {'allowance_mib': allowance, 'measured_mib': None, 'record': None}
    notes = []
    try:  # whatever fails here, the peaks stand
        context['measured_mib'] = mib = _own_context_mib(others_mib)
        notes.append(f'The CUDA context took {mib} MiB; the allowance is {allowance} MiB.')
        if not no_record:
            context['record'] = str(record_context(target, mib))
            notes.append(f'Recorded in {context["record"]}')
    except (MMFitError, OSError, RuntimeError) as error:
        notes.append(f'The CUDA context was not recorded: {getattr(error, "cause", error)}')
    if as_json:
        print_json({'schema': SCHEMA, **peaks_document(found), 'context': context})
    click.echo(printable('\n'.join(notes), sys.stdout), err=as_json)


def _own_context_mib(others_mib: int | None) -> int:
    """CUDA counts every process, and a record of a neighbour's memory would spoil each estimate."""
    advice = 'Make only an idle card visible.'
    if others_mib is None:
        raise MMFitError('nvidia-smi does not say whether other processes use the card.')
    if others_mib > _IDLE_MIB:
        raise MMFitError(f'other processes hold {others_mib} MiB. {advice}')
    mib = context_mib()
    if mib > _LARGEST_CONTEXT_MIB:
        raise MMFitError(f'{mib} MiB are taken, so another process must have started. {advice}')
    return mib


def run_comparison(
    config: str, cfg_options: tuple[str, ...], python: str | None, **workload: Any
) -> Comparison:
    given = make_workload(**workload)
    logging.disable(logging.WARNING)  # optimizer constructors log a line for each parameter
    try:
        with working(python) as (workers, progress):
            loaded = workers.load(config, cfg_options)
            known = with_recorded_workload(given, loaded.files, loaded.overrides)
            return compare(loaded, known, workers, progress)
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
