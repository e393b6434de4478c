"""The opening comment of a fitted config: for people first, then for `read_header`."""

from __future__ import annotations

import shlex
from typing import Any

from mmfit.config.header import COMMENT_PREFIX, Header, header_fields
from mmfit.config.writer.data_files import json_text
from mmfit.config.writer.literals import WIDTH, comment
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import REMOVE
from mmfit.core.units import format_mib


def summary(header: Header) -> str:
    card = header.target.card
    text = f'Fitted by mmfit to {header.target.gpus} x '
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


def command(config: LoadedConfig, source: str, header: Header) -> str:
    """The command that makes this fit, when run in the fitted config's folder."""
    target, workload, options = header.target, header.workload, header.options
    card = target.card
    flags: list[tuple[str, Any]] = [
        ('--gpu', card.key if card and card.key else None),
        ('--memory', f'{card.memory_mib}MiB' if card and not card.key else None),
        ('--gpus', target.gpus if target.gpus > 1 else None),
        ('--torch', target.torch and '.'.join(map(str, target.torch))),
        ('--host-memory', target.host_memory_mib and f'{target.host_memory_mib}MiB'),
        ('--image-size', workload.image_size and 'x'.join(map(str, workload.image_size))),
        ('--objects', workload.objects),
        *(('--import', module) for module in workload.imports),
        ('--batch', options.batch),
        ('--base-batch', options.base_batch),
        *(('--with', lever) for lever in sorted(options.forced)),
        *(('--without', lever) for lever in sorted(options.forbidden)),
    ]
    words = ['mmfit', 'fit', source]
    words += [str(word) for flag in flags if flag[1] is not None for word in flag]
    words += ['--keep-recipe'] * options.keep_recipe + ['--hook'] * options.hook
    settings = [f'{e.key}={e.value}' for e in config.overrides if e.value is not REMOVE]
    return shlex.join([*words, '--cfg-options', *settings] if settings else words)


def preamble(config: LoadedConfig, source: str, header: Header) -> list[str]:
    lines = comment(summary(header), wrap=False)
    if source:
        lines += comment(f'  {command(config, source, header)}', wrap=False)
    groups: list[dict[str, Any]] = [{}]
    for name, value in header_fields(header).items():
        if groups[-1] and len(COMMENT_PREFIX + json_text({**groups[-1], name: value})) > WIDTH + 20:
            groups.append({})
        groups[-1][name] = value
    return lines + [COMMENT_PREFIX + json_text(group) for group in groups]
