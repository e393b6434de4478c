"""The annotations of rotated datasets."""

from pathlib import Path

import pytest

from mmfit.core.job import LoadedConfig, Workload
from mmfit.data import data_facts
from tests.config.config_samples import engine, mmcv1, write
from tests.data.annotated import photo

pytestmark = pytest.mark.usefixtures('own_cache')
SHIP = '1.0 2 30 2 30 4.5e1 -1 45 ship 0\n'


def facts(dataset, generation='mmengine', classes=15):
    model = dict(bbox_head=dict(num_classes=classes))
    if generation == 'mmengine':
        tree = engine(dict(dataset=dataset), model=model).tree
    else:
        tree = mmcv1(data=dict(train=dataset), model=model).tree
    return data_facts(LoadedConfig(tree, 'mmrotate', generation), 'train', Workload())


@pytest.mark.parametrize('generation', ['mmengine', 'mmcv1'])
def test_text_files_give_the_objects_and_headers_the_sizes(generation):
    write(Path('d/ann/a.txt'), 'imagesource:GoogleEarth\ngsd:0.14\n' + SHIP * 7)
    write(Path('d/ann/b.txt'), SHIP * 2)
    write(Path('d/ann/old/c.txt'), SHIP * 99)
    for name, size in (
        ('a.png', (800, 600)),
        ('b.jpg', (300, 900)),
        ('unlabelled.png', (999, 999)),
    ):
        photo(f'd/images/{name}', *size)
    folder = dict(data_prefix=dict(img_path='images/'), img_prefix='images/')
    found = facts(dict(type='DOTADataset', data_root='d', ann_file='ann/', **folder), generation)
    assert (found.objects, found.images, found.annotations) == (7, 2, 9)
    assert found.image_sizes == ((800, 600), (300, 900))
    assert found.objects_basis == 'known' and 'gives no size' not in found.source


def test_text_files_of_another_format_are_not_counted():
    write(Path('ann/a.txt'), '3 0.5 0.5 0.1 0.1\n' * 80)
    photo('images/a.png', 800, 600)
    found = facts(dict(type='MyDataset', ann_file='ann', data_prefix=dict(img='images')))
    assert (found.objects_basis, found.image_sizes) == ('assumed', ((800, 600),))


@pytest.mark.parametrize('generation', ['mmengine', 'mmcv1'])
def test_hrsc(generation):
    size = '<Img_SizeWidth>1166</Img_SizeWidth><Img_SizeHeight>753</Img_SizeHeight>'
    ships = '<HRSC_Objects>' + '<HRSC_Object></HRSC_Object>' * 3 + '</HRSC_Objects>'
    write(Path('h/All/Annotations/1.xml'), f'<HRSC_Image>{size}{ships}</HRSC_Image>')
    write(Path('h/list.txt'), '1\n')
    images = 'h/All/AllImages/'
    folders = {
        'mmengine': dict(data_prefix=dict(sub_data_root='h/All/')),
        'mmcv1': dict(ann_subdir='h/All/Annotations/', img_subdir=images, img_prefix=images),
    }
    found = facts(
        dict(type='HRSCDataset', ann_file='h/list.txt', **folders[generation]), generation
    )
    assert (found.objects, found.image_sizes) == (3, ((1166, 753),))


def test_dior():
    content = '<size><width>800</width><height>800</height></size>' + '<object></object>' * 4
    write(Path('d/Annotations/Oriented Bounding Boxes/1.xml'), content)
    write(Path('d/list.txt'), '1\n')
    files = dict(data_root='d', ann_file='list.txt', data_prefix=dict(img_path='JPEGImages-test'))
    assert facts(dict(type='DIORDataset', **files)).objects == 4


def test_absent_dota_is_assumed_to_be_crowded():
    dataset = dict(type='DOTADataset', ann_file='data/split_ss_dota/trainval/annfiles/')
    found = facts(dataset)
    assert (found.image_sizes, found.objects_basis) == (((1024, 1024),), 'assumed')
    assert found.objects > 10 * facts(dataset, classes=2).objects
