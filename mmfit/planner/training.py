"""Find the least harmful plan whose training step fits, in few traces."""

from __future__ import annotations

import itertools
import math
from typing import Collection, Iterator

from mmfit.core.results import PhaseEstimate
from mmfit.levers.catalogue import clash, relieving
from mmfit.planner import bisection, forecast
from mmfit.planner.evaluation import Trials
from mmfit.planner.plan import OFF, Plan

_HARMLESS = [lever.name for lever in relieving('train') if not lever.changes_results]
_HARMFUL = [lever.name for lever in relieving('train') if lever.changes_results]
_PATIENCE = 3  # plans that fail before it is worth asking whether anything can fit


class TrainingSearch:
    """Best first: trace the least harmful plan that the traces so far have not ruled out.

    Every plan that it returns keeps the levers of `start`.
    """

    def __init__(self, trials: Trials, start: Plan) -> None:
        self.trials = trials
        self.start = start

    def best(self) -> Plan | None:
        # Most configs need nothing, or just their forced levers: do not ask about the others.
        if self._is_possible(self.start) and self._fits(self.start) and self._validates(self.start):
            return self.start
        return next(filter(None, map(self._best_on, self._bases())), None)

    def closest(self) -> Plan | None:
        """Of the plans traced, the one that needs the least."""
        usable = [plan for plan in self.trials.traces if self._is_allowed(plan)]
        usable.sort(key=lambda plan: self.trials.traces[plan].required_mib)
        by_need = (
            plan
            for plan in usable
            if not self._one_is_for_a_doubt([name for name in _HARMFUL if name in plan.levers])
        )
        fallback = filter(self.trials.train, [self.start])
        return next(filter(self._validates, itertools.chain(by_need, fallback)), None)

    def _bases(self) -> Iterator[Plan]:
        """`start`, then with ever more of the levers that change results."""
        yield self.start
        for count in range(1, len(_HARMFUL) + 1):
            for levers in itertools.combinations(_HARMFUL, count):
                if self._one_is_for_a_doubt(levers):
                    continue
                # Each goes only as far as every harmless lever together leaves necessary.
                base = bisection.mildest(self.trials, self.start, levers, self._can_fit)
                if base:
                    yield base

    def _one_is_for_a_doubt(self, levers: Collection[str]) -> bool:
        """Whether training might run with only some of `levers`, and all that is harmless."""
        for count in range(len(levers)):
            for some in itertools.combinations(levers, count):
                plan = self._strongest(
                    bisection.strongest(self.trials, self.start, some, self._can_fit)
                )
                if plan and self.trials.withholds(plan, 'train', set(levers).difference(some)):
                    return True
        return False

    def _best_on(self, base: Plan) -> Plan | None:
        candidates = self._candidates(base)
        failures = 0
        while True:
            open_plans = [plan for plan in candidates if self._is_possible(plan)]
            if not open_plans:
                # Forecasts can be wrong, so the strongest plan has the last word.
                strongest = self._strongest(base)
                if strongest and self._is_possible(strongest):
                    continue
                return None
            plan = min(open_plans, key=self._harm)
            if plan not in self._traced():
                failures += not self._fits(plan)
                if failures == _PATIENCE:
                    self._strongest(base)
            elif not any(map(self._fits, self._one_lever_less(plan))) and self._validates(plan):
                return plan

    def _candidates(self, base: Plan) -> list[Plan]:
        settings = [self.trials.grades(base, lever) for lever in _HARMLESS]
        plans = []
        for batch, *grades in itertools.product(self.trials.batches.sizes, *settings):
            plan = base.at(batch)
            for lever, grade in zip(_HARMLESS, grades):
                plan = plan.using(lever, grade)
            plans.append(plan)
        return [
            plan for plan in plans if self.start.levers <= plan.levers and not clash(plan.levers)
        ]

    def _strongest(self, base: Plan) -> Plan | None:
        """The usable plan on `base` that should need the least memory, traced."""

        def strength(plan: Plan) -> tuple[int, ...]:
            return (-plan.batch, *map(plan.grade, _HARMLESS))

        ranked = sorted(self._candidates(base), key=strength, reverse=True)
        return next(filter(self.trials.train, ranked), None)

    def _can_fit(self, base: Plan) -> bool | None:
        strongest = self._strongest(base)
        return None if strongest is None else self._fits(strongest)

    def _one_lever_less(self, plan: Plan) -> list[Plan]:
        optional = plan.levers - self.start.levers
        plans = [plan.using(lever, OFF) for lever in _HARMLESS if lever in optional]
        return [*plans, plan.at(self.start.batch)] if plan.batch < self.start.batch else plans

    def _fits(self, plan: Plan) -> bool:
        step = self.trials.train(plan)
        return step is not None and step.required_mib <= self.trials.card.memory_mib

    def _validates(self, plan: Plan) -> bool:
        return self.trials.val_mib(plan) is not None

    def _is_allowed(self, plan: Plan) -> bool:
        """False for the plans that were traced only to see what a forced lever saves."""
        forced = self.start.levers <= plan.levers and plan.batch in self.trials.batches.sizes
        return forced and not self.trials.is_banned(plan)

    def _is_possible(self, plan: Plan) -> bool:
        """False once the traces show that `plan` does not fit, or does more than is needed."""
        if self.trials.is_banned(plan):
            return False
        traced = self._traced()
        if any(self._replaces(other, plan) and self._fits(other) for other in traced):
            return False
        if plan in traced:
            return self._fits(plan)
        taken = self.trials.taken(plan)
        bounds = (forecast.least_mib(plan, *each, taken) for each in self._evidence().items())
        return max(bounds) <= self.trials.card.memory_mib

    def _replaces(self, other: Plan, plan: Plan) -> bool:
        harm = self.trials.batches.harm
        milder = other.is_milder_than(plan) and harm(other.batch) <= harm(plan.batch)
        return milder and self._is_allowed(other)

    def _harm(self, plan: Plan) -> tuple[float, ...]:
        options = self.trials.taken(plan).values()
        traced, step = min(self._evidence().items(), key=lambda it: forecast.distance(plan, it[0]))
        known = self.trials.sample_seconds(traced, step)
        seconds = forecast.sample_seconds(plan, traced, known, self.trials.card)
        return (
            *self.trials.batches.harm(plan.batch),
            any(option.doubt for option in options),
            seconds * math.prod(option.slowdown for option in options),
            len(plan.grades),
            -plan.batch,
        )

    def _traced(self) -> list[Plan]:
        """With the validation and host levers of `start`, which training traces leave out."""
        others = self.start.without(*_HARMLESS, *_HARMFUL).grades
        return [Plan(plan.batch, plan.grades | others) for plan in self.trials.traces]

    def _evidence(self) -> dict[Plan, PhaseEstimate]:
        original = {Plan(self.trials.batches.original): self.trials.original.before.training}
        return {**original, **self.trials.traces}
