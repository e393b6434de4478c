"""Names that model code of the mmcv 1.x years uses, and the worker's newer libraries dropped."""

from __future__ import annotations

import collections
import collections.abc
import importlib.machinery
import math
import sys
import types
from typing import Any

_MOVED = {
    'timm.models.layers.': 'timm.layers.',
    'torchvision.models.utils': 'torch.hub',
    'torchvision.transforms.functional_tensor': 'torchvision.transforms._functional_tensor',
}


class _MovedModules:
    """Behind the usual finders, so a release that still has the old name is left alone."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for old, new in _MOVED.items():
            if name.startswith(old):
                present = new + name[len(old) :]
                return importlib.machinery.ModuleSpec(name, self, loader_state=present)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def restore_old_names() -> None:
    import numpy

    aliases = {
        **{kind.__name__: kind for kind in (bool, int, float, complex, object, str)},
        **{'Inf': math.inf, 'NaN': math.nan, 'float_': numpy.float64, 'product': numpy.prod},
    }
    for name, value in aliases.items():
        vars(numpy).setdefault(name, value)
    for name in ('Callable', 'Iterable', 'Mapping', 'MutableMapping', 'Sequence'):
        vars(collections).setdefault(name, getattr(collections.abc, name))

    sys.meta_path.append(_MovedModules())

    six = types.ModuleType('torch._six')
    six.__spec__ = importlib.machinery.ModuleSpec(six.__name__, None)
    vars(six).update(
        container_abcs=collections.abc,
        inf=math.inf,
        int_classes=int,
        nan=math.nan,
        string_classes=(str, bytes),
    )
    sys.modules.setdefault(six.__name__, six)
