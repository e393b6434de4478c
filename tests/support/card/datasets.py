"""Small generated datasets, which take the place of a config's own beneath its real pipelines."""

import json
import random
from pathlib import Path

import cv2
import numpy as np

VAL_FOLDER = 'generated-val'
_FILES = 24
_ASPECTS = (4 / 3, 3 / 2, 1, 16 / 9, 5 / 4, 2)
_MEAN_OBJECTS = 7  # COCO's


def is_validation(dataset):
    folders = (getattr(dataset, name, '') for name in ('data_prefix', 'img_prefix', 'img_dir'))
    return any(VAL_FOLDER in str(folder) for folder in folders)


def class_names(model):
    """As many as the model's heads predict."""
    return [f'class {number}' for number in range(max(_class_counts(model), default=1))]


def _class_counts(node):
    if isinstance(node, dict):
        if node.get('num_things_classes'):
            yield node['num_things_classes'] + node.get('num_stuff_classes', 0)
        elif node.get('num_classes'):
            yield node['num_classes']
        node = list(node.values())
    for item in node if isinstance(node, (list, tuple)) else ():
        yield from _class_counts(item)


def substitute(dataset, job, phase, length, names):
    """A dataset's config, over `length` generated samples. Wrappers such as a mosaic's stay."""
    if isinstance(dataset, (list, tuple)) or 'datasets' in dataset:
        parts = dataset if isinstance(dataset, (list, tuple)) else dataset['datasets']
        return substitute(parts[0], job, phase, length, names)
    if 'dataset' in dataset:
        inner = substitute(dataset['dataset'], job, phase, length, names)
        return {**dataset, 'dataset': inner} if 'pipeline' in dataset else inner
    folder = Path(job.folder, VAL_FOLDER if phase == 'val' else 'generated-train', str(job.rank))
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(f'{job.seed} {phase}')
    write = {'mmdet': _detection, 'mmseg': _segmentation}.get(job.package, _classification)
    sizes = _sizes(job, job.package, chance)[:length]
    described = write(folder, job, sizes, length, names, chance)
    if job.generation == 'mmengine':
        described['test_mode'] = phase == 'val'
        if any(step.get('reduce_zero_label') for step in dataset['pipeline']):
            described['reduce_zero_label'] = True  # the transform checks that the two agree
    return {**described, 'pipeline': dataset['pipeline']}


def file_sizes(job, package, phase):
    return _sizes(job, package, random.Random(f'{job.seed} {phase}'))


def _sizes(job, package, chance):
    """The largest file, then crops of it. A detector's also come in portrait."""
    if job.feed == 'worst':
        return [(64, 64)]  # never read
    width, height = job.image_size
    sizes = [(width, height)]
    while len(sizes) < _FILES:
        aspect = chance.choice(_ASPECTS)
        size = (min(width, round(height * aspect)), min(height, round(width / aspect)))
        sizes.append(size[::-1] if package == 'mmdet' and chance.random() < 0.3 else size)
    return sizes


def _photos(folder, sizes, length):
    """The name, width and height of each sample."""
    for number, (width, height) in enumerate(sizes):
        ramp = np.linspace(0, 255, 3 * width).astype(np.uint8).reshape(1, width, 3)
        cv2.imwrite(str(folder / f'{number}.jpg'), ramp.repeat(height, 0))
    return [(f'{i % len(sizes)}.jpg', *sizes[i % len(sizes)]) for i in range(length)]


def _classification(folder, job, sizes, length, names, chance):
    lines = [
        f'{name} {chance.randrange(len(names))}\n' for name, *_ in _photos(folder, sizes, length)
    ]
    (folder / 'list.txt').write_text(''.join(lines))
    files = {'ann_file': str(folder / 'list.txt'), 'data_prefix': str(folder)}
    return {'type': 'CustomDataset', 'classes': names, **files}


def _segmentation(folder, job, sizes, length, names, chance):
    lines = [f'{Path(name).stem}\n' for name, *_ in _photos(folder, sizes, length)]
    (folder / 'list.txt').write_text(''.join(lines))
    for number, size in enumerate(sizes):
        shown = chance.sample(range(len(names)), min(len(names), chance.randint(1, job.objects)))
        patches = np.array(chance.choices(shown, k=144), np.uint8).reshape(12, 12)
        labels = cv2.resize(patches, size, interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(str(folder / f'{number}.png'), labels)
    listed, folder, palette = str(folder / 'list.txt'), str(folder), [[0, 0, 0]] * len(names)
    if job.generation == 'mmcv1':
        files = {'img_dir': folder, 'ann_dir': folder, 'split': listed}
        return {'type': 'CustomDataset', 'classes': names, 'palette': palette, **files}
    files = {'ann_file': listed, 'data_prefix': {'img_path': folder, 'seg_map_path': folder}}
    return {'type': 'BaseSegDataset', 'metainfo': {'classes': names, 'palette': palette}, **files}


def _detection(folder, job, sizes, length, names, chance):
    images, annotations = [], []
    for image, (name, width, height) in enumerate(_photos(folder, sizes, length)):
        images.append({'id': image, 'file_name': name, 'width': width, 'height': height})
        usual = min(job.objects, 1 + int(chance.expovariate(1 / _MEAN_OBJECTS)))
        for _ in range(usual if image else job.objects):
            w, h = (side * (0.05 + 0.6 * chance.random() ** 2) for side in (width, height))
            x, y = chance.uniform(0, width - w), chance.uniform(0, height - h)
            annotations.append(
                {
                    'id': len(annotations) + 1,
                    'image_id': image,
                    'category_id': chance.randrange(len(names)),
                    'bbox': [x, y, w, h],
                    'area': w * h,
                    'iscrowd': 0,
                    'segmentation': [[x, y, x + w, y, x + w, y + h, x, y + h]],
                }
            )
    categories = [{'id': number, 'name': name} for number, name in enumerate(names)]
    file = folder / 'instances.json'
    file.write_text(
        json.dumps({'images': images, 'annotations': annotations, 'categories': categories})
    )
    common = {'type': 'CocoDataset', 'ann_file': str(file)}
    if job.generation == 'mmcv1':
        return {**common, 'img_prefix': str(folder), 'classes': names}
    return {**common, 'data_prefix': {'img': str(folder)}, 'metainfo': {'classes': names}}
