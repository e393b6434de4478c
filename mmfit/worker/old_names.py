"""Names that model code of the mmcv 1.x years uses, and the worker's newer libraries dropped."""

from __future__ import annotations

import collections
import collections.abc
import importlib.machinery
import math
import sys
import types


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
