"""What a backbone is fed, which tells a sliding window from a loop over scales or flips."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

from torch import Tensor, nn

from mmfit.worker.hollow.ledger import Ledger


class BackbonePass(NamedTuple):
    backbone: int  # its id
    image: int | None  # the allocation of which its input is a view
    shape: tuple[int, ...]


@contextmanager
def backbone_passes(ledger: Ledger, backbones: Iterable[nn.Module]) -> Iterator[list[BackbonePass]]:
    """A list that grows with each call of one of `backbones`."""
    passes: list[BackbonePass] = []

    def note(backbone: nn.Module, inputs: tuple[Any, ...]) -> None:
        fed = inputs[0] if inputs and isinstance(inputs[0], Tensor) else None
        entry = None if fed is None else ledger.find(fed)
        shape = () if fed is None else tuple(fed.shape)
        passes.append(BackbonePass(id(backbone), entry.index if entry else None, shape))

    with ExitStack() as undo:
        for backbone in backbones:
            undo.callback(backbone.register_forward_pre_hook(note).remove)
        yield passes


def are_windows(passes: Sequence[BackbonePass]) -> bool:
    """Whether the first backbone to run was given views of one shape into one image, every time."""
    first = passes[0]
    own = [each for each in passes if each.backbone == first.backbone]
    return first.image is not None and len(own) > 1 and set(own) == {first}
