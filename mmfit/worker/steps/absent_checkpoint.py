"""What stands in for a missing file of weights, and for the result of loading it."""

from __future__ import annotations

import os
import sys
from itertools import islice
from typing import Any, Iterator

from mmfit.worker.missing.imports import is_model_code
from mmfit.worker.steps.influence import Place, Watched, callers, matters

_LOOKS = ('__contains__', '__iter__', '__reversed__', '__len__', '__eq__', '__ne__', 'copy')

# Since the trace began: files that were looked into after their model was built, and from where.
late_looks: dict[str, str] = {}


class AbsentFile:
    """It notes where code looks into what it was given in the file's place."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen: set[tuple[Any, ...]] = set()
        self._pending: list[list[Place]] | None = []

    def __deepcopy__(self, memo: Any) -> AbsentFile:
        return self

    def note_look(self) -> None:
        places = callers(sys._getframe())
        if self._pending is None:  # in a step, where a frame that is kept would keep its tensors
            if self.name not in late_looks and matters(places):
                late_looks[self.name] = _described(places)
            return
        key = tuple((it.frame.f_code.co_filename, it.line, it.span) for it in places)
        if key not in self._seen:
            self._seen.add(key)
            self._pending.append(places)

    def settle(self) -> list[str]:
        """The first look that can change the model, if any. Call it once the model is built."""
        pending, self._pending = self._pending or [], None
        return list(islice(map(_described, filter(matters, pending)), 1))


def _described(places: list[Place]) -> str:
    frame, line, _ = next((it for it in places if is_model_code(it.frame)), places[0])
    return f'{os.path.basename(frame.f_code.co_filename)} (line {line})'


class AbsentCheckpoint(Watched, dict):  # type: ignore[type-arg]
    """Any key holds another one."""

    def __init__(self, file: AbsentFile, **entries: Any) -> None:
        dict.__init__(self, entries)
        self.file, self._entries = file, entries

    def __missing__(self, key: Any) -> AbsentCheckpoint:
        return AbsentCheckpoint(self.file, **self._entries)

    def __getattr__(self, name: str) -> Any:
        if name != 'file' and not name.startswith('_'):
            self.file.note_look()  # the code may catch the error, and do without a part
        raise AttributeError(f'{name!r} is not known without the file')

    def pop(self, key: Any, *default: Any) -> Any:
        if default:
            self.file.note_look()
        return dict.pop(self, key, *(default or [self[key]]))

    def __delitem__(self, key: Any) -> None:
        self.pop(key)


class UnknownKeys(Watched, list):  # type: ignore[type-arg]
    """The missing or the unexpected ones."""

    def __init__(self, file: AbsentFile) -> None:
        self.file = file

    def __radd__(self, other: Any) -> Any:
        return [*other, *self]


def _watch(kind: type, name: str) -> None:
    def method(self: Any, *args: Any) -> Any:
        self.file.note_look()
        return getattr(kind.__bases__[-1], name)(self, *args)

    setattr(kind, name, method)


for _name in (*_LOOKS, 'get', 'setdefault', 'items', 'keys', 'values'):
    _watch(AbsentCheckpoint, _name)
for _name in (*_LOOKS, '__add__', '__getitem__', 'count'):
    _watch(UnknownKeys, _name)


def files_in(item: Any, depth: int = 3) -> Iterator[AbsentFile]:
    """Those whose stand-ins `item` is or holds."""
    if type(item) is AbsentCheckpoint:
        yield item.file
    elif depth and type(item) in (list, tuple, dict):
        for part in item.values() if type(item) is dict else item:
            yield from files_in(part, depth - 1)
