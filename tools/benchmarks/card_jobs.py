"""The jobs that run on the simulated card."""

from __future__ import annotations

import functools
import itertools
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator

import cases

from mmfit.stacks import Workers
from tests.support.card.cases import KINDS, precision, stock_job
from tests.support.card.jobs import Job

_FOLDERS_PER_PACKAGE = 13
_FITTED_PER_PACKAGE = 4
_LABELS = {stack: label for label, stack in cases.PACKAGES.items()}

# Label, config and precision. Their batches differ in size, or in how many boxes are sampled.
_VARYING = (
    ('mmdet3', 'retinanet/retinanet_r50_fpn_ms-640-800-3x_coco.py', 'float32'),
    ('mmdet2', 'faster_rcnn/faster_rcnn_r50_caffe_fpn_mstrain_1x_coco.py', 'float32'),
    ('mmdet3', 'detr/detr_r18_8xb2-500e_coco.py', 'float32'),
    ('mmdet2', 'yolo/yolov3_d53_mstrain-608_273e_coco.py', 'float16'),
    ('mmdet3', 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'float16'),
    ('mmdet3', 'fcos/fcos_r50-caffe_fpn_gn-head_ms-640-800-2x_coco.py', 'float16'),
)
# Transformers under autocast cast every weight anew in each step, which scatters free blocks.
_MIXED = (
    ('mmseg1', 'vit/vit_vit-b16_mln_upernet_8xb2-80k_ade20k-512x512.py', 'bfloat16'),
    ('mmseg1', 'segformer/segformer_mit-b2_8xb2-160k_ade20k-512x512.py', 'float16'),
    ('mmseg0', 'deeplabv3plus/deeplabv3plus_r50-d8_512x1024_40k_cityscapes.py', 'float16'),
    ('mmpretrain', 'swin_transformer/swin-tiny_16xb64_in1k.py', 'bfloat16'),
    ('mmcls', 'convnext/convnext-tiny_32xb128_in1k.py', 'float16'),
)
# On photos of 6 megapixels, validation needs the most, and meets the segments that training left.
_LARGE_PHOTOS = (
    ('mmseg0', 'swin/upernet_swin_tiny_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K.py'),
    ('mmseg0', 'pspnet/pspnet_r50-d8_512x512_80k_ade20k.py'),
    ('mmseg0', 'segformer/segformer_mit-b2_512x512_160k_ade20k.py'),
    ('mmseg1', 'vit/vit_deit-s16_upernet_8xb2-80k_ade20k-512x512.py'),
    ('mmseg1', 'segformer/segformer_mit-b2_8xb2-160k_ade20k-512x512.py'),
)


@dataclass(frozen=True)
class CardCase:
    name: str
    group: str
    job: Job
    python: str = sys.executable


class CardJobs:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._configs = functools.lru_cache(None)(lambda label: cases.stock_configs(label, workers))

    def stock(self) -> Iterator[CardCase]:
        """The worst batches: two epochs, so that training also follows validation."""
        for label, name in _LARGE_PHOTOS:
            job = self._job(label, name, 'float32', iterations=3, val_iterations=1, epochs=2)
            job = replace(job, image_size=(3000, 2000))
            yield CardCase(f'stock/{label}/{Path(name).parent}/large photos', 'stock', job)
        for label, name, dtype in _MIXED:
            job = self._job(label, name, dtype, iterations=6, val_iterations=1, epochs=2)
            yield CardCase(f'stock/{label}/{Path(name).parent}/{dtype}', 'stock', job)
        for case in self._spread(_FOLDERS_PER_PACKAGE):
            iterations = 2 if case.package.startswith('mmdet') else 4
            job = Job(case.config, iterations=iterations, val_iterations=1, epochs=2)
            yield CardCase(f'stock/{case.name}', 'stock', job)

    def fitted(self) -> Iterator[CardCase]:
        """Each is fitted to half of what it asks of the allocator."""
        for case in self._spread(_FITTED_PER_PACKAGE):
            job = Job(case.config, val_iterations=1, epochs=2)
            yield CardCase(f'fitted/{case.name}', 'fitted', job)

    def varying(self) -> Iterator[CardCase]:
        for label, name, dtype in _VARYING:
            job = self._job(label, name, dtype, iterations=100, val_iterations=4, epochs=2)
            job = replace(job, feed='ordinary', timeout=3600)
            yield CardCase(f'varying/{label}/{Path(name).parent}', 'varying', job)
        for label, name in _LARGE_PHOTOS:
            job = self._job(label, name, 'float32', iterations=3, val_iterations=12, epochs=2)
            job = replace(job, feed='ordinary', image_size=(2000, 1500))
            yield CardCase(f'varying/{label}/{Path(name).parent}/large photos', 'varying', job)

    def old_torch(self, python: str, version: str) -> Iterator[CardCase]:
        def find(package: str, generation: str, name: str) -> Path:
            return self._configs(_LABELS[package, generation]) / name

        for parts in itertools.product(('mmcv1', 'mmengine'), KINDS, ('float32', 'float16')):
            name = '/'.join((f'torch {version}', *parts))
            yield CardCase(name, f'torch {version}', stock_job(find, *parts), python)

    def _job(self, label: str, name: str, dtype: str, **settings: int) -> Job:
        package, generation = cases.PACKAGES[label]
        return Job(self._configs(label) / name, precision(generation, package, dtype), **settings)

    def _spread(self, count: int) -> Iterator[cases.Case]:
        """The first config of `count` folders in each package, evenly spaced by name."""
        for step, label in itertools.product(range(count), cases.PACKAGES):
            folders = cases.folders(self._configs(label))
            folder = folders[len(folders) * (2 * step + 1) // (2 * count)]
            yield from cases.first_in_folder(label, folder, self._workers)
