"""The card below which a phase cannot run, whatever cuDNN, the allocator and the driver do."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection

from mmfit.core.job import DataFacts, Phase
from mmfit.core.units import MIB
from mmfit.estimation.replay import find_peak
from mmfit.estimation.schedule import Schedule
from mmfit.estimation.trace import Trace

PER_BATCH = ('inputs', 'activations', 'backward', 'workspace')
_SURE_SHARE = 0.95  # of the traced peak, to allow for the trace's own error
# The first that the pipeline and the model take: where nothing resizes, files can be small tiles.
SMALL_SIDES = (32, 512)


def least_tensor_mib(schedule: Schedule, spared: Collection[str] = ()) -> int:
    """The peak without the workspaces that cuDNN can do without, nor the `spared` categories."""

    def needed(events: list[int]) -> list[int]:
        return [
            event
            for event in events
            if abs(event) - 1 not in schedule.optional
            and schedule.categories[abs(event) - 1] not in spared
        ]

    first = needed(schedule.events[: schedule.steady_from])
    events = first + needed(schedule.events[schedule.steady_from :])
    peak = find_peak(replace(schedule, events=events, steady_from=len(first)))
    return int(peak.allocated / MIB * _SURE_SHARE)


def kind_data(facts: DataFacts, small_side: int, crowded: bool) -> DataFacts:
    """The mildest dataset that agrees with what is known, with or without its `crowded` file."""
    sizes = facts.image_sizes
    if facts.size_basis == 'assumed':
        sizes = ((small_side, small_side),)
    elif facts.size_basis == 'bound':
        width, height = sizes[0]
        shrink = min(1, small_side / min(width, height))
        sizes = tuple(dict.fromkeys([sizes[0], (round(width * shrink), round(height * shrink))]))
    objects = facts.objects if crowded else min(facts.mild_objects, facts.objects)
    return replace(facts, image_sizes=sizes, objects=objects, run_samples=None)


def meets_its_worst(phase: Phase, batch_size: int, facts: DataFacts, worst: list[Trace]) -> bool:
    """Whether every run meets this worst batch, so that no milder one needs a trace."""
    if any(trace.has_objects for trace in worst):
        return False
    each_file_alone = phase == 'val' and batch_size == 1 and facts.size_basis == 'known'
    return each_file_alone or not any(trace.varying for trace in worst)
