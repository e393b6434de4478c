"""A step's allocations, as the worker reports them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mmfit.core.kernel_work import Convolution, StepWork
from mmfit.core.results import StepFacts, TensorUse, Unfollowed
from mmfit.data.surveyed import Surveyed

_SEQUENCES = ('pooled_batch_norms', 'amp_hazards', 'block_types', 'unit_bytes', 'bypassed_units')
_FOR_THE_CACHE = ('files', 'for_any_card')
_NAME_SETS = ('trainable', 'without_gradient', 'frozen_late', 'reduced_twice')


@dataclass(frozen=True)
class Trace:
    events: list[int]  # allocation i is made at i + 1 and freed at -(i + 1)
    step_start: int  # the events before this one happen once, when the job starts
    sizes: list[int]
    categories: list[str]
    origins: dict[int, TensorUse]  # of the large allocations; their `mib` is not filled in
    convolutions: dict[int, Convolution]  # allocations whose size depends on the card
    used_blas: bool
    input_shape: tuple[int, ...]
    facts: StepFacts
    sample_bytes: int
    varying: bool
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    has_objects: bool = False  # whose number bears on the step's memory
    is_last: bool = False  # the batch that ends an epoch, where wide and tall images meet
    unfollowed: tuple[Unfollowed, ...] = ()
    surveyed: Surveyed | None = None  # where the batch is made of real samples
    work: StepWork = StepWork()

    @classmethod
    def from_answer(cls, answer: dict[str, Any]) -> Trace:
        fields = _frozen(answer, 'input_shape', 'assumptions', 'warnings')
        facts = _frozen(answer['facts'], *_SEQUENCES)
        facts.update({name: frozenset(facts.get(name, ())) for name in _NAME_SETS})
        fields['facts'] = StepFacts(**facts)
        fields['origins'] = {
            index: TensorUse(0, tuple(shape), *rest) for index, shape, *rest in answer['origins']
        }
        fields['convolutions'] = {
            index: Convolution(*call) for index, *call in answer['convolutions']
        }
        fields['unfollowed'] = tuple(
            Unfollowed(**_frozen(each, 'may_spare')) for each in answer.get('unfollowed', ())
        )
        fields['work'] = StepWork.from_json(answer['work'])
        for name in _FOR_THE_CACHE:
            fields.pop(name, None)
        if answer.get('surveyed'):
            sizes = tuple(map(tuple, answer['surveyed']['sizes']))  # the cache's JSON has lists
            fields['surveyed'] = Surveyed(**{**answer['surveyed'], 'sizes': sizes})
        return cls(**fields)

    @property
    def may_miss(self) -> bool:
        """Whether the real samples vary in size, and a larger one may have gone unseen."""
        return self.surveyed is not None and self.surveyed.may_miss

    def survivors(self) -> list[int]:
        """The allocations that outlive the step."""
        freed = {-event for event in self.events if event < 0}
        return [event - 1 for event in self.events if event > 0 and event not in freed]

    @property
    def parameter_bytes(self) -> int:
        return sum(self.sizes[i] for i in self.survivors() if self.categories[i] == 'parameters')


def _frozen(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {**fields, **{name: tuple(fields.get(name, ())) for name in names}}
