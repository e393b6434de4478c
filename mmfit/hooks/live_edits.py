"""A plan as the ranks share it and checkpoints keep it: each key's value before and after."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.tree import REMOVE, Edit, KeyPath, Tree, decode_object, encode, lookup

FORMAT = 1
CHECKPOINT_KEY = 'mmfit_plan'  # in a checkpoint's `meta`


@dataclass(frozen=True)
class Step:
    path: KeyPath
    # One value each, or none where the key is absent: REMOVE would not survive pickling.
    before: tuple[Any, ...]
    after: tuple[Any, ...]


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    gpus: int
    config: str  # the fitted config that was saved with it

    @classmethod
    def between(cls, old: Tree, new: Tree, gpus: int, config: str) -> Plan:
        paths = (edit.path for edit in edits_between(old, new))
        steps = tuple(Step(path, _at(old, path), _at(new, path)) for path in paths)
        return cls(steps, gpus, config)

    def then(self, later: Plan) -> Plan:
        """Both plans as one, for a resumed run that needed more levers."""
        steps = {step.path: step for step in self.steps}
        for step in later.steps:
            steps[step.path] = Step(step.path, steps.get(step.path, step).before, step.after)
        return Plan(tuple(steps.values()), self.gpus, later.config)

    def edits_for(self, tree: Tree) -> list[Edit]:
        """What `tree` still lacks. The fitted config lacks nothing, even once edited further."""
        lacking = [step for step in self.steps if _at(tree, step.path) == step.before]
        moved = [s for s in self.steps if _at(tree, s.path) not in (s.before, s.after)]
        if lacking and moved:
            keys = ', '.join(Edit(step.path, None).key for step in moved)
            raise MMFitError(
                f'This run was fitted by mmfit when it began, and its plan sets {keys}, which '
                'the config has changed since.',
                f'Resume with {self.config} and make the change there.',
            )
        return [Edit(step.path, step.after[0] if step.after else REMOVE) for step in lacking]

    def dumps(self) -> str:
        """Text, so that a checkpoint loads where mmfit is not installed."""
        steps = [[list(step.path), list(step.before), list(step.after)] for step in self.steps]
        stored = {'format': FORMAT, 'gpus': self.gpus, 'config': self.config, 'steps': steps}
        return json.dumps(encode(stored))

    @classmethod
    def loads(cls, text: str) -> Plan:
        stored = json.loads(text, object_hook=decode_object)
        if stored.get('format') != FORMAT:
            raise MMFitError(
                'The plan in this checkpoint was written by a newer mmfit.', 'Upgrade mmfit.'
            )
        steps = tuple(Step(*map(tuple, step)) for step in stored['steps'])
        return cls(steps, stored['gpus'], stored['config'])


def _at(tree: Tree, path: KeyPath) -> tuple[Any, ...]:
    value = lookup(tree, *path, default=REMOVE)
    return () if value is REMOVE else (value,)
