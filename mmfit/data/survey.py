"""What reading one dataset found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Iterable, Mapping

from mmfit.tasks.base import Size

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Survey:
    sizes: tuple[Size, ...] = ()
    objects: int | None = None  # most in one image; None where the files do not say
    images: int | None = None
    annotations: int | None = None
    annotation_bytes: int | None = None
    mean_pixels: int | None = None
    # The images that pass a detector's training filter, in the bins of `histograms`.
    wide: tuple[int, ...] = ()
    tall: tuple[int, ...] = ()
    exact: bool = False  # those are the very images that its sampler is given
    caveat: str = ''
    likely_objects: int | None = None  # a better assumption than the task's, without `objects`


def worst_sizes(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """The few sizes that could cost the most, largest first."""
    ordered = sorted(set(sizes), key=lambda size: (size[0] * size[1], size), reverse=True)
    if not ordered:
        return ()
    chosen = {
        ordered[0],
        max(ordered, key=lambda size: size[0]),
        max(ordered, key=lambda size: size[1]),
        max(ordered, key=lambda size: size[0] / size[1]),
        max(ordered, key=lambda size: size[1] / size[0]),
        max(ordered, key=min),
    }
    return tuple(size for size in ordered if size in chosen)


def mean_pixels(files_by_size: Mapping[Size, int]) -> int | None:
    pixels = sum(width * height * files for (width, height), files in files_by_size.items())
    return round(pixels / sum(files_by_size.values())) if pixels else None


def as_size(width: object, height: object) -> Size | None:
    """Labelling tools write sizes as 640, 640.0 or '640', and 0, 1 or nothing if they give up."""
    try:
        size = round(float(width)), round(float(height))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 1 else None


def joined(*caveats: str) -> str:
    return '; '.join(filter(None, caveats))


def progress_line(what: str, done: int, total: int) -> str:
    share = min(done / total, 1.0) if total else 1.0
    filled = round(20 * share)
    return f'Reading {what} {"#" * filled}{"." * (20 - filled)} {share:.0%}'
