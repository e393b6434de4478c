"""Which package and generation a config is written for."""

from __future__ import annotations

import re
from typing import Any, Iterator

from mmfit.config import DIALECTS
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation
from mmfit.core.tree import Reference, Tree, lookup, type_name, walk
from mmfit.packages import NAMES, PACKAGES, find_package
from mmfit.packages.unrecorded import OTHER_PROJECTS, project_with_signs

_MODULE_NAME = re.compile(r'[\w-]+(\.[\w-]+)*')


def detect(tree: Tree, name: str = 'This config') -> tuple[str, Generation]:
    """The package that serves a config, and its generation."""
    if not isinstance(tree.get('model'), dict) or not tree['model'].get('type'):
        raise _not_for_training(name, 'it has no `model` with a `type`')
    generation = _generation(tree, name)
    return _package(tree, generation, name), generation


def named_modules(tree: Tree) -> set[str]:
    """The modules that a config imports, or names as the scope of a type."""
    declared = lookup(tree, 'custom_imports', 'imports')
    names = [declared] if isinstance(declared, str) else list(_sequence(declared))
    if tree.get('default_scope') not in NAMES:
        names.append(tree.get('default_scope'))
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


def _package(tree: Tree, generation: Generation, name: str) -> str:
    model, dialect = tree['model'], DIALECTS[generation]
    scope = tree.get(dialect.scope_key) if dialect.scope_key else None
    scope = scope if isinstance(scope, str) and scope.isidentifier() else ''
    declared = find_package(scope, generation)
    if declared:
        return declared.name
    scopes = [str(each) for each in (_scope_of(model), model.get('_scope_')) if each]
    other = next((each for each in (scope, *scopes) if each in OTHER_PROJECTS), '')
    other = other or project_with_signs(_project_words(tree, generation))
    if other and not find_package(other, generation):
        if generation == 'mmengine':
            return scope or other
        raise MMFitError(
            f'{name} is written for {other} on mmcv 1.x, which mmfit does not serve.',
            'Any project on mmengine is estimated from its own dataset. For this config or its '
            'log, `mmfit diagnose FILE` lists the batch sizes and looks for the cause.',
        )
    served = [package for package in PACKAGES if package.generation == generation]
    packed = set(_pipeline_words(_first_dataset(tree, generation)))
    by_pipeline = [each for each in served if packed.intersection(each.pipeline_signs)]
    if by_pipeline:
        return min(by_pipeline, key=lambda each: each.pipeline_rank).name
    if scope not in ('', dialect.library):  # it packs samples of its own
        of_model = filter(None, (find_package(each, generation) for each in scopes))
        return next((package.name for package in of_model), scope)
    by_model = [each for each in served if {type_name(model), *model} & {*each.model_signs}]
    for package in (
        *sorted(by_model, key=lambda each: each.model_rank),
        *(find_package(each, generation) for each in scopes),
    ):
        if package:
            return package.name
    if generation == 'mmengine' and named_modules(tree):
        return dialect.library
    raise _not_for_training(
        name,
        f'its model, {type_name(model)}, is not a detector, segmentor or image classifier'
        + ', and neither default_scope nor custom_imports names its project'
        * (generation == 'mmengine'),
    )


def _project_words(tree: Tree, generation: Generation) -> set[str]:
    """Types and fields, and keys with their place: `model.head`, `dataset.ann_file`."""
    dataset = _first_dataset(tree, generation)
    parts = [(key, tree.get(key)) for key in ('model', 'data', 'algorithm')]
    parts += [('dataset', node) for _, node in walk(dataset) if 'Dataset' in type_name(node)]
    keys = (f'{place}.{key}' for place, part in parts if isinstance(part, dict) for key in part)
    return {*keys, *_pipeline_words(dataset), type_name(tree['model'])}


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
