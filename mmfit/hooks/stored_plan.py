"""A plan as the ranks share it and checkpoints keep it: each key's value before and after."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.tree import REMOVE, Edit, KeyPath, Tree, decode_object, encode, lookup

FORMAT = 1
CHECKPOINT_KEY = 'mmfit_plan'  # in a checkpoint's `meta`


@dataclass(frozen=True)
class KeyChange:
    path: KeyPath
    # One value each, or none where the key is absent: REMOVE would not survive pickling.
    before: tuple[Any, ...]
    after: tuple[Any, ...]


@dataclass(frozen=True)
class StoredPlan:
    changes: tuple[KeyChange, ...]
    gpus: int
    config: str  # the fitted config that was saved with it

    @classmethod
    def between(cls, old: Tree, new: Tree, gpus: int, config: str) -> StoredPlan:
        paths = (edit.path for edit in edits_between(old, new))
        changes = tuple(KeyChange(path, _at(old, path), _at(new, path)) for path in paths)
        return cls(changes, gpus, config)

    def then(self, later: StoredPlan) -> StoredPlan:
        """Both plans as one, for a resumed run that needed more levers."""
        changes = {change.path: change for change in self.changes}
        for change in later.changes:
            changes[change.path] = replace(changes.get(change.path, change), after=change.after)
        return StoredPlan(tuple(changes.values()), self.gpus, later.config)

    def edits_for(self, tree: Tree) -> list[Edit]:
        """What `tree` still lacks. The fitted config lacks nothing, even once edited further."""
        lacking = [c for c in self.changes if _at(tree, c.path) == c.before]
        moved = [c for c in self.changes if _at(tree, c.path) not in (c.before, c.after)]
        if lacking and moved:
            keys = ', '.join(Edit(change.path, None).key for change in moved)
            raise MMFitError(
                f'This run was fitted by mmfit when it began, and its plan sets {keys}, which '
                'the config has changed since.',
                f'Resume with {self.config} and make the change there.',
            )
        return [Edit(c.path, c.after[0] if c.after else REMOVE) for c in lacking]

    def dumps(self) -> str:
        """Text, so that a checkpoint loads where mmfit is not installed."""
        steps = [[list(c.path), list(c.before), list(c.after)] for c in self.changes]
        stored = {'format': FORMAT, 'gpus': self.gpus, 'config': self.config, 'steps': steps}
        return json.dumps(encode(stored))

    @classmethod
    def loads(cls, text: str) -> StoredPlan:
        stored = json.loads(text, object_hook=decode_object)
        if stored.get('format') != FORMAT:
            raise MMFitError(
                'The plan in this checkpoint was written by a newer mmfit.', 'Upgrade mmfit.'
            )
        changes = tuple(KeyChange(*map(tuple, change)) for change in stored['steps'])
        return cls(changes, stored['gpus'], stored['config'])


def _at(tree: Tree, path: KeyPath) -> tuple[Any, ...]:
    value = lookup(tree, *path, default=REMOVE)
    return () if value is REMOVE else (value,)
