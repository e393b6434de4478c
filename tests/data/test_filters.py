"""The counts of wide and tall images, against mmdet's own datasets and samplers."""

import random

import pytest

from mmfit.core.job import LoadedConfig, Workload
from mmfit.data import data_facts
from tests.data.annotated import CLASSES, coco_file, voc_files

pytestmark = [pytest.mark.in_stack('mmengine', 'mmcv1'), pytest.mark.usefixtures('own_cache')]


def rows(seed):
    draw = random.Random(seed)
    edges = (31, 32, 64, 64, 200)
    return [
        (draw.choice(edges), draw.choice(edges), draw.choices(CLASSES, k=draw.randrange(3)))
        for _ in range(80)
    ]


def leaf(generation, layout, drops_empty, classes, seed=0):
    folder = f'VOC2007_{seed}'
    make, place = (voc_files, folder) if layout == 'voc' else (coco_file, f'{seed}.json')
    dataset = make(place, rows(seed))
    if generation == 'mmcv1':
        options = {} if drops_empty else dict(filter_empty_gt=False)
        return dict(dataset, img_prefix=folder, classes=classes, **options)
    options = dict(filter_cfg=dict(filter_empty_gt=True, min_size=64)) if drops_empty else {}
    prefix = dict(sub_data_root=folder, img='')
    return dict(dataset, data_prefix=prefix, metainfo=classes and dict(classes=classes), **options)


def counted(dataset, generation, num_classes):
    place = {'data': {'train': dataset}, 'train_dataloader': {'dataset': dataset}}
    tree = {'model': {'bbox_head': {'num_classes': num_classes}}, **place}
    facts = data_facts(LoadedConfig(tree, 'mmdet', generation), 'train', Workload())
    assert sum(n for each in facts.object_counts for _, n in each) == sum(facts.wide_and_tall)
    return facts.wide_and_tall


def sampled(dataset, generation):
    if generation == 'mmcv1':
        from mmdet.datasets import GroupSampler, build_dataset

        return tuple(GroupSampler(build_dataset(dataset), 1).group_sizes[::-1])
    from mmdet.datasets import AspectRatioBatchSampler
    from mmdet.registry import DATASETS
    from mmengine.dataset import DefaultSampler
    from mmengine.registry import DefaultScope

    with DefaultScope.overwrite_default_scope('mmdet'):
        built = DATASETS.build(dataset)
    batches = AspectRatioBatchSampler(DefaultSampler(built), len(built) + 1)
    buckets = tall, wide = [], []
    batches._aspect_ratio_buckets = buckets
    list(batches)
    return len(wide), len(tall)


@pytest.mark.parametrize('classes', [None, ('cat', 'unicorn')])
@pytest.mark.parametrize('drops_empty', [True, False])
@pytest.mark.parametrize(('layout', 'num_classes'), [('coco', 80), ('voc', 20)])
def test_filters(generation, layout, num_classes, drops_empty, classes):
    dataset = leaf(generation, layout, drops_empty, classes)
    assert counted(dataset, generation, num_classes) == sampled(dataset, generation)


def test_wrappers(generation):
    first, second = (leaf(generation, 'coco', True, CLASSES, seed) for seed in (1, 2))
    parts = [first, dict(type='RepeatDataset', times=3, dataset=second)]
    both = dict(type='RepeatDataset', times=2, dataset=dict(type='ConcatDataset', datasets=parts))
    dataset = dict(type='MultiImageMixDataset', dataset=both, pipeline=[])
    assert counted(dataset, generation, 3) == sampled(dataset, generation)


def test_the_default_classes_are_the_packages(generation):
    from mmdet.datasets import CocoDataset, VOCDataset

    from mmfit.data.filters import _FOLLOWED

    for kind in (CocoDataset, VOCDataset):
        names = kind.CLASSES if generation == 'mmcv1' else kind.METAINFO['classes']
        assert _FOLLOWED[kind.__name__] == set(names)
