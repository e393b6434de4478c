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
from mmfit.core.tree import lookup, type_name
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

_BUILDERS = {'mmdet': 'build_detector', 'mmseg': 'build_segmentor', 'mmcls': 'build_classifier'}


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
    from mmfit.hooks import device
    from mmfit.hooks.measure import measure_config
    from mmfit.hooks.run import Room

    cfg = to_native(config.tree, config.generation)
    model = _build_model(cfg, config).to('cuda' if torch.cuda.is_available() else 'cpu')
    memory = device.memory_of(model)
    if memory is None:
        raise MMFitError('torch sees no GPU here.', 'Run this on the machine that you train on.')
    estimate = Estimator(workers, Room(memory.card()).target(gpus=1), workload).estimate(config)

    torch.backends.cudnn.benchmark = dialect_for(config).settings().cudnn_benchmark
    averages = [copy.deepcopy(model.state_dict()) for _ in _ema_hooks(config)]
    measured = measure_config(config, workload, _build_steps(model, cfg, config), memory)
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
    custom = lookup(config.tree, 'custom_imports', 'imports') or []
    modules = [f'{config.package}.models', f'{config.package}.datasets', *workload.imports]
    for module in (*modules, *([custom] if isinstance(custom, str) else custom)):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise MMFitError(
                f'{module} cannot be imported: {error}',
                'Run this in the environment that you train in, from the folder you train from.',
            ) from error


def _build_model(cfg: Any, config: LoadedConfig) -> Any:
    """As a run on one GPU builds it. `init_weights`, which would download, is left out."""
    if config.generation == 'mmcv1':
        from mmcv.cnn.utils.sync_bn import revert_sync_batchnorm

        build = getattr(sys.modules[f'{config.package}.models'], _BUILDERS[config.package])
        outer = {key: cfg[key] for key in ('train_cfg', 'test_cfg') if cfg.get(key)}
        return revert_sync_batchnorm(build(cfg.model, **outer))

    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    init_default_scope(cfg.get('default_scope') or config.package)
    if cfg.get('data_preprocessor') is not None:
        cfg.model.setdefault('data_preprocessor', cfg.data_preprocessor)
    return revert_sync_batchnorm(MODELS.build(cfg.model))


def _build_steps(model: Any, cfg: Any, config: LoadedConfig) -> Any:
    from mmfit.hooks.steps import EngineSteps, LegacySteps

    if config.generation == 'mmcv1':
        from mmcv.runner import build_optimizer, wrap_fp16_model

        core = importlib.import_module(f'{config.package}.core')  # has its own constructors
        optimizer = getattr(core, 'build_optimizer', build_optimizer)(model, cfg.optimizer)
        if dialect_for(config).settings().amp:
            wrap_fp16_model(model)
        return LegacySteps(model, optimizer)

    from mmengine.logging import MessageHub
    from mmengine.optim import build_optim_wrapper

    if cfg.get('activation_checkpointing'):
        from mmengine.runner.activation_checkpointing import turn_on_activation_checkpointing

        turn_on_activation_checkpointing(model, cfg.activation_checkpointing)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    return EngineSteps(model, wrapper, MessageHub.get_current_instance())


def _ema_hooks(config: LoadedConfig) -> list[Any]:
    hooks = config.tree.get('custom_hooks') or ()
    return [hook for hook in hooks if type_name(hook).endswith('EMAHook')]


if __name__ == '__main__':
    main()
