"""Let constructors load weights that are not there, and download nothing."""

from __future__ import annotations

import builtins
import importlib
import io
import os
import pathlib
import re
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch import nn

from mmfit.core.tree import walk
from mmfit.worker.steps.absent_checkpoint import AbsentCheckpoint, AbsentFile, UnknownKeys, files_in
from mmfit.worker.steps.failures import NO_DOWNLOADS, original

_WEIGHTS_FILE = re.compile(r'.*\.(pth|pt|ckpt|bin|safetensors|pth\.tar|npz)|\w[\w-]*://.*')
_CHOOSE_FILES = ('transformers', 'huggingface_hub')  # they try several names in turn
_is_file, _open, _load, _save = os.path.isfile, builtins.open, torch.load, torch.save


def names_absent_weights(place: Any) -> bool:
    if not isinstance(place, (str, os.PathLike)):
        return False
    return bool(_WEIGHTS_FILE.fullmatch(str(place))) and not _is_file(place)


def drop_absent_weights(model: Any) -> list[str]:
    """Set the model config's names of such files to None, and return them."""
    dropped: list[str] = []
    for _, node in list(walk(model)):
        for key, value in list(node.items()):
            is_init = isinstance(value, dict) and value.get('type') == 'Pretrained'
            places = list(filter(names_absent_weights, value.values() if is_init else [value]))
            if places and node.get('type') != 'Pretrained':
                node[key] = None
                dropped += map(str, places)
    return dropped


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals() and not frame.f_code.co_name.startswith('<'):
            yield frame
        frame = frame.f_back


class _EmptyStream(io.BytesIO):
    name = ''


class _KeptStream(io.BytesIO):
    """What is written to it goes into `saved`."""

    def __init__(self, name: str, saved: dict[str, bytes]) -> None:
        super().__init__()
        self.name, self._saved = name, saved

    def close(self) -> None:
        if not self.closed and self.getvalue():
            self._saved[self.name] = self.getvalue()
        super().close()


class AbsentWeights:
    """What one attempt to build a model wanted to load.

    A check that a file exists passes, unless the file is among the `admitted`.
    """

    def __init__(self, admitted: frozenset[str] = frozenset()) -> None:
        self.admitted = admitted
        self.pretended: dict[str, None] = {}
        self.saved: dict[str, bytes] = {}  # admitted files that the code then wrote
        self.files: dict[str, AbsentFile] = {}
        self.wanted: list[tuple[str, FrameType | None]] = []  # with the constructor that did
        self._loaded: set[str] = set()  # into a module, so they were meant to be weights
        self._entry = torch.zeros(1)  # loaders look at the first name, so there has to be one

    def kept_by(self, model: nn.Module) -> set[str]:
        kept = {file.name for part in model.modules() for file in files_in(vars(part))}
        return kept - self._loaded

    def blamed_for(self, error: BaseException) -> str | None:
        """The file for want of which the constructor failed, if any."""
        frames = [frame for frame, _ in traceback.walk_tb(original(error).__traceback__)]
        frame: FrameType | None = frames[-1] if frames else None
        while frame and frame.f_code.co_name != 'build_from_cfg':  # beyond it, another part
            for file, constructor in reversed(self.wanted):
                if constructor is frame:
                    return file
            frame = frame.f_back
        return None

    @contextmanager
    def left_out(self, library: str) -> Iterator[None]:
        loader = importlib.import_module(f'{library}.runner.checkpoint').CheckpointLoader
        initialisers = sys.modules.get(f'{library}.model') or sys.modules[f'{library}.cnn']
        with ExitStack() as stack:

            def patch(owner: Any, name: str, replacement: Any) -> None:
                stack.enter_context(mock.patch.object(owner, name, replacement))

            patch(loader, 'load_checkpoint', lambda file, *_, **__: self._library_load(file))
            patch(initialisers.PretrainedInit, '__call__', _nothing)
            patch(torch, 'load', self._torch_load)
            patch(torch, 'save', self._torch_save)
            patch(torch.hub, 'download_url_to_file', _nothing)
            patch(nn.Module, 'load_state_dict', self._forgiving(nn.Module.load_state_dict))
            patch(builtins, 'open', self._open)
            patch(io, 'open', self._open)
            if self.admitted:  # the code now takes the branch that would fetch them
                patch(os, 'system', _no_commands)
                patch(subprocess.Popen, '_execute_child', _no_commands)
            patch(socket, 'getaddrinfo', _offline(socket.getaddrinfo))
            for owner, names in ((os.path, 'isfile exists'), (pathlib.Path, 'is_file exists')):
                for name in names.split():
                    patch(owner, name, self._finding(getattr(owner, name)))
            if 'timm.models._builder' in sys.modules:
                patch(sys.modules['timm.models._builder'], 'load_pretrained', _nothing)
            yield

    def _want(self, file: Any) -> AbsentFile:
        constructor = next((it for it in _frames() if it.f_code.co_name == '__init__'), None)
        self.wanted.append((str(file), constructor))
        return self.files.setdefault(str(file), AbsentFile(str(file)))

    def _library_load(self, place: Any) -> Any:
        if isinstance(place, (str, os.PathLike)) and _is_file(place):
            with suppress(Exception):  # such as a pointer of Git LFS
                return self._torch_load(place)
        file = self._want(place)
        return AbsentCheckpoint(file, state_dict=AbsentCheckpoint(file, not_loaded=self._entry))

    def _torch_save(self, obj: Any, f: Any, *args: Any, **options: Any) -> None:
        """Training must not find a cache that was computed from uninitialised weights."""
        if str(f) not in self.admitted:
            return _save(obj, f, *args, **options)
        stream = io.BytesIO()
        _save(obj, stream, *args, **options)
        self.saved[str(f)] = stream.getvalue()

    def _torch_load(self, f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        f = io.BytesIO(self.saved[str(f)]) if str(f) in self.saved else f
        is_path = isinstance(f, (str, os.PathLike))
        if isinstance(f, _EmptyStream) or (is_path and not _is_file(f)):
            return AbsentCheckpoint(self._want(f if is_path else f.name), not_loaded=self._entry)
        options.setdefault(
            'weights_only', False
        )  # the default of the torch that it was written for
        if is_path:
            with suppress(RuntimeError, ValueError):  # an old format, which must be read whole
                return _load(str(f), 'cpu', *args, **{**options, 'mmap': True})
        return _load(f, 'cpu', *args, **options)

    def _open(self, file: Any, mode: str = 'r', *args: Any, **options: Any) -> Any:
        if str(file) in self.admitted and mode != 'rb' and 'b' in mode:
            return _KeptStream(str(file), self.saved)
        if str(file) in self.saved:
            return io.BytesIO(self.saved[str(file)])
        if mode != 'rb' or not names_absent_weights(file):
            return _open(file, mode, *args, **options)
        self._want(file)
        empty = _EmptyStream()
        empty.name = str(file)
        return empty

    def _finding(self, probe: Callable[..., bool]) -> Callable[..., bool]:
        def find(place: Any, **options: Any) -> bool:
            asker = str(sys._getframe(1).f_globals.get('__name__'))
            if names_absent_weights(place) and not asker.startswith(_CHOOSE_FILES):
                if str(place) in self.admitted:
                    return str(place) in self.saved
                self._want(place)
                self.pretended[str(place)] = None
                return True
            return probe(place, **options)

        return find

    def _forgiving(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def load_state_dict(module: nn.Module, state_dict: Any, *args: Any, **options: Any) -> Any:
            values = dict.values(state_dict) if isinstance(state_dict, dict) else [None]
            if self.wanted and (len(values) <= 1 or any(it is self._entry for it in values)):
                file = self.files[self.wanted[-1][0]]
                self._loaded.add(file.name)
                return nn.modules.module._IncompatibleKeys(UnknownKeys(file), UnknownKeys(file))
            return load(module, state_dict, *args, **options)

        return load_state_dict


def _nothing(*args: Any, **options: Any) -> None:
    return None


def _no_commands(*args: Any, **options: Any) -> None:
    raise OSError(NO_DOWNLOADS)


def _offline(resolve: Callable[..., Any]) -> Callable[..., Any]:
    def getaddrinfo(host: Any, *args: Any, **options: Any) -> Any:
        modules = (str(frame.f_globals.get('__name__')) for frame in _frames())
        if any(name.startswith('transformers.') for name in modules):  # a config or a vocabulary
            return resolve(host, *args, **options)
        raise socket.gaierror(socket.EAI_FAIL, f'{NO_DOWNLOADS} (asked of {host})')

    return getaddrinfo
