"""What mmfit answers. Sizes are in MiB."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mmfit.core.brief import Brief
from mmfit.core.job import Card, Generation, LoadedConfig, Phase, Target
from mmfit.core.tree import Edit
from mmfit.core.units import format_mib

Verdict = Literal['fits', 'tight', 'no']
Bound = Literal['gpu', 'launch', 'loader']  # what sets the pace
LARGEST_BATCH = 'max'  # as --batch takes it
_WORST_FIRST: tuple[Verdict, ...] = ('no', 'tight', 'fits')


@dataclass(frozen=True)
class TensorUse:
    """One tensor that is alive at the peak."""

    mib: float
    shape: tuple[int, ...]
    dtype: str
    op: str
    module: str  # dotted path in the model, '' outside any module
    function: str  # the Python function that made it, such as MaskFormerFusionHead.predict


@dataclass(frozen=True, repr=False)
class StepFacts(Brief):
    """What a trace shows besides memory."""

    _in_repr = 'seconds trainable checkpointed_calls live_batch_norms'
    _in_notebook = 'without_gradient amp_hazards'

    seconds: float = 0.0  # of a forward and backward pass; with no card named, on an RTX 3090
    update_seconds: float = 0.0  # the same for one optimizer update
    trainable: frozenset[str] = frozenset()  # parameters that require grad after train()
    without_gradient: frozenset[str] = frozenset()  # trainable, yet backward never reached them
    frozen_late: frozenset[str] = frozenset()  # frozen only by train(), after DDP has wrapped
    reduced_twice: frozenset[str] = frozenset()  # got a gradient in more than one backward call
    checkpointed_calls: int = 0
    live_batch_norms: int = 0  # BatchNorm layers that ran in training mode
    pooled_batch_norms: tuple[str, ...] = ()  # of those, the ones fed one value per image
    amp_hazards: tuple[str, ...] = ()  # calls that autocast refuses or that have no half kernel
    block_types: tuple[str, ...] = ()  # the backbone's repeated classes, which FSDP could shard
    unit_bytes: tuple[int, ...] = ()  # under FSDP: of the root and each unit that is gathered
    bypassed_units: tuple[str, ...] = ()  # of those, the ones whose weights are used from outside
    idle_gradient_bytes: int = 0  # that FSDP keeps for the frozen weights of units that train
    suits_bf16: bool = False  # every op has a kernel for it, and no float went to numpy
    synced_batch_norms: bool = False  # all that train take their statistics from every rank


@dataclass(frozen=True)
class Unfollowed:
    """Something in the job that the estimate leaves out."""

    what: str  # one sentence that names it
    most_mib: int | None = None  # that it could add; None where nothing bounds that
    may_spare: tuple[str, ...] = ()  # the categories of a breakdown that it could shrink

    def could_fill(self, spare_mib: int) -> bool:
        return self.most_mib is None or self.most_mib > spare_mib

    def __str__(self) -> str:
        return self.what + (f' It could add {format_mib(self.most_mib)}.' if self.most_mib else '')


@dataclass(frozen=True, repr=False)
class PhaseEstimate(Brief):
    _in_repr = 'allocated_mib required_mib least_mib input_shape'
    _in_notebook = 'breakdown overheads warnings assumptions'

    allocated_mib: int  # predicts torch.cuda.max_memory_allocated
    required_mib: int  # the smallest card that runs it
    input_shape: tuple[int, ...]
    breakdown: dict[str, int]  # category -> MiB at the peak; sums to allocated_mib
    overheads: dict[str, int]  # by cause, such as context or margin; required minus allocated
    modules: tuple[tuple[str, int], ...] = ()  # who holds the most at the peak, largest first
    tensors: tuple[TensorUse, ...] = ()  # largest first
    timeline: tuple[dict[str, int], ...] = ()  # category -> MiB over the step, peak included
    facts: StepFacts = StepFacts()
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    least_mib: int = 0  # no smaller card runs it, with kind data and the smallest overheads
    unfollowed: tuple[Unfollowed, ...] = ()

    def could_overflow(self, card_mib: int) -> list[Unfollowed]:
        """What may grow, if all of that together could take more than is spare."""
        growing = [each for each in self.unfollowed if each.most_mib != 0]
        most = sum(each.most_mib or math.inf for each in growing)
        return growing if most > card_mib - self.required_mib else []

    def verdict(self, card_mib: int) -> Verdict:
        if self.least_mib > card_mib:
            return 'no'
        return 'tight' if self.required_mib > card_mib or self.could_overflow(card_mib) else 'fits'


@dataclass(frozen=True, repr=False)
class HostEstimate(Brief):
    _in_repr = 'required_mib least_mib'
    _in_notebook = 'breakdown assumptions'

    required_mib: int
    breakdown: dict[str, int] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()
    least_mib: int = 0  # that the job holds for certain


@dataclass(frozen=True, repr=False)
class TimeEstimate(Brief):
    """Of training, on a typical batch. Validation is left out."""

    _in_repr = 'iteration_s total_hours bound'
    _in_notebook = 'samples_per_s loader_s'

    iteration_s: float
    total_hours: float | None  # None where the run's length is not known
    bound: Bound
    samples: int  # in one iteration, on all GPUs together
    loader_s: float | None = None  # that the loader takes for a batch, where it was timed

    @property
    def samples_per_s(self) -> float:
        return self.samples / self.iteration_s


@dataclass(frozen=True, repr=False)
class Estimate(Brief):
    _in_repr = 'config target.card.name verdict required_mib depends_on warnings'
    _in_notebook = 'break_even unsupported target.gpus train val test host time assumptions'

    config: str
    package: str
    generation: Generation
    target: Target  # with `torch` filled in
    train: PhaseEstimate | None  # None where testing alone was asked about
    val: PhaseEstimate | None
    host: HostEstimate
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()  # what decides a `tight` verdict
    break_even: tuple[str, ...] = ()  # with what data it fits, where the data is not known
    unsupported: str = ''  # a clause: why the card cannot run the job, whatever its memory
    least_capability: tuple[int, int] = (0, 0)  # of a card that runs its types natively
    test: PhaseEstimate | None = None  # a process of its own, so it only warns beside training
    time: TimeEstimate | None = None  # None without a card whose rates are known

    @property
    def training(self) -> PhaseEstimate:
        """`train`, for code that only ever sees a training job."""
        assert self.train is not None
        return self.train

    @property
    def phases(self) -> dict[Phase, PhaseEstimate]:
        """Those that decide the verdict."""
        if self.train is None:
            return {'test': self.test} if self.test else {}
        return {'train': self.train, 'val': self.val} if self.val else {'train': self.train}

    @property
    def required_mib(self) -> int:
        return max(phase.required_mib for phase in self.phases.values())

    @property
    def overflows(self) -> tuple[str, ...]:
        """Which of its `phases` and 'host' need more than the target has."""
        card = self.target.card.memory_mib if self.target.card else None
        needs = [(name, phase.required_mib, card) for name, phase in self.phases.items()]
        parts = [*needs, ('host', self.host.required_mib, self.target.host_memory_mib)]
        return tuple(part for part, need, limit in parts if limit is not None and need > limit)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """For each of its `phases` and 'host' that has a limit."""
        card, limit = self.target.card, self.target.host_memory_mib
        parts: dict[str, Verdict] = {
            name: phase.verdict(card.memory_mib) for name, phase in self.phases.items() if card
        }
        if limit is not None:
            short: Verdict = 'no' if self.host.least_mib > limit else 'tight'
            parts['host'] = short if self.host.required_mib > limit else 'fits'
        return {**parts, 'train': 'no'} if self.unsupported else parts

    @property
    def verdict(self) -> Verdict | None:
        """The worst of `verdicts`, or None when no card was named."""
        return min(self.verdicts.values(), key=_WORST_FIRST.index) if self.target.card else None

    @property
    def fits(self) -> bool | None:
        """None when no card was named and nothing else overflows."""
        if self.overflows:
            return False
        return self.verdict == 'fits' if self.target.card else None

    def passes(self, allow_tight: bool) -> bool:
        return self.verdict == 'fits' or (allow_tight and self.verdict == 'tight')


@dataclass(frozen=True, repr=False)
class Change(Brief):
    """One lever as applied."""

    _in_repr = 'lever saves_mib changes_results'
    _in_notebook = 'why cost keys'

    lever: str
    edits: tuple[Edit, ...]
    why: str  # one sentence, also the comment in the child config
    changes_results: bool = False
    saves_mib: int | None = None  # what dropping this lever from the plan would add
    cost: str = ''
    parts: tuple[Change, ...] = ()  # the same edits, where the child explains them separately

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(edit.key for edit in self.edits)

    def _in_a_line(self) -> str:
        mib = self.saves_mib or 0
        saves = f'saves {format_mib(mib)}' * (mib > 0)
        price = '; '.join(
            filter(None, [saves, self.cost, 'changes results' * self.changes_results])
        )
        return f'{self.lever}: {self.why}' + f' ({price})' * bool(price)


@dataclass(frozen=True)
class Rejection:
    lever: str
    why: str


@dataclass(frozen=True)
class FitOptions:
    batch: int | None = None
    base_batch: int | None = None
    forced: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()
    keep_recipe: bool = False
    hook: bool = False
    allow_tight: bool = False  # take the closest plan where only a doubt keeps it from fitting
    ran_short: frozenset[str] = frozenset()  # parts that really did, so that there is no doubt
    fastest: bool = False  # search even where the config fits
    grows: bool = True  # the batch may, in the place of accumulation
    largest_batch: bool = False  # in the place of `batch`


@dataclass(frozen=True, repr=False)
class FitResult(Brief):
    _in_repr = 'after.verdict before.required_mib after.required_mib changes output warnings'
    _in_notebook = 'after.depends_on after.warnings after.target.card.name after.time notes launch'

    before: Estimate
    after: Estimate  # when nothing fits, the closest that the levers came
    changes: tuple[Change, ...]
    fitted: LoadedConfig  # the config with the changes made
    rejected: tuple[Rejection, ...] = ()
    output: Path | None = None  # None when nothing was written
    text: str = ''  # the child config, also on a dry run
    recipe: str = ''  # the recipe's total batch and where it was found
    launch: str = ''  # the command that trains the child on the assumed GPU count
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    allow_tight: bool = False

    @property
    def fits(self) -> bool:
        return bool(self.after.fits)

    @property
    def usable(self) -> bool:
        """Whether the plan is one to train: it fits, or is tight in a way that was accepted.

        No lever makes up for what could not be followed, so that alone withholds no plan.
        """
        return self.after.verdict != 'no' and (self.allow_tight or not self.after.overflows)

    @property
    def config(self) -> Any:
        """The fitted config as the framework's own `Config`, ready for `Runner.from_cfg`."""
        from mmfit.config.native import to_native

        return to_native(self.fitted.tree, self.fitted.generation, lazy=True)


@dataclass(frozen=True, repr=False)
class Comparison(Brief):
    """One config on one card, under its fastest plan that keeps the results."""

    _in_repr = 'config gpu fits largest_batch time.total_hours cost error'
    _in_notebook = 'changes time plan.after.depends_on plan.warnings'

    config: str
    card: Card
    plan: FitResult | None = None  # the closest one where nothing fits; None after an `error`
    largest_batch: int | None = None  # per GPU, with no lever
    cost: float | None = None  # of the whole run, in the currency of the price
    error: str = ''

    @property
    def gpu(self) -> str:
        return self.card.key

    @property
    def fits(self) -> bool:
        return self.plan is not None and self.plan.fits

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.plan.changes if self.plan and self.plan.usable else ()

    @property
    def time(self) -> TimeEstimate | None:
        return self.plan.after.time if self.plan and self.plan.usable else None
