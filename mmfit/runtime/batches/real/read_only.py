"""Send what a dataset writes beside its files, such as an index or a cache, to a scratch folder."""

from __future__ import annotations

import builtins
import io
import os
import shutil
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Sequence

import cv2
import torch

from mmfit.runtime.patching import patched

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class _Overlay:
    def __init__(self, folders: Sequence[str], scratch: str) -> None:
        # Also as they are spelled, for the links inside them that lead elsewhere.
        spellings = (spell(each) for each in folders for spell in (_absolute, os.path.realpath))
        self._folders = tuple(os.path.join(folder, '') for folder in spellings)
        self._scratch = scratch
        self._copies: dict[str, str] = {}
        self._open = builtins.open

    def read(self, path: Any) -> Any:
        return self._copies.get(_absolute(path), path) if self._copies else path

    def written(self, path: Any, keeps: bool = False) -> Any:
        """Where to write instead. A write that `keeps` the content starts from a copy."""
        name = _absolute(path)
        if name in self._copies or not self._protects(name):
            return self.read(path)
        copy = os.path.join(self._scratch, name.lstrip(os.sep))
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if keeps and os.path.isfile(name):
            with self._open(name, 'rb') as source, self._open(copy, 'wb') as target:
                shutil.copyfileobj(source, target)
        self._copies[name] = copy
        return copy

    def _protects(self, name: str) -> bool:
        if not name or os.path.join(name, '').startswith(os.path.join(self._scratch, '')):
            return False
        return any(each.startswith(self._folders) for each in (name, os.path.realpath(name)))


def _absolute(path: Any) -> str:
    """'' for what is not a path, such as a file descriptor."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return ''
    return os.path.normpath(os.path.join(os.getcwd(), os.fsdecode(path)))


@contextmanager
def read_only(folders: Sequence[str], scratch: str) -> Iterator[None]:
    """Inside, this thread reads its own writes to `folders`, which themselves stay as they are."""
    overlay = _Overlay(folders, scratch)
    real_open, real_descriptor, real_save = builtins.open, os.open, torch.save
    real_remove_tree = shutil.rmtree

    def open_file(file: Any, mode: str = 'r', *args: Any, **kwargs: Any) -> Any:
        writes = set(mode) & set('wax+')
        place = overlay.written(file, keeps='w' not in mode) if writes else overlay.read(file)
        return real_open(place, mode, *args, **kwargs)

    def open_descriptor(path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
        place = overlay.written(path, keeps=True) if flags & _WRITING else overlay.read(path)
        return real_descriptor(place, flags, *args, **kwargs)

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        real_save(obj, overlay.written(f), *args, **kwargs)

    def changing(real: Callable[..., Any], paths: int = 1) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get('dir_fd') is not None:  # from inside `rmtree`, which was let through
                return real(*args, **kwargs)
            places = [overlay.written(path, keeps=True) for path in args[:paths]]
            return real(*places, *args[paths:], **kwargs)

        return call

    def remove_tree(path: Any, *args: Any, **kwargs: Any) -> None:
        place = overlay.written(path)
        if place is path or os.path.isdir(place):
            real_remove_tree(place, *args, **kwargs)

    def reading(real: Callable[..., Any]) -> Callable[..., Any]:
        return lambda path, *args, **kwargs: real(overlay.read(path), *args, **kwargs)

    tables: list[tuple[Any, dict[str, Callable[..., Any]]]] = [
        (builtins, {'open': open_file}),
        (io, {'open': open_file}),
        (os, {'open': open_descriptor, 'stat': reading(os.stat)}),
        (os, {name: changing(getattr(os, name)) for name in ('mkdir', 'remove', 'unlink')}),
        (os, {name: changing(getattr(os, name), paths=2) for name in ('rename', 'replace')}),
        (cv2, {'imwrite': changing(cv2.imwrite), 'imread': reading(cv2.imread)}),
        (shutil, {'rmtree': remove_tree}),
        (torch, {'save': save}),
    ]
    with ExitStack() as undo:
        for owner, stand_ins in tables:
            undo.enter_context(patched(owner, stand_ins))
        yield
