"""What a backbone is fed, which tells a sliding window from a loop over scales or flips."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

from torch import Tensor, nn

from mmfit.worker.hollow.ledger import Ledger


class BackbonePass(NamedTuple):
    backbone: int  # its id
    image: int | None  # the allocation of which its input is a view
    offset: int  # of that view
    shape: tuple[int, ...]


@contextmanager
def backbone_passes(ledger: Ledger, backbones: Iterable[nn.Module]) -> Iterator[list[BackbonePass]]:
    """A list that grows with each call of one of `backbones`."""
    passes: list[BackbonePass] = []

    def note(backbone: nn.Module, inputs: tuple[Any, ...]) -> None:
        fed = inputs[0] if inputs and isinstance(inputs[0], Tensor) else None
        if fed is None:
            passes.append(BackbonePass(id(backbone), None, 0, ()))
            return
        entry, offset = ledger.find(fed), int(fed.storage_offset())
        image = entry.index if entry else None
        passes.append(BackbonePass(id(backbone), image, offset, tuple(fed.shape)))

    with ExitStack() as undo:
        for backbone in backbones:
            undo.callback(backbone.register_forward_pre_hook(note).remove)
        yield passes


def are_alike(passes: Sequence[BackbonePass]) -> bool:
    """Whether each backbone was given one shape, every time."""
    shapes = {(each.backbone, each.shape) for each in passes}
    return len(shapes) == len({each.backbone for each in passes})


def are_windows(passes: Sequence[BackbonePass]) -> bool:
    """Whether the first backbone to run was given views into different parts of one image."""
    own = [each for each in passes if each.backbone == passes[0].backbone]
    images = {each.image for each in own}
    return len(images) == 1 and None not in images and len({each.offset for each in own}) > 1
