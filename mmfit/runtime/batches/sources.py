"""The file sizes to try."""

from __future__ import annotations

from typing import Any, Sequence, Tuple

from mmfit.core.job import DataFacts
from mmfit.core.tree import walk

Size = Tuple[int, int]  # width, height

SHRUNK_SHORT_EDGE = 512


def source_sizes(facts: DataFacts, pipelines: Any, shrink: bool) -> list[Size]:
    """The dataset's extremes, and the shapes between them that fill the pipeline's scale best."""
    sizes = [(int(width), int(height)) for width, height in facts.image_sizes]
    aspects = [width / height for width, height in sizes]
    filling = _filling_aspect(pipelines)
    for aspect in (filling, 1 / filling, 1.0):
        if min(aspects) < aspect < max(aspects):
            # No larger than a file that exists, since some pipelines never resize.
            height = max(min(h, w / aspect) for w, h in sizes)
            sizes.append((max(1, int(height * aspect + 0.5)), max(1, int(height))))
    if shrink:
        factors = [min(1.0, SHRUNK_SHORT_EDGE / min(size)) for size in sizes]
        sizes = [(round(w * k), round(h * k)) for (w, h), k in zip(sizes, factors)]
    return list(dict.fromkeys(sizes))


def orientation_groups(sizes: Sequence[Size]) -> dict[str, list[Size]]:
    """As the samplers group them. A square stands for the nearly square files of both groups."""
    groups = {
        'landscape': [size for size in sizes if size[0] >= size[1]],
        'portrait': [size for size in sizes if size[0] <= size[1]],
    }
    oblong = {name: some for name, some in groups.items() if any(w != h for w, h in some)}
    return oblong or {'landscape': list(sizes)}


def _filling_aspect(pipelines: Any) -> float:
    pairs: list[Any] = [(1, 1)]
    for _, node in walk(pipelines):
        for key in ('scale', 'scales', 'img_scale'):
            value = node.get(key)
            if isinstance(value, (list, tuple)):
                pairs += [pair for pair in (value, *value) if _is_size(pair)]
    # The scales of a resize that a crop follows are often loose limits, such as (400, 4200).
    best = max(pairs, key=lambda pair: (min(pair), max(pair)))
    return max(best) / min(best)


def _is_size(value: Any) -> bool:
    return (
        isinstance(value, (list, tuple))
        and len(value) == 2
        and all(isinstance(edge, int) and edge > 0 for edge in value)
    )
