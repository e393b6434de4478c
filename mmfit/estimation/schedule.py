"""The allocator events of a running job, built from one traced step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Sequence

from mmfit.core.results import TensorUse
from mmfit.estimation.trace import Trace
from mmfit.estimation.workspace import cublas_workspace, cudnn_workspace


@dataclass(frozen=True)
class Schedule:
    events: list[int]  # as in a trace, but an allocation can be made again once it is freed
    steady_from: int  # the event at which the iteration to report on, and to repeat, begins
    sizes: list[int]
    categories: list[str]
    origins: dict[int, TensorUse]
    optional: frozenset[int]  # workspaces: when one does not fit, cuDNN takes a slower algorithm
    training: Schedule | None = None  # for validation: what runs before it and between epochs
    strands_a_segment: bool = False  # whether a cached segment can be of no use, and yet be held


def training_schedule(
    trace: Trace, capability: tuple[int, int], torch: tuple[int, int]
) -> Schedule:
    """The first iteration, and a later one, which runs beside the optimizer's state."""
    step = trace.events[trace.step_start :]
    born = {event for event in step if event > 0}
    alive = {index + 1 for index in trace.survivors()} & born
    successors = defaultdict(list)
    for event in sorted(alive):
        successors[trace.sizes[event - 1], trace.categories[event - 1]].append(event)

    again, latest = [], 0
    for event in step:
        if event > 0:
            latest = event
            if event not in alive:
                again.append(event)
        elif -event in born:
            again.append(event)
        else:  # something from before the step, such as a gradient: now its successor goes
            waiting = successors[trace.sizes[-event - 1], trace.categories[-event - 1]]
            if waiting and waiting[-1] > latest:
                alive.remove(waiting[-1])
                again.append(-waiting.pop())
    handles = [cublas_workspace(capability, torch)] * 2 * trace.used_blas  # forward and backward
    residents = [(size, 'workspace') for size in handles]
    return _schedule(trace, residents, trace.events, again, capability)


def validation_schedule(
    training: Trace, trace: Trace, capability: tuple[int, int], torch: tuple[int, int]
) -> Schedule:
    """Validation runs in the training process, beside everything that training keeps."""
    residents = [
        (training.sizes[index], training.categories[index])
        for index in training.survivors()
        if training.categories[index] != 'parameters'
    ]
    residents += [(cublas_workspace(capability, torch), 'workspace')] * 2 * training.used_blas
    start, step = trace.events[: trace.step_start], trace.events[trace.step_start :]
    alone = _schedule(trace, residents, start, step, capability)
    # From torch 2.0 gradients are made anew in each step, wherever validation left room. And a
    # smaller image leaves segments that are too short for the next, but take its small tensors.
    gradients_move = torch >= (2, 0) and any(category == 'gradients' for _, category in residents)
    return replace(
        alone,
        training=training_schedule(training, capability, torch),
        strands_a_segment=gradients_move or trace.varying,
    )


def testing_schedule(
    trace: Trace, capability: tuple[int, int], torch: tuple[int, int], copies: Sequence[str]
) -> Schedule:
    """Testing has a process to itself. `copies` names each further copy of the weights."""
    weights = [trace.sizes[i] for i in trace.survivors() if trace.categories[i] == 'parameters']
    residents = [(size, category) for category in copies for size in weights]
    residents += [(cublas_workspace(capability, torch), 'workspace')] * trace.used_blas
    start, step = trace.events[: trace.step_start], trace.events[trace.step_start :]
    alone = _schedule(trace, residents, start, step, capability)
    return replace(alone, strands_a_segment=trace.varying)


def _schedule(
    trace: Trace,
    residents: list[tuple[int, str]],
    warm_up: list[int],
    steady: list[int],
    capability: tuple[int, int],
) -> Schedule:
    sizes = trace.sizes + [size for size, _ in residents]
    for index, call in trace.convolutions.items():
        sizes[index] = cudnn_workspace(call, capability)
    first = [*range(len(trace.sizes) + 1, len(sizes) + 1), *warm_up]
    first, steady = ([event for event in part if sizes[abs(event) - 1]] for part in (first, steady))
    return Schedule(
        events=first + steady,
        steady_from=len(first),
        sizes=sizes,
        categories=trace.categories + [category for _, category in residents],
        origins=trace.origins,
        optional=frozenset(trace.convolutions),
    )
