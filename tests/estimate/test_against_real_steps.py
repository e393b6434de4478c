import json
from pathlib import Path

import pytest

from mmfit.core.tree import encode

SMALL_GFL = [  # its losses are plain Python, so the CPU runs the same code as a GPU
    'model.backbone.depth=18',
    'model.neck.in_channels=[64,128,256,512]',
    'model.bbox_head.stacked_convs=1',
]
NO_DROPOUT = ['model.decode_head.dropout_ratio=0', 'model.auxiliary_head.dropout_ratio=0']
JOBS = {
    'mmengine': {
        'mmpretrain': ('resnet/resnet18_8xb32_in1k.py', []),
        'mmdet': (
            'gfl/gfl_r50_fpn_1x_coco.py',
            [*SMALL_GFL, 'train_dataloader.dataset.pipeline.2.scale=(448,320)'],
        ),
        'mmseg': (
            'pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py',
            [
                *NO_DROPOUT,
                'model.data_preprocessor.size=(192,192)',
                'train_dataloader.dataset.pipeline.3.crop_size=(192,192)',
            ],
        ),
    },
    'mmcv1': {
        'mmcls': ('mobilenet_v2/mobilenet-v2_8xb32_in1k.py', []),
        'mmdet': (
            'gfl/gfl_r50_fpn_1x_coco.py',
            [*SMALL_GFL, 'data.train.pipeline.2.img_scale=(448,320)'],
        ),
        'mmseg': (
            'fcn/fcn_r18-d8_512x1024_80k_cityscapes.py',
            [
                *NO_DROPOUT,
                'data.train.pipeline.3.crop_size=(192,192)',
                'data.train.pipeline.7.size=(192,192)',
            ],
        ),
    },
}


@pytest.mark.parametrize('generation', JOBS)
def test_hollow_peak_is_within_2_percent_of_a_real_cpu_step(
    generation, workers, stock_config, run_in_stack, tmp_path
):
    jobs = {}
    for package, (name, options) in JOBS[generation].items():
        config = workers.load(stock_config(package, generation, name), options)
        jobs[package] = [config.tree, package, generation]
    (tmp_path / 'jobs.json').write_text(json.dumps(encode(jobs)))
    runner = Path(__file__).with_name('real_step_runner.py')
    finished = run_in_stack('mmdet', generation, runner, tmp_path / 'jobs.json')
    assert finished.returncode == 0, finished.stderr
    peaks = json.loads(finished.stdout.splitlines()[-1])
    print(peaks)
    assert peaks.keys() == jobs.keys()
    for package, (hollow, real) in peaks.items():
        assert real > 100 << 20
        assert hollow == pytest.approx(real, rel=0.02), package
