"""What the shell offers after Tab. A parameter's flag or metavar says what it takes."""

from __future__ import annotations

from typing import Callable, List

import click
from click.shell_completion import CompletionItem

Completer = Callable[[str], List[CompletionItem]]


def files(typed: str) -> list[CompletionItem]:
    # Once a command has completion, the shell offers files only where it is told to.
    return [CompletionItem(typed, type='file')]


def cards(typed: str) -> list[CompletionItem]:
    from mmfit.estimation.cards import all_cards

    found = (card for card in all_cards() if card.key.startswith(typed.lower()))
    return [CompletionItem(card.key, help=card.name) for card in found] or files(typed)


def levers(typed: str) -> list[CompletionItem]:
    from mmfit.levers.catalogue import LEVERS

    earlier, comma, last = typed.rpartition(',')
    names = (name for name in LEVERS if name.startswith(last) and name not in earlier.split(','))
    return [CompletionItem(earlier + comma + name) for name in names]


_COMPLETERS = {'--gpu': cards, 'LEVER': levers, 'FILE': files, 'PATH': files}


class _Completing(click.types.StringParamType):
    def __init__(self, completer: Completer) -> None:
        self._completer = completer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._completer(incomplete)


def add_completion(command: click.Command) -> None:
    for param in command.params:
        completer = _COMPLETERS.get(param.opts[-1]) or _COMPLETERS.get(param.metavar or '')
        completer = files if isinstance(param, click.Argument) else completer
        if completer and param.type is click.STRING:
            param.type = _Completing(completer)
