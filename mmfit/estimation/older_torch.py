"""Failures of a trace that an older torch would not have."""

from __future__ import annotations

from dataclasses import dataclass

from mmfit.core.errors import ModelError


@dataclass(frozen=True)
class OlderTorch:
    sign: str  # in torch's error message
    newest: tuple[int, int]  # that runs such code
    lacks_kernels_from: tuple[int, int]  # the first capability that it cannot train on
    habit: str  # completes "The model"
    mending: str

    @property
    def version(self) -> str:
        return '{}.{}'.format(*self.newest)

    def warning(self, tried: tuple[int, int]) -> str:
        return (
            f'The model {self.habit}, which fails after torch {self.version}, so the estimate is '
            f'for {self.version}. On {tried[0]}.{tried[1]} it crashes unless you {self.mending}.'
        )

    def refusal(self, error: ModelError, too_new_card: str = '') -> ModelError:
        remedy = f'If the model {self.habit}, it needs --torch {self.version} or older'
        remedy += f', which cannot run on {too_new_card}' * bool(too_new_card)
        return ModelError(error.cause, f'{remedy}. For a later torch, {self.mending}.')


_KNOWN = (
    OlderTorch(
        'modified by an inplace operation',
        (1, 9),
        (9, 0),
        "overwrites a ReLU's output",
        'write `x = x + y` for `x += y` there',
    ),
)


def older_torch_for(error: ModelError, torch: tuple[int, int]) -> OlderTorch | None:
    return next((it for it in _KNOWN if it.sign in error.cause and it.newest < torch), None)
