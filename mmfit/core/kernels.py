"""What users declare about their own compiled extensions."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

Rule = TypeVar('Rule', bound=Callable[..., Any])

DECLARED: dict[str, Callable[..., Any]] = {}


def kernel(name: str) -> Callable[[Rule], Rule]:
    """Declare what the compiled function `name`, such as 'my_ext.forward', allocates and returns.

    In an estimate the decorated function is called in its place. It changes nothing elsewhere.
    """
    if not isinstance(name, str) or '.' not in name:
        raise ValueError(f"mmfit.kernel needs a name such as 'my_ext.forward', not {name!r}")

    def declare(rule: Rule) -> Rule:
        DECLARED[name] = rule
        return rule

    return declare
