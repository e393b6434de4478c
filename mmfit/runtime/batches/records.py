"""What a dataset would hand to its pipeline for one image, and the files that it names."""

from __future__ import annotations

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

import numpy as np

from mmfit.core.tree import lookup
from mmfit.runtime.batches.layout import spread_boxes, texture
from mmfit.runtime.batches.task import Task

PROPOSALS = 2000  # what the stock RPN configs dump for each image
STUB = b'mmfit'
WRITABLE_SUFFIXES = ('.png', '.jpg', '.jpeg', '.bmp', '.tif', '.tiff', '.npy')


class Files:
    """Synthetic files. Stock loaders get a stub that decodes to a blank array at no cost."""

    def __init__(self, folder: Path, channels: int) -> None:
        self.folder = folder
        self.channels = channels
        self.textured = False  # for transforms that may look at the pixels

    def write(self, kind: str, size: tuple[int, int], suffix: Any, real: bool) -> str:
        width, height = size
        suffix = Path(f'name{suffix}').suffix.lower()
        suffix = suffix if suffix in WRITABLE_SUFFIXES else '.png'
        path = self.folder / f'{kind}-{width}x{height}-{int(real)}{suffix}'
        if path.exists():
            return str(path)
        if not real:
            path.write_bytes(b' '.join([STUB, f'{kind} {width} {height}'.encode()]))
            return str(path)
        shape = (height, width, self.channels) if kind == 'image' else (height, width)
        pixels = texture(shape) if kind == 'image' else np.ones(shape, np.uint8)
        if suffix == '.npy':
            np.save(path, pixels)
        else:
            import cv2

            cv2.imwrite(str(path), pixels if self.channels <= 4 else pixels[..., :3])
        return str(path)

    def decode(self, stub: bytes, flag: Any) -> np.ndarray:
        _, kind, width, height = stub.decode().split()
        channels = 1 if kind != 'image' or 'gray' in str(flag) else 3
        if kind == 'image' and flag == 'unchanged':
            channels = self.channels
        shape = (int(height), int(width), channels)
        kept = shape if channels > 1 else shape[:2]
        return texture(kept) if self.textured and kind == 'image' else np.zeros(kept, np.uint8)


@contextmanager
def synthetic_files(channels: int) -> Iterator[Files]:
    import mmcv

    real_decode = mmcv.imfrombytes
    with tempfile.TemporaryDirectory(prefix='mmfit-') as folder:
        files = Files(Path(folder), channels)

        def decode(content: bytes, flag: Any = 'color', *args: Any, **kwargs: Any) -> Any:
            if content[: len(STUB)] == STUB:
                return files.decode(content, flag)
            return real_decode(content, flag, *args, **kwargs)

        with mock.patch.object(mmcv, 'imfrombytes', decode):
            yield files


def make_record(
    task: Task, dataset: Any, size: tuple[int, int], objects: int, files: Files, real: bool
) -> dict[str, Any]:
    """`real` writes files that any library can read, for loaders that are not the stock ones."""
    image = files.write('image', size, dataset.get('img_suffix'), real)
    if task.classifies:
        return _classification(task, image, size)
    labels = files.write('map', size, dataset.get('seg_map_suffix'), real)
    if task.legacy:
        return _legacy(task, dataset, image, labels, size, objects)
    record = _engine(task, image, labels, size)
    if task.package != 'mmseg':
        record['instances'] = [
            {'bbox': [0, 0, *size], 'bbox_label': label, 'ignore_flag': 0, 'mask': _outline(size)}
            for label in _labels(task, objects).tolist()
        ]
        record.update(_prompts(task, dataset))
        if dataset.get('proposal_file'):
            scores = np.linspace(1, 0, PROPOSALS, dtype=np.float32)
            record['proposals'] = {'bboxes': spread_boxes(PROPOSALS, *size), 'scores': scores}
    return record


def _labels(task: Task, objects: int) -> np.ndarray:
    return np.arange(objects, dtype=np.int64) % task.classes


def _outline(size: tuple[int, int]) -> list[list[float]]:
    width, height = map(float, size)
    return [[0.0, 0.0, width, 0.0, width, height, 0.0, height]]


def _classification(task: Task, image: str, size: tuple[int, int]) -> dict[str, Any]:
    label: Any = task.classes - 1
    if task.legacy:
        label = np.ones(task.classes, np.int8) if task.multi_label else np.array(label, np.int64)
        return {'img_prefix': None, 'img_info': {'filename': image}, 'gt_label': label}
    if task.multi_label:
        label = list(range(task.classes))
    if task.subtasks:
        label = dict.fromkeys(task.subtasks, label)
    return {'img_path': image, 'gt_label': label, 'sample_idx': 0}


def _legacy(
    task: Task, dataset: Any, image: str, labels: str, size: tuple[int, int], objects: int
) -> dict[str, Any]:
    info = {'filename': image, 'file_name': image, 'id': 0, 'width': size[0], 'height': size[1]}
    annotations: dict[str, Any] = {'seg_map': labels}
    record: dict[str, Any] = {
        'img_info': info,
        'ann_info': annotations,
        'img_prefix': '',
        'seg_prefix': '',
        'seg_fields': [],
    }
    if task.package != 'mmseg':
        record.update(bbox_fields=[], mask_fields=[], proposal_file=dataset.get('proposal_file'))
        annotations.update(
            bboxes=np.tile(np.array([0, 0, *size], np.float32), (objects, 1)),
            labels=_labels(task, objects),
            bboxes_ignore=np.zeros((0, 4), np.float32),
            masks=[_outline(size)] * objects,
        )
        if dataset.get('proposal_file'):
            record['proposals'] = spread_boxes(PROPOSALS, *size)
    return record


def _engine(task: Task, image: str, labels: str, size: tuple[int, int]) -> dict[str, Any]:
    record = {'img_path': image, 'seg_map_path': labels, 'label_map': None, 'sample_idx': 0}
    if task.package == 'mmseg':
        more = {'img_path2': image, 'depth_map_path': labels, 'category_id': 0}
        return {**record, **more, 'reduce_zero_label': False, 'seg_fields': []}
    return {**record, 'img_id': 0, 'width': size[0], 'height': size[1]}


def _prompts(task: Task, dataset: Any) -> dict[str, Any]:
    grounding = 'ODVG' in str(dataset.get('type'))
    if not (grounding or dataset.get('return_classes')):
        return {}
    names = _class_names(dataset) or tuple(f'object {index}' for index in range(task.classes))
    if grounding:
        names = tuple(names[index % len(names)] for index in range(max(task.classes, len(names))))
        text = {str(index): name for index, name in enumerate(names)}
        return {'text': text, 'dataset_mode': 'OD'}
    prompt = dataset.get('caption_prompt')
    return {'text': names, 'custom_entities': True, 'caption_prompt': prompt}


def _class_names(dataset: Any) -> tuple[str, ...]:
    names = lookup(dataset, 'metainfo', 'classes')
    if not isinstance(names, (list, tuple)):
        from mmdet.registry import DATASETS

        declared = dataset.get('type')
        with suppress(ImportError):
            declared = DATASETS.get(declared) if isinstance(declared, str) else declared
        names = lookup(getattr(declared, 'METAINFO', None), 'classes')
    return tuple(names or ())
