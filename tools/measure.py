"""Run a config's worst batch on this machine's GPU, and print the real peak beside the estimate.

    python tools/measure.py CONFIG [--cfg-options K=V ...] [--import MODULE] [--json]

Run it in the environment that you train in. It needs no dataset and no weights.
"""

from __future__ import annotations

import copy
import importlib
import json
import logging
import os
import sys
from typing import Any

import click

from mmfit.arguments import make_workload
from mmfit.cli import options
from mmfit.cli.output import as_error, print_error, working
from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Workload
from mmfit.core.tree import type_name
from mmfit.estimation.estimator import Estimator
from mmfit.packages import package_of
from mmfit.stacks import Workers


@click.command(cls=options.WorkloadCommand, help=__doc__)
@click.argument('config')
@options.workload_options
@options.python_option
@options.json_option
def main(
    config: str, cfg_options: tuple[str, ...], python: str | None, as_json: bool, **workload: Any
) -> None:
    logging.disable(logging.WARNING)  # optimizer constructors log a line for each parameter
    try:
        with working(python) as (workers, _):
            report = compare(workers.load(config, cfg_options), make_workload(**workload), workers)
    except Exception as failure:
        print_error(as_error(failure))
        sys.exit(2)
    click.echo(json.dumps(report, indent=2) if as_json else table(report))


def compare(config: LoadedConfig, workload: Workload, workers: Workers) -> dict[str, Any]:
    import torch

    _import_model_code(config, workload)
    from mmfit.hooks.memory import Budget, memory_of
    from mmfit.hooks.trial import measure
    from mmfit.runtime.steps import steps_for

    cfg, dialect = to_native(config.tree, config.generation), dialect_for(config)
    generation = steps_for(config.generation)
    generation.enter_scope(config)
    # `init_weights`, which would download, is left out.
    model = generation.without_sync_bn(generation.build_model(cfg, package_of(config)))
    memory = memory_of(model.to('cuda' if torch.cuda.is_available() else 'cpu'))
    if memory is None:
        raise MMFitError('torch sees no GPU here.', 'Run this on the machine that you train on.')
    estimate = Estimator(workers, Budget(memory.card()).target(gpus=1), workload).estimate(config)

    steps = generation(model, config, dialect.settings())
    steps.prepare_model()
    steps.build_optimizer(cfg)
    torch.backends.cudnn.benchmark = steps.settings.cudnn_benchmark
    ema_hooks = [hook for _, hook in dialect.hooks() if type_name(hook).endswith('EMAHook')]
    averages = [copy.deepcopy(model.state_dict()) for _ in ema_hooks]
    measured = measure(steps, workload, memory)
    del averages  # held until here, as an EMA hook would hold them
    report: dict[str, Any] = {'gpu': memory.card().name, 'torch': torch.__version__}
    for phase, found in measured.items():
        report[phase] = {
            'estimated_mib': getattr(estimate, phase).allocated_mib,
            'measured_mib': None if found.out_of_memory else found.allocated_mib,
        }
    return report


def table(report: dict[str, Any]) -> str:
    lines = [
        f'Peak allocated memory on {report["gpu"]}, torch {report["torch"]}',
        f'{"":6}{"estimated":>12}{"measured":>15}{"error":>9}',
    ]
    for phase in ('train', 'val'):
        if phase in report:
            estimated, real = report[phase]['estimated_mib'], report[phase]['measured_mib']
            measured = 'out of memory' if real is None else f'{real} MiB'
            error = f'{estimated / real - 1:+.1%}' if real else ''
            lines.append(f'{phase:6}{f"{estimated} MiB":>12}{measured:>15}{error:>9}'.rstrip())
    return '\n'.join(lines)


def _import_model_code(config: LoadedConfig, workload: Workload) -> None:
    sys.path.insert(0, os.getcwd())  # a fork's own folders, as dist_train.sh arranges
    modules = [f'{config.package}.models', f'{config.package}.datasets', *workload.imports]
    for module in (*modules, *dialect_for(config).custom_imports()):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise MMFitError(
                f'{module} cannot be imported: {error}',
                'Run this in the environment that you train in, from the folder you train from.',
            ) from error


if __name__ == '__main__':
    main()
