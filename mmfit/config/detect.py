"""Which package and generation a config is written for."""

from __future__ import annotations

import re
from typing import Any, Iterator

from mmfit.config import DIALECTS
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.core.tree import Reference, Tree, lookup, type_name, walk
from mmfit.packages import NAMES, PACKAGES, Package, find_package

_MODULE_NAME = re.compile(r'[\w-]+(\.[\w-]+)*')
_OTHER_PROJECTS = frozenset(
    {
        *('mmaction', 'mmagic', 'mmdet3d', 'mmedit', 'mmflow', 'mmgen', 'mmocr', 'mmpose'),
        *('mmrazor', 'mmrotate', 'mmselfsup', 'mmtrack', 'mmyolo'),
    }
)


def detect(tree: Tree, name: str = 'This config') -> tuple[str, Generation]:
    """The package that serves a config, and its generation."""
    if not isinstance(tree.get('model'), dict) or not tree['model'].get('type'):
        raise _not_for_training(name, 'it has no `model` with a `type`')
    generation = _generation(tree, name)
    return _package(tree, generation, name).name, generation


def named_modules(tree: Tree) -> set[str]:
    """The modules that a config imports, or names as the scope of a type."""
    declared = lookup(tree, 'custom_imports', 'imports')
    names = [declared] if isinstance(declared, str) else list(_sequence(declared))
    for _, node in walk(tree):
        names.append(node.get('_scope_'))
        names.extend(value.module for value in node.values() if isinstance(value, Reference))
        if isinstance(node.get('type'), str):
            names.append(node['type'].rpartition('.')[0])
    return {name for name in names if isinstance(name, str) and _MODULE_NAME.fullmatch(name)}


def _not_for_training(name: str, reason: str) -> MMFitError:
    return MMFitError(
        f'{name} is not a training config of {", ".join(NAMES[:-1])} or {NAMES[-1]}: {reason}.',
        "Pass the config that you give to tools/train.py. For any other trainer's config or a "
        'log, `mmfit diagnose FILE` lists the batch sizes and looks for the cause.',
    )


def _generation(tree: Tree, name: str) -> Generation:
    """Users' configs often carry a few dead keys of the other generation, so the keys vote."""

    def votes(generation: Generation) -> tuple[int, bool]:
        signs = DIALECTS[generation].keys.signs.split()
        return sum(key in tree for key in signs), bool(_first_dataset(tree, generation))

    generation = max(DIALECTS, key=votes)
    if not _first_dataset(tree, generation):
        root = DIALECTS[generation].dataset_root('train')
        raise _not_for_training(name, f'it has no `{".".join(map(str, root))}`')
    return generation


def _first_dataset(tree: Tree, generation: Generation) -> Any:
    """The training dataset or, in a config that is only for testing, another."""
    roots = map(DIALECTS[generation].dataset_root, ('train', 'test', 'val'))
    return next(filter(None, (lookup(tree, *root) for root in roots)), None)


def _package(tree: Tree, generation: Generation, name: str) -> Package:
    model, dialect = tree['model'], DIALECTS[generation]
    scope = str(tree.get(dialect.scope_key)) if dialect.scope_key else ''
    declared = find_package(scope, generation)
    if declared:
        return declared
    if scope in _OTHER_PROJECTS:
        raise _not_for_training(name, f'it is written for {scope}')
    served = [package for package in PACKAGES if package.generation == generation]
    packed = set(_pipeline_words(_first_dataset(tree, generation)))
    by_pipeline = [each for each in served if packed.intersection(each.pipeline_signs)]
    by_model = [each for each in served if {type_name(model), *model} & {*each.model_signs}]
    for package in (
        *sorted(by_pipeline, key=lambda each: each.pipeline_rank),
        *sorted(by_model, key=lambda each: each.model_rank),
        *(find_package(str(each), generation) for each in (_scope_of(model), model.get('_scope_'))),
    ):
        if package:
            return package
    raise _not_for_training(
        name, f'its model, {type_name(model)}, is not a detector, segmentor or image classifier'
    )


def _pipeline_words(data: Any) -> Iterator[str]:
    for _, node in walk(data):
        yield type_name(node)
        yield from (key for key in _sequence(node.get('keys')) if isinstance(key, str))


def _scope_of(node: Tree) -> str | None:
    declared = node.get('type')
    if isinstance(declared, Reference):
        return declared.module.partition('.')[0]
    if isinstance(declared, str) and '.' in declared:
        return declared.partition('.')[0]
    return None


def _sequence(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, (list, tuple)) else ()
