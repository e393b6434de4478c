"""The opening comment of a fitted config: for people first, then for `read_header`."""

from __future__ import annotations

from typing import Any

from mmfit.config.header import COMMENT_PREFIX, Header, header_fields
from mmfit.config.option_words import option_words
from mmfit.config.writer.data_files import json_text
from mmfit.config.writer.literals import WIDTH, comment
from mmfit.core.command import fit_command
from mmfit.core.job import LoadedConfig
from mmfit.core.units import format_mib


def summary(header: Header) -> str:
    card = header.target.card
    text = f'Fitted by mmfit{" for testing" * header.workload.test} to {header.target.gpus} x '
    if card is None:
        text += 'GPU'
    elif card.capability is None:
        text += format_mib(card.memory_mib)
    else:
        text += f'{card.name} ({format_mib(card.memory_mib)})'
    if header.required_mib is not None:
        text += f': needs {format_mib(header.required_mib)}'
        text += f', was {format_mib(header.was_mib)}' if header.was_mib is not None else ''
    return f'{text}.'


def preamble(config: LoadedConfig, source: str, header: Header) -> list[str]:
    lines = comment(summary(header), wrap=False)
    if source:
        settings = option_words(config.overrides, config.file_tree or {}).words
        asked = (header.target, header.workload, header.options, settings)
        lines += comment(f'  {fit_command(source, *asked)}', wrap=False)
    groups: list[dict[str, Any]] = [{}]
    for name, value in header_fields(header).items():
        if groups[-1] and len(COMMENT_PREFIX + json_text({**groups[-1], name: value})) > WIDTH + 20:
            groups.append({})
        groups[-1][name] = value
    return lines + [COMMENT_PREFIX + json_text(group) for group in groups]
