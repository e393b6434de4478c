"""Generated datasets with the layout and proportions of the standard ones."""

from __future__ import annotations

import json
import os
import random
from pathlib import Path

from PIL import Image

OBJECTS_PER_IMAGE = 860_000 / 120_000


def write_coco(file: Path, images: int, scale: float = 1.0) -> None:
    """About 550 bytes an object, as in COCO. `scale` shrinks the images and not the file."""
    dice = random.Random(0)
    width, height = round(640 * scale), round(480 * scale)
    # Formatting fresh coordinates would take longer than everything that is measured.
    polygons = [
        json.dumps([round(dice.uniform(0, height), 2) for _ in range(2 * dice.randint(6, 46))])
        for _ in range(500)
    ]
    box = [width / 8, height / 8, width / 2, height / 2]
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open('w') as out:
        listed = [
            {'id': index, 'file_name': 'image.jpg', 'width': width, 'height': height}
            for index in range(images)
        ]
        out.write(f'{{"images": {json.dumps(listed)}, "annotations": [')
        for index in range(round(images * OBJECTS_PER_IMAGE)):
            out.write(
                f'{", " * bool(index)}{{"segmentation": [{dice.choice(polygons)}], "area": 702.1, '
                f'"iscrowd": 0, "image_id": {dice.randrange(images)}, "bbox": {box}, '
                f'"category_id": 1, "id": {index}}}'
            )
        out.write('], "categories": [{"id": 1, "name": "person"}]}')


def write_photo(file: Path, width: int, height: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.radial_gradient('L').resize((width, height)).convert('RGB').save(file)


def coco(root: Path, images: int, scale: float = 1.0) -> None:
    for split, count in (('train', images), ('val', images // 24)):
        write_coco(root / f'data/coco/annotations/instances_{split}2017.json', count, scale)
        photo = root / f'data/coco/{split}2017/image.jpg'
        write_photo(photo, round(640 * scale), round(480 * scale))


def imagenet(root: Path, images: int, scale: float = 1.0) -> None:
    name = 'n01440764/n01440764_10026.JPEG'
    (root / 'data/imagenet/meta').mkdir(parents=True)
    for split, count in (('train', images), ('val', images // 25)):
        write_photo(root / 'data/imagenet' / split / name, round(500 * scale), round(375 * scale))
        (root / f'data/imagenet/meta/{split}.txt').write_text(f'{name} 0\n' * count)


def cityscapes(root: Path, images: int) -> None:
    photo, labels = root / 'photo.png', root / 'labels.png'
    write_photo(photo, 2048, 1024)
    Image.linear_gradient('L').resize((2048, 1024)).point(lambda level: level // 14).save(labels)
    for split, count in (('train', images), ('val', images // 6)):
        for folder, source, ending in (
            ('leftImg8bit', photo, 'leftImg8bit'),
            ('gtFine', labels, 'gtFine_labelTrainIds'),
        ):
            city = root / 'data/cityscapes' / folder / split / 'city'
            city.mkdir(parents=True)
            for index in range(count):
                os.link(source, city / f'{index}_{ending}.png')
