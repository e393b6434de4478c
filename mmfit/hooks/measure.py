"""Run the worst batches for real and read the peaks. The hook and tools/measure.py share this."""

from __future__ import annotations

import gc
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

from mmfit.config import dialect_for
from mmfit.config.native import to_native
from mmfit.core.job import LoadedConfig, Phase, Settings, Workload
from mmfit.core.tree import walk
from mmfit.data import data_facts
from mmfit.hooks import ranks
from mmfit.hooks.device import CudaMemory
from mmfit.hooks.oom import exhausted
from mmfit.hooks.state import kept_rng, sandbox
from mmfit.hooks.steps import Steps
from mmfit.runtime.batches import largest_augments, worst_batches
from mmfit.runtime.trained_model import crowd


@dataclass(frozen=True)
class Measurement:
    allocated_mib: int  # after running out of memory, only how far the step got
    out_of_memory: bool = False


def measure_config(
    config: LoadedConfig,
    workload: Workload,
    steps: Steps,
    memory: CudaMemory,
    *,
    validates: bool = True,
    withhold_mib: int = 0,
) -> dict[Phase, Measurement]:
    """Each phase's peak on the worst batches of `config`, which `steps` was built from."""
    settings = dialect_for(config).settings()
    sizes: dict[Phase, int] = {'train': settings.train_batch}
    if validates and settings.val_batch:
        sizes['val'] = settings.val_batch
    batches = {}
    with kept_rng(), ranks.alone():
        for phase, size in sizes.items():
            cfg = to_native(config.tree, config.generation)
            facts = data_facts(config, phase, workload)
            worst = worst_batches(cfg, config.package, config.generation, phase, facts, size)
            batches[phase] = [batch.data for batch in worst]
    return measure(steps, batches, settings, memory, withhold_mib)


def measure(
    steps: Steps,
    batches: Mapping[Phase, Sequence[Any]],
    settings: Settings,
    memory: CudaMemory,
    withhold_mib: int = 0,
) -> dict[Phase, Measurement]:
    """Model, optimizer and RNG end as they began. The steps must do without `withhold_mib`."""
    found = {}
    try:
        with sandbox(*steps.state), ranks.alone(), largest_augments(steps.model):
            _as_if_trained(steps.model)
            # Validation follows training in the same sandbox, so it meets the optimizer's state.
            for phase, worst in batches.items():
                step = steps.train if phase == 'train' else steps.val
                tries = [_try(step, data, settings, memory, withhold_mib) for data in worst]
                found[phase] = max(tries, key=lambda one: (one.out_of_memory, one.allocated_mib))
    finally:
        gc.collect()
        memory.start_afresh()  # mmcv's logger never resets the peak, so ours would stay in its log
    return found


def _as_if_trained(model: Any) -> None:
    """An untrained detector samples few positives and keeps few boxes, so it would read low."""
    crowd(model)
    for module in model.modules():
        for _, node in walk(getattr(module, 'test_cfg', None)):
            # SOLO, known by its `filter_thr`, makes a mask for every score that passes, and only
            # then caps their number. No card would hold one for each cell and class.
            if node.get('score_thr') and 'filter_thr' not in node:
                node['score_thr'] = 0.0


def _try(
    step: Callable[[Any, Settings], None],
    data: Any,
    settings: Settings,
    memory: CudaMemory,
    withhold_mib: int,
) -> Measurement:
    gc.collect()
    memory.start_afresh()
    ballast = None
    try:
        ballast = memory.occupy(withhold_mib)
        step(data, settings)  # makes the optimizer's state, and lets cuDNN try its algorithms
        memory.start_afresh()
        step(data, settings)
        ran_out = False
    except RuntimeError as error:
        if exhausted(error) != 'gpu':
            raise
        ran_out = True
    _, peak = memory.read()
    return Measurement(round(peak - (0 if ballast is None else withhold_mib)), ran_out)
