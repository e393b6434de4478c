import json
import re

import pytest

import mmfit
from mmfit.arguments import make_workload
from mmfit.core.errors import MMFitError, ModelError
from mmfit.core.job import Card, Target, Workload
from mmfit.estimation.estimator import Estimator
from mmfit.estimation.limits import check_batch
from mmfit.estimation.trace_cache import TraceCache
from mmfit.hooks.options import parse_options
from mmfit.stacks import Workers
from tests.support.commands import run

RETINANET = 'retinanet/retinanet_r50_fpn_1x_coco.py'
CIFAR = ('mmcls', 'mmcv1', 'resnet/resnet18_8xb16_cifar10.py')


@pytest.mark.parametrize('size', ['10000x10000', 'all:20000x5000', '100000x1000'])
def test_files_are_judged_by_their_area(size):
    width, height = make_workload(size, 10_000).image_size
    with pytest.raises(MMFitError, match='beyond the limit.*10000x10000'):
        make_workload((width, height + 1))


@pytest.mark.parametrize('command', ['estimate', 'fit', 'check'])
@pytest.mark.parametrize('option', ['--image-size=30000x30000', '--objects=10001'])
def test_a_flag_is_refused_before_the_config_is_read(command, option):
    result = run(command, 'absent.py', '--gpu=t4', option)
    assert result.exit_code == 2
    assert f'{option.replace("=", " ")} is beyond the limit' in result.output


def test_the_api_refuses_too_but_the_hook_can_still_be_built():
    with pytest.raises(MMFitError, match='up to 10000 objects'):
        mmfit.estimate('absent.py', objects=10**7)
    assert parse_options(objects=20_000).workload.objects == 20_000


@pytest.mark.parametrize(
    ('side', 'objects', 'flag'), [(12_000, 1, '--image-size'), (600, 10_001, '--objects')]
)
def test_a_dataset_is_refused_before_any_trace(workers, load_stock, tmp_path, side, objects, flag):
    dataset = {
        'images': [{'id': 1, 'file_name': 'a.jpg', 'width': side, 'height': side}],
        'annotations': [{'id': i, 'image_id': 1, 'category_id': 1} for i in range(objects)],
    }
    (tmp_path / 'val.json').write_text(json.dumps(dataset))
    option = f'val_dataloader.dataset.ann_file={tmp_path / "val.json"}'
    estimator = Estimator(workers, Target())
    with pytest.raises(MMFitError, match=f'(?s)validation data .*beyond the limit.*pass {flag} '):
        estimator.estimate(load_stock('mmdet', 'mmengine', RETINANET, option))
    assert estimator.traces_made == 0


def test_a_workload_from_a_header_is_refused(workers, load_stock):
    estimator = Estimator(workers, Target(), Workload((30_000, 30_000)))
    with pytest.raises(MMFitError, match='30000x30000 image, which is beyond the limit'):
        estimator.train(load_stock(*CIFAR))


@pytest.mark.parametrize(
    ('generation', 'key'),
    [
        ('mmengine', 'train_dataloader.batch_size'),
        ('mmengine', 'val_dataloader.batch_size'),
        ('mmcv1', 'data.samples_per_gpu'),
    ],
)
@pytest.mark.slow
def test_a_batch_far_beyond_every_card_is_refused(workers, load_stock, generation, key):
    config = load_stock('mmdet', generation, RETINANET, f'{key}=100000')
    with pytest.raises(MMFitError, match='batch of 100000 .* beyond the limit') as raised:
        Estimator(workers, Target()).estimate(config)
    assert 50 < int(re.search(rf'--cfg-options {key}=(\d+)', raised.value.remedy)[1]) < 2000


def test_the_batch_that_is_refused_needs_what_was_said(workers, load_stock):
    config = load_stock(*CIFAR, 'data.samples_per_gpu=200000')
    with pytest.raises(MMFitError) as raised:
        Estimator(workers, Target()).train(config)
    said_mib = 1024 * float(re.search(r'about ([\d.]+) GiB', raised.value.cause)[1])
    step = Estimator(workers, Target(Card('1 TiB', 2**20))).train(config)
    assert step.input_shape[0] == 200_000
    assert said_mib == pytest.approx(step.allocated_mib, rel=0.1)


def test_a_model_that_fails_on_a_small_batch_is_traced_at_its_own(load_stock):
    tried = []

    def fail(smaller):
        tried.append(smaller.tree['data']['samples_per_gpu'])
        raise ModelError('It needs more samples.')

    check_batch(load_stock(*CIFAR, 'data.samples_per_gpu=9000'), 'train', None, fail)
    assert tried == [512]


@pytest.mark.worker
def test_progress_follows_the_workers_stages(stock_config, tmp_path):
    lines = []
    with Workers(progress=lines.append) as workers:
        config = workers.load(stock_config(*CIFAR))
        estimator = Estimator(workers, Target())
        estimator._disk = TraceCache(tmp_path)
        estimator.train(config)
    stages = [re.fullmatch(r'Waiting for the worker to (.*) \(\d+ s\)', line)[1] for line in lines]
    assert list(dict.fromkeys(stages))[-4:] == [
        'import mmcls',
        'build the model',
        'run the training pipeline',
        'run a training step',
    ]
