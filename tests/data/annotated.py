"""Detection datasets on disk. A row is (width, height, the class of each object)."""

import json
from pathlib import Path

from PIL import Image

from tests.config.config_samples import write

CLASSES = ('cat', 'dog', 'unicorn')


def photo(name, width, height):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new('L', (width, height)).save(name)


def coco_file(name, rows, edit=lambda content: None):
    owned = [(index, label) for index, (*_, labels) in enumerate(rows) for label in labels]
    content = dict(
        images=[
            dict(id=index, file_name=f'photo[{index}].jpg', width=width, height=height)
            for index, (width, height, _) in enumerate(rows)
        ],
        annotations=[
            dict(id=n, category_id=CLASSES.index(label), image_id=owner, bbox=[0, 0, 9, 9], area=81)
            for n, (owner, label) in enumerate(owned)
        ],
        categories=[dict(id=index, name=label) for index, label in enumerate(CLASSES)],
    )
    edit(content)
    write(Path(name), json.dumps(content))
    return dict(type='CocoDataset', ann_file=name, pipeline=[])


def voc_files(folder, rows):
    box = '<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>'
    part = '<part><name>cat</name></part>'
    for index, (width, height, labels) in enumerate(rows):
        size = f'<size><width>{width}</width><height>{height}</height></size>'
        objects = ''.join(f'<object>{part}<name>{label}</name>{box}</object>' for label in labels)
        write(Path(folder, f'Annotations/{index}.xml'), f'<annotation>{size}{objects}</annotation>')
    write(Path(folder, 'list.txt'), '\n'.join(map(str, range(len(rows)))))
    return dict(type='VOCDataset', ann_file=f'{folder}/list.txt', pipeline=[])
