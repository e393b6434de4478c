"""What each file along a `_base_` chain sets, read from its text without running it."""

from __future__ import annotations

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from mmfit.core.config_file import assigned_path, read_config_text
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import KeyPath
from mmfit.packages import NAMES

COMPUTED: Any = object()  # a value that only running the file would reveal

ENVIRONMENT_VARIABLE = re.compile(r'\{\{[\'"]?\s*\$(\w+)\s*:\s*(\S*?)\s*[\'"]?\}\}')


@dataclass(frozen=True)
class Link:
    """One file of the chain, or the `--cfg-options` on top of it."""

    path: Path | None
    values: dict[KeyPath, Any]
    reads: frozenset[str] = frozenset()  # top-level variables that it uses
    stock: bool = False  # published with the framework, as opposed to written by the user
    environment: tuple[tuple[str, str], ...] = ()  # variables that it substitutes, with defaults
    label: str = ''  # what to call a link that is not a file

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.label

    def sets(self, variable: str) -> bool:
        return any(path[0] == variable for path in self.values)


def read_chain(config: LoadedConfig) -> list[Link]:
    """Nearest first."""
    links = read_links(config.files)
    options = dict(leaf for edit in config.overrides for leaf in _leaves(edit.path, edit.value))
    label = '--cfg-options' if config.path else 'the Config object'
    return [Link(None, options, label=label), *links] if options else links


def read_links(files: Sequence[Path]) -> list[Link]:
    return [_read_file(path) for path in files]


def restates(path: KeyPath, value: Any, bases: Sequence[Link]) -> bool:
    """Whether the nearest base that sets `path` gives it this very value."""
    inherited = next((base.values[path] for base in bases if path in base.values), COMPUTED)
    return value is not COMPUTED and value == inherited


def _read_file(path: Path) -> Link:
    try:
        raw = read_config_text(str(path))[0]
        text = ENVIRONMENT_VARIABLE.sub('_environment_', raw)
        values, reads = _read_python(text) if path.suffix == '.py' else _read_data(path, text)
    except (MMFitError, SyntaxError, ValueError, RecursionError):
        # The worker has loaded it, perhaps with a newer Python than this one.
        return Link(path, {}, stock=_is_stock(path))
    return Link(path, values, reads, _is_stock(path), tuple(ENVIRONMENT_VARIABLE.findall(raw)))


def _is_stock(path: Path) -> bool:
    """Inside an installed package, or listed by the model index of its folder in a checkout."""
    parts = path.parts
    if any(a in (*NAMES, '.mim') and b == 'configs' for a, b in zip(parts, parts[1:])):
        return True
    folder = path.parent
    for index in (*folder.glob('metafile.y*ml'), folder / f'{folder.name}.yml'):
        for listing in (index, folder / 'README.md') if index.is_file() else ():
            with suppress(OSError):
                if f'/{path.name}' in listing.read_text('utf-8', 'replace'):
                    return True
    return False


def _read_data(path: Path, text: str) -> tuple[dict[KeyPath, Any], frozenset[str]]:
    if path.suffix == '.json':
        data = json.loads(text)
    else:
        from ruamel.yaml import YAML, YAMLError

        try:
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                data = YAML().load(text)
        except YAMLError as error:
            raise ValueError(str(error)) from error
    values = dict(_leaves((), data)) if isinstance(data, dict) and data else {}
    return values, frozenset(re.findall(r'\{\{\s*_base_\.(\w+)', text))


def _leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves((*path, key), item)
    else:
        yield path, value


def _read_python(text: str) -> tuple[dict[KeyPath, Any], frozenset[str]]:
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        module = ast.parse(text)
    variables: dict[str, Any] = {}
    values: dict[KeyPath, Any] = {}
    for target, value in _assignments(module, variables):
        if len(target) == 1:
            variables[str(target[0])] = value
        values.update(_leaves(target, value))
    return values, frozenset(_reads(module))


def _reads(node: ast.AST) -> Iterator[str]:
    """The variables whose value goes somewhere. Assigning into one is not a use of it."""
    if isinstance(getattr(node, 'ctx', None), ast.Store):
        return
    yield from map(str, _target(node)[:1])
    for child in ast.iter_child_nodes(node):
        if not (_updates(node) and child is getattr(node, 'func', None)):
            yield from _reads(child)


def _updates(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, 'attr', '') in ('update', 'merge')


def _assignments(node: ast.AST, variables: dict[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    """`a = ...`, `a.b = ...`, `_base_.a['b'] *= ...`, `a.update(...)` and `a.merge(...)`."""
    found: list[tuple[ast.AST, Any]] = []
    if isinstance(node, ast.Assign):
        found = [(target, _value(node.value, variables)) for target in node.targets]
    elif isinstance(node, ast.AnnAssign) and node.value:
        found = [(node.target, _value(node.value, variables))]
    elif isinstance(node, ast.AugAssign):
        found = [(node.target, COMPUTED)]
    elif isinstance(node, ast.Call):
        if _updates(node) and isinstance(node.func, ast.Attribute):
            found = [(node.func.value, _arguments(node, variables))]
    elif not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            yield from _assignments(child, variables)
    yield from ((_target(target), value) for target, value in found if _target(target))


def _target(node: ast.AST) -> KeyPath:
    path = assigned_path(node, 0)
    return path[1:] if path[:1] == ('_base_',) else path


def _value(node: ast.AST, variables: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return variables.get(node.id, COMPUTED)
    if isinstance(node, ast.Call) and getattr(node.func, 'id', '') in ('dict', 'ConfigDict'):
        return _arguments(node, variables)
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values)
        return {k.value: _value(v, variables) for k, v in pairs if isinstance(k, ast.Constant)}
    try:
        return ast.literal_eval(node)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        return COMPUTED


def _arguments(call: ast.Call, variables: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, node in [*((None, a) for a in call.args), *((k.arg, k.value) for k in call.keywords)]:
        value = _value(node, variables)
        if name:
            merged[name] = value
        elif isinstance(value, dict):
            merged.update(value)
    return merged
