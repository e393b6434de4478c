"""The `mmfit fit` command that a child's header, `check` and the hook's messages give."""

from __future__ import annotations

import shlex
from typing import Any, Sequence

from mmfit.core.job import Target, Workload
from mmfit.core.results import LARGEST_BATCH, FitOptions


def fit_command(
    config: str,
    target: Target,
    workload: Workload,
    options: FitOptions,
    settings: Sequence[str] = (),
    more: Sequence[str] = (),
) -> str:
    """Quoted for a shell. Without a card it says `--memory SIZE`, for the reader to fill in.

    `settings` are the words of --cfg-options, and `more` any other words.
    """
    card = target.card
    size = f'{card.memory_mib}MiB' if card else 'SIZE'
    flags: list[tuple[str, Any]] = [
        ('--gpu', card.key) if card and card.key else ('--memory', size),
        ('--gpus', target.gpus if target.gpus > 1 else None),
        ('--torch', target.torch_build or None),
        ('--host-memory', target.host_memory_mib and f'{target.host_memory_mib}MiB'),
        ('--image-size', workload.image_size_word),
        ('--objects', workload.objects),
        *(('--import', module) for module in workload.imports),
        ('--batch', LARGEST_BATCH if options.largest_batch else options.batch),
        ('--base-batch', options.base_batch),
        *(('--with', lever) for lever in sorted(options.forced)),
        *(('--without', lever) for lever in sorted(options.forbidden)),
    ]
    words = ['mmfit', 'fit', as_argument(config)]
    words += [str(word) for flag in flags if flag[1] is not None for word in flag]
    words += ['--test'] * workload.test + ['--tta'] * workload.tta
    words += ['--keep-recipe'] * options.keep_recipe + ['--hook'] * options.hook
    words += ['--fastest'] * options.fastest + ['--allow-tight'] * options.allow_tight + list(more)
    return shlex.join([*words, '--cfg-options', *settings] if settings else words)


def as_argument(path: str) -> str:
    """A path that no parser takes for an option."""
    return f'./{path}' if path.startswith('-') else path
