"""A table of functions, each of which models some ops."""

from __future__ import annotations

from typing import Any, Callable, Dict, Hashable, TypeVar

Rule = TypeVar('Rule', bound=Callable[..., Any])


class Rules(Dict[Hashable, Callable[..., Any]]):
    def register(self, *ops: Hashable) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            for op in ops:
                if op in self:
                    raise ValueError(f'{op} already has the rule {self[op].__name__}')
                self[op] = rule
            return rule

        return add


FUNCTIONS = Rules()  # stand-ins for torch's Python functions, which get the real one first
