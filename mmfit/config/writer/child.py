"""The text of a fitted config: a short child of the original wherever that can be inherited."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Iterator, NamedTuple, Sequence

from mmfit.config import dialect_for
from mmfit.config.chain import read_chain
from mmfit.config.fingerprint import COUNTS, RATES, RECIPE, fingerprint, keys_behind, own_digest
from mmfit.config.header import JSON_KEY, Header, header_fields
from mmfit.config.origins import origins
from mmfit.config.recipe.finding import written_values
from mmfit.config.recipe.rebatch import LEVERS, recipe_after
from mmfit.config.writer.data_files import json_text, require_expressible, yaml_text
from mmfit.config.writer.literals import PythonSource, comment, is_literal, is_name
from mmfit.config.writer.overrides import merged_overrides, pinned_paths
from mmfit.config.writer.preamble import preamble
from mmfit.config.writer.trailer import trailer
from mmfit.config.writer.work_dir import WORK_DIR
from mmfit.core.config_file import STYLES
from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import REMOVE, KeyPath, Opaque, Reference, Tree, lookup, walk

_CONFIG_DICT_ATTRIBUTES = {*dir(dict), 'lazy', 'merge', 'to_dict', 'build_lazy', 'freeze'}
_NO_LONGER_FOLLOWS = 'The fitted config restates a value made from {} and no longer follows it.'


class Child(NamedTuple):
    text: str  # to be saved as UTF-8 with LF line ends
    warnings: tuple[str, ...]


class _Statement(NamedTuple):
    path: KeyPath
    text: str


def output_style(output: Path) -> str:
    if output.suffix not in STYLES:
        raise MMFitError(
            f'The frameworks cannot load a config named {output.name}.',
            'Give -o a name that ends in .py, .yaml, .yml or .json.',
        )
    return STYLES[output.suffix]


def render_child(
    config: LoadedConfig, changes: Sequence[Change], output: Path, header: Header
) -> Child:
    """`config` with `changes` made, as a file at `output`, whose suffix picks the format."""
    style = output_style(output)
    fitted = config.edited(edit for change in changes for edit in change.edits)
    iteration_batch = header.recipe.iteration_batch
    if not header.workload.test:
        recipe = recipe_after(header.recipe, config, tuple(changes), header.target.gpus)
        header = replace(header, recipe=recipe, written=written_values(fitted))
    stretched = header.recipe.iteration_batch != iteration_batch
    if config.overrides and config.path:
        changes = [Change('--cfg-options', config.overrides, 'as given to mmfit.'), *changes]
    changes = [part for change in changes for part in change.parts or (change,)]
    source = config.package_path or _path_from(output, config.path)
    obstacle = _obstacle(config, source, style)
    flat = config.path is None or bool(obstacle)
    lazy = config.style == 'lazy' and not flat
    base = config.tree if config.file_tree is None else config.file_tree
    if flat:
        body = _standalone(fitted.tree)
    elif lazy:
        body = {}
    else:
        body = {'_base_': [_dotted(source)], **merged_overrides(base, fitted.tree)}

    if lazy:
        pinned = [edit.path for edit in edits_between(base, fitted.tree)]
    else:
        pinned = list(pinned_paths({k: v for k, v in body.items() if k != '_base_'}))
    if not flat:
        header = _with_fingerprint(header, config, changes, pinned, stretched)
        header = replace(header, as_written=own_digest(fitted, header.fingerprint))

    python = PythonSource(fitted.tree, inherits_imports=lazy)
    if style != 'python':
        require_expressible(body, base, style)
    about = preamble(config, source, output, header)
    if style == 'json':
        # JSON has no comments, and a second key of ours would be one more setting in the config.
        record = {'notes': [*about, *map(_reason, changes)], **header_fields(header)}
        text = json_text({**body, JSON_KEY: record}, indent=2)
    else:
        if lazy:
            statements = [
                _in_place(python, edit.path, edit.value)
                for edit in edits_between(base, fitted.tree)
            ]
            opening = _read_base(_lazy_module(config, source), python)
        elif style == 'yaml':
            statements = [_Statement((key,), yaml_text({key: body[key]})) for key in body]
            opening = [] if flat else [statements.pop(0).text]
        else:
            statements, opening = _python_body(python, body, config.style == 'lazy')
        lines = [line for words in about for line in comment(words, wrap=False)] + opening
        text = '\n'.join(lines + _commented(statements, changes, in_order=flat))
        if style == 'python' and python.imports and config.style != 'lazy':
            # Left in the config, a class would break the dump that the runner writes.
            text += f'\n\ndel {", ".join(python.imports)}'
        text += '\n'.join(['', '', *trailer(header)])

    warnings = [
        f'{value} has no literal form, so the fitted config holds it pickled.'
        for value in python.pickled
    ]
    if obstacle and config.path:
        warnings.append(
            f'{config.path.name} cannot be inherited from ({obstacle.rstrip(".")}), so the fitted '
            'config is a full copy. Later changes to the original will not reach it.'
        )
    if os.path.isabs(source) and not flat:
        warnings.append(
            f'{output.parent} is reached through a link, from where no relative path leads to '
            f'{Path(source).name}, so the fitted config names it by its absolute path.'
        )
    warnings += _pinned_variables(config, fitted.tree, pinned)
    return Child(text + '\n', tuple(dict.fromkeys((*warnings, *_frozen_values(config, body)))))


def _with_fingerprint(
    header: Header,
    config: LoadedConfig,
    changes: Sequence[Change],
    pinned: Sequence[KeyPath],
    stretched: bool,
) -> Header:
    """Later fits apply the same --cfg-options, so what those set in the base does not matter."""
    given = {edit.path for edit in config.overrides}
    names = keys_behind(config, [path for path in pinned if path not in {*given, (WORK_DIR,)}])
    levers = {change.lever for change in changes}
    if levers.intersection(LEVERS):
        names.append(RECIPE)
        names += [RATES] * (
            header.written is not None and header.written.lr != dialect_for(config).lr()
        )
        names += [COUNTS] * stretched
    digests = fingerprint(config, names, header.target.gpus, header.options.base_batch)
    return replace(
        header, fingerprint=digests, overrides=config.overrides, package_base=config.package_path
    )


def _path_from(output: Path, base: Path | None) -> str:
    """Relative, unless a link is in the way.

    mmengine opens a base's path both as it stands and with each `..` cancelled, so after a link
    to a folder only an absolute path leads to the same file both times.
    """
    if base is None:
        return ''
    try:
        relative = Path(os.path.relpath(base, output.parent))
    except ValueError:  # another drive
        return ''
    arrives = os.path.realpath(output.parent / relative) == os.path.realpath(base)
    return (relative if arrives else base).as_posix()


def _dotted(source: str) -> str:
    return (
        source
        if source.startswith('../') or '::' in source or os.path.isabs(source)
        else f'./{source}'
    )


def _obstacle(config: LoadedConfig, source: str, style: str) -> str:
    if config.not_inheritable:
        return config.not_inheritable
    if not source:
        return 'no relative path leads to it'
    if config.package_path:
        resolves = dialect_for(config).inherits_from_packages and config.style != 'lazy'
        return '' if resolves else 'its framework does not resolve package::path'
    if config.style == 'lazy':
        if style != 'python':
            return 'only Python can inherit from a read_base() config'
        return '' if _lazy_module(config, source) else 'read_base() cannot import that path'
    return "mmengine takes '::' for a package" if '::' in source else ''


def _lazy_module(config: LoadedConfig, source: str) -> str:
    """How `with read_base():` names the original, or '' when Python's syntax cannot."""
    parts = PurePosixPath(source).with_suffix('').parts
    upward = parts.count('..')
    if all(map(is_name, parts[upward:])):
        return '.' * (upward + 1) + '.'.join(parts[upward:])
    for index in range(len(parts)):
        installed = parts[index : index + 2] == (config.package, 'configs')
        if installed and all(map(is_name, parts[index:])):
            return '.'.join(parts[index:])
    return ''


def _standalone(tree: Tree) -> Tree:
    """The whole config, less the imports and helper objects that its file left behind."""

    def is_setting(key: str, value: Any) -> bool:
        if isinstance(value, Reference):
            return value.name not in ('', key)
        return is_literal(value) if isinstance(value, Opaque) else key != JSON_KEY

    return {key: value for key, value in tree.items() if is_setting(key, value)}


def _python_body(
    python: PythonSource, body: Tree, lazy: bool
) -> tuple[list[_Statement], list[str]]:
    statements = [
        _Statement((key,), python.assignment(_variable(python, key), value))
        for key, value in body.items()
        if key != '_base_'
    ]
    opening = sorted(python.imports.values())
    # mmengine takes a file for a lazy one when an import comes before any `_base_`.
    if '_base_' in body or (opening and not lazy):
        opening.insert(0, python.assignment('_base_', body.get('_base_', [])))
    return statements, opening


def _variable(python: PythonSource, key: Any) -> str:
    return key if is_name(key) else f'globals()[{python.inline(key)}]'


def _in_place(python: PythonSource, path: KeyPath, value: Any) -> _Statement:
    target = _variable(python, path[0])
    for index, key in enumerate(path[1:], 2):
        by_name = is_name(key) and key not in _CONFIG_DICT_ATTRIBUTES
        removed = value is REMOVE and index == len(path)
        target += f'.{key}' if by_name and not removed else f'[{python.inline(key)}]'
    return _Statement(
        path, f'del {target}' if value is REMOVE else python.assignment(target, value)
    )


def _read_base(module: str, python: PythonSource) -> list[str]:
    imports = sorted({'from mmengine.config import read_base', *python.imports.values()})
    return [*imports, '', 'with read_base():', f'    from {module} import *  # noqa: F403']


def _reason(change: Change) -> str:
    why = change.why[:1].lower() + change.why[1:] if change.lever == 'schedule' else change.why
    return f'{change.lever}{" (changes results)" * change.changes_results}: {why}'


def _commented(
    statements: list[_Statement], changes: Sequence[Change], *, in_order: bool
) -> list[str]:
    """Each change's reason above the statements that it caused."""
    if in_order:
        reasons = [line for change in changes for line in comment(_reason(change))]
        return ['', *reasons, *(statement.text for statement in statements)]
    groups: list[tuple[list[str], list[_Statement]]] = []
    left = list(statements)
    for change in changes:
        caused = [s for edit in change.edits for s in statements if _overlap(edit.path, s.path)]
        fresh = [statement for statement in dict.fromkeys(caused) if statement in left]
        if fresh:
            left = [statement for statement in left if statement not in fresh]
            groups.append((comment(_reason(change)), fresh))
        elif caused:
            # A second assignment to the same variable would undo the first, so they share one.
            next(notes for notes, held in groups if caused[0] in held).extend(
                comment(_reason(change))
            )
    if left:
        groups.append(([], left))
    return [line for notes, held in groups for line in ('', *notes, *(s.text for s in held))]


def _overlap(first: KeyPath, second: KeyPath) -> bool:
    return all(a == b for a, b in zip(first, second))


def _pinned_variables(
    config: LoadedConfig, fitted: Tree, pinned: Sequence[KeyPath]
) -> Iterator[str]:
    """The child states a value, or one worked out from it, that its base takes from outside."""
    made_from, given = origins(config), {edit.path for edit in config.overrides}
    for path in pinned:
        if path in given or lookup(config.tree, *path) is None:
            continue
        inner = (key for _, node in walk(lookup(fitted, *path)) for key in node)
        for key in (path[-1], *inner):
            for origin in sorted(made_from.get(str(key), ())):
                yield _NO_LONGER_FOLLOWS.format(origin)


def _frozen_values(config: LoadedConfig, body: Tree) -> Iterator[str]:
    """Restating a list copies the values that its file took from the environment."""
    restated = repr({key: value for key, value in body.items() if key != '_base_'})
    variables = dict(item for link in read_chain(config) for item in link.environment)
    for name, default in variables.items():
        value = os.environ.get(name, default)
        if value and (value in restated if not value.isdigit() else '_base_' not in body):
            yield _NO_LONGER_FOLLOWS.format(f'${name}')
    given = repr(config.overrides)
    for folder in dict.fromkeys(path.parent.as_posix() for path in config.files):
        if len(folder) > 1 and f"'{folder}" in restated and folder not in given:
            yield f'The fitted config restates a path under {folder}, so it will not follow a move.'
            return
