"""Stop training the first stages of a pretrained backbone."""

from __future__ import annotations

from typing import Any

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable


def options(situation: Situation) -> list[Option]:
    """Each depth that freezes more than the one before."""
    tree = situation.config.tree
    path = _backbone_path(tree)
    if not _is_pretrained(tree, path):
        raise Unavailable('The backbone loads no pretrained weights, so it would stay random.')
    found = situation.ask('freeze_depths', path=path)
    name = type_name(lookup(tree, *path))
    if not found['key']:
        raise Unavailable(f'{name} has no key that freezes it.')
    if not found['depths']:
        raise AlreadyApplied(f'{name} is already frozen as far as {found["key"]} goes.')

    for_ddp: tuple[Edit, ...] = ()
    dialect = dialect_for(situation.config)
    distributed = dialect.is_distributed(situation.before.target.gpus)
    if found['late'] and distributed and not dialect.settings().find_unused_parameters:
        for_ddp = dialect.find_unused_parameters()
    return [_option((*path, found['key']), depth, for_ddp) for depth in found['depths']]


def _option(key: KeyPath, depth: dict[str, Any], for_ddp: tuple[Edit, ...]) -> Option:
    percent = 100 * depth['share']
    share = f'{percent:.0f}%' if percent >= 1 else 'under 1%'
    why = f"keep {share} of the backbone's weights at their pretrained values."
    if for_ddp:
        why += ' It freezes after DDP has wrapped it, so DDP must look for unused parameters.'
    edits = (Edit(key, depth['value']), *for_ddp)
    return Option(Change('freeze', edits, why, cost='accuracy may drop'))


def _backbone_path(tree: Tree) -> KeyPath:
    paths = [path for path, node in walk(tree['model']) if path[-1:] == ('backbone',) and node]
    if not paths:
        raise Unavailable('The model has no backbone.')
    return ('model', *min(paths, key=len))


def _is_pretrained(tree: Tree, backbone: KeyPath) -> bool:
    if tree.get('load_from'):
        return True
    owners = [lookup(tree, *backbone[:depth]) for depth in range(1, len(backbone) + 1)]
    return any(map(_loads_weights, owners))


def _loads_weights(node: Any) -> bool:
    initialisers = (init for _, init in walk(lookup(node, 'init_cfg')))
    return bool(lookup(node, 'pretrained')) or any(
        type_name(init) in ('Pretrained', 'PretrainedInit') and init.get('checkpoint')
        for init in initialisers
    )


LEVER = Lever(
    'freeze', 'train', options, changes_results=True, order=100, depends_on=(), effect='freezes'
)
