"""What `mmfit measure` has found on real cards: one small file for each card and build of torch.

This is a stored format. A reader ignores fields that it does not know, and files of a higher
`FORMAT`. A record that is lost or damaged only brings the allowance back.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from mmfit.core.atomic import write_whole
from mmfit.core.cache_folder import cache_dir
from mmfit.core.job import Target

FORMAT = 1


def records_folder() -> Path:
    return cache_dir() / 'cards'


def record_context(target: Target, mib: int) -> Path:
    """The largest figure is kept, because each model loads other kernels into the context."""
    assert target.card is not None
    record = {
        'format': FORMAT,
        'card': target.card.name,
        'torch': target.torch,
        'cuda': target.cuda,
        'context_mib': max([mib, *_recorded_contexts(target)]),
    }
    name = re.sub(r'[^a-z0-9.+]+', '-', f'{target.card.name} {target.torch_build}'.lower())
    path = records_folder() / f'{name}.json'
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(record) + '\n')
    return path


def with_measured_context(target: Target) -> Target:
    """`target` with the largest context that it carries or that a record has for it."""
    return replace(
        target, context_mib=max([target.context_mib or 0, *_recorded_contexts(target)]) or None
    )


def _recorded_contexts(target: Target) -> Iterator[int]:
    """Of every build of that torch, where the target does not say which CUDA."""
    if target.card is None:
        return
    for path in records_folder().glob('*.json'):
        with suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
            record = json.loads(path.read_bytes())
            same = record['card'] == target.card.name and tuple(record['torch']) == target.torch
            same = same and target.cuda in (None, tuple(record['cuda'] or ()))
            if same and record['format'] <= FORMAT and record['context_mib'] > 0:
                yield int(record['context_mib'])
