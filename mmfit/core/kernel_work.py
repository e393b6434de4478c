"""What a step asks of the card and of Python, before any card puts a time on it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, Sequence


class Convolution(NamedTuple):
    direction: str  # forward, data (the input's gradient) or filter (the weight's)
    input: Sequence[int]
    output: Sequence[int]
    weight: Sequence[int]
    stride: int
    dilation: int
    groups: int
    element_size: int
    channels_last: bool

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weight[1] == 1

    @property
    def suits_winograd(self) -> bool:
        """The least channels and side are fitted to logged runs."""
        plain = self.stride == self.dilation == self.groups == 1 and self.element_size == 4
        worth_transforming = min(self.weight[:2]) >= 64 and min(self.output[2:]) >= 4
        return plain and worth_transforming and tuple(self.weight[2:]) == (3, 3)


class KernelWork(NamedTuple):
    calls: float = 0  # of torch's ops, views included
    launches: float = 0
    waits: float = 0  # of the host for the card

    # Floating-point operations.
    convolutions: float = 0  # in float32, like the next two
    winograd: float = 0  # plain 3x3 convolutions, for which there is a faster algorithm
    products: float = 0
    half: float = 0  # convolutions and products in either 16-bit type
    depthwise: float = 0

    # Bytes read and written.
    layer_bytes: float = 0  # by the ops above
    streamed: float = 0  # in order, once
    reduced: float = 0  # by norms, softmaxes and sums, which take several passes
    gathered: float = 0  # at computed positions
    copied: float = 0  # between the host and the card

    def plus(self, other: KernelWork) -> KernelWork:
        return KernelWork(*map(operator.add, self, other))

    def minus(self, other: KernelWork) -> KernelWork:
        return KernelWork(*map(operator.sub, self, other))

    def times(self, factor: float) -> KernelWork:
        return KernelWork(*(each * factor for each in self))


class StepWork(NamedTuple):
    iteration: Sequence[KernelWork] = ()  # in the stretches between the host's waits
    update: Sequence[KernelWork] = ()  # the optimizer's, which accumulation makes rarer
    gradient_bytes: int = 0  # that DDP sums over the ranks
    synced_norms: int = 0  # calls of BatchNorm layers that collect from every rank
    broadcast_bytes: int = 0  # of updated weights, that ZeRO's ranks send each other
    sharded_bytes: int = 0  # of weights, that FSDP gathers twice and reduces once in each step

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> StepWork:
        iteration, update, *counts = fields
        first, second = (tuple(KernelWork(*it) for it in each) for each in (iteration, update))
        return cls(first, second, *counts)
