"""What a lever is. A lever only offers edits; the planner traces them and decides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Callable, Literal, NamedTuple, Sequence

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, LoadedConfig
from mmfit.core.results import Change, Estimate, PhaseEstimate, StepFacts

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator

Part = Literal['train', 'val', 'host']
Effect = Literal['autocasts', 'recomputes', 'freezes', 'shrinks_images']


class Unavailable(Exception):
    """The lever cannot be used on this config. The message is one sentence for the report."""


class AlreadyApplied(Unavailable):
    """The config has all that the lever could give, so forcing it is no mistake."""


@dataclass(frozen=True)
class Situation:
    """What a lever may look at."""

    config: LoadedConfig  # with the levers that come earlier already applied; edit this one
    before: Estimate  # of the user's own config; `before.target` is the machine
    estimator: Estimator  # for `.data` and `.worker`; a trace costs seconds
    forced: bool = False  # the user asked for this lever with --with

    def ask(self, question: str, **arguments: Any) -> Any:
        """Put a question about this config's model to its worker."""
        worker, imports = self.estimator.worker(self.config), self.estimator.workload.imports
        return worker.ask(question, config=self.config.for_worker, imports=imports, **arguments)


@dataclass(frozen=True)
class Option:
    """One strength of a lever, complete in itself: a plan holds at most one per lever."""

    change: Change
    warnings: tuple[str, ...] = ()  # shown only if the plan uses this option
    notes: tuple[str, ...] = ()
    slowdown: float = 1.0  # factor on training time for work that a trace does not time
    modules: tuple[str, ...] = ()  # the model's top-level parts that it acts on, where known
    doubt: str = ''  # why it may not train well, as a clause: used only where nothing else will do


class PeakParts(NamedTuple):
    """What is alive at the peak of a traced training step, in MiB."""

    step: PhaseEstimate
    static: float  # weights, gradients and optimizer state
    assignment: float  # the matching of boxes, which takes one image at a time
    activations: float  # the rest, which grows with the batch


@dataclass(frozen=True)
class Lever:
    """One remedy. `relieves` and `changes_results` decide at which stage the planner tries it."""

    name: str
    relieves: Part
    # Mildest first, and none needs more memory than the one before it, so that the planner can
    # bisect. A lever that is forced but not needed gets its first option. Raises Unavailable
    # rather than return nothing. It is called often: keep it cheap and deterministic.
    # None for the levers that follow from the batch size.
    options: Callable[[Situation], Sequence[Option]] | None
    changes_results: bool
    order: int = 1000  # in which levers are listed and applied, and tried within their stage
    tried_first: bool = False  # within its stage, whatever its order
    # Where `options` is costly: the only levers that bear on it. It then sees the config
    # without the others, so its edits must not overlap any other lever's.
    depends_on: tuple[str, ...] | None = None
    excludes: tuple[str, ...] = ()  # training levers that no plan may hold beside it

    # Forecasts spare traces. Without `least_left`, a lever might save anything and is traced.
    least_left: Callable[[PeakParts, Option], PeakParts] | None = (
        None  # of a peak traced without it
    )
    own_mib: Callable[[PhaseEstimate], float] = lambda step: 0  # that it adds to a traced step
    time_factor: Callable[[int, Card], float] = lambda grade, card: 1
    # For a training lever: whether validation needs less too, in a config that has it.
    spares_validation: Callable[[LoadedConfig], bool] | None = None

    effect: Effect | None = None  # which of the faults in `planner.safety` it is blamed for
    # What else a training or validation trace shows against it, as a clause. --with overrules it.
    hazard: Callable[[StepFacts], str] = lambda facts: ''

    also_called: str = ''  # by users, who are then pointed to its name
    drawback: str = ''  # completes "Not needed, and ..."

    # For the hook's live fit, and for `diagnose`.
    rebuilds_model: bool = True
    undone_by_resume: bool = True  # a checkpoint restores, or contradicts, what it changes
    needs_gpu: bool = False
    alters_updates: bool = False  # so a live fit never uses it
    rules_out_trials: bool = False  # nor does it use this, as no step could then prove the plan
    last_resort: bool = False  # forced when its part really ran short, though the estimate fits
    spares_host: bool = False  # it belongs in a plan for a job that ran out of host RAM

    def offer(self, situation: Situation) -> list[Option]:
        """The options, with each change marked if the lever changes results."""
        return [
            replace(option, change=replace(option.change, changes_results=self.changes_results))
            for option in (self.options(situation) if self.options else ())
        ]


def as_sentence(clause: str) -> str:
    return clause[:1].upper() + clause[1:].rstrip('.') + '.'


def needs_mmfit(module: str) -> str:
    return f'The child config imports {module}, so mmfit must be installed where it runs.'


def cannot_force(lever: str, why: str) -> MMFitError:
    return MMFitError(f'--with {lever} cannot be applied. {why}', f'Drop --with {lever}.')
