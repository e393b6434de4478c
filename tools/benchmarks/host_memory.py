"""Checks the host RAM model against the peak PSS of real data loaders. Linux only.

    python tools/benchmarks/host_memory.py --mmcv1 PYTHON --mmengine PYTHON [--keep FOLDER]

Each PYTHON has one generation's three packages, as `tools/test.sh --real-stacks` builds them.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Callable

import fake_datasets
import psutil

from mmfit.core.job import Target
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

TOLERANCE = 0.30
MIB = 2**20
DATASETS: dict[str, Callable[[Path], None]] = {
    'imagenet': partial(fake_datasets.imagenet, images=100_000),
    'big-imagenet': partial(fake_datasets.imagenet, images=300_000),
    'full-imagenet': partial(fake_datasets.imagenet, images=1_281_167),
    'small-imagenet': partial(fake_datasets.imagenet, images=100_000, scale=0.1),
    'coco': partial(fake_datasets.coco, images=12_000),
    'big-coco': partial(fake_datasets.coco, images=60_000),
    'small-coco': partial(fake_datasets.coco, images=12_000, scale=0.1),
    'cityscapes': partial(fake_datasets.cityscapes, images=600),
}


@dataclass(frozen=True)
class Case:
    name: str
    generation: str
    package: str
    config: str
    dataset: str
    batches: int
    overrides: dict[str, Any] = field(default_factory=dict)


LISTED = {'data.train.ann_file': 'data/imagenet/meta/train.txt'}

# fmt: off
CASES = (
    Case('mmcls Swin-T, 300k images', 'mmcv1', 'mmcls',
         'swin_transformer/swin-tiny_16xb64_in1k.py', 'big-imagenet', 24, LISTED),
    Case('mmcls ResNet-50, batch 128', 'mmcv1', 'mmcls', 'resnet/resnet50_8xb32_in1k.py',
         'imagenet', 12, {**LISTED, 'data.samples_per_gpu': 128, 'data.workers_per_gpu': 4}),
    Case('mmcls, 8 workers, small images', 'mmcv1', 'mmcls', 'resnet/resnet50_8xb32_in1k.py',
         'small-imagenet', 20,
         {**LISTED, 'data.train.pipeline.1.size': 16, 'data.workers_per_gpu': 8}),
    Case('mmpretrain ResNet-50, 1.28M images', 'mmengine', 'mmpretrain',
         'resnet/resnet50_8xb32_in1k.py', 'full-imagenet', 30),
    Case('mmpretrain ResNet-50, batch 256', 'mmengine', 'mmpretrain',
         'resnet/resnet50_8xb32_in1k.py', 'imagenet', 10, {'train_dataloader.batch_size': 256}),
    Case('mmdet 2 Mask R-CNN', 'mmcv1', 'mmdet', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py',
         'coco', 40),
    Case('mmdet 2 RetinaNet, batch 8, 60k images', 'mmcv1', 'mmdet',
         'retinanet/retinanet_r50_fpn_1x_coco.py', 'big-coco', 16,
         {'data.samples_per_gpu': 8, 'data.workers_per_gpu': 4}),
    Case('mmdet 2, 6 workers, small images', 'mmcv1', 'mmdet',
         'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py', 'small-coco', 20,
         {'data.train.pipeline.2.img_scale': (64, 48), 'data.samples_per_gpu': 16,
          'data.workers_per_gpu': 6}),
    Case('mmdet 3 Mask R-CNN, 60k images', 'mmengine', 'mmdet',
         'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'big-coco', 40),
    Case('mmdet 3, whole epoch, small images', 'mmengine', 'mmdet',
         'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'small-coco', 730,
         {'train_dataloader.dataset.pipeline.2.scale': (64, 48), 'train_dataloader.batch_size': 16,
          'train_dataloader.num_workers': 6}),
    Case('mmdet 3 RTMDet-s', 'mmengine', 'mmdet', 'rtmdet/rtmdet_s_8xb32-300e_coco.py', 'coco', 20),
    Case('mmseg 0 PSPNet', 'mmcv1', 'mmseg', 'pspnet/pspnet_r50-d8_512x1024_40k_cityscapes.py',
         'cityscapes', 16),
    Case('mmseg 0 PSPNet, spawned workers', 'mmcv1', 'mmseg',
         'pspnet/pspnet_r50-d8_512x1024_40k_cityscapes.py', 'cityscapes', 16,
         {'mp_start_method': 'spawn'}),
    Case('mmseg 1 PSPNet, batch 8', 'mmengine', 'mmseg',
         'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py', 'cityscapes', 10,
         {'train_dataloader.batch_size': 8, 'train_dataloader.num_workers': 4}),
    Case('mmdet 2 SSD300', 'mmcv1', 'mmdet', 'ssd/ssd300_coco.py', 'coco', 8,
         {'data.train.times': 1}),
    Case('mmdet 3 YOLOX-s', 'mmengine', 'mmdet', 'yolox/yolox_s_8xb8-300e_coco.py', 'coco', 8),
    Case('mmpretrain Swin-B at 384', 'mmengine', 'mmpretrain',
         'swin_transformer/swin-base_16xb64_in1k-384px.py', 'imagenet', 10),
)
# fmt: on


def footprint_mib(root: psutil.Process) -> float:
    """PSS of the process tree, and the queued batches in /dev/shm, which no process has mapped."""
    total, queued = 0, {}
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(OSError):
            lines = Path(f'/proc/{process.pid}/smaps_rollup').read_text().splitlines()[1:]
            kib = {line.split(':')[0]: int(line.split()[1]) for line in lines}
            total += (kib.get('Pss', 0) - kib.get('Pss_Shmem', 0)) * 1024
            for descriptor in Path(f'/proc/{process.pid}/fd').iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(descriptor).startswith('/dev/shm/'):
                        status = descriptor.stat()
                        queued[status.st_ino] = status.st_blocks * 512
    return (total + sum(queued.values())) / MIB


def measure(case: Case, python: str, config: Path, root: Path) -> int:
    script = Path(__file__).absolute().with_name('drain_loaders.py')
    command = [python, script, case.package, config, repr(case.overrides), str(case.batches)]
    peak = 0.0
    with tempfile.TemporaryFile('w+') as log:
        process = psutil.Popen(command, cwd=root, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, footprint_mib(process))
            time.sleep(0.5)
        if process.returncode:
            log.seek(0)
            sys.exit(f'{case.name} failed:\n{log.read()[-3000:]}')
    return round(peak)


def estimate(case: Case, file: Path, root: Path, workers: Workers) -> int:
    with contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(root)
        config = workers.load(file, case.overrides)
        host = Estimator(workers, Target()).host(config)
    # The loaders ran with no GPU, no model and no evaluator.
    return sum(host.breakdown[part] for part in ('processes', 'annotations', 'workers', 'batches'))


def stock_config(case: Case, python: str) -> Path:
    locate = f'import importlib.util as u; print(u.find_spec({case.package!r}).origin)'
    origin = subprocess.check_output([python, '-c', locate], text=True).strip()
    return Path(origin).parent / '.mim/configs' / case.config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--mmcv1', required=True, type=os.path.abspath)
    parser.add_argument('--mmengine', required=True, type=os.path.abspath)
    parser.add_argument('--keep', type=Path, help='keep data and measurements here, to resume')
    parser.add_argument('--measure-only', action='store_true')
    arguments = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch, Workers() as workers:
        folder = (arguments.keep or Path(scratch)).absolute()
        record = folder / 'measured.json'
        measured = json.loads(record.read_text()) if record.exists() else {}
        print('| Loaders | Measured MiB | Estimated MiB | Error |\n|---|---|---|---|')
        for case in CASES:
            python, root = getattr(arguments, case.generation), folder / case.dataset
            config = stock_config(case, python)
            if not root.exists():
                DATASETS[case.dataset](root)
            if case.name not in measured:
                measured[case.name] = measure(case, python, config, root)
                record.write_text(json.dumps(measured))
            real = measured[case.name]
            if arguments.measure_only:
                print(f'| {case.name} | {real} | | |', flush=True)
                continue
            predicted = estimate(case, config, root, workers)
            error = predicted / real - 1
            worst = max(worst, abs(error))
            print(f'| {case.name} | {real} | {predicted} | {error:+.0%} |', flush=True)
    sys.exit(worst > TOLERANCE)


if __name__ == '__main__':
    main()
