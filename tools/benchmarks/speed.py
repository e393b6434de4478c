"""Wall time and peak memory of whole commands, beside the time to import the package."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator, Sequence

from cases import PACKAGES, Case, stock_configs
from watching import watch

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.stacks import Workers, cache_dir

_TYPICAL = (
    ('mmpretrain', 'resnet/resnet50_8xb32_in1k.py'),
    ('mmpretrain', 'swin_transformer/swin-tiny_16xb64_in1k.py'),
    ('mmcls', 'resnet/resnet50_8xb32_in1k.py'),
    ('mmdet3', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'),
    ('mmdet3', 'retinanet/retinanet_r50_fpn_1x_coco.py'),
    ('mmdet2', 'mask_rcnn/mask_rcnn_r50_fpn_1x_coco.py'),
    ('mmseg1', 'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py'),
    ('mmseg1', 'segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py'),
    ('mmseg0', 'pspnet/pspnet_r50-d8_512x1024_40k_cityscapes.py'),
)
_HEAVY = (
    ('mmdet3', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py'),
    ('mmdet3', 'dino/dino-5scale_swin-l_8xb2-12e_coco.py'),
)
_COMPARED = tuple(_TYPICAL[index] for index in (0, 1, 3, 6, 7))
_CARDS = ('t4', 'rtx3060', 'v100-32gb', 'rtx4090', 'a100-80gb')


def jobs(workers: Workers) -> Iterator[Case]:
    for group, configs in (('typical', _TYPICAL), ('heavy', _HEAVY)):
        for label, relative in configs:
            path = stock_configs(label, workers) / relative
            yield Case(f'{label}/{path.stem}', label, path, group)
    first, *others = (stock_configs(label, workers) / relative for label, relative in _COMPARED)
    options = (*map(str, others), *(f'--gpu={card}' for card in _CARDS))
    yield Case('compare', _COMPARED[0][0], first, 'compare', options=options)


def measure(workers: Workers, case: Case) -> dict[str, Any]:
    if case.group == 'compare':
        return {'compare_s': _mmfit(['compare', str(case.config), *case.options], cached=False)[0]}
    package, generation = PACKAGES[case.package]
    layout = workers.for_config(LoadedConfig({}, package, generation)).layout
    in_stack = [*layout.command(), str(Path(__file__).with_name('in_stack.py'))]
    batch = dialect_for(workers.load(case.config)).settings().train_batch
    key = 'data.samples_per_gpu' if generation == 'mmcv1' else 'train_dataloader.batch_size'
    estimate = ['estimate', str(case.config), '--gpu', 'v100-32gb', '--json']

    record = {'import_s': _run([*in_stack, 'import', package, generation], layout.environ())[0]}
    record['estimate_s'], record['rss_mib'], printed = _mmfit(estimate, cached=False)
    record['repeat_s'] = _mmfit(estimate, cached=True)[0]
    tenfold = [*estimate, '--cfg-options', f'{key}={10 * batch}']
    record['tenfold_rss_mib'] = _mmfit(tenfold, cached=False)[1]
    if case.group == 'typical':
        target = f'{json.loads(printed)["train"]["required_mib"] * 2 // 3}MiB'
        with tempfile.TemporaryDirectory() as folder:
            fit = ['fit', str(case.config), '--memory', target, '-o', f'{folder}/child.py']
            record['fit_s'] = _mmfit(fit, cached=False)[0]
    if case.group == 'typical' and generation == 'mmengine' and package != 'mmdet':
        step = [*in_stack, 'step', package, generation, str(case.config), str(batch)]
        record['real_step_s'] = float(_run(step, layout.environ())[2].split()[-1])
    return record


def _mmfit(arguments: Sequence[str], cached: bool) -> tuple[float, int, str]:
    if not cached:
        shutil.rmtree(cache_dir() / 'traces', ignore_errors=True)
    return _run([sys.executable, '-m', 'mmfit', *arguments], None)


def _run(command: Sequence[str], environ: Any) -> tuple[float, int, str]:
    run = watch(command, environ)
    if run.status not in (0, 1):
        raise RuntimeError(f'{command} ended with status {run.status}')
    return run.seconds, run.rss_mib, run.output
