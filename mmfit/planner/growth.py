"""Use the room that a card has left for a larger batch."""

from __future__ import annotations

import bisect
import math
from typing import Callable, Sequence

from mmfit.core.results import PhaseEstimate
from mmfit.levers.catalogue import named
from mmfit.packages import package_of
from mmfit.planner import forecast
from mmfit.planner.evaluation import Trials
from mmfit.planner.plan import Plan

_MOST_BATCH = 65_536  # where the dataset's length is not known
_CLOSE_ENOUGH = 1.01
_SURELY_TOO_LARGE = 1.03  # times the card, on a line through two traces
_GUESSES = 4  # after which the memory is taken to be no straight line
_FOR_THE_HOST = named(lambda lever: lever.relieves == 'host')


def largest_batch(trials: Trials, plan: Plan) -> int | None:
    """That trains with the levers of `plan`, whatever the recipe. None if not even the least."""
    original = trials.original
    images = original.estimator.traced_data(original.config, 'train').images
    most = max(images // original.before.target.gpus if images else _MOST_BATCH, plan.batch)
    sizes = range(trials.batches.least, most + 1)
    return _largest(trials, plan, sizes, lambda step: step.required_mib <= trials.card.memory_mib)


def grown(trials: Trials, plan: Plan) -> Plan:
    """`plan` with a larger batch in the place of accumulation, as far as it still clearly fits."""
    card, original = trials.card.memory_mib, trials.original
    if plan.batch != trials.batches.original or trials.wishes.ran_short:
        return plan
    data = original.estimator.traced_data(original.config, 'train')
    is_guess = package_of(original.config).task.counts_objects and data.objects_basis == 'assumed'
    if is_guess or plan.levers & _FOR_THE_HOST:
        return plan  # the room may be needed

    def fits(step: PhaseEstimate) -> bool:
        return step.verdict(card) == 'fits'

    step = trials.train(plan)
    batch = _largest(trials, plan, trials.batches.larger(), fits) if step and fits(step) else None
    larger = plan.at(batch or plan.batch)
    validation = trials.val_mib(larger)
    return larger if validation is not None and validation <= card else plan


def _largest(
    trials: Trials, plan: Plan, sizes: Sequence[int], fits: Callable[[PhaseEstimate], bool]
) -> int | None:
    """Of ascending `sizes`. Each trace is aimed at where those so far say that the card is full."""
    card, host = trials.card.memory_mib, trials.original.before.target.host_memory_mib
    steps = {plan.batch: trials.train(plan) or trials.original.before.training}
    low, high = -1, len(sizes)  # the last that fits, and the first that does not
    for turn in range(len(sizes)):
        if low + 1 == high or (0 <= low < high < len(sizes) and _are_close(sizes, low, high)):
            break
        if len(steps) > 1 and forecast.batch_at(_SURELY_TOO_LARGE * card, steps) < sizes[low + 1]:
            break
        aim = bisect.bisect(sizes, forecast.batch_at(card, steps)) - 1
        if turn >= _GUESSES and high < len(sizes):
            aim = (low + high) // 2
        elif low >= 0:
            aim = max(aim, bisect.bisect_left(sizes, math.floor(sizes[low] * _CLOSE_ENOUGH)))
        index = min(max(aim, low + 1), high - 1)
        tried = plan.at(sizes[index])
        step = trials.train(tried)
        if step:
            steps[tried.batch] = step
        if step and fits(step) and (host is None or trials.host_mib(tried) <= host):
            low = index
        else:
            high = index
    return sizes[low] if low >= 0 else None


def _are_close(sizes: Sequence[int], low: int, high: int) -> bool:
    return sizes[high] <= sizes[low] * _CLOSE_ENOUGH
