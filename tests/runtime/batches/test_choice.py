"""Real samples where synthetic ones cannot stand for the dataset, and what is done without it."""

import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from mmfit.core.errors import ModelError
from mmfit.core.job import DataFacts
from mmfit.runtime.batches import forget_datasets
from tests.support.pipelines import (
    batches,
    boxes_of,
    dataset_of,
    detector,
    padded_shape,
    refusal,
    register,
    worst,
    write_coco,
)

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1')

FACTS = DataFacts(((100, 100),), 5, '', may_build=True)
UNREAD = replace(FACTS, size_basis='assumed', objects_basis='assumed')
SIZES = [(64, 48), (96, 40), (72, 64), (48, 40)]
MANY = [(40 + index % 20, 33 + index // 20) for index in range(150)]
ONE_LARGE = [*MANY[:77], (120, 90), *MANY[78:]]
built = []


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built.clear()
    yield
    forget_datasets()


def framework_datasets(generation):
    if generation == 'mmengine':
        from mmdet.registry import DATASETS
    else:
        from mmdet.datasets import DATASETS
    return DATASETS


def register_dataset(generation, kind):
    framework_datasets(generation).register_module(module=kind, force=True)
    return kind.__name__


def doubling_detector(generation, *steps, sizes=SIZES):
    """Its dataset doubles each image after the pipeline, and writes an index beside its files."""
    from mmdet.datasets import CocoDataset

    class Doubling(CocoDataset):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            built.append(self)
            shutil.rmtree('old_cache', ignore_errors=True)
            os.makedirs('cache/inner', exist_ok=True)
            Path('cache/inner/index.tmp').write_text('2')
            os.replace('cache/inner/index.tmp', 'index.txt')
            self.times = int(Path('index.txt').read_text())

        def __getitem__(self, index):
            sample = super().__getitem__(index)
            if generation == 'mmengine':
                sample['inputs'] = sample['inputs'].repeat(1, self.times, self.times)
            else:
                sample['img']._data = sample['img'].data.repeat(1, self.times, self.times)
            return sample

    files = {'ann_file': write_coco(sizes, 2) if sizes else 'absent.json'}
    files.update({'data_prefix': {'img': ''}} if generation == 'mmengine' else {})
    tree = detector(generation, *steps, **files)
    dataset_of(tree)['type'] = register_dataset(generation, Doubling)
    return tree


def test_what_a_dataset_does_itself_is_seen_once_and_its_folder_is_left_alone(generation):
    tree = doubling_detector(generation)
    os.mkdir('old_cache')
    before = sorted(os.listdir())
    batch = worst(tree, 'mmdet', generation, facts=FACTS)
    assert padded_shape(batch.data) == (2 * 64, 2 * 96)  # the tallest beside the widest
    assert batch.surveyed.samples == len(SIZES)
    assert batch.varying and not batch.surveyed.may_miss and not batch.unfollowed
    assert len(boxes_of(worst(tree, 'mmdet', generation, facts=FACTS, size=5))) == 5
    mild = worst(tree, 'mmdet', generation, facts=FACTS, lucky=True)
    assert padded_shape(mild.data) == (2 * 40, 2 * 48)
    assert len(built) == 1
    assert sorted(os.listdir()) == before


def test_the_one_large_file_among_many_is_found(generation):
    # The annotations' largest image, 100x100, is one that this dataset leaves out.
    batch = worst(doubling_detector(generation, sizes=ONE_LARGE), 'mmdet', generation, facts=FACTS)
    assert padded_shape(batch.data) == (180, 240) and not batch.unfollowed
    assert batch.surveyed.samples < 50 and batch.surveyed.may_miss


def edit_annotations(change):
    coco = json.loads(Path('coco.json').read_text())
    change(coco['annotations'])
    Path('coco.json').write_text(json.dumps(coco))


def test_the_large_file_is_found_under_a_wrapper_that_shifts_the_indices(generation):
    tree = doubling_detector(generation, sizes=ONE_LARGE)
    edit_annotations(lambda boxes: [box.update(category_id=2) for box in boxes[:6]])
    inner = dict(dataset_of(tree))
    dataset_of(tree).clear()
    dataset_of(tree).update(type='ClassBalancedDataset', oversample_thr=0.9, dataset=inner)
    batch = worst(tree, 'mmdet', generation, facts=UNREAD)
    assert padded_shape(batch.data) == (180, 240) and not batch.unfollowed


def test_a_wrappers_index_that_leads_to_another_file_does_not_count_as_the_large_one(generation):
    tree = doubling_detector(generation, sizes=ONE_LARGE)
    inner = dict(dataset_of(tree), type='CocoDataset')
    inner['pipeline'][-1]['meta_keys'] = ['img_shape', 'ori_shape']

    class ViewsDataset:
        def __init__(self, dataset, **_):
            self.dataset = framework_datasets(generation).build(dataset)
            self.flag = np.ones(len(self), 'uint8')

        def __len__(self):
            return 2 * len(self.dataset)

        def __getitem__(self, index):
            return self.dataset[index // 2]

    dataset_of(tree).clear()
    dataset_of(tree).update(type=register_dataset(generation, ViewsDataset), dataset=inner)
    real, *_, synthetic = batches(tree, 'mmdet', generation, facts=UNREAD)
    assert '120x90 image, which no sample showed' in real.unfollowed[0].what
    assert synthetic.may_overstate and not real.may_overstate


def own_records(generation, *steps, sizes=SIZES):
    """Its class leaves the samples to the pipeline, and only it can read the annotations."""
    from mmdet.datasets import CocoDataset

    tree = doubling_detector(generation, *steps, sizes=sizes)
    dataset_of(tree)['type'] = register_dataset(generation, type('Listed', (CocoDataset,), {}))
    return tree


@pytest.mark.parametrize('make', [own_records, doubling_detector])
def test_a_large_file_that_no_sample_showed_is_traced_or_doubted(generation, make):
    tree = make(generation, sizes=ONE_LARGE)
    os.remove('120x90.png')
    found = batches(tree, 'mmdet', generation, facts=UNREAD)
    assert padded_shape(found[-1].data) == (90, 120) and found[-1].if_refused
    open_ended = [it.what for it in found[0].unfollowed if it.most_mib is None]
    assert ['120x90 image' in it for it in open_ended] == [True] * (make is doubling_detector)


def under_mosaic(generation, tree):
    inner = dict(dataset_of(tree))
    mosaic = dict(type='Mosaic', img_scale=(64, 64))
    outer = dict(type='MultiImageMixDataset', pipeline=[mosaic, *inner['pipeline'][2:]])
    dataset_of(tree).clear()
    dataset_of(tree).update(outer, dataset=dict(inner, pipeline=inner['pipeline'][:2]))
    return tree


def test_a_mosaic_has_crowded_partners(generation):
    def crowd(boxes):  # three files get 30 more objects
        more = [box for box in boxes[:6:2] for _ in range(30)]
        boxes += [dict(box, id=1000 + number) for number, box in enumerate(more)]

    tree = under_mosaic(generation, own_records(generation, sizes=MANY))
    edit_annotations(crowd)
    found = batches(tree, 'mmdet', generation, facts=UNREAD)
    assert max(len(boxes) for batch in found for boxes in boxes_of(batch)) > 2 * 32
    assert not any(batch.unfollowed for batch in found)


def test_given_objects_are_those_of_each_file_in_a_mosaic(generation):
    tree = under_mosaic(generation, own_records(generation))
    found = batches(tree, 'mmdet', generation, facts=replace(UNREAD, objects_basis='bound'))
    assert [len(boxes) for boxes in boxes_of(found[0])] == [4 * 5] * 2


@pytest.mark.parametrize('ranked', [True, False])
def test_a_plain_dataset_is_ranked_by_its_list_or_doubted(generation, ranked):
    import torch

    class Plain(torch.utils.data.Dataset):
        def __init__(self, folder, **unused):
            self.flag = np.zeros(len(sizes), np.uint8)
            self.names = ['{}x{}.png'.format(*size) for size in sizes] if ranked else None

        def __len__(self):
            return len(sizes)

        def __getitem__(self, index):
            image = cv2.imread('{}x{}.png'.format(*sizes[index]))
            return {'inputs': torch.from_numpy(image).permute(2, 0, 1)}

    sizes = [(120, 90) if index == 77 else (40, 32) for index in range(150)]
    write_coco(set(sizes), 0)
    tree = detector(generation)
    dataset_of(tree).clear()
    dataset_of(tree).update(type=register_dataset(generation, Plain), folder='.')
    batch = worst(tree, 'mmdet', generation, facts=UNREAD, size=1)
    assert batch.data['inputs'][0].shape == ((3, 90, 120) if ranked else (3, 32, 40))
    assert batch.surveyed.may_miss and batch.surveyed.is_blind != ranked
    assert ['120x90 image on disk' in it.what for it in batch.unfollowed] == [True] * (not ranked)


def test_a_dataset_that_only_retries_needs_no_real_samples(generation):
    from mmdet.datasets import CocoDataset

    class Retrying(CocoDataset):
        def __getitem__(self, index):
            try:
                return super().__getitem__(index)
            except OSError:
                return self[index + 1]

    tree = detector(generation, ann_file='absent.json')
    dataset_of(tree)['type'] = register_dataset(generation, Retrying)
    assert not worst(tree, 'mmdet', generation, facts=FACTS).unfollowed


def test_recorded_figures_serve_only_without_the_dataset(generation):
    recalled = replace(FACTS, is_recalled=True)
    absent = worst(own_records(generation, sizes=None), 'mmdet', generation, facts=recalled)
    assert (padded_shape(absent.data), absent.unfollowed) == ((100, 100), ())
    here = worst(own_records(generation), 'mmdet', generation, facts=recalled)
    assert padded_shape(here.data) == (64, 96)


def test_a_stand_in_for_a_loader_cannot_disprove_a_fit_from_real_samples(generation):
    class ReadTile:
        def __call__(self, results):
            raise OSError('no such tile')

    tree = detector(generation, ann_file='absent.json')
    dataset_of(tree)['pipeline'][0] = register(generation, ReadTile)
    (doubt,) = worst(tree, 'mmdet', generation, facts=replace(FACTS, is_recalled=True)).unfollowed
    assert 'activations' in doubt.may_spare and not doubt.could_fill(0)


def test_an_empty_pipeline_is_named_and_no_dataset_is_asked_for(generation):
    tree = detector(generation, ann_file='absent.json')
    dataset_of(tree)['pipeline'] = []
    said = refusal(tree, 'mmdet', generation, facts=FACTS)
    assert 'pipeline is empty' in said and '--test' in said and 'on disk' not in said


def test_a_rare_draw_is_steered_to(generation):
    class RarelyLarge:
        def __call__(self, results):
            random.random()
            if random.random() < 1e-6:
                results['img'] = np.zeros((random.randint(200, 300), 100, 3), np.uint8)
            return results

    tree = doubling_detector(generation, register(generation, RarelyLarge))
    state = random.getstate()
    assert padded_shape(worst(tree, 'mmdet', generation, facts=FACTS).data) == (600, 200)
    assert random.getstate() == state


def test_options_are_applied_or_named(generation):
    tree = doubling_detector(generation)
    crowded = worst(tree, 'mmdet', generation, facts=replace(FACTS, objects_basis='bound'))
    assert [len(boxes) for boxes in boxes_of(crowded)] == [5, 5]
    larger = worst(tree, 'mmdet', generation, facts=replace(FACTS, size_is_given=True))
    assert '--image-size is not applied' in larger.unfollowed[0].what


@pytest.mark.parametrize('reason', ['absent', 'from a log'])
def test_without_the_dataset_its_own_work_is_a_doubt(generation, reason):
    tree = doubling_detector(generation, sizes=SIZES if reason == 'from a log' else None)
    facts = replace(FACTS, may_build=reason == 'absent')
    batch = worst(tree, 'mmdet', generation, facts=facts)
    assert padded_shape(batch.data) == (100, 100)
    assert 'Doubling makes its samples itself' in batch.unfollowed[0].what
    assert not built
    with pytest.raises(ModelError, match=r'No teacher\..*dataset is needed.*\n.*\nAdd one'):
        failure = ModelError('No teacher.', 'Add one.')
        batches(tree, 'mmdet', generation, facts=facts, model_error=failure)


def test_a_step_that_cannot_be_built_keeps_its_own_advice(generation):
    tree = doubling_detector(generation, {'type': 'UnheardOfCrop'}, sizes=None)
    said = refusal(tree, 'mmdet', generation, facts=FACTS)
    assert '--import' in said and 'dataset is needed' not in said


def test_a_dataset_that_cannot_be_read_is_named(generation):
    tree = doubling_detector(generation)
    for image in Path().glob('*.png'):
        image.unlink()
    batch = worst(tree, 'mmdet', generation, facts=FACTS)
    assert 'dataset could not be read: FileNotFoundError' in batch.warnings[0]
    assert batch.unfollowed and not batch.surveyed


def test_a_stock_dataset_on_disk_stays_synthetic(generation):
    tree = detector(generation, ann_file=write_coco(SIZES, 2))
    batch = worst(tree, 'mmdet', generation, facts=FACTS)
    assert (padded_shape(batch.data), batch.surveyed) == ((100, 100), None)
    with pytest.raises(ModelError, match='^The model is wrong.$'):
        batches(
            tree, 'mmdet', generation, facts=FACTS, model_error=ModelError('The model is wrong.')
        )


def test_a_loader_of_pairs_gets_real_files_or_the_models_channels(generation):
    class ReadPair:
        def __call__(self, results):
            name = results.get('img_path') or results['img_info']['filename']
            image = np.concatenate([cv2.imread(name), cv2.imread(f'{name}.later.png')], axis=2)
            return {**results, 'img': image, 'img_shape': image.shape[:2]}

    files = {'data_prefix': {'img': ''}} if generation == 'mmengine' else {}
    tree = detector(generation, ann_file='absent.json', **files)
    tree['model']['backbone'] = {'in_channels': 6}
    dataset_of(tree)['pipeline'][0] = register(generation, ReadPair)

    def image(batch):
        return batch.data['inputs'][0] if 'inputs' in batch.data else batch.data['img'].data[0][0]

    guessed = worst(tree, 'mmdet', generation, facts=FACTS)
    assert image(guessed).shape == (6, 100, 100)
    assert 'ReadPair needs the real files' in guessed.warnings[0]
    dataset_of(tree)['ann_file'] = write_coco([(64, 48)], 1)
    cv2.imwrite('64x48.png.later.png', np.zeros((48, 64, 3), np.uint8))
    real = worst(tree, 'mmdet', generation, facts=FACTS)
    assert (image(real).shape, real.warnings) == ((6, 48, 64), ())


def test_an_unknown_wrapper_is_looked_through(generation):
    tree = detector(generation)
    domain = dict(dataset_of(tree), type='Street', ann_file='absent.json')
    dataset_of(tree).clear()
    dataset_of(tree).update(type='TwoDomains', source=domain, targets=[domain])
    batch = worst(tree, 'mmdet', generation, facts=FACTS)
    assert padded_shape(batch.data) == (100, 100)
    assert 'TwoDomains was not built' in batch.unfollowed[0].what


def test_a_step_that_needs_the_dataset_asks_for_it(generation):
    class NeedsDepth:
        def __call__(self, results):
            return results['depth']

    tree = detector(generation, register(generation, NeedsDepth), ann_file='absent.json')
    said = refusal(tree, 'mmdet', generation, facts=FACTS)
    assert 'NeedsDepth failed' in said and 'dataset is needed' in said
    assert 'absent.json is not on disk' in said and 'without it' not in said


@pytest.mark.in_stack('mmengine')
def test_a_sampler_keeps_each_sources_share(generation):
    tree = doubling_detector(generation)
    doubled = dataset_of(tree)
    plain = dict(doubled, type='CocoDataset')
    sampler = dict(type='MultiSourceSampler', batch_size=4, source_ratio=[3, 1])
    both = dict(type='ConcatDataset', datasets=[plain, doubled])
    tree['train_dataloader'] = dict(dataset=both, sampler=sampler)
    batch = worst(tree, 'mmdet', generation, facts=FACTS, size=4)
    samples = zip(batch.data['inputs'], batch.data['data_samples'])
    assert [image.shape[1] // labels.img_shape[0] for image, labels in samples] == [1, 1, 1, 2]


@pytest.mark.in_stack('mmcv1')
def test_a_projects_own_loader_mixes_and_collates(generation, monkeypatch):
    from mmdet.datasets import ConcatDataset, build_dataset

    class Halves(ConcatDataset):
        def __init__(self, sup, unsup):
            super().__init__([build_dataset(sup), build_dataset(unsup)])

    def build_dataloader(dataset, samples_per_gpu, workers_per_gpu, sampler_cfg):
        counts = sampler_cfg['labelled']
        drawn = [[0] * count + [len(dataset) - 1] * (samples_per_gpu - count) for count in counts]
        return SimpleNamespace(batch_sampler=drawn, collate_fn=list)

    monkeypatch.setitem(globals(), 'build_dataloader', build_dataloader)
    tree = doubling_detector(generation, sizes=[(64, 48)])
    doubled = dataset_of(tree)
    parts = dict(sup=dict(doubled, type='CocoDataset'), unsup=doubled)
    train = dict(type=register_dataset(generation, Halves), **parts)
    tree['data'] = dict(train=train, sampler=dict(train=dict(labelled=[2, 1, 3])))
    found = batches(tree, 'mmdet', generation, facts=FACTS, size=4)
    heights = [[sample['img'].data.shape[1] for sample in batch.data] for batch in found]
    assert heights == [[48, 48, 48, 96], [48, 96, 96, 96]]


def test_the_hooks_deadline_ends_a_survey_and_spoils_no_later_one(generation):
    class OutOfTime(BaseException):
        pass

    def progress(work):
        if work == 'Making real sample 2':
            raise OutOfTime

    tree, real_open = doubling_detector(generation), open
    with pytest.raises(OutOfTime):
        batches(tree, 'mmdet', generation, facts=FACTS, progress=progress)
    assert open is real_open
    assert worst(tree, 'mmdet', generation, facts=FACTS).surveyed.samples == len(SIZES)


@pytest.mark.exhaustive
@pytest.mark.in_stack('mmengine')
def test_the_hooks_trial_steps_on_real_samples(generation):
    import torch
    from mmpretrain.registry import DATASETS
    from mmpretrain.structures import DataSample

    from mmfit.core.job import Workload
    from mmfit.hooks.trial import measure
    from tests.hooks.support import ScriptedGpu
    from tests.hooks.trial_steps import stock_steps

    @DATASETS.register_module(force=True)
    class Drawn(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            image = torch.zeros(3, 40, 56, dtype=torch.uint8)
            return {'inputs': image, 'data_samples': DataSample().set_gt_label(index)}

    loader = {'batch_size': 2, 'dataset': {'_delete_': True, 'type': 'Drawn'}}
    name = 'resnet/resnet18_8xb32_in1k.py'
    steps = stock_steps(generation, 'mmpretrain', name, {'train_dataloader': loader}, 'cpu')
    seen = set()
    steps.model.backbone.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].shape))
    measure(steps, Workload(), ScriptedGpu(free=5000), validates=False)
    assert seen == {(2, 3, 40, 56)}
