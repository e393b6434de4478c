"""Surveys that are cut short, and spot checks of cached ones."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from mmfit.core.job import LoadedConfig, Workload
from mmfit.data import data_facts, images, json_lines, spot_checking, voc, watch

FILES, SPOT_CHECKED = 60, 10
FOLDER = {'type': 'Mine', 'img_dir': 'img'}
LISTED = {**FOLDER, 'split': 'files.txt'}
VOC = {'type': 'VOCDataset', 'ann_file': 'stems.txt', 'img_prefix': 'voc'}
LINES = {'type': 'Mine', 'ann_file': 'all.jsonl'}


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr(watch, 'SPOT_CHECKED_FILES', SPOT_CHECKED)
    monkeypatch.setattr(watch, '_CHUNK', 10)
    monkeypatch.setattr(json_lines, '_LINES_IN_A_PART', 10)
    stems = [f'{index // 10}/{index:02}' for index in range(FILES)]
    for index, stem in enumerate(stems):
        for folder in ('img', 'voc/Annotations'):
            Path(folder, stem).parent.mkdir(parents=True, exist_ok=True)
        photo(f'img/{stem}.png', 100 - index)
        xml = f'<width>{100 - index}</width><height>10</height>{"<object>" * index}'
        Path(f'voc/Annotations/{stem}.xml').write_text(xml)
    Path('stems.txt').write_text('\n'.join(stems))
    Path('files.txt').write_text('\n'.join(f'{stem}.png' for stem in stems))
    records = ({'width': 100 - n, 'height': 10, 'gtboxes': [{}] * n} for n in range(FILES))
    Path('all.jsonl').write_text('\n'.join(map(json.dumps, records)))
    for folder in Path('img').iterdir():
        os.utime(folder, (0, 0))  # so that a change within the same clock tick shows


def photo(name, width):
    Image.new('1', (width, 10)).save(name)


def facts(dataset, progress=None):
    package = 'mmseg' if 'img_dir' in dataset else 'mmdet'
    config = LoadedConfig({'data': {'train': dataset}}, package, 'mmcv1')
    return data_facts(config, 'train', Workload(), progress)


def spot_checked_width(dataset):
    notices = []
    with spot_checking(notices.append):
        return facts(dataset).image_sizes[0][0], ' '.join(notices)


def kill_at(dataset, words):
    def progress(line):
        if words in line:
            raise Killed

    with pytest.raises(Killed):
        facts(dataset, progress)


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)

    def counting(*arguments, **options):
        calls.append(arguments[0])
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, counting)
    return calls


@pytest.mark.parametrize(
    ('dataset', 'words', 'owner', 'reader', 'left'),
    [
        (FOLDER, '30 images', images, '_entries', 3),
        (FOLDER, '50%', images, 'header_size', 30),
        (LISTED, '50%', images, 'header_size', 30),
        (VOC, '50%', voc, '_read_xml', 30),
        (LINES, '#' * 6, json_lines, '_read_json_lines', 3),
    ],
    ids=['listing', 'headers', 'listed', 'voc', 'lines'],
)
def test_a_survey_goes_on_where_it_was_cut_short(monkeypatch, dataset, words, owner, reader, left):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv('MMFIT_CACHE', 'another_cache')
        unbroken = facts(dataset)
    kill_at(dataset, words)
    (journal,) = Path('cache').rglob('*.jsonl')
    journal.write_text(journal.read_text() + '\n["torn", {"sta')
    reads = count_calls(monkeypatch, owner, reader)
    assert facts(dataset) == unbroken
    assert 0 < len(reads) <= left
    assert not journal.exists()


def test_a_resumed_survey_reads_again_what_has_changed_meanwhile():
    kill_at(FOLDER, '50%')
    photo('img/0/03.png', 5000)
    assert facts(FOLDER).image_sizes[0] == (5000, 10)
    kill_at(LINES, '#' * 6)
    Path('all.jsonl').write_text(Path('all.jsonl').read_text().replace('100', '5000'))
    assert facts(LINES).image_sizes[0] == (5000, 10)


@pytest.mark.parametrize('finished', [True, False], ids=['cached', 'resumed'])
def test_a_spot_check_looks_at_few_files_and_says_what_it_may_miss(monkeypatch, finished):
    facts(FOLDER) if finished else kill_at(FOLDER, '100%')
    photo('img/0/03.png', 5000)
    looked_at = count_calls(monkeypatch, os, 'stat')
    width, notice = spot_checked_width(FOLDER)
    assert Counter(Path(path).suffix for path in looked_at)['.png'] <= SPOT_CHECKED
    assert width == 100 and 'overwritten in place' in notice
    assert facts(FOLDER).image_sizes[0] == (5000, 10)
    assert spot_checked_width(FOLDER)[0] == 5000


@pytest.mark.parametrize('finished', [True, False], ids=['cached', 'resumed'])
@pytest.mark.parametrize('dataset', [FOLDER, LISTED], ids=['folder', 'listed'])
@pytest.mark.parametrize('change', ['renamed over', 'arrived', 'all overwritten'])
def test_a_spot_check_notices_every_other_change(dataset, change, finished):
    if change == 'arrived':
        os.remove('img/4/43.png')
        os.utime('img/4', (0, 0))
    facts(dataset) if finished else kill_at(dataset, '100%')
    if change == 'all overwritten':
        for file in Path('img').rglob('*.png'):
            photo(file, 5000)
    else:
        photo('new.png', 5000)
        os.replace('new.png', 'img/4/43.png')
    assert spot_checked_width(dataset)[0] == 5000


def test_a_small_or_freshly_read_dataset_gets_no_notice(monkeypatch):
    notices = []
    with spot_checking(notices.append):
        assert facts(FOLDER) == facts(FOLDER)
    assert not notices
    monkeypatch.setattr(watch, 'SPOT_CHECKED_FILES', FILES)
    facts(LISTED)
    assert spot_checked_width(LISTED) == (100, '')
    photo('img/0/03.png', 5000)
    assert spot_checked_width(LISTED) == (5000, '')


def test_a_cache_that_cannot_be_written_only_costs_time():
    Path('cache').write_text('not a folder')
    assert facts(FOLDER).image_sizes[0] == (100, 10)
