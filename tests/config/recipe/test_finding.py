import pytest

from mmfit.config.header import Header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import rebatch
from mmfit.config.writer.child import render_child
from mmfit.core.errors import MMFitError
from mmfit.core.job import Target, Workload
from tests.config.config_samples import engine, mmcv1, write

AUTO_SCALE = dict(auto_scale_lr=dict(enable=False, base_batch_size=16))
OWN_LR = 'optim_wrapper = dict(optimizer=dict(lr=0.001))'


@pytest.mark.parametrize(
    'package, generation, name, total, source',
    [
        ('mmdet', 'mmengine', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py', 256, '8xb32'),
        ('mmdet', 'mmengine', 'retinanet/retinanet_r50_fpn_1x_coco.py', 16, 'auto_scale_lr'),
        ('mmdet', 'mmcv1', 'yolox/yolox_s_8x8_300e_coco.py', 64, '8x8'),
        (
            'mmdet',
            'mmcv1',
            'fcos/fcos_r50_caffe_fpn_gn-head_fp16_1x_bs8x8_coco.py',
            64,
            '8x8',
        ),
        ('mmcls', 'mmcv1', 'resnet/resnet50_b32x8_imagenet.py', 256, 'b32x8'),
        ('mmseg', 'mmengine', 'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py', 8, '4xb2'),
        (
            'mmseg',
            'mmcv1',
            'beit/upernet_beit-large_fp16_8x1_640x640_160k_ade20k.py',
            16,
            '2 steps',
        ),
    ],
)
def test_stock_recipes(workers, stock_config, package, generation, name, total, source):
    recipe = find_recipe(workers.load(stock_config(package, generation, name)), 1)
    assert (recipe.total_batch, recipe.warnings) == (total, ())
    assert source in recipe.source


@pytest.mark.parametrize(
    'package, generation, name, advice',
    [
        ('mmseg', 'mmcv1', 'pspnet/pspnet_r50-d8_512x1024_40k_cityscapes.py', '--base-batch 8'),
        ('mmpretrain', 'mmengine', 'tinyvit/tinyvit-5m_8xb256_in1k.py', '--base-batch 2048'),
    ],
)
def test_a_doubtful_recipe_comes_with_advice(
    workers, stock_config, package, generation, name, advice
):
    (warning,) = find_recipe(workers.load(stock_config(package, generation, name)), 1).warnings
    assert advice in warning


@pytest.mark.parametrize(
    'name, batch, total',
    [
        ('net_8xb4-1x.py', 4, 32),
        ('net_8x4_1x.py', 4, 32),
        ('net_b4x8.py', 4, 32),
        ('net_b8x4.py', 4, 32),
        ('x101_32x4d.py', 4, 8),
        ('net_512x512.py', 4, 8),
        ('cifar_32x32.py', 32, 64),
        ('net_8xb2.py', 4, 8),
    ],
)
def test_names(workers, tmp_path, name, batch, total):
    path = write(tmp_path / name, engine(dict(batch_size=batch)).tree)
    assert find_recipe(workers.load(path), 2).total_batch == total


def test_a_schedule_that_is_named_after_its_batch(workers, tmp_path):
    tree = mmcv1('mmcls').tree
    write(tmp_path / 'schedules' / 'imagenet_bs256.py', dict(optimizer=tree.pop('optimizer')))
    path = write(tmp_path / 'net.py', {'_base_': 'schedules/imagenet_bs256.py', **tree})
    assert find_recipe(workers.load(path), 1).total_batch == 256


@pytest.mark.parametrize(
    'body, total, source',
    [
        ('work_dir = "mine"', 32, '8xb4'),
        ('train_dataloader = dict(batch_size=4, num_workers=1)', 32, '8xb4'),
        ('train_dataloader = dict(dataset=dict(pipeline=[], filter_cfg=None))', 32, '8xb4'),
        ('train_dataloader = dict(batch_size=3)', 32, '8xb4'),
        ('_base_.train_dataloader.batch_size = 3', 32, '8xb4'),
        ('optim_wrapper = dict(optimizer=dict(lr=0.001))', 8, 'its own lr'),
        ('_base_.optim_wrapper["optimizer"]["lr"] /= 2', 8, 'its own lr'),
        ('mine = {"data_root": "b"}\ntrain_dataloader = dict(dataset=mine)', 32, '8xb4'),
        ('optim_wrapper = dict(accumulative_counts=3)', 32, '8xb4'),
        ('auto_scale_lr = dict(base_batch_size=64)', 64, 'auto_scale_lr'),
        (f'{OWN_LR}\nauto_scale_lr = dict(base_batch_size=64)', 64, 'auto_scale_lr'),
    ],
)
def test_the_recipe_goes_with_the_lr(workers, tmp_path, body, total, source):
    write(tmp_path / 'net_8xb4.py', engine(**AUTO_SCALE).tree)
    path = write(tmp_path / 'mine.py', f'_base_ = "net_8xb4.py"\n{body}\n')
    recipe = find_recipe(workers.load(path), 2)
    assert recipe.total_batch == total
    assert source in recipe.source


@pytest.mark.parametrize(
    'base, name, body, total, advice',
    [
        ('net_8xb4.py', 'paper.py', OWN_LR, 8, '--base-batch 32'),
        ('net.py', 'paper.py', f'{OWN_LR}\ntrain_dataloader = dict(batch_size=1)', 2, 'batch 4.'),
        ('net_8xb4.py', 'mine.py', 'train_dataloader = dict(batch_size=3)', 32, '--base-batch 6'),
        ('net.py', 'mine.py', 'train_dataloader = dict(batch_size=3)', 16, '--base-batch 6'),
        ('net_8xb4.py', 'cats_1xb4.py', 'work_dir = "a"', 32, '--base-batch 8'),
    ],
)
def test_the_other_reading_of_an_lr_is_named(workers, tmp_path, base, name, body, total, advice):
    write(tmp_path / base, engine(**AUTO_SCALE).tree)
    recipe = find_recipe(workers.load(write(tmp_path / name, f'_base_ = "{base}"\n{body}')), 2)
    (warning,) = recipe.warnings
    assert recipe.total_batch == total and advice in warning


@pytest.mark.parametrize('body', ['', 'optimizer = dict(lr=0.1)'])
def test_a_gpu_count_that_nothing_names_is_called_a_guess(workers, tmp_path, body):
    write(tmp_path / 'parts.py', mmcv1('mmseg').tree)
    config = workers.load(write(tmp_path / 'paper.py', f'_base_ = "parts.py"\n{body}'))
    (warning,) = find_recipe(config, 1).warnings
    assert 'a guess' in warning and '--base-batch 16' in warning
    assert find_recipe(config, 4).warnings == find_recipe(config, 1, 16).warnings == ()


def test_a_shared_schedule_keeps_its_total_under_any_batch(workers, tmp_path):
    tree = engine(dict(batch_size=3), **AUTO_SCALE).tree
    schedule = {key: tree.pop(key) for key in ('optim_wrapper', 'auto_scale_lr')}
    write(tmp_path / '_base_' / 'schedule.py', schedule)
    path = write(tmp_path / 'mine.py', {'_base_': '_base_/schedule.py', **tree})
    assert find_recipe(workers.load(path), 1).lr_batch == 16


@pytest.mark.parametrize('length, counted_at', [('', 32), ('train_cfg = dict(max_iters=9)', 2)])
def test_a_length_that_is_set_with_the_batch_counts_that_batch(
    workers, original, length, counted_at
):
    body = f'_base_ = "{original.name}"\ntrain_dataloader = dict(batch_size=2)\n{length}'
    config = workers.load(write(original.with_name('mine.py'), body))
    recipe = find_recipe(config, 1)
    assert (recipe.lr_batch, recipe.iteration_batch) == (32, counted_at)
    assert find_recipe(config, 1, base_batch=2).iteration_batch == 2


def test_a_childs_name_counts_unless_it_only_copies_the_bases(workers, tmp_path):
    write(tmp_path / 'net_8xb4.py', engine().tree)
    body = '_base_ = "net_8xb4.py"\noptim_wrapper = dict(optimizer=dict(lr=0.001))\n'
    for name, total in (('net_8xb4_cats.py', 4), ('net_3xb4_cats.py', 12)):
        assert find_recipe(workers.load(write(tmp_path / name, body)), 1).total_batch == total


def test_departures_in_yaml_lazy_files_and_options(workers, tmp_path):
    base = write(tmp_path / 'net_8xb4.py', engine().tree)
    in_yaml = '_base_: net_8xb4.py\noptim_wrapper: {optimizer: {lr: 0.5}}\n'
    lazy = (
        'from mmengine.config import read_base\nwith read_base():\n    from .net_8xb4 import *\n'
        'optim_wrapper.merge(dict(optimizer=dict(lr=0.5)))\n'
    )
    for config in (
        workers.load(write(tmp_path / 'mine.yaml', in_yaml)),
        workers.load(write(tmp_path / 'lazy.py', lazy)),
        workers.load(base, ['optim_wrapper.optimizer.lr=0.5']),
    ):
        assert 'its own lr' in find_recipe(config, 1).source


def test_a_checkouts_model_index_tells_its_configs_from_the_users(workers, tmp_path):
    write(tmp_path / 'base.py', engine(**AUTO_SCALE).tree)
    write(tmp_path / 'net' / 'metafile.yml', 'Config: configs/net/listed.py\n')
    body = '_base_ = "../base.py"\noptim_wrapper = dict(optimizer=dict(lr=0.01))\n'
    for name, total in (('listed.py', 16), ('mine.py', 4)):
        path = write(tmp_path / 'net' / name, body)
        assert find_recipe(workers.load(path), 1).total_batch == total


def test_a_config_object_has_the_recipe_of_its_file_until_it_is_changed(workers, tmp_path):
    import mmengine

    path = write(tmp_path / 'net_8xb4.py', engine(**AUTO_SCALE).tree)
    cfg = mmengine.Config.fromfile(path)
    assert find_recipe(workers.adopt_with_origin(cfg), 1).total_batch == 32
    cfg.train_dataloader.dataset.data_root = 'balloons'
    cfg.train_dataloader.batch_size = 3
    assert find_recipe(workers.adopt_with_origin(cfg), 1).total_batch == 32
    cfg.optim_wrapper.optimizer.lr = 0.5
    recipe = find_recipe(workers.adopt_with_origin(cfg), 1)
    assert recipe.total_batch == 3 and 'the Config object sets its own lr' in recipe.source
    path.unlink()
    assert workers.adopt_with_origin(cfg).files == ()


def test_base_batch_overrides_the_rest():
    wrapper = dict(accumulative_counts=2, optimizer=dict(lr=1))
    recipe = find_recipe(engine(optim_wrapper=wrapper, **AUTO_SCALE), 1, base_batch=64)
    assert (recipe.total_batch, recipe.iteration_batch, recipe.lr_batch) == (64, 32, 64)
    assert recipe.source == '--base-batch'
    with pytest.raises(MMFitError, match='--base-batch'):
        find_recipe(engine(), 1, base_batch=0)


def fit(workers, path, name, gpus, batch, **options):
    config = workers.load(path)
    recipe = find_recipe(config, gpus)
    changes, _ = rebatch(config, recipe, gpus, batch, **options)
    header = Header(Target(gpus=gpus), Workload(), recipe)
    output = path.with_name(name)
    return write(output, render_child(config, changes, output, header).text), changes


@pytest.fixture
def original(tmp_path):
    loop = dict(type='IterBasedTrainLoop', max_iters=1000)
    return write(tmp_path / 'net_8xb4.py', engine(train_cfg=loop, **AUTO_SCALE).tree)


@pytest.mark.parametrize('suffix', ['.py', '.yaml', '.json'])
@pytest.mark.parametrize(
    'options', [{}, dict(accumulate=False), dict(accumulate=False, scale_lr=False)]
)
def test_a_second_fit_starts_from_the_original_recipe(workers, original, suffix, options):
    first, _ = fit(workers, original, f'first{suffix}', 1, 2, **options)
    assert fit(workers, first, 'same.py', 1, 2, **options)[1] == ()
    second, _ = fit(workers, first, 'second.py', 4, 1)
    direct, _ = fit(workers, original, 'direct.py', 4, 1)
    trees = [workers.load(path).tree for path in (second, direct)]
    assert {**trees[0], '__mmfit__': None} == {**trees[1], '__mmfit__': None}


def test_a_fitted_config_whose_lr_was_changed_since_is_its_own_recipe(workers, original):
    first, _ = fit(workers, original, 'first.py', 1, 2)
    child = write(first.with_name('child.py'), '_base_ = "first.py"\nwork_dir = "here"\n')
    assert find_recipe(workers.load(child), 2).total_batch == 32
    write(first, first.read_text().replace('accumulative_counts=16', 'accumulative_counts=3'))
    assert find_recipe(workers.load(child), 2).total_batch == 32
    write(original, original.read_text().replace('0.02', '0.01'))
    assert find_recipe(workers.load(child), 2).total_batch == 2 * 2 * 3


@pytest.mark.parametrize('config', [engine(**AUTO_SCALE), mmcv1('mmcls')])
@pytest.mark.parametrize('accumulate, total', [(True, 32), (False, 4)])
def test_the_dump_of_a_fitted_run_is_not_fitted_twice(workers, tmp_path, config, accumulate, total):
    original = write(tmp_path / 'net_8xb4.py', {**config.tree, 'work_dir': 'runs'})
    assert find_recipe(workers.load(original), 1).total_batch == 32
    first, _ = fit(workers, original, 'net_8xb4_fit.py', 1, 4, accumulate=accumulate)
    dump = write(tmp_path / 'runs' / first.name, workers.load(first).tree)
    assert find_recipe(workers.load(dump), 1).total_batch == total


@pytest.mark.parametrize(
    'name, tree',
    [
        ('pasted.py', engine(**AUTO_SCALE).tree),
        ('dump_4xb4.py', engine(work_dir='runs').tree),
        ('cats_4xb4.py', dict(_base_='parts.py', optim_wrapper=dict(optimizer=dict(lr=0.001)))),
    ],
)
def test_a_copy_whose_lr_may_be_adapted_already_comes_with_advice(workers, tmp_path, name, tree):
    write(tmp_path / 'parts.py', engine().tree)
    config = workers.load(write(tmp_path / name, tree))
    recipe = find_recipe(config, 1)
    assert recipe.total_batch == 16
    assert '--base-batch 4' in recipe.warnings[0]
    assert find_recipe(config, 4).warnings == find_recipe(config, 1, 4).warnings == ()
