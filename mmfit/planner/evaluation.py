"""Turn plans into configs, trace them, and remember what came of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Iterable, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.job import PHASE_NAMES, Card, LoadedConfig
from mmfit.core.results import FitOptions, PhaseEstimate
from mmfit.levers.base import Option, Part, Situation, Unavailable
from mmfit.levers.batch import Batches
from mmfit.levers.catalogue import GRADED, named
from mmfit.levers.hook import hook_options
from mmfit.planner.plan import OFF, Plan
from mmfit.planner.safety import Hazard, find_hazard, own_hazard

_TRAINING_LEVERS = named(lambda lever: lever.relieves == 'train')


@dataclass(frozen=True)
class Applied:
    config: LoadedConfig
    options: tuple[Option, ...] = ()

    def then(self, option: Option) -> Applied:
        return Applied(self.config.edited(option.change.edits), (*self.options, option))


@dataclass(frozen=True)
class Ban:
    """Levers that must not meet in a plan, at one batch size or at any."""

    grades: frozenset[tuple[str, int]]
    batch: int | None
    lever: str | None  # the one to name in the report; None where the batch size is to blame
    why: str

    def covers(self, plan: Plan) -> bool:
        return self.grades <= plan.grades and self.batch in (None, plan.batch)


class Trials:
    """The plans tried for one config: their edits, their traces, and those found unusable."""

    def __init__(self, original: Situation, wishes: FitOptions, card: Card) -> None:
        self.original = original
        self.wishes = wishes
        self.card = card
        self.traces: dict[Plan, PhaseEstimate] = {}  # the safe ones
        self.bans: list[Ban] = []
        self.withheld: set[str] = set()
        self._offers: dict[tuple[str, Plan], Sequence[Option] | Unavailable] = {}
        self._applied: dict[Plan, Applied] = {}

    @cached_property
    def batches(self) -> Batches:
        """Never asked for where the job is testing, which may have no recipe."""
        return Batches(self.original, self.wishes)

    def grades(self, plan: Plan, lever: str) -> list[int]:
        """The settings of `lever` that the user allows, mildest first."""
        grades = list(range(len(self.options(plan, lever))))
        return grades if grades and lever in self.wishes.forced else [OFF, *grades]

    def options(self, plan: Plan, lever: str) -> Sequence[Option]:
        context = self._context(plan, lever)
        if (lever, context) not in self._offers:
            self._offers[lever, context] = self._ask(lever, context)
        offer = self._offers[lever, context]
        return () if isinstance(offer, Unavailable) else offer

    def refusal(self, plan: Plan, lever: str) -> Unavailable | None:
        """Why `lever` has no options, if the user rules it out or it has been asked."""
        offer = self._ruled_out(lever) or self._offers.get((lever, self._context(plan, lever)))
        return offer if isinstance(offer, Unavailable) else None

    def taken(self, plan: Plan) -> dict[str, Option]:
        """What `plan` takes of each lever. Earlier levers may leave one fewer options, or none."""
        offers = ((lever, self.options(plan, lever)) for lever in GRADED if lever in plan.levers)
        return {lever: its[: plan.grade(lever) + 1][-1] for lever, its in offers if its}

    def apply(self, plan: Plan) -> Applied:
        applied = self._apply(plan)
        for option in hook_options(applied.config) if self.wishes.hook else ():
            applied = applied.then(option)
        return applied

    def train(self, plan: Plan) -> PhaseEstimate | None:
        """The plan's training step, or None where it crashes or is unsafe."""
        plan = plan.without(*plan.levers - _TRAINING_LEVERS)
        if plan not in self.traces and not self.is_banned(plan):
            config = self.apply(plan).config
            try:
                step = self.original.estimator.train(config)
            except ModelError as error:
                self._ban_untried(plan, error)
            else:
                hazard = own_hazard(plan.levers - self.wishes.forced, step.facts)
                hazard = hazard or find_hazard(plan, config, self.original.before, step.facts)
                if hazard:
                    self._ban(plan, hazard)
                else:
                    self.traces[plan] = step
        return None if self.is_banned(plan) else self.traces[plan]

    def sample_seconds(self, plan: Plan, step: PhaseEstimate) -> float:
        """From the plan's traced `step`. Plans make the same updates unless the lr is scaled."""
        update = step.facts.update_seconds * self.original.before.target.gpus
        return step.facts.seconds / plan.batch + update / self.batches.recipe.total_batch

    def val_mib(self, plan: Plan) -> int | None:
        """What validation, or testing alone, requires. None where it crashes."""
        phase = self.original.estimator.workload.evaluated
        if self.is_banned(plan):
            return None
        if phase not in self.original.before.phases:
            return 0
        try:
            step = self.original.estimator.phase(self.apply(plan).config, phase)
        except ModelError as error:
            suspects = tuple(plan.levers - _TRAINING_LEVERS) or tuple(plan.levers)
            why = f'{PHASE_NAMES[phase].capitalize()} fails: {error.cause}'
            self._ban(plan, Hazard(tuple(sorted(suspects)), why))
            return None
        hazard = own_hazard(plan.levers - self.wishes.forced, step.facts)
        if hazard:
            self._ban(plan, hazard)
            return None
        return step.required_mib

    def host_mib(self, plan: Plan) -> int:
        return self.original.estimator.host(self.apply(plan).config).required_mib

    def withholds(self, plan: Plan, part: Part, levers: Iterable[str]) -> bool:
        """Whether one of `levers` changes results, for a shortage under `plan` that is in doubt."""
        harmful = {name for name in levers if GRADED[name].changes_results} - self.wishes.forced
        harmful = {name for name in harmful if not self._ruled_out(name)}
        if not harmful or part in self.wishes.ran_short:
            return False
        config, estimator = self.apply(plan).config, self.original.estimator
        if part == 'host':
            limit = self.original.before.target.host_memory_mib or 0
            in_doubt = estimator.host(config).least_mib <= limit
        else:
            phase = estimator.workload.evaluated if part == 'val' else part
            in_doubt = estimator.least(config, phase) <= self.card.memory_mib
        if in_doubt:
            self.withheld |= harmful
        return in_doubt

    def is_banned(self, plan: Plan) -> bool:
        return any(ban.covers(plan) for ban in self.bans)

    def _context(self, plan: Plan, lever: str) -> Plan:
        """The part of `plan` that the options of `lever` depend on."""
        order, depends_on = list(GRADED), GRADED[lever].depends_on
        if depends_on is None:
            return plan.without(*order[order.index(lever) :])
        return plan.without(*plan.levers.difference(depends_on)).at(self.batches.sizes[0])

    def _ruled_out(self, lever: str) -> Unavailable | None:
        if lever in self.wishes.forbidden:
            return Unavailable(f'Forbidden by --without {lever}.')
        if GRADED[lever].changes_results and self.wishes.keep_recipe:
            return Unavailable('It changes results, which --keep-recipe forbids.')
        return None

    def _ask(self, lever: str, context: Plan) -> Sequence[Option] | Unavailable:
        config, forced = self._apply(context).config, lever in self.wishes.forced
        situation = replace(self.original, config=config, forced=forced)
        try:
            return self._ruled_out(lever) or GRADED[lever].offer(situation)
        except Unavailable as reason:
            return reason

    def _apply(self, plan: Plan) -> Applied:
        if plan not in self._applied:
            applied = Applied(self.original.config)
            trains = self.original.before.train is not None
            batch = self.batches.options(plan.batch) if trains else ()
            for option in (*batch, *self.taken(plan).values()):
                applied = applied.then(option)
            self._applied[plan] = applied
        return self._applied[plan]

    def _ban(self, plan: Plan, hazard: Hazard) -> None:
        grades = frozenset(pair for pair in plan.grades if pair[0] in hazard.levers)
        batch = plan.batch if hazard.at_this_batch or not grades else None
        self.bans.append(Ban(grades, batch, next(iter(hazard.levers), None), hazard.why))

    def _ban_untried(self, plan: Plan, error: ModelError) -> None:
        """A crash does not name its cause, so suspect whatever no working trace has had."""
        tried = {pair for traced in self.traces for pair in traced.grades}
        known_batches = {self.batches.original, *(traced.batch for traced in self.traces)}
        new_batch = plan.batch not in known_batches
        suspects = plan.grades - tried or (frozenset() if new_batch else plan.grades)
        levers = tuple(sorted(lever for lever, _ in suspects))
        self._ban(plan, Hazard(levers, f'Training fails: {error.cause}', at_this_batch=new_batch))
