"""Let constructors load weights that are not there, and download nothing."""

from __future__ import annotations

import builtins
import importlib
import io
import os
import pathlib
import re
import socket
import sys
import traceback
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any, Callable, Iterator
from unittest import mock

import torch
from torch import nn

from mmfit.core.tree import walk
from mmfit.worker.steps.failures import NO_DOWNLOADS, original

_WEIGHTS_FILE = re.compile(r'.*\.(pth|pt|ckpt|bin|safetensors|pth\.tar|npz)|\w[\w-]*://.*')
_CHOOSE_FILES = ('transformers', 'huggingface_hub')  # they try several names in turn
_is_file, _open, _load = os.path.isfile, builtins.open, torch.load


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


class _Checkpoint(dict):  # type: ignore[type-arg]
    """Any key holds another one. It has one entry, because loaders look at the first name."""

    def __init__(self, looked_into: Callable[[], None]) -> None:
        super().__init__(not_loaded=torch.zeros(1))
        self._looked_into = looked_into

    def __missing__(self, key: Any) -> _Checkpoint:
        return _Checkpoint(self._looked_into)

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(key, *(default or [self[key]]))

    def __delitem__(self, key: Any) -> None:
        self.pop(key)


def _watch_listing(name: str) -> None:
    def method(self: _Checkpoint, *args: Any) -> Any:
        self._looked_into()
        return getattr(dict, name)(self, *args)

    setattr(_Checkpoint, name, method)


for _name in ('__contains__', '__iter__', '__len__', 'get', 'items', 'keys', 'values'):
    _watch_listing(_name)


class _AbsentFile(io.BytesIO):
    name = ''


class AbsentWeights:
    """What one attempt to build a model wanted to load."""

    def __init__(self) -> None:
        self.wanted: list[tuple[str, FrameType | None]] = []  # with the constructor that did
        self.shaping: dict[str, None] = {}  # files after a look into which layers were made
        self._looking: tuple[str, FrameType] | None = None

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
        hooks = nn.modules.module
        with ExitStack() as stack:

            def patch(owner: Any, name: str, replacement: Any) -> None:
                stack.enter_context(mock.patch.object(owner, name, replacement))

            patch(loader, 'load_checkpoint', lambda file, *_, **__: self._library_load(file))
            patch(initialisers.PretrainedInit, '__call__', _nothing)
            patch(torch, 'load', self._torch_load)
            patch(torch.hub, 'download_url_to_file', _nothing)
            patch(nn.Module, 'load_state_dict', self._forgiving(nn.Module.load_state_dict))
            patch(builtins, 'open', self._open)
            patch(socket, 'getaddrinfo', _offline(socket.getaddrinfo))
            for owner, names in ((os.path, 'isfile exists'), (pathlib.Path, 'is_file exists')):
                for name in names.split():
                    patch(owner, name, self._finding(getattr(owner, name)))
            if 'timm.models._builder' in sys.modules:
                patch(sys.modules['timm.models._builder'], 'load_pretrained', _nothing)
            stack.enter_context(hooks.register_module_module_registration_hook(self._made))
            stack.enter_context(hooks.register_module_parameter_registration_hook(self._made))
            yield

    def _want(self, file: Any) -> _Checkpoint:
        constructor = next((it for it in _frames() if it.f_code.co_name == '__init__'), None)
        self.wanted.append((str(file), constructor))

        def looked_into() -> None:
            self._looking = str(file), next(_frames())

        return _Checkpoint(looked_into)

    def _made(self, *_: Any) -> None:
        if self._looking and any(frame is self._looking[1] for frame in _frames()):
            self.shaping[self._looking[0]] = None

    def _library_load(self, file: Any) -> dict[str, Any]:
        self._want(file)
        return {'state_dict': {}}

    def _torch_load(self, f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(f, _AbsentFile):
            return self._want(f.name)
        is_path = isinstance(f, (str, os.PathLike))
        if is_path and not _is_file(f):
            return self._want(f)
        options.setdefault(
            'weights_only', False
        )  # the default of the torch that it was written for
        if is_path:
            with suppress(RuntimeError, ValueError):  # an old format, which must be read whole
                return _load(str(f), 'cpu', *args, **{**options, 'mmap': True})
        return _load(f, 'cpu', *args, **options)

    def _open(self, file: Any, mode: str = 'r', *args: Any, **options: Any) -> Any:
        if mode != 'rb' or not names_absent_weights(file):
            return _open(file, mode, *args, **options)
        self._want(file)
        empty = _AbsentFile()
        empty.name = str(file)
        return empty

    def _finding(self, probe: Callable[..., bool]) -> Callable[..., bool]:
        def find(place: Any, **options: Any) -> bool:
            asker = str(sys._getframe(1).f_globals.get('__name__'))
            if names_absent_weights(place) and not asker.startswith(_CHOOSE_FILES):
                self._want(place)
                return True
            return probe(place, **options)

        return find

    def _forgiving(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def load_state_dict(module: nn.Module, state_dict: Any, *args: Any, **options: Any) -> Any:
            self._looking = None
            values = dict.values(state_dict) if isinstance(state_dict, dict) else [None]
            if self.wanted and len(values) <= 1:
                return nn.modules.module._IncompatibleKeys([], [])
            return load(module, state_dict, *args, **options)

        return load_state_dict


def _nothing(*args: Any, **options: Any) -> None:
    return None


def _offline(resolve: Callable[..., Any]) -> Callable[..., Any]:
    def getaddrinfo(host: Any, *args: Any, **options: Any) -> Any:
        modules = (str(frame.f_globals.get('__name__')) for frame in _frames())
        if any(name.startswith('transformers.') for name in modules):  # a config or a vocabulary
            return resolve(host, *args, **options)
        raise socket.gaierror(socket.EAI_FAIL, f'{NO_DOWNLOADS} (asked of {host})')

    return getaddrinfo
