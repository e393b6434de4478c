"""The `trace` question: the allocations of one phase's worst batches."""

from __future__ import annotations

import functools
import gc
import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Sequence

from mmfit.config.model_wrappers import wrapper_key
from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts, Generation, LoadedConfig, Phase, Settings
from mmfit.packages import package_of
from mmfit.worker import remarks
from mmfit.worker.framework import activate, import_package
from mmfit.worker.hollow import card_queries
from mmfit.worker.steps.failures import explained

if TYPE_CHECKING:
    from mmfit.runtime.batches import WorstBatch


def trace(
    config: LoadedConfig,
    imports: Sequence[str],
    phase: Phase,
    facts: dict[str, Any],
    settings: dict[str, Any],
    torch_version: tuple[int, int],
    capability: tuple[int, int],
    distributed: bool,
    last_batch: int = 0,
    lucky: bool = False,
    ranks: int = 1,
    typical: bool = False,
) -> list[dict[str, Any]]:
    """One trace for each batch that could be the worst. See `worst_batches`."""
    package, generation = config.package, config.generation
    remarks.begin(capability, torch_version)
    with explained(f'import {package}'):
        _import_once(package, generation)
        cfg, skipped = activate(config, imports)

    from mmfit.runtime.batches import largest_augments, worst_batches
    from mmfit.worker.hollow.mode import Platform
    from mmfit.worker.steps.building import build_model, quiet_logs
    from mmfit.worker.steps.other_ranks import gathering_from
    from mmfit.worker.steps.recording import (
        Job,
        record_training,
        record_training_step,
        record_validation,
    )

    platform = Platform(torch_version, capability, generation)
    job = Job(config, cfg, Settings(**settings), platform, distributed, ranks)
    training = phase == 'train'
    size = job.settings.train_batch if training else job.settings.val_batch or 1
    train = record_training_step if lucky else record_training  # a lower bound needs no hooks
    record, name = (train, 'training') if training else (record_validation, 'validation')

    def build() -> Any:
        with explained('build the model', skipped):
            return build_model(cfg, config)

    def find(model_error: ModelError | None = None) -> list[WorstBatch]:
        known = DataFacts(**facts)
        with explained(f'run the {name} pipeline', skipped):
            kind = (last_batch, lucky, model_error, typical)
            return worst_batches(cfg, package, generation, phase, known, size, None, *kind)

    def traced(batch: WorstBatch) -> dict[str, Any]:
        model = built.pop() if built else build()
        with explained(f'run a {name} step', skipped), largest_augments(model, typical):
            recorded = record(job, model, batch.data)
        remarks.add_to(recorded, model)
        recorded['warnings'] += skipped
        return _with_batch(recorded, batch, config)

    def all_traced(batches: list[WorstBatch]) -> list[dict[str, Any]]:
        traces: list[dict[str, Any]] = []
        for batch in batches:
            try:
                traces.append(traced(batch))
            except ModelError:
                if batch.if_refused is None:
                    raise
                for real in traces:
                    real['unfollowed'] += map(asdict, batch.if_refused)
        # Known only now: a batch may have been refused for the card's sake.
        return [{**each, 'for_any_card': not card_queries.capability_was_read} for each in traces]

    gathers = package_of(config).task.gathers_batches
    with quiet_logs(), warnings.catch_warnings(), gathering_from(ranks if gathers else 1):
        warnings.simplefilter('ignore')
        built = [build()]  # first, because a fault in the model matters more than one in the data
        batches = find()
        try:
            return all_traced(batches)
        except ModelError as error:
            if batches[0].surveyed:
                raise
            return all_traced(find(error))


def _with_batch(
    recorded: dict[str, Any], batch: WorstBatch, config: LoadedConfig
) -> dict[str, Any]:
    recorded['warnings'] += batch.warnings
    recorded['unfollowed'] += map(asdict, batch.unfollowed)
    wrapper = wrapper_key(config.tree) if config.generation == 'mmcv1' else ''
    wrapped = [f'The train script puts `model` inside `{wrapper}`.'] * bool(wrapper)
    recorded.update(
        assumptions=[*wrapped, *recorded['assumptions'], *batch.assumptions],
        sample_bytes=batch.sample_bytes,
        varying=batch.varying,
        has_objects=batch.has_objects,
        is_last=batch.is_last,
    )
    if batch.surveyed:
        recorded['surveyed'] = asdict(batch.surveyed)
    if batch.files:
        recorded['files'] = batch.files
    return recorded


@functools.lru_cache(maxsize=None)
def _import_once(package: str, generation: Generation) -> None:
    """Imports make a million objects that never die. Scanning them would only cost time."""
    gc.disable()
    try:
        import_package(package, generation)
    finally:
        gc.freeze()
        gc.enable()
