"""What a fit read from a dataset, where the dataset is absent."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from mmfit.api import load_job
from mmfit.config.header import (
    COMMENT_PREFIX,
    Header,
    Recipe,
    header_fields,
    read_header,
    with_recorded_workload,
)
from mmfit.config.writer.child import render_child
from mmfit.core.errors import MMFitError
from mmfit.core.job import Target, Workload
from mmfit.data import data_facts, datasets_to_record, images
from mmfit.data.surveyed import Surveyed
from tests.config.config_samples import engine, mmcv1, write
from tests.data.annotated import coco_file, photo
from tests.support.commands import SMALL, document

pytestmark = pytest.mark.usefixtures('in_tmp_path')


def annotations(path, width, objects):
    images = [dict(id=1, file_name='a.jpg', width=width, height=300)]
    boxes = [dict(id=n, image_id=1, category_id=1, bbox=[0, 0, 9, 9]) for n in range(objects)]
    return write(path, json.dumps(dict(images=images, annotations=boxes, categories=[])))


def job(*files):
    parts = [dict(type='CocoDataset', ann_file=file) for file in files]
    return engine(dict(dataset=dict(type='ConcatDataset', datasets=parts)))


def figures(config, workload):
    facts = data_facts(config, 'train', workload)
    return facts.image_sizes[0], facts.objects, facts.images, facts.annotations


@pytest.fixture
def recorded(tmp_path):
    files = [
        annotations(tmp_path / 'a/t.json', 400, 700),
        annotations(tmp_path / 'b/t.json', 9000, 2),
    ]
    workload = Workload(recorded=datasets_to_record(job('a/t.json', 'b/t.json'), Workload()))
    for file in files:
        file.unlink()
    return workload


def test_the_record_stands_in_and_is_handed_on(recorded):
    config = job('a/t.json', './b/t.json')
    assert figures(config, recorded) == ((9000, 300), 700, 2, 702)
    assert figures(job('/mnt/a/t.json', '/mnt/b/t.json'), recorded) == figures(config, recorded)
    assert datasets_to_record(config, recorded) == recorded.recorded


SAMPLES = Surveyed(40, 200, 'why', ((96, 64),), 9, 4.5, is_blind=False, may_miss=True)


def own_job(**more):
    return engine(dict(dataset=dict(type='Own', ann_file='labels.pkl', **more)))


def through_a_header(config, samples, workload=Workload()):  # noqa: B008
    recorded = datasets_to_record(config, workload, {'train': samples})
    header = Header(Target(), Workload(recorded=recorded), Recipe(1, 'here', 1, 1))
    fields = {**header_fields(header), 'batch': 1, 'accumulation': 1}
    Path('fit.py').write_text(COMMENT_PREFIX + json.dumps(fields))
    return read_header('fit.py').workload


def test_what_real_samples_showed_stands_in_until_they_are_seen_again():
    workload = through_a_header(own_job(), SAMPLES)
    facts = data_facts(own_job(), 'train', workload)
    assert figures(own_job(), workload) == ((96, 64), 9, 200, 900)
    assert facts.is_recalled and facts.size_basis == facts.objects_basis == 'known'
    assert datasets_to_record(own_job(), workload) == workload.recorded
    later = through_a_header(own_job(), replace(SAMPLES, sizes=((32, 32),), objects=5), workload)
    assert figures(own_job(), later)[:2] == ((32, 32), 5)


@pytest.mark.parametrize(('is_blind', 'scenes'), [(True, 'day'), (False, 'night')])
def test_a_blind_survey_or_one_of_other_data_only_raises_the_assumption(is_blind, scenes):
    samples = replace(SAMPLES, objects=700, is_blind=is_blind)
    workload = through_a_header(own_job(scenes='day'), samples)
    facts = data_facts(own_job(scenes=scenes), 'train', workload)
    assert (facts.image_sizes[0], facts.objects, facts.size_basis) == ((1920, 1080), 700, 'assumed')


def test_files_on_disk_and_options_beat_the_record(recorded, tmp_path):
    annotations(tmp_path / 'a/t.json', 500, 3)
    config = job('a/t.json', 'b/t.json')
    assert figures(config, recorded) == ((9000, 300), 3, 2, 5)
    assert figures(config, Workload((64, 48), 7, (), recorded.recorded))[:2] == ((64, 48), 7)


def test_a_renamed_dataset_is_taken_to_be_no_milder(recorded):
    config = job('second_edition.json')
    assert figures(config, recorded) == ((9000, 300), 700, None, None)
    assert datasets_to_record(config, recorded) == recorded.recorded


def test_a_recorded_sample_does_not_serve_a_pipeline_that_keeps_sizes(tmp_path, monkeypatch):
    def classifier(size):
        steps = [dict(type='Resize', size=size)]
        return mmcv1('mmcls', dict(train=dict(type='Mine', data_prefix='img', pipeline=steps)))

    monkeypatch.setattr(images, 'SAMPLE_OF_FIXED_SIZE', 2)
    for index in range(3):
        photo(f'img/{index}.png', 64, 48)
    workload = Workload(recorded=datasets_to_record(classifier(32), Workload()))
    (tmp_path / 'img').rename(tmp_path / 'elsewhere')
    assert data_facts(classifier(32), 'train', workload).image_sizes == ((64, 48),)
    assert data_facts(classifier((32, -1)), 'train', workload).size_basis == 'assumed'


def test_an_assumption_is_not_recorded():
    assert datasets_to_record(job('absent.json'), Workload()) == ()


@pytest.mark.parametrize(
    'first, second, is_same',
    [
        ("'pets'", "'pets/'", True),
        ("'pets'", "'crowds'", False),
        ("'HERE/pets'", "'HERE/crowds'", False),
        ("'{{fileDirname}}/pets'", "'{{fileDirname}}/pets'", True),
        ("'{{$PETS:pets}}'", "'{{$PETS:mounted}}'", True),
    ],
)
def test_a_record_is_not_lent_to_a_namesake(workers, tmp_path, first, second, is_same):
    def load(path, root):
        write(path.with_name('parts.py'), engine(dict(dataset=dict(type='CocoDataset'))).tree)
        dataset = f"dict(data_root={root.replace('HERE', str(tmp_path))}, ann_file='t.json')"
        text = f"_base_ = 'parts.py'\ntrain_dataloader = dict(dataset={dataset})"
        return workers.load(write(path, text))

    file = annotations(tmp_path / 'pets/t.json', 400, 2)
    recorded = Workload(recorded=datasets_to_record(load(tmp_path / 'job.py', first), Workload()))
    file.unlink()
    later = load(tmp_path / 'ci' / 'job.py', second)
    expected = ((400, 300), 2) if is_same else figures(later, Workload())[:2]
    assert figures(later, recorded)[:2] == expected


def test_given_figures_are_a_lower_bound_for_a_childs_absent_data(workers, tmp_path):
    base = workers.load(write(tmp_path / 'job.py', job('a.json').tree))
    header = Header(Target(), Workload((9000, 300), 700), Recipe(4, '', 4, 4))
    write(tmp_path / 'fit.py', render_child(base, (), tmp_path / 'fit.py', header).text)
    dataset = dict(datasets=[dict(type='CocoDataset', ann_file='b.json')])
    tree = dict(_base_='fit.py', train_dataloader=dict(dataset=dataset))
    mine = workers.load(write(tmp_path / 'mine.py', tree))
    workload = with_recorded_workload(Workload(), mine.files)
    assert figures(mine, workload)[:2] == ((9000, 300), 700)
    annotations(tmp_path / 'b.json', 500, 900)
    assert figures(mine, workload)[:2] == ((500, 300), 900)


def test_a_bases_image_size_does_not_overrule_other_validation_data(workers, tmp_path):
    base = workers.load(write(tmp_path / 'job.py', job('a.json').tree))
    header = Header(Target(), Workload((64, 48)), Recipe(4, '', 4, 4))
    write(tmp_path / 'fit.py', render_child(base, (), tmp_path / 'fit.py', header).text)
    annotations(tmp_path / 'b.json', 500, 9)
    dataset = dict(_delete_=True, type='CocoDataset', ann_file='b.json')
    tree = dict(_base_='fit.py', val_dataloader=dict(dataset=dataset))
    mine = workers.load(write(tmp_path / 'mine.py', tree))
    workload = with_recorded_workload(Workload(), mine.files)
    assert data_facts(mine, 'val', workload).image_sizes == ((500, 300),)


def fitted(workers, path, dataset, *cfg_options, **given):
    """A child with the header that a fit would give it, and the config that it was made from."""
    base = workers.load(
        write(path.with_name('job.py'), engine(dict(dataset=dataset)).tree), cfg_options
    )
    workload = Workload(**given)
    workload = replace(workload, recorded=datasets_to_record(base, workload))
    header = Header(Target(), workload, Recipe(4, '', 4, 4))
    write(path, render_child(base, (), path, header).text)
    return base


def checked(workers, path, *cfg_options):
    config, estimator = load_job(workers, path, cfg_options, Target(), Workload())
    return replace(estimator.data(config, 'train'), source='')


@pytest.fixture
def pets():
    rows = [(640, 480, ['cat'] * 7), (90, 300, ['dog']), (64, 64, ['cat']), (640, 480, [])]
    options = dict(filter_cfg=dict(filter_empty_gt=True), metainfo=dict(classes=('cat', 'dog')))
    dataset = dict(coco_file('t.json', rows), data_prefix=dict(img='pets'), **options)
    return dict(type='RepeatDataset', times=2, dataset=dataset)


@pytest.mark.parametrize('name', ['fit.py', 'fit.json', 'fit.yaml'])
def test_the_header_gives_the_facts_that_the_disk_gave(workers, tmp_path, pets, name):
    base = fitted(workers, tmp_path / name, pets)
    on_disk = replace(data_facts(base, 'train', Workload()), source='')
    assert (on_disk.wide_and_tall, len(on_disk.object_counts)) == ((4, 2), 2)
    (tmp_path / 't.json').unlink()
    assert replace(checked(workers, tmp_path / name), run_samples=None) == on_disk


def test_recorded_counts_follow_a_wrapper_but_not_another_filter(workers, tmp_path, pets):
    fitted(workers, tmp_path / 'fit.py', pets)
    (tmp_path / 't.json').unlink()
    assert checked(workers, 'fit.py', 'train_dataloader.dataset.times=5').wide_and_tall == (10, 5)
    other = checked(workers, 'fit.py', 'train_dataloader.dataset.dataset.filter_cfg.min_size=99')
    assert (other.objects, other.object_counts, other.wide_and_tall) == (7, (), None)


def test_a_record_without_counts_still_serves_and_bad_counts_are_named(workers, tmp_path, pets):
    path = tmp_path / 'fit.py'
    fitted(workers, path, pets)
    (tmp_path / 't.json').unlink()
    text = path.read_text()
    write(path, text[: text.index(', "mean_pixels"')] + text[text.index('}]') :])
    old = checked(workers, path)
    assert (old.objects, old.object_counts, old.wide_and_tall) == (7, (), None)
    write(path, text.replace('"wide": [0', '"wide": [-3'))
    with pytest.raises(MMFitError, match='damaged: wide is -3'):
        read_header(path)


@pytest.mark.parametrize('given', [{}, dict(image_size=(64, 48), one_size=True, objects=7)])
@pytest.mark.parametrize(
    ('option', 'is_same'),
    [
        ('ann_file=t.json', True),
        ('serialize_data=False', True),
        ('ann_file=other.json', False),
        ('data_root=crowds', False),
        ('data_prefix.img=crowds', False),
    ],
)
def test_cfg_options_that_name_other_data(workers, tmp_path, pets, given, option, is_same):
    fitted(workers, tmp_path / 'fit.py', pets, **given)
    (tmp_path / 't.json').unlink()
    found = checked(workers, 'fit.py', f'train_dataloader.dataset.dataset.{option}')
    if is_same:
        assert found == checked(workers, 'fit.py')
    else:
        assert (found.objects, found.image_sizes[0], found.images) == (50, (1920, 1080), None)
        assert found.size_basis == found.objects_basis == 'assumed'


def test_cfg_options_beat_the_sizes_that_were_given_for_the_old_data(workers, tmp_path, pets):
    fitted(workers, tmp_path / 'fit.py', pets, image_size=(64, 48), objects=7)
    annotations(tmp_path / 'crowds.json', 9000, 700)
    found = checked(workers, 'fit.py', 'train_dataloader.dataset.dataset.ann_file=crowds.json')
    assert (found.image_sizes, found.objects) == (((9000, 300),), 700)


@pytest.mark.parametrize('word', ['all:640x480', '640x480'])
def test_the_kind_of_image_size_reaches_a_child_of_a_child(job_folder, tmp_path, word):
    document('fit', 'job.py', *SMALL, '--image-size', word, '-o', 'first.py')
    document('fit', 'first.py', *SMALL, '--batch', '2', '-o', 'second.py')
    assert read_header('second.py').workload.image_size_word == word
    assert f'--image-size {word}' in (tmp_path / 'second.py').read_text()
    write(tmp_path / 'mine.py', "_base_ = 'second.py'")
    (answer,) = document('check', 'mine.py')
    assert any('any shape' in line for line in answer['assumptions']) != word.startswith('all:')


def test_moved_data_is_no_sparser_and_other_validation_data_leaves_training_alone(
    workers, tmp_path
):
    dense = coco_file('t.json', [(640, 480, ['cat'] * 150)] * 4)
    fitted(workers, tmp_path / 'fit.py', dense)
    (tmp_path / 't.json').unlink()
    recorded = checked(workers, tmp_path / 'fit.py')
    assert (
        checked(workers, tmp_path / 'fit.py', 'val_dataloader.dataset.ann_file=v.json') == recorded
    )
    moved = checked(workers, tmp_path / 'fit.py', 'train_dataloader.dataset.data_root=moved')
    assert (moved.objects_basis, moved.objects, moved.likely_mean_objects) == ('assumed', 150, 150)


def test_other_validation_data_leaves_training_its_image_size(workers, tmp_path, pets):
    fitted(workers, tmp_path / 'fit.py', pets, image_size=(6000, 4000), objects=100)
    (tmp_path / 't.json').unlink()
    facts = checked(workers, tmp_path / 'fit.py', 'val_dataloader.dataset.ann_file=v.json')
    assert (facts.image_sizes[0], facts.objects) == ((6000, 4000), 100)
