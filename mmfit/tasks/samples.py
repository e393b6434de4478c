"""Read and copy samples in any form: a pipeline's dict, or packed for either generation."""

from __future__ import annotations

import copy
from itertools import cycle, islice
from typing import Any, Iterator

SHARED_FROM_BYTES = 2**16  # copies of a sample share its arrays from this size on
MOST_COPIES = 4096  # only a classifier of tiny images has a larger batch, and it stacks them


def is_container(value: Any) -> bool:
    """mmcv 1.x wraps each field of a packed sample."""
    return type(value).__name__ == 'DataContainer'


def unwrap(value: Any) -> Any:
    return value.data if is_container(value) else value


def holds(part: Any, field: str) -> bool:
    """Whether `part` is one of mmengine's data samples, and has this field."""
    return hasattr(part, 'metainfo') and field in part


def images(sample: Any) -> Iterator[Any]:
    """Every view of the image in a sample: test-time scales, branches, crops."""

    def views(value: Any) -> Iterator[Any]:
        value = unwrap(value)
        if isinstance(value, (dict, list, tuple)):
            for item in value.values() if isinstance(value, dict) else value:
                yield from views(item)
        elif value is not None:
            yield value

    return views(sample.get('inputs', sample.get('img')) if isinstance(sample, dict) else None)


def image_shape(sample: Any) -> tuple[int, int]:
    """Height and width of the largest view; zeros before an image is loaded."""
    import numpy as np
    import torch

    shapes = [(0, 0)]
    for image in images(sample):
        if isinstance(image, torch.Tensor):
            shapes.append((image.shape[-2], image.shape[-1]))
        elif isinstance(image, np.ndarray):
            shapes.append((image.shape[0], image.shape[1]))
        elif hasattr(image, 'height'):
            shapes.append((image.height, image.width))
    return max(shapes, key=lambda shape: shape[0] * shape[1])


def parts(value: Any) -> Iterator[Any]:
    """`value` and everything inside it, parents first."""
    yield value
    if isinstance(value, dict):
        inside: Any = value.values()
    elif isinstance(value, (list, tuple)):
        inside = value
    elif type(value).__module__.startswith('mm') or hasattr(value, 'metainfo'):
        inside = getattr(value, '__dict__', {}).values()
    else:
        return
    for item in list(inside):
        yield from parts(item)


def byte_size(value: Any) -> int:
    import numpy as np
    import torch

    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    return value.nbytes if isinstance(value, np.ndarray) else 0


def sample_bytes(sample: Any) -> int:
    return sum({id(part): byte_size(part) for part in parts(sample)}.values())


def copies(sample: Any, count: int) -> list[Any]:
    """Samples that are each their own object, up to `MOST_COPIES`, and share the pixels."""
    shared = {id(part): part for part in parts(sample) if byte_size(part) >= SHARED_FROM_BYTES}
    distinct = [copy.deepcopy(sample, dict(shared)) for _ in range(min(count, MOST_COPIES))]
    return list(islice(cycle(distinct), count))
