"""Run a config's worst batches on this machine's GPU, with the hook's trial steps.

Unlike the other commands' work, this happens in the caller's process: the user's own torch, model
code and compiled ops are what is being measured.
"""

from __future__ import annotations

import copy
import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any, Callable

from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Phase, Workload
from mmfit.core.results import Estimate
from mmfit.estimation.cards import catalogued
from mmfit.estimation.estimator import Estimator
from mmfit.packages import package_of
from mmfit.stacks import Workers


@dataclass(frozen=True)
class Comparison:
    gpu: str  # as the driver names it
    torch: str
    estimate: Estimate
    allocated_mib: dict[Phase, int | None]  # None where the card ran out


def compare(
    config: LoadedConfig, workload: Workload, workers: Workers, progress: Callable[[str], None]
) -> Comparison:
    _import_model_code(config, workload)
    import torch

    from mmfit.hooks.memory import Budget, memory_of
    from mmfit.hooks.trial import measure
    from mmfit.runtime.patching import one_rank
    from mmfit.runtime.steps import steps_for

    progress('Building the model')
    cfg, dialect = to_native(config.tree, config.generation), dialect_for(config)
    generation = steps_for(config.generation)
    generation.enter_scope(config)
    # `init_weights`, which would download, is left out.
    with one_rank():
        model = generation.without_sync_bn(generation.build_model(cfg, package_of(config)))
    memory = memory_of(model.to('cuda' if torch.cuda.is_available() else 'cpu'))
    if memory is None:
        raise MMFitError('torch sees no GPU here.', 'Run this on the machine that you train on.')
    target = Budget(catalogued(memory.card())).target(gpus=1)
    estimator = Estimator(workers, target, workload, progress)
    estimate = estimator.estimate(config, break_even=False, with_test=False)

    steps = generation(model, config, dialect.settings())
    steps.prepare_model()
    steps.build_optimizer(cfg)
    torch.backends.cudnn.benchmark = steps.settings.cudnn_benchmark
    averages = [copy.deepcopy(model.state_dict()) for _ in range(dialect.ema_copies())]
    peaks = measure(steps, workload, memory, progress=progress)
    del averages  # held until here, as an EMA hook would hold them
    allocated = {
        phase: None if peak.out_of_memory else peak.allocated_mib for phase, peak in peaks.items()
    }
    return Comparison(memory.card().name, str(torch.__version__), estimate, allocated)


def context_mib() -> int:
    """All that is taken on the card outside torch's allocator, by this process or any other."""
    import torch

    from mmfit.hooks.memory import CudaMemory

    device = torch.device('cuda', torch.cuda.current_device())
    _load_common_kernels(device)
    memory = CudaMemory(device)
    return memory.card().memory_mib - memory.capacity()


def _import_model_code(config: LoadedConfig, workload: Workload) -> None:
    sys.path.insert(0, os.getcwd())  # a fork's own folders, as dist_train.sh arranges
    modules = [f'{config.package}.models', f'{config.package}.datasets', *workload.imports]
    for module in ('torch', *modules, *dialect_for(config).custom_imports()):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise MMFitError(
                f'{module} cannot be imported: {error}',
                'Run this in the environment that you train in, from the folder you train from.',
            ) from error


def _load_common_kernels(device: Any) -> None:
    """A kernel joins the context when it is first used, and the record is for other models too."""
    import torch
    from torch import nn

    for dtype in (torch.float32, torch.float16):
        convolutions = nn.Sequential(
            nn.Conv2d(64, 64, 3, padding=1),
            nn.BatchNorm2d(64),
            nn.Conv2d(64, 64, 7, padding=3, groups=64),
            nn.GroupNorm(8, 64),
            nn.ConvTranspose2d(64, 64, 2, stride=2),
            nn.Upsample(size=16, mode='bilinear', align_corners=False),
        )
        attention = nn.TransformerEncoderLayer(64, 2, 128, activation='gelu')
        images = torch.ones(2, 64, 16, 16, device=device, dtype=dtype)
        tokens = convolutions.to(images)(images).flatten(2).permute(2, 0, 1)
        scores = attention.to(images)(tokens).flatten()
        (scores.sort()[0].sum() + scores.topk(8)[0].sum()).backward()
    torch.cuda.synchronize(device)
