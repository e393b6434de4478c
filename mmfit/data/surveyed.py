"""What a trace of real samples says about their dataset, and whether that still holds."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, replace
from typing import Sequence

from mmfit.core.job import DataFacts

MOST_ENTRIES = 200_000  # files and folders that are looked at for changes


@dataclass(frozen=True)
class Surveyed:
    samples: int  # that were made
    images: int  # in the dataset
    why: str  # a clause: what keeps synthetic samples from standing for it
    sizes: tuple[tuple[int, int], ...]  # the extreme files, where samples or records say
    objects: int  # most in one file
    mean_objects: float
    is_blind: bool  # items were left out that nothing ranks, so these are only lower bounds
    may_miss: bool  # sizes vary, and a larger one may not have been seen


def as_surveyed(facts: DataFacts, surveyed: Surveyed | None) -> DataFacts:
    """`facts`, with what the real samples showed in the place of what was assumed."""
    if surveyed is None:
        return facts
    return replace(
        facts,
        source=f'{facts.source.partition(":")[0]}: sizes come from {surveyed.samples} real '
        f"samples of the dataset's {surveyed.images:,} items, as {surveyed.why}.",
        image_sizes=surveyed.sizes or facts.image_sizes,
        images=facts.images or surveyed.images,
        is_surveyed=True,
        size_basis='known',
        objects_basis='bound' if facts.objects_basis == 'bound' else 'known',
    )


def file_states(places: Sequence[str]) -> dict[str, os.stat_result]:
    """Of `places` and what lies below them, upper folders first, up to `MOST_ENTRIES`."""
    states = {path: os.stat(path) for path in places if os.path.exists(path)}
    pending, seen = list(states), set()
    for folder in pending:
        identity = states[folder].st_dev, states[folder].st_ino  # links can make a circle
        if identity in seen or len(states) >= MOST_ENTRIES:
            continue
        seen.add(identity)
        for entry in _entries(folder)[: MOST_ENTRIES - len(states)]:
            try:
                states[entry.path] = entry.stat()
            except OSError:
                continue
            if entry.is_dir():
                pending.append(entry.path)
    return states


def stamp_of(states: dict[str, os.stat_result]) -> str:
    digest = hashlib.sha256()
    for path, status in states.items():
        state = f'{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0'
        digest.update(os.fsencode(state))
    return digest.hexdigest()[:32]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []
