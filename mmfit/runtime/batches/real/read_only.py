"""Send what a dataset writes beside its files, such as an index or a cache, to a scratch folder."""

from __future__ import annotations

import builtins
import io
import os
import pathlib
import shutil
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Sequence

import cv2
import torch

from mmfit.runtime.patching import patched

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGING_ONE = [
    name for name in ('mkdir', 'rmdir', 'truncate', 'chmod', 'chown', 'utime') if hasattr(os, name)
]
_CHANGING_TWO = ('rename', 'replace', 'link')


class _Overlay:
    def __init__(self, folders: Sequence[str], scratch: str) -> None:
        # Also as they are spelled, for the links inside them that lead elsewhere.
        spellings = (spell(each) for each in folders for spell in (_absolute, os.path.realpath))
        self._folders = tuple(os.path.join(folder, '') for folder in spellings)
        self._scratch = scratch
        self._copies: dict[str, str] = {}
        self._links: dict[str, str] = {}  # only noted, since a real one would lead to the data
        self._open = builtins.open

    def read(self, path: Any) -> Any:
        path = self._followed(path)
        return self._copies.get(_absolute(path), path) if self._copies else path

    def link(self, target: Any, path: Any) -> bool:
        """False if the link lies outside the folders, and is left to the caller."""
        name = _absolute(self._followed(path))
        if self._protects(name):
            beside = os.path.join(os.path.dirname(name), os.fsdecode(target))
            self._links[name] = _absolute(self._followed(beside))
        return name in self._links

    def unlink(self, path: Any) -> bool:
        return self._links.pop(_absolute(path), None) is not None

    def _followed(self, path: Any) -> Any:
        for link, target in self._links.items():
            if os.path.join(_absolute(path), '').startswith(os.path.join(link, '')):
                return target + _absolute(path)[len(link) :]
        return path

    def written(self, path: Any, keeps: bool = False) -> Any:
        """Where to write instead. A write that `keeps` the content starts from a copy."""
        name = _absolute(self._followed(path))
        if name in self._copies or not self._protects(name):
            return self.read(path)
        copy = os.path.join(self._scratch, name.lstrip(os.sep))
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if keeps and os.path.isfile(name):
            with self._open(name, 'rb') as source, self._open(copy, 'wb') as target:
                shutil.copyfileobj(source, target)
        elif keeps and os.path.isdir(name):
            os.makedirs(copy, exist_ok=True)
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
    real_remove_tree, real_symlink = shutil.rmtree, os.symlink

    def open_file(file: Any, mode: str = 'r', *args: Any, **kwargs: Any) -> Any:
        writes = set(mode) & set('wax+')
        place = overlay.written(file, keeps='w' not in mode) if writes else overlay.read(file)
        return real_open(place, mode, *args, **kwargs)

    def open_descriptor(path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
        place = overlay.written(path, keeps=True) if flags & _WRITING else overlay.read(path)
        return real_descriptor(place, flags, *args, **kwargs)

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        real_save(obj, overlay.written(f), *args, **kwargs)

    def changing(real: Callable[..., Any], *keywords: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get('dir_fd') is not None:  # from inside `rmtree`, which was let through
                return real(*args, **kwargs)
            places = [overlay.written(path, keeps=True) for path in args[: len(keywords)]]
            named = {it: overlay.written(kwargs[it], keeps=True) for it in keywords if it in kwargs}
            return real(*places, *args[len(keywords) :], **{**kwargs, **named})

        return call

    def symlink(src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not overlay.link(src, dst):
            real_symlink(src, dst, *args, **kwargs)

    def remove(path: Any, **kwargs: Any) -> None:
        if not overlay.unlink(path):
            remove_file(path, **kwargs)

    def remove_tree(path: Any, *args: Any, **kwargs: Any) -> None:
        place = overlay.written(path)
        if place is path or os.path.isdir(place):
            real_remove_tree(place, *args, **kwargs)

    def reading(real: Callable[..., Any]) -> Callable[..., Any]:
        return lambda path, *args, **kwargs: real(overlay.read(path), *args, **kwargs)

    remove_file = changing(os.unlink, 'path')
    tables: list[tuple[Any, dict[str, Callable[..., Any]]]] = [
        (builtins, {'open': open_file}),
        (io, {'open': open_file}),
        (os, {'open': open_descriptor, 'stat': reading(os.stat)}),
        (os, {'symlink': symlink, 'remove': remove, 'unlink': remove}),
        (os, {name: changing(getattr(os, name), 'path') for name in _CHANGING_ONE}),
        (os, {name: changing(getattr(os, name), 'src', 'dst') for name in _CHANGING_TWO}),
        (cv2, {'imwrite': changing(cv2.imwrite, 'filename'), 'imread': reading(cv2.imread)}),
        (shutil, {'rmtree': remove_tree}),
        (torch, {'save': save}),
    ]
    accessor = getattr(pathlib, '_normal_accessor', None)
    if accessor:  # before Python 3.11, pathlib keeps its own references
        bound = {name: it for owner, some in tables if owner is os for name, it in some.items()}
        bound['link_to'] = bound['link']
        if sys.version_info >= (3, 10):
            bound['open'] = open_file
        tables.append((accessor, {name: bound[name] for name in bound if hasattr(accessor, name)}))
    with ExitStack() as undo:
        for owner, stand_ins in tables:
            undo.enter_context(patched(owner, stand_ins))
        yield
