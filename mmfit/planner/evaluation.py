"""Turn plans into configs, trace them, and remember what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Sequence

from mmfit.config import dialect_for
from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import FitOptions, PhaseEstimate
from mmfit.levers import RESULT_CHANGING
from mmfit.levers.base import Option, Situation, Unavailable
from mmfit.levers.batch import Batches
from mmfit.levers.catalogue import GRADED as LEVERS
from mmfit.levers.hook import hook_options
from mmfit.levers.safety import Hazard, find_hazard
from mmfit.planner.plan import OFF, Plan

_TRAINING_LEVERS = frozenset(name for name, lever in LEVERS.items() if lever.relieves == 'train')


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
    lever: str  # the one to name in the report
    why: str

    def covers(self, plan: Plan) -> bool:
        return self.grades <= plan.grades and self.batch in (None, plan.batch)


@dataclass
class Bench:
    original: Situation
    wishes: FitOptions
    batches: Batches
    traces: dict[Plan, PhaseEstimate] = field(default_factory=dict)  # the safe ones
    bans: list[Ban] = field(default_factory=list)
    _offers: dict[tuple[str, Plan], Sequence[Option] | Unavailable] = field(default_factory=dict)
    _applied: dict[Plan, Applied] = field(default_factory=dict)

    def __post_init__(self) -> None:
        target = self.original.before.target
        assert target.card is not None
        self.limit_mib = target.card.memory_mib
        self.gpus = target.gpus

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
        """Why `lever` has no options, if it has been asked."""
        offer = self._offers.get((lever, self._context(plan, lever)))
        return offer if isinstance(offer, Unavailable) else None

    def option(self, plan: Plan, lever: str) -> Option | None:
        """What `plan` takes of `lever`. Earlier levers may have left it fewer options, or none."""
        if plan.grade(lever) == OFF:
            return None
        options = self.options(plan, lever)
        return options[min(plan.grade(lever), len(options) - 1)] if options else None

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
                self._ban_novelty(plan, error)
            else:
                hazard = self._hazard(plan, config, step)
                if hazard:
                    self._ban(plan, hazard)
                else:
                    self.traces[plan] = step
        return None if self.is_banned(plan) else self.traces[plan]

    def val_mib(self, plan: Plan) -> int | None:
        """What validation requires, or None where it crashes."""
        if self.is_banned(plan):
            return None
        try:
            step = self.original.estimator.val(self.apply(plan).config)
        except ModelError as error:
            suspects = tuple(plan.levers - _TRAINING_LEVERS) or tuple(plan.levers)
            self._ban(plan, Hazard(tuple(sorted(suspects)), f'Validation fails: {error.cause}'))
            return None
        hazard = self._amp_hazard(plan, step) if step else None
        if hazard:
            self._ban(plan, hazard)
            return None
        return step.required_mib if step else 0

    def host_mib(self, plan: Plan) -> int:
        return self.original.estimator.host(self.apply(plan).config).required_mib

    def is_banned(self, plan: Plan) -> bool:
        return any(ban.covers(plan) for ban in self.bans)

    def _context(self, plan: Plan, lever: str) -> Plan:
        """The part of `plan` that the options of `lever` depend on."""
        order, depends_on = list(LEVERS), LEVERS[lever].depends_on
        if depends_on is None:
            return plan.without(*order[order.index(lever) :])
        return plan.without(*plan.levers.difference(depends_on)).at(self.batches.sizes[0])

    def _ask(self, lever: str, context: Plan) -> Sequence[Option] | Unavailable:
        if lever in self.wishes.forbidden:
            return Unavailable(f'Forbidden by --without {lever}.')
        if lever in RESULT_CHANGING and self.wishes.keep_recipe:
            return Unavailable('It changes results, which --keep-recipe forbids.')
        config, forced = self._apply(context).config, lever in self.wishes.forced
        try:
            return LEVERS[lever].options(replace(self.original, config=config, forced=forced))
        except Unavailable as reason:
            return reason

    def _apply(self, plan: Plan) -> Applied:
        if plan not in self._applied:
            applied = Applied(self.original.config)
            graded = (self.option(plan, lever) for lever in LEVERS)
            for option in (*self.batches.options(plan.batch), *filter(None, graded)):
                applied = applied.then(option)
            self._applied[plan] = applied
        return self._applied[plan]

    def _amp_hazard(self, plan: Plan, step: PhaseEstimate) -> Hazard | None:
        if 'amp' not in plan.levers - self.wishes.forced or not step.facts.amp_hazards:
            return None
        calls = ', '.join(step.facts.amp_hazards)
        return Hazard(('amp',), f'The trace shows calls that fail in fp16: {calls}.')

    def _hazard(self, plan: Plan, config: LoadedConfig, step: PhaseEstimate) -> Hazard | None:
        return self._amp_hazard(plan, step) or find_hazard(
            self.original.before.train.facts,
            step.facts,
            sorted(plan.levers),
            batch=plan.batch,
            gpus=self.gpus,
            find_unused_parameters=dialect_for(config).settings().find_unused_parameters,
        )

    def _ban(self, plan: Plan, hazard: Hazard) -> None:
        grades = frozenset(pair for pair in plan.grades if pair[0] in hazard.levers)
        batch = plan.batch if hazard.at_this_batch or not grades else None
        self.bans.append(Ban(grades, batch, (*hazard.levers, 'batch')[0], hazard.why))

    def _ban_novelty(self, plan: Plan, error: ModelError) -> None:
        """A crash does not name its cause, so suspect whatever no working trace has had."""
        tried = {pair for traced in self.traces for pair in traced.grades}
        known_batches = {self.batches.original, *(traced.batch for traced in self.traces)}
        new_batch = plan.batch not in known_batches
        suspects = plan.grades - tried or (frozenset() if new_batch else plan.grades)
        levers = tuple(sorted(lever for lever, _ in suspects))
        self._ban(plan, Hazard(levers, f'Training fails: {error.cause}', at_this_batch=new_batch))
