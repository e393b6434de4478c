"""What a model receives from the other GPUs of its job."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator
from unittest import mock


@contextmanager
def gathering_from(ranks: int) -> Iterator[None]:
    """mmengine's `all_gather` returns a new tensor for each rank, wherever it was imported."""
    real = getattr(sys.modules.get('mmengine.dist'), 'all_gather', None)

    def all_gather(data: Any, group: Any = None) -> list[Any]:
        return [data.detach().clone() for _ in range(ranks)]

    with ExitStack() as undo:
        for module in list(sys.modules.values()) if real and ranks > 1 else ():
            if getattr(module, '__dict__', {}).get('all_gather') is real:
                undo.enter_context(mock.patch.object(module, 'all_gather', all_gather))
        yield
