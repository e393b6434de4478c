"""Image sizes from file headers, for folders and for lists of names."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Sequence

from mmfit.core.text import decode_file
from mmfit.data.survey import Progress, Size, Survey, joined, mean_pixels, worst_sizes
from mmfit.data.watch import Watch

EXTENSIONS = ('.jpg', '.png', '.jpeg', '.tif', '.tiff', '.bmp', '.webp', '.ppm', '.pgm')
# Where every file is cropped to one size, the files' sizes only bear on host RAM.
SAMPLE_OF_FIXED_SIZE = 5000
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


def list_folder(folder: str, suffix: str, watch: Watch, progress: Progress) -> list[str]:
    found: list[str] = []
    seen = set()
    endings = suffix.lower() or EXTENSIONS
    pending = [folder]
    while pending:
        parent = pending.pop()
        real = os.path.realpath(parent)
        if real in seen:
            continue
        seen.add(real)
        children, names = watch.read_part(parent, 'listing', partial(_entries, parent))
        pending += (os.path.join(parent, child) for child in reversed(children))
        found += (os.path.join(parent, name) for name in names if name.lower().endswith(endings))
        progress(f'Listing {folder}: {len(found):,} images')
    return found


def _entries(folder: str) -> list[list[str]]:
    """Its folders and its files, or none of either if it cannot be read."""
    _, children, names = next(os.walk(folder), (folder, [], []))
    return [sorted(children), sorted(names)]


def image_file(folder: str, stem: str, usual: str) -> str:
    """A stock dataset loads only its `usual` ending, which is the first thing people change."""
    files = (stem + ending for each in (usual, *EXTENSIONS) for ending in (each, each.upper()))
    return next((it for it in files if os.path.isfile(os.path.join(folder, it))), stem + usual)


def read_lines(file: str) -> list[str]:
    text, _, _ = decode_file(Path(file).read_bytes())
    return [line.strip() for line in text.splitlines() if line.strip()]


def match_names(lines: Sequence[str], folder: str, files: Sequence[str]) -> list[str]:
    """The files that a list names: as `stem`, `name label`, `index name` or `stem<ending>`."""
    start = len(os.path.join(folder, ''))
    by_name = {os.path.splitext(file[start:])[0]: file for file in files}
    # Cityscapes-style lists leave out an ending such as _leftImg8bit.png.
    by_name = {**{name.rpartition('_')[0]: file for name, file in by_name.items()}, **by_name}
    by_name.update((file[start:], file) for file in files)
    matched = []
    for line in lines:
        words = line.replace('\\', '/').replace(',', ' ').split() or [line]
        names = (line, line.rsplit(None, 1)[0], words[0], words[-1])
        file = next((by_name[name] for name in names if name in by_name), None)
        if file is None:  # absolute, or outside the folder
            named = next((name for name in names if name.lower().endswith(EXTENSIONS)), line)
            file = os.path.join(folder, named)
        matched.append(file)
    return matched


def survey_files(files: Sequence[str], sample: bool, watch: Watch, progress: Progress) -> Survey:
    headers, caveat = read_headers(files, sample, watch, progress)
    sizes = Counter(filter(None, headers))
    mean = mean_pixels(sizes)
    return Survey(worst_sizes(sizes), images=len(files), mean_pixels=mean, caveat=caveat)


def is_sampled(files: int) -> bool:
    """Whether a pipeline of a fixed size leaves some of so many headers unread."""
    return files > SAMPLE_OF_FIXED_SIZE


def read_headers(
    files: Sequence[str], sample: bool, watch: Watch, progress: Progress
) -> tuple[list[Size | None], str]:
    """The size of each file, or of a sample of them, and what the user should know of that."""
    step = -(-len(files) // SAMPLE_OF_FIXED_SIZE) if sample and is_sampled(len(files)) else 1
    chosen = files[::step]
    sizes = _read_sizes(chosen, watch, progress) if chosen else []
    caveats = []
    if step > 1:
        caveats.append(f'{len(chosen):,} files sampled, as the pipeline gives them all one size')
    if None in sizes:
        first = chosen[sizes.index(None)]
        caveats.append(f'{sizes.count(None):,} missing or unreadable, such as {first}')
    return sizes, joined(*caveats)


def _read_sizes(files: Sequence[str], watch: Watch, progress: Progress) -> list[Size | None]:
    from PIL import Image

    # Nothing is decoded, and the huge files that Pillow refuses are the ones to find.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            sizes = watch.read_each(files, header_size, 'image headers', progress)
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    return [size and (size[0], size[1]) for size in sizes]


def header_size(file: str) -> list[int] | None:
    from PIL import Image

    try:
        with Image.open(file) as image:
            width, height = image.size
            # OpenCV turns photos upright as it loads them.
            turned = 'exif' in image.info and image.getexif().get(_EXIF_ORIENTATION)
    except (OSError, ValueError, SyntaxError):
        return None
    return [height, width] if turned in _QUARTER_TURNS else [width, height]
