"""`fits`, `tight` and `no` on real models, and the break-evens that come with them."""

import re

import pytest

from mmfit.arguments import make_target, make_workload
from mmfit.estimation.estimator import Estimator
from mmfit.report.wording import estimate_verdict
from tests.data.annotated import coco_file
from tests.planner.small_configs import classifier, save

RETINANET = {
    'mmengine': ('mmdet', 'mmengine', 'retinanet/retinanet_r18_fpn_1x_coco.py'),
    'mmcv1': ('mmdet', 'mmcv1', 'retinanet/retinanet_r18_fpn_1x_coco.py'),
}
RESNET = ('mmpretrain', 'mmengine', 'resnet/resnet18_8xb32_in1k.py')
SEGMENTOR = ('mmseg', 'mmengine', 'segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py')
OWN_CLASSES = 'model.bbox_head.num_classes=3'  # so the data is not taken for COCO
OWN_FILES = [f'{phase}_dataloader.dataset.data_root=data/mine' for phase in ('train', 'val')]


@pytest.fixture
def estimate(workers):
    def make(config, mib=None, gpu=None, torch='2.1', **workload):
        target = make_target(gpu, mib and f'{mib}MiB', torch=torch, local=False)
        return Estimator(workers, target, make_workload(**workload)).estimate(config)

    return make


def test_the_verdict_turns_at_the_least_and_at_the_required_memory(load_stock, estimate):
    config = load_stock(*RESNET)
    free = estimate(config)
    assert (free.verdict, free.depends_on) == (None, ())
    least, required = free.train.least_mib, free.required_mib
    assert 0.8 * free.train.allocated_mib < least < required
    no, low, high, fits = (
        estimate(config, mib) for mib in (least - 1, least, required - 1, required)
    )
    assert [each.verdict for each in (no, low, high, fits)] == ['no', 'tight', 'tight', 'fits']
    assert [each.fits for each in (no, low, high, fits)] == [False, False, False, True]
    assert no.depends_on == fits.depends_on == ()
    assert all('mmfit measure' in each.depends_on[0] for each in (low, high))


@pytest.mark.parametrize('generation', RETINANET)
@pytest.mark.slow
def test_the_break_even_in_objects_fits_and_a_fifth_more_does_not(generation, load_stock, estimate):
    config, size = load_stock(*RETINANET[generation]), 'all:640x480'
    card = estimate(config, objects=300, image_size=size).required_mib
    tight = estimate(config, card, objects=380, image_size=size)
    assert tight.verdict == 'tight'
    most = int(re.match(r'Training fits with up to (\d+) objects an image', tight.depends_on[0])[1])
    assert estimate(config, card, objects=most, image_size=size).fits
    assert not estimate(config, card, objects=round(1.2 * most), image_size=size).fits


def test_assumed_data_makes_a_shortage_tight_where_known_data_makes_it_certain(
    load_stock, estimate
):
    known = load_stock(*RETINANET['mmengine'])
    unknown = load_stock(*RETINANET['mmengine'], OWN_CLASSES)
    card = estimate(known).train.least_mib - 50
    assert estimate(known, card).verdict == 'no'
    doubt = estimate(unknown, card)
    assert doubt.verdict == 'tight' and '--image-size and --objects' in doubt.depends_on[0]


def test_validation_on_unknown_files_is_safe_only_up_to_a_stated_size(load_stock, estimate):
    config = load_stock(*SEGMENTOR, *OWN_FILES)
    assumed = estimate(config, gpu='t4')
    assert (assumed.verdict, assumed.depends_on) == ('fits', ())
    said = estimate_verdict(assumed).details[0]
    width, height = map(int, re.match(r'Validation fits files up to (\d+)x(\d+)', said).groups())
    assert estimate(config, gpu='t4', image_size=(width, height)).fits
    larger = estimate(config, gpu='t4', image_size=(width * 6 // 5, height * 6 // 5))
    assert larger.overflows == ('val',)


def test_the_last_batch_is_traced_and_named_where_it_alone_overflows(load_stock, estimate):
    config = load_stock(*RETINANET['mmengine'])
    train = estimate(config).train
    assert train.overheads['last batch'] > 0.2 * train.allocated_mib
    assert train.required_mib == train.allocated_mib + sum(train.overheads.values())
    tight = estimate(config, train.required_mib - 100)
    assert tight.verdict == 'tight' and "epoch's last batch" in tight.depends_on[0]
    dropped = load_stock(*RETINANET['mmengine'], 'train_dataloader.batch_sampler.drop_last=True')
    assert estimate(dropped, train.required_mib - 100).fits


def test_bf16_needs_ampere_until_torch_emulates_it(load_stock, estimate):
    amp = 'optim_wrapper.type=AmpOptimWrapper', 'optim_wrapper.dtype=bfloat16'
    config = load_stock(*RESNET, *amp)
    raises = estimate(config, gpu='t4')
    assert (raises.verdict, raises.fits) == ('no', False)
    assert 'Tesla T4 has no bf16' in estimate_verdict(raises).headline
    assert any('has no bf16' in warning for warning in raises.warnings)
    emulated = estimate(config, gpu='t4', torch='2.3')
    assert emulated.fits and any('has no bf16' in warning for warning in emulated.warnings)
    native = estimate(config, gpu='3090')
    assert native.fits and not any('bf16' in warning for warning in native.warnings)


def test_unknown_files_may_be_tiles_where_nothing_resizes_them(workers, tmp_path, estimate):
    tree = classifier(batch=128)
    dataset = tree['train_dataloader']['dataset']
    dataset.update(type='CustomDataset', pipeline=dataset['pipeline'][::2])
    doubt = estimate(workers.load(save(tree, tmp_path / 'tiles.py')), 2000)
    assert doubt.required_mib > 15_000
    assert doubt.verdict == 'tight' and '--image-size' in doubt.depends_on[0]


def test_the_least_memory_joins_no_extremes_that_no_file_has(load_stock, estimate, tmp_path):
    def config(*rows):
        file = str(tmp_path / f'{len(rows)}-{rows[0][0]}.json')
        coco_file(file, rows)
        data = [f'ann_file={file}', 'metainfo.classes=[cat,dog]', 'data_root=']
        options = [f'train_dataloader.dataset.{option}' for option in data]
        return load_stock(*RETINANET['mmengine'], 'train_dataloader.batch_size=1', *options)

    square, strip = (600, 600, ['cat']), (2000, 200, ['cat'] * 1500)
    both = estimate(config(square, strip)).train
    each = [estimate(config(row)).train.required_mib for row in (square, strip)]
    assert min(each) < both.least_mib < max(each) < both.required_mib


def test_a_bound_makes_one_file_of_a_validation_batch_large(load_stock, estimate):
    config = load_stock(*SEGMENTOR, *OWN_FILES, 'val_dataloader.batch_size=4')
    bound, same = (estimate(config, image_size=size).val for size in ('2400x1800', 'all:2400x1800'))
    assert bound.least_mib < 0.6 * same.least_mib
