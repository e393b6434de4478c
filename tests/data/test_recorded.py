"""What a fit read from a dataset, where the dataset is absent."""

import json

import pytest

from mmfit.config.header import Header, Recipe, with_recorded_workload
from mmfit.config.writer.child import render_child
from mmfit.core.job import Target, Workload
from mmfit.data import data_facts, datasets_to_record
from tests.config.config_samples import engine, write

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


def test_files_on_disk_and_options_beat_the_record(recorded, tmp_path):
    annotations(tmp_path / 'a/t.json', 500, 3)
    config = job('a/t.json', 'b/t.json')
    assert figures(config, recorded) == ((9000, 300), 3, 2, 5)
    assert figures(config, Workload((64, 48), 7, (), recorded.recorded))[:2] == ((64, 48), 7)


def test_a_renamed_dataset_is_taken_to_be_no_milder(recorded):
    config = job('second_edition.json')
    assert figures(config, recorded) == ((9000, 300), 700, None, None)
    assert datasets_to_record(config, recorded) == recorded.recorded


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
