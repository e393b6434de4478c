import json
import os
from pathlib import Path

import pytest
from PIL import Image

from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Workload
from mmfit.data import data_facts, images


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / 'project').mkdir()
    monkeypatch.chdir(tmp_path / 'project')
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'cache'))


def facts(dataset, package='mmdet', generation='mmengine', classes=80, path=None, **given):
    tree = {'model': {'head': {'num_classes': classes}}}
    if generation == 'mmengine':
        tree['train_dataloader'] = {'dataset': dataset}
    else:
        tree['data'] = {'train': dataset}
    progress = given.pop('progress', None)
    config = LoadedConfig(tree, package, generation, path)
    return data_facts(config, 'train', Workload(**given), progress)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def photo(name, width, height, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new('1' if name.endswith('png') else 'L', (width, height)).save(name, **options)


def coco(*rows):
    """Each row is (width, height, objects)."""
    return {
        'annotations': [
            {'segmentation': [[1.5, 2, 3, 4]], 'image_id': index, 'area': 1.0}
            for index, (_, _, objects) in enumerate(rows)
            for _ in range(objects)
        ],
        'images': [
            {'id': index, 'file_name': '图.jpg', 'width': width, 'height': height}
            for index, (width, height, _) in enumerate(rows)
        ],
    }


def coco_dataset(name, *rows):
    save(name, json.dumps(coco(*rows)))
    return {'type': 'CocoDataset', 'ann_file': name}


def test_coco_gives_each_kind_of_extreme_and_nothing_ordinary():
    extremes = [(3000, 2000), (4000, 1000), (900, 2500), (2100, 2100), (1000, 100), (50, 600)]
    rows = [(640, 480, 37), (800, 600, 2), *((*size, 1) for size in extremes)]
    found = facts(coco_dataset('a.json', *rows))
    assert set(found.image_sizes) == set(extremes)
    assert (found.objects, found.images, found.annotations) == (37, 8, 45)
    assert found.annotation_bytes == os.path.getsize('a.json')
    assert 'set --image-size' not in found.source
    assert 'read from a.json' in found.source


@pytest.mark.parametrize(
    'saved',
    [
        lambda text: text.encode('utf-8-sig'),
        lambda text: text.encode('utf-16'),
        lambda text: text.encode('gbk'),
        lambda text: text.replace('"area": 1.0', '"area": NaN'),
        lambda text: text.replace('"area": 1.0', f'"area": {2**70}'),
        lambda text: text.replace('800', '"800"').replace('600', '600.0'),
    ],
)
def test_coco_as_tools_save_it(saved):
    save('a.json', saved(json.dumps(coco((800, 600, 3), (0, 0, 1)), ensure_ascii=False)))
    found = facts({'type': 'CocoDataset', 'ann_file': 'a.json'})
    assert (found.image_sizes, found.objects) == (((800, 600),), 3)


SIZE = {'width': 800, 'height': 600}
SEGMENTS = [{'image_id': 1, 'segments_info': [{'id': 1}] * count} for count in (2, 5)]


@pytest.mark.parametrize(
    ('name', 'content'),
    [
        ('panoptic.json', {'images': [SIZE], 'annotations': SEGMENTS}),
        ('engine.json', {'data_list': [{**SIZE, 'instances': [{}] * count} for count in (5, 1)]}),
        ('grounding.jsonl', {**SIZE, 'detection': {'instances': [{}] * 5}}),
    ],
)
def test_other_json_layouts(name, content):
    save(name, json.dumps(content))
    found = facts({'type': 'Mine', 'ann_file': name})
    assert (found.image_sizes, found.objects) == (((800, 600),), 5)


def test_broken_json_is_named_and_overrides_get_past_it():
    save('a.json', json.dumps(coco((800, 600, 3)))[:-20])
    dataset = {'type': 'CocoDataset', 'ann_file': 'a.json'}
    with pytest.raises(MMFitError, match=r'(?s)a.json is not valid JSON.*--image-size'):
        facts(dataset)
    assert facts(dataset, image_size=(10, 20), objects=7).objects == 7


def test_every_wrapper_is_seen_through():
    large = coco_dataset('large.json', (4000, 3000, 1))
    crowded = coco_dataset('crowded.json', (400, 300, 300))
    both = {
        'type': 'ConcatDataset',
        'datasets': [{'type': 'RepeatDataset', 'dataset': large}, crowded],
    }
    for generation, dataset in (
        ('mmengine', {'type': 'MultiImageMixDataset', 'dataset': both, 'pipeline': []}),
        ('mmcv1', {'type': 'ClassBalancedDataset', 'dataset': both}),
        ('mmcv1', [large, crowded]),
        ('mmcv1', {'type': 'CocoDataset', 'ann_file': ['large.json', 'crowded.json']}),
        ('mmcv1', {'type': 'SemiDataset', 'sup': large, 'unsup': crowded}),
    ):
        found = facts(dataset, generation=generation)
        assert (found.image_sizes[0], found.objects, found.images) == ((4000, 3000), 300, 2)


@pytest.mark.parametrize(
    ('generation', 'place'),
    [
        (
            'mmengine',
            {'data_root': 'd', 'ann_file': 'v/set.txt', 'data_prefix': {'sub_data_root': 'v'}},
        ),
        ('mmcv1', {'ann_file': 'd/v/set.txt', 'img_prefix': 'd/v/'}),
    ],
)
def test_voc(generation, place):
    def xml(name, width, height, objects):
        size = f'<size><width>{width}</width><height> {height} </height></size>'
        text = f'<annotation><folder>猫 & 狗</folder>{size}{"<object></object>" * objects}'
        save(f'd/v/Annotations/{name}.xml', f'{text}</annotation>'.encode('gbk'))

    xml('a', 500, 375, 9)
    xml('unsized', 0, 0, 1)
    photo('d/v/JPEGImages/unsized.jpg', 900, 700)
    xml('unlisted', 5000, 5000, 99)
    save('d/v/set.txt', '\ufeffa\r\nunsized\r\n\r\ngone\r\n')
    found = facts({'type': 'VOCDataset', **place}, generation=generation)
    assert (found.image_sizes[0], found.objects) == ((900, 700), 9)
    assert '1 missing' in found.source


@pytest.mark.parametrize(
    ('package', 'generation', 'place', 'listed'),
    [
        ('mmseg', 'mmengine', {'data_prefix': {'img_path': 'img'}, 'ann_file': 'l.txt'}, 'x/a b'),
        ('mmseg', 'mmcv1', {'img_dir': 'img', 'split': 'l.txt'}, 'x/a b'),
        ('mmpretrain', 'mmengine', {'data_prefix': 'img', 'ann_file': 'l.txt'}, 'x/a b.JPG 3'),
        ('mmcls', 'mmcv1', {'data_prefix': 'img', 'ann_file': 'l.txt'}, 'x/a b.JPG 3'),
    ],
)
def test_folders_and_lists(package, generation, place, listed):
    photo('d/img/x/a b.JPG', 300, 200)
    photo('d/img/y/other.png', 700, 600)
    save('d/l.txt', listed)
    dataset = {'type': 'Mine', 'data_root': 'd', **place}
    assert facts(dataset, package, generation).image_sizes == ((300, 200),)
    whole = {key: value for key, value in dataset.items() if value != 'l.txt'}
    assert facts(whole, package, generation).image_sizes[0] == (700, 600)


def folder(**more):
    return {'type': 'Mine', 'data_prefix': {'img_path': 'img'}, **more}


def test_only_headers_are_read_and_photos_are_turned_upright():
    photo('img/huge.png', 20_000, 10_000)
    save('img/huge.png', Path('img/huge.png').read_bytes()[:100])
    exif = Image.Exif()
    exif[0x0112] = 6
    photo('img/phone.jpg', 400, 100, exif=exif)
    save('img/broken.jpg', 'not an image')
    os.symlink(Path('img').absolute(), 'img/loop')
    found = facts(folder(), 'mmseg')
    assert (found.image_sizes, found.images) == (((20_000, 10_000), (100, 400)), 3)
    assert 'broken.jpg' in found.source


def test_only_a_classifier_that_crops_is_sampled(monkeypatch):
    monkeypatch.setattr(images, 'SAMPLE_OF_FIXED_SIZE', 2)
    for index in range(6):
        photo(f'img/{index}.png', 10 + index, 10)
    dataset = folder(pipeline=[{'type': 'RandomResizedCrop'}])
    assert '2 files sampled' in facts(dataset, 'mmpretrain').source
    assert facts(dataset, 'mmseg').image_sizes[0] == (15, 10)


def test_a_pickle_is_not_loaded():
    save('a.pkl', b"cos\nmkdir\n(S'ran'\ntR.")
    photo('img/a.png', 1242, 375)
    found = facts({'type': 'Mine', 'ann_file': 'a.pkl', 'img_prefix': 'img'}, generation='mmcv1')
    assert found.image_sizes == ((1242, 375),)
    assert 'assumed 50 objects' in found.source
    assert not Path('ran').exists()


def test_the_cache_spares_a_second_reading_until_the_data_changes():
    dataset, lines = coco_dataset('a.json', (800, 600, 3)), []
    first = facts(dataset, progress=lines.append)
    assert lines[-1].endswith('100%')
    assert facts(dataset, progress=pytest.fail) == first
    before = os.stat('a.json')
    while os.stat('a.json').st_ctime_ns == before.st_ctime_ns:
        coco_dataset('a.json', (900, 600, 3))
    os.utime('a.json', ns=(before.st_atime_ns, before.st_mtime_ns))
    assert facts(dataset).image_sizes == ((900, 600),)


def test_the_cache_notices_a_replaced_or_added_image(tmp_path):
    photo('img/deep/a.jpg', 10, 10)
    assert facts(folder(), 'mmseg').image_sizes[0] == (10, 10)
    photo('img/deep/a.jpg', 200, 200)
    assert facts(folder(), 'mmseg').image_sizes[0] == (200, 200)
    os.utime('img/deep', (0, 0))
    facts(folder(), 'mmseg')
    photo('img/deep/b.jpg', 300, 300)
    assert facts(folder(), 'mmseg').image_sizes[0] == (300, 300)
    for stored in (tmp_path / 'cache').rglob('*.json'):
        stored.write_text('{"half')
    assert facts(folder(), 'mmseg').image_sizes[0] == (300, 300)


def test_data_is_found_from_above_the_config(tmp_path, monkeypatch):
    dataset = coco_dataset('data/a.json', (800, 600, 3))
    config = Path('configs/mine/a.py').absolute()
    monkeypatch.chdir(tmp_path)
    assert facts(dataset, path=config).objects == 3


COCO = {
    'type': 'CocoDataset',
    'data_root': 'data/coco',
    'ann_file': 'annotations/instances_train2017.json',
}


@pytest.mark.parametrize(
    ('changes', 'classes', 'is_coco'),
    [
        ({}, 80, True),
        ({'metainfo': {'classes': ('person', 'traffic light')}}, 2, True),
        ({}, 3, False),
        ({'metainfo': {'classes': ('balloon',)}}, 80, False),
        ({'data_root': 'data/mine'}, 80, False),
        ({'ann_file': 'train.json'}, 80, False),
    ],
)
def test_known_figures_need_more_than_the_class(changes, classes, is_coco):
    found = facts({**COCO, **changes}, classes=classes)
    assert ('set --image-size' not in found.source) == is_coco
    if is_coco:
        assert (found.image_sizes[0], found.objects) == ((640, 640), 93)
        assert 'known figures of COCO' in found.source
    else:
        assert {round(w / h, 2) for w, h in found.image_sizes} >= {1.33, 1.78, 0.56}
        assert 'assumed' in found.source


def test_the_disk_beats_known_figures_and_each_override_beats_the_disk():
    coco_dataset('data/coco/annotations/instances_train2017.json', (800, 600, 3))
    assert facts(COCO).objects == 3
    sized, counted = facts(COCO, image_size=(4000, 3000)), facts(COCO, objects=500)
    assert (sized.image_sizes[0], sized.objects) == ((4000, 3000), 3)
    assert (counted.image_sizes, counted.objects) == (((800, 600),), 500)
    assert '--image-size' in sized.source
    assert '--objects' in counted.source


@pytest.mark.parametrize(
    ('package', 'generation', 'file', 'name', 'images'),
    [
        ('mmdet', 'mmcv1', 'pascal_voc/ssd300_voc0712.py', 'Pascal VOC', 4952),
        ('mmdet', 'mmengine', 'yolox/yolox_s_8xb8-300e_coco.py', 'COCO', 5000),
        ('mmseg', 'mmcv1', 'pspnet/pspnet_r50-d8_512x512_80k_ade20k.py', 'ADE20K', 2000),
        (
            'mmseg',
            'mmengine',
            'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py',
            'Cityscapes',
            500,
        ),
        ('mmcls', 'mmcv1', 'resnet/resnet18_8xb16_cifar10.py', 'CIFAR', 10_000),
        ('mmpretrain', 'mmengine', 'resnet/resnet50_8xb32_in1k.py', 'ImageNet', 50_000),
    ],
)
def test_stock_configs_get_known_figures(
    package, generation, file, name, images, workers, stock_config, monkeypatch
):
    monkeypatch.undo()
    config = workers.load(stock_config(package, generation, file))
    train, val = (data_facts(config, phase, Workload()) for phase in ('train', 'val'))
    assert f'known figures of {name}' in train.source
    assert val.images == images < train.images


def test_a_bound_leaves_the_shape_open_and_one_size_does_not():
    dataset = {'type': 'CocoDataset', 'ann_file': 'absent.json'}
    bound = facts(dataset, image_size=(800, 600))
    wide = {(800, 600), (800, 200), (800, 50)}
    assert set(bound.image_sizes) == wide | {size[::-1] for size in wide}
    same = facts(dataset, image_size=(800, 600), one_size=True)
    assert same.image_sizes == ((800, 600),)
    bases = [found.size_basis for found in (bound, same, facts(dataset))]
    assert bases == ['bound', 'known', 'assumed']
