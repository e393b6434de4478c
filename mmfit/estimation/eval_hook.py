"""What a segmentor's mmcv 1.x evaluation hook does with its masks, read from its source."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

_SOURCE = Path('core', 'evaluation', 'eval_hooks.py')


@dataclass(frozen=True)
class EvalHook:
    """The defaults are those of the pinned release."""

    sparing_options: tuple[str, ...] = ('pre_eval',)  # with any of them, it keeps no mask in RAM
    keeps_last: bool = True  # the masks of one validation stay until the next has ended


def read_eval_hook(package: str, modules: Iterable[Path]) -> EvalHook:
    """By the code, since forks number their versions as they like."""
    try:
        folder = next(module for module in modules if module.name == package)
        nodes = list(ast.walk(ast.parse((folder / _SOURCE).read_bytes())))
    except (StopIteration, OSError, SyntaxError, ValueError):
        return EvalHook()
    # Any hook accepts any option, and hands those that it does not know to `evaluate`.
    passed = {
        node.arg
        for node in nodes
        if isinstance(node, ast.keyword) and not isinstance(node.value, ast.Constant)
    }
    return EvalHook(
        tuple(option for option in ('pre_eval', 'efficient_test') if option in passed),
        any(isinstance(node, ast.Attribute) and node.attr == 'latest_results' for node in nodes),
    )
