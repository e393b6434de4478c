import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from mmfit.arguments import make_target
from mmfit.core.job import Card
from mmfit.estimation.card_records import record_context, records_folder, with_measured_context
from mmfit.estimation.cards import catalogued
from tests.support.commands import document

T4 = make_target('t4', torch='1.13.1+cu117')


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr('mmfit.estimation.card_records.cache_dir', lambda: tmp_path)


def context(target):
    return with_measured_context(target).context_mib


def test_a_record_serves_only_its_card_and_build_of_torch():
    record_context(T4, 210)
    assert context(T4) == context(make_target('Tesla T4', gpus=4, torch='1.13')) == 210
    assert context(make_target('l4', torch='1.13')) is None
    assert context(make_target('t4', torch='2.1')) is None
    assert context(make_target('t4', torch='1.13+cu116')) is None
    assert context(make_target(memory='15GiB', torch='1.13')) is None


def test_the_largest_measurement_counts():
    for mib in (210, 260, 230):
        record_context(T4, mib)
    record_context(make_target('t4', torch='1.13+cu116'), 1000)
    assert context(T4) == context(replace(T4, context_mib=100)) == 260
    assert context(replace(T4, context_mib=300)) == 300
    assert context(replace(T4, cuda=None)) == 1000


def test_format_1_is_read_and_anything_else_is_passed_over():
    stored = (
        '{"format": 1, "card": "Tesla T4", "torch": [1, 13], "cuda": [11, 7], "context_mib": 9}'
    )
    records_folder().mkdir()
    changes = ({'format': 2, 'context_mib': 50}, {'context_mib': 'many'}, {'context_mib': 1e999})
    others = [json.dumps({**json.loads(stored), **change}) for change in changes]
    for number, text in enumerate([stored, stored[:20], '[]', '{}', *others]):
        (records_folder() / f'{number}.json').write_text(text)
    assert context(T4) == 9


def test_estimates_use_the_record_and_a_child_keeps_it(job_folder):
    job = ('job.py', '--gpu', 'gtx1650', '--cfg-options', 'train_dataloader.batch_size=256')
    before = document('estimate', *job)
    record_context(make_target('gtx1650', torch=before['torch']), 123)
    after = document('estimate', *job)
    assert after['train']['required_mib'] == before['train']['required_mib'] - 400 + 123
    assert (
        sum('123 MiB, is what `mmfit measure` found' in line for line in after['assumptions']) == 1
    )

    child = Path(document('fit', *job)['output'])
    shutil.rmtree(records_folder())

    def checked(*options):
        (row,) = document('check', str(child), *options)
        return row['train']['overheads']['context']

    assert checked() == checked('--gpu', 'gtx1650') == 123
    assert checked('--gpu', 't4') == 400
    assert checked('--gpu', 't4', '--torch', '1.12') == 1100


@pytest.mark.parametrize('mib, name', [(24129, 'RTX 3090'), (12000, 'NVIDIA GeForce RTX 3090')])
def test_a_card_a_little_below_its_listing_is_still_that_card(mib, name):
    card = catalogued(Card('NVIDIA GeForce RTX 3090', mib, (8, 6)))
    assert (card.name, card.memory_mib) == (name, mib)
