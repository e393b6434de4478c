"""The allocator events of a running job, built from one traced step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from mmfit.core.results import TensorUse
from mmfit.estimation.trace import Trace
from mmfit.estimation.workspace import cublas_workspace, cudnn_workspace


@dataclass(frozen=True)
class Schedule:
    events: list[int]  # as in a trace, but an allocation can be made again once it is freed
    steady_from: int  # the event at which the iteration to report on begins
    sizes: list[int]
    categories: list[str]
    origins: dict[int, TensorUse]
    optional: frozenset[int]  # workspaces: when one does not fit, cuDNN takes a slower algorithm


def training_schedule(
    trace: Trace, capability: tuple[int, int], torch: tuple[int, int]
) -> Schedule:
    """Two iterations: the second runs beside the optimizer state that the first created."""
    step = trace.events[trace.step_start :]
    born = {event for event in step if event > 0}
    alive = {index + 1 for index in trace.survivors()} & born
    successors = defaultdict(list)
    for event in sorted(alive):
        successors[trace.sizes[event - 1], trace.categories[event - 1]].append(event)

    again = []
    for event in step:
        if event > 0:
            if event not in alive:
                again.append(event)
        elif -event in born:
            again.append(event)
        else:  # something from before the step, such as a gradient: now its successor goes
            waiting = successors[trace.sizes[-event - 1], trace.categories[-event - 1]]
            if waiting and waiting[-1] in alive:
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
    return _schedule(trace, residents, start, step, capability)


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
