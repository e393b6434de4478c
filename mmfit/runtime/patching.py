"""Replace a library's function for mmfit's own calls, inside a process that is someone else's."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Callable, Iterator, Mapping
from unittest import mock


@contextmanager
def patched(owner: Any, stand_ins: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Only the calling thread gets `stand_ins`, and only while this is open.

    Other threads, forked processes and whoever keeps a reference, as a module does that is first
    imported meanwhile, reach the real functions.
    """
    active = {_caller(): stand_ins}

    def switch(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return active.get(_caller(), {}).get(name, real)(*args, **kwargs)

        return call

    with ExitStack() as undo:
        undo.callback(active.clear)
        for name in stand_ins:
            undo.enter_context(mock.patch.object(owner, name, switch(name, getattr(owner, name))))
        yield


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def one_rank() -> AbstractContextManager[Any]:
    """MMSyncBN asks for the size of its process group as it is built."""
    return mock.patch('torch.distributed.get_world_size', lambda *_, **__: 1)
