"""Images to which the annotations give no size, and the counts of objects and orientations."""

import json
from pathlib import Path

import pytest

from mmfit.core.job import Workload
from mmfit.data import data_facts
from mmfit.data.histograms import as_histogram, binned
from tests.config.config_samples import engine, write
from tests.data.annotated import coco_file, photo, voc_files

pytestmark = pytest.mark.usefixtures('own_cache')
UNUSABLE = [0, None, '', 'unknown', -1, 1, True, float('nan'), [640], 'left out']
ROWS = [(640, 480, ['cat'] * 7), (640, 480, ['dog'] * 9), (100, 300, ['cat']), (200, 200, [])]


def facts(dataset, **given):
    return data_facts(engine(dict(dataset=dataset)), 'train', Workload(**given))


@pytest.mark.parametrize('width', UNUSABLE)
def test_a_coco_image_without_a_size_is_read_by_its_header(width):
    def edit(content):
        if width == 'left out':
            del content['images'][1]['width']

    photo('img/photo[1].jpg', 250, 4000)
    photo('img/of_another_split.jpg', 5000, 300)
    dataset = coco_file('a.json', [(640, 480, ['cat']), (width, 480, ['dog'] * 2)], edit)
    found = facts({**dataset, 'data_prefix': dict(img='img')})
    assert found.image_sizes == ((250, 4000), (640, 480))
    assert found.mean_pixels == (250 * 4000 + 640 * 480) // 2
    assert (found.object_counts, found.wide_and_tall) == ((((1, 1),), ((2, 1),)), None)


@pytest.mark.parametrize('ending', ['.jpg', '.PNG'])
@pytest.mark.parametrize('width', [0, '', 'null'])
def test_a_voc_image_without_a_size_is_read_by_its_header(width, ending):
    photo(f'voc/JPEGImages/1{ending}', 4000, 250)
    dataset = voc_files('voc', [(640, 480, ['cat']), (width, 480, ['dog'])])
    found = facts({**dataset, 'data_prefix': dict(sub_data_root='voc')})
    assert found.image_sizes == ((4000, 250), (640, 480))


@pytest.mark.parametrize(
    ('name', 'unsized'),
    [
        ('a.json', {'img_path': 'b.jpg'}),
        ('a.json', {}),
        ('a.jsonl', {'filename': 'b.jpg', 'width': 0}),
        ('a.odgt', {'ID': 'b'}),
    ],
)
def test_other_layouts_with_one_size_missing(name, unsized):
    photo('img/b.jpg', 4000, 250)
    records = [dict(width=640, height=480), unsized]
    lines = [dict(data_list=records)] if name == 'a.json' else records
    write(Path(name), '\n'.join(map(json.dumps, lines)))
    found = facts(dict(type='Mine', ann_file=name, data_prefix=dict(img='img')))
    assert (found.image_sizes, found.images) == (((4000, 250), (640, 480)), 2)


def test_an_unsized_image_that_is_absent_is_named_until_it_arrives():
    dataset = coco_file('a.json', [(640, 480, ['cat']), (0, 0, ['dog'])])
    found = facts(dataset)
    assert '1 missing or unreadable, such as photo[1].jpg' in found.source
    assert (found.object_counts, found.wide_and_tall) == ((), None)
    photo('photo[1].jpg', 4000, 250)
    assert facts(dataset).image_sizes[0] == (4000, 250)


def test_counts_are_rounded_up_to_the_grid_but_not_beyond_the_most():
    histogram = as_histogram(binned(dict.fromkeys(range(71), 1)), 70, 1)
    edges = [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 70]
    assert histogram == tuple((edge, edge - below) for below, edge in zip([-1, *edges], edges))


def test_each_dataset_and_orientation_has_a_histogram():
    first, second = coco_file('a.json', ROWS), coco_file('b.json', [(900, 90, ['cat'] * 30)])
    repeated = dict(type='RepeatDataset', times=3, dataset=second)
    both = dict(type='ConcatDataset', datasets=[first, repeated])
    found = facts(both)
    assert found.object_counts == (((0, 1), (8, 1), (9, 1)), ((1, 1),), ((30, 3),))
    assert found.wide_and_tall == (3 + 3, 1)
    assert found.mean_pixels == (2 * 640 * 480 + 100 * 300 + 200 * 200 + 900 * 90) // 5
    assert facts(both) == found  # from the cache
    assert facts(both, image_size=(900, 900)).object_counts == found.object_counts
    assert facts(both, objects=500).object_counts == ()

    Path('b.json').unlink()
    partly = facts(both)
    assert (partly.object_counts, partly.wide_and_tall) == ((), None)
    assert (partly.annotations, partly.mean_pixels) == (None, None)


def test_panoptic_segments_are_put_down_to_their_images():
    def edit(content):
        counts = {1: 5, 0: 2}
        content['annotations'] = [dict(segments_info=[{}] * counts[n], image_id=n) for n in counts]

    dataset = coco_file('a.json', [(640, 480, []), (480, 640, [])], edit)
    found = facts({**dataset, 'type': 'CocoPanopticDataset'})
    assert (found.object_counts, found.annotations) == ((((2, 1),), ((5, 1),)), 7)


FILTERED = dict(filter_cfg=dict(filter_empty_gt=True))


@pytest.mark.parametrize(
    ('change', 'is_counted'),
    [
        (lambda it: {**it, 'type': 'MyDataset'}, True),
        (lambda it: {**it, **FILTERED}, True),  # the class's own names, but not their number
        (lambda it: {**it, **FILTERED, 'metainfo': dict(classes='names.txt')}, True),
        (lambda it: dict(type='ClassBalancedDataset', oversample_thr=0.1, dataset=it), True),
        (lambda it: dict(type='MyWrapper', dataset=it), True),
        (lambda it: {**it, 'indices': 2}, False),
        (lambda it: coco_file('a.json', ROWS, lambda c: c['images'].append(c['images'][0])), False),
        (lambda it: coco_file('a.json', ROWS, lambda c: c['images'].pop(0)), False),
    ],
)
def test_any_doubt_leaves_the_samplers_images_unknown(change, is_counted):
    found = facts(change(coco_file('a.json', ROWS)))
    assert found.wide_and_tall is None
    assert (bool(found.object_counts), found.objects) == (is_counted, 9)


@pytest.mark.parametrize('make, place', [(coco_file, 'boats.json'), (voc_files, 'VOC2007')])
def test_objects_of_classes_that_are_not_trained_are_not_counted(make, place):
    rows = [(640, 480, ['cat'] * 3 + ['dog'] * 300), (640, 480, ['cat']), (640, 480, ['dog'] * 400)]
    dataset = dict(make(place, rows), data_prefix=dict(sub_data_root=place, img=''))

    def most_and_mean(*classes):
        config = engine(dict(dataset=dict(dataset, metainfo=dict(classes=classes))))
        facts = data_facts(config, 'train', Workload())
        return facts.objects, round(facts.mean_objects)

    assert most_and_mean('cat') == (3, 1)
    assert most_and_mean('cat', 'dog') == (400, 235)
