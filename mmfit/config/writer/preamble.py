"""The opening comment of a fitted config: what it is for, and how to make it again."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from mmfit.config.header import Header
from mmfit.config.option_words import option_words
from mmfit.core.command import as_argument, fit_command
from mmfit.core.job import LoadedConfig, is_card_file
from mmfit.core.need_words import need_words
from mmfit.core.units import format_mib


def preamble(config: LoadedConfig, source: str, output: Path, header: Header) -> list[str]:
    """`source` is the way from `output` to `config`, or '' where there is none."""
    if not source:
        return [_summary(header)]
    settings = option_words(config.overrides, config.file_tree or {}).words
    target, card = header.target, header.target.card
    if card and is_card_file(card.key):
        target = replace(target, card=replace(card, key=os.path.relpath(card.key, output.parent)))
    asked = (target, header.workload, header.options, settings)
    command = fit_command(source, *asked, ['-o', as_argument(output.name), '--force'])
    return [_summary(header), 'To make it again (paths are from this folder):', f'  {command}']


def _summary(header: Header) -> str:
    card = header.target.card
    text = f'Fitted by mmfit{" for testing" * header.workload.test} to {header.target.gpus} x '
    if card is None:
        text += 'GPU'
    elif card.capability is None:
        text += format_mib(card.memory_mib)
    else:
        text += f'{card.name} ({format_mib(card.memory_mib)})'
    now, was = header.required_mib, header.was_mib
    if now is not None and was is not None:
        text += f': {need_words(now, was, card.memory_mib if card else None)}'
    elif now is not None:
        text += f': needs {format_mib(now)}'
    return f'{text}.'
