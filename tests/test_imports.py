"""Imports point one way, and packages and levers are named only where they are defined."""

import ast
import functools
import importlib.util
import re
import subprocess
import sys

import pytest

from mmfit.levers.catalogue import LEVERS
from mmfit.packages import NAMES
from tests.support.stacks import ROOT

# Each may import those before it.
SHARED = ('core', 'tasks', 'packages', 'config', 'data')
FRONT = (*SHARED, 'stacks', 'estimation', 'levers', 'planner')
INTERFACES = ('arguments', 'report', 'diagnose', 'api')
MAY_IMPORT = {
    **{part: FRONT[:index] for index, part in enumerate(FRONT)},
    **{part: (*FRONT, *INTERFACES[:index]) for index, part in enumerate(INTERFACES)},
    'tasks': ('core', 'torch'),  # inside the functions that only the worker and the hook call
    'measuring': (*FRONT, 'hooks', 'runtime', 'torch'),  # the last three only once it runs
    'cli': (*FRONT, *INTERFACES, 'measuring', '__version__'),
    'runtime': (*SHARED, 'torch'),
    'worker': ('core', 'tasks', 'packages', 'config', 'runtime', 'torch'),
    'hooks': (*FRONT, *INTERFACES, 'runtime', 'torch'),
    '__init__': ('core', 'api'),
    '__main__': ('cli',),
    **dict.fromkeys(('errors', 'job', 'results'), ('core',)),
}
# FitResult.config, a released property, builds the framework's Config when it is read.
EXCEPTIONS = {('mmfit/core/results.py', 'config')}
# Words that mean something else there: an optimizer's key, a share of host RAM, a cache folder.
HOMONYMS = {'runtime': 'lr', 'estimation': 'workers', 'stacks': 'workers'}
FILES = sorted(path.relative_to(ROOT) for path in ROOT.glob('mmfit/**/*.py'))
PARTS = sorted({path.with_suffix('').parts[1] for path in FILES})


def files_of(part):
    return [path for path in FILES if path.with_suffix('').parts[1] == part]


@functools.lru_cache(None)
def nodes_of(part):
    trees = ((path, ast.parse((ROOT / path).read_bytes())) for path in files_of(part))
    return [(path, node) for path, tree in trees for node in ast.walk(tree)]


def imported_parts(node, package):
    """The parts of mmfit, and torch, that a statement or an `import_module` call imports."""
    names = []
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name('.' * node.level + (node.module or ''), package)
        names = [f'{module}.{alias.name}' for alias in node.names]
    elif isinstance(node, ast.Call) and called_name(node) == 'import_module':
        names = texts(node.args[0])[:1]
    found = (re.match(r'mmfit\.(\w+)|(torch)\b', name) for name in names)
    return {match[1] or match[2] for match in found if match}


def called_name(call):
    return getattr(call.func, 'attr', None) or getattr(call.func, 'id', None)


def texts(node):
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def named_in(part, names):
    """Where a whole string is one of `names`. Sentences and module paths may mention them."""
    return [
        f'{path}:{node.lineno} {node.value}'
        for path, node in nodes_of(part)
        if isinstance(node, ast.Constant) and node.value in names
    ]


@pytest.mark.parametrize(
    'source, parts',
    [
        ('import torch.nn, os, mmfit.worker.server', {'torch', 'worker'}),
        ('from mmfit import hooks', {'hooks'}),
        ('from ..runtime import steps', {'runtime'}),
        ("def late():\n  importlib.import_module(f'mmfit.cli.{name}')", {'cli'}),
        ("import_module('mmfit.report')", {'report'}),
    ],
)
def test_every_way_of_importing_is_seen(source, parts):
    nodes = ast.walk(ast.parse(source))
    assert {part for node in nodes for part in imported_parts(node, 'mmfit.core')} == parts


@pytest.mark.parametrize('part', PARTS)
def test_imports_point_one_way(part):
    assert not [
        f'{path}:{node.lineno} imports {other}'
        for path, node in nodes_of(part)
        for other in imported_parts(node, '.'.join(path.parent.parts)) - {part, *MAY_IMPORT[part]}
        if (path.as_posix(), other) not in EXCEPTIONS
    ]


def test_the_front_loads_no_framework():
    files = (path for part in (*FRONT, *INTERFACES, 'cli') for path in files_of(part))
    modules = ['.'.join(path.with_suffix('').parts).replace('.__init__', '') for path in files]
    code = f'import sys, {", ".join(modules)}; print(*sys.modules)'
    loaded = set(subprocess.check_output([sys.executable, '-c', code], cwd=ROOT, text=True).split())
    assert 'mmfit.tasks.detection' in loaded
    assert not loaded & {'torch', 'numpy', 'mmcv', 'mmengine'}


@pytest.mark.parametrize('part', [part for part in PARTS if part != 'packages'])
def test_only_its_record_names_a_package(part):
    assert not named_in(part, NAMES)


@pytest.mark.parametrize('part', [part for part in PARTS if part not in ('levers', 'config')])
def test_only_levers_name_a_lever(part):
    """config is left out: it names the changes that keep a recipe when the batch changes."""
    assert not named_in(part, [name for name in LEVERS if name != HOMONYMS.get(part)])
