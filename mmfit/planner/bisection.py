"""Search along levers whose options get steadily stronger."""

from __future__ import annotations

from typing import Callable, Sequence

from mmfit.planner.evaluation import Trials
from mmfit.planner.plan import Plan

# True or False for enough or not, and None where the plan cannot be used at all.
Enough = Callable[[Plan], 'bool | None']


def mildest(trials: Trials, start: Plan, levers: Sequence[str], enough: Enough) -> Plan | None:
    """The mildest use of `levers` that is enough. Later levers are the more harmful ones."""
    plan = start
    for position, lever in enumerate(levers):
        plan = _last_usable(trials, plan, lever, enough)
        if enough(plan):
            for used in reversed(levers[: position + 1]):
                plan = _relax(trials, plan, used, enough)
            return plan
    return None


def strongest(trials: Trials, plan: Plan, levers: Sequence[str], enough: Enough) -> Plan:
    """`plan` with all that `levers` can give."""
    for lever in levers:
        plan = _last_usable(trials, plan, lever, enough)
    return plan


def _last_usable(trials: Trials, plan: Plan, lever: str, enough: Enough) -> Plan:
    """`plan` with the last option of `lever` that can be used."""
    grades = trials.grades(plan, lever)
    if enough(plan.using(lever, grades[-1])) is not None:
        return plan.using(lever, grades[-1])
    usable = _first(grades, lambda grade: enough(plan.using(lever, grade)) is None) - 1
    return plan.using(lever, grades[max(usable, 0)])


def _relax(trials: Trials, plan: Plan, lever: str, enough: Enough) -> Plan:
    """`plan`, which is enough, with the first option of `lever` that still is."""
    grades = [grade for grade in trials.grades(plan, lever) if grade <= plan.grade(lever)]
    position = _first(grades, lambda grade: bool(enough(plan.using(lever, grade))))
    return plan.using(lever, grades[position])


def _first(grades: Sequence[int], holds: Callable[[int], bool]) -> int:
    """The position of the first grade for which `holds`. It is known to hold for the last."""
    low, high = 0, len(grades) - 1
    while low < high:
        middle = (low + high) // 2
        if holds(grades[middle]):
            high = middle
        else:
            low = middle + 1
    return low
