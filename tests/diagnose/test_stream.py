"""Logs as people save them."""

import gzip
import json
import random
import re
import textwrap
from itertools import chain
from pathlib import Path

import pytest
from click.testing import CliRunner

from mmfit.cli import main
from mmfit.diagnose import stream
from mmfit.diagnose.logged_job import read_config, read_machine
from mmfit.diagnose.scan import Scan
from tests.diagnose.sample_logs import (
    ENGINE_CONFIG,
    FULL_CARD,
    SLURM_KILL,
    diagnose,
    engine_header,
    engine_lines,
    legacy_header,
    traceback,
)

pytestmark = pytest.mark.usefixtures('in_tmp_path')

CRASH = engine_lines([3000, 3010, 3020]) + traceback('val_step') + FULL_CARD
LOG = engine_header(ENGINE_CONFIG, gpus=2) + CRASH


def prefixed(prefix):
    return ''.join(prefix.format(at) + line for at, line in enumerate(LOG.splitlines(True)))


def interleaved():
    lines = prefixed(' 0: ').splitlines(True)
    return ''.join(chain.from_iterable((line, '10: x = loading weights\n') for line in lines))


FORMS = {
    'plain': LOG.encode(),
    'crlf': LOG.replace('\n', '\r\n').encode(),
    'crlf twice': LOG.replace('\n', '\r\r\n').encode(),
    'indentation lost': re.sub('(?m)^ +', '', LOG).encode(),
    'no-break spaces': LOG.replace(' ', '\xa0').encode(),
    'bom': LOG.encode('utf-8-sig'),
    'powershell': LOG.replace('\n', '\r\n').encode('utf-16'),
    'utf-16 with no mark': LOG.encode('utf-16-be'),
    'gbk': LOG.encode('gbk'),
    'gzip': gzip.compress(LOG.encode()),
    'gzip with no end': gzip.compress(LOG.encode())[:-8],
    'gzip of utf-16': gzip.compress(LOG.encode('utf-16')),
    'colours': re.sub('(INFO|RuntimeError|Traceback)', '\x1b[4m\x1b[97m\\1\x1b[0m', LOG).encode(),
    'progress bars': LOG.replace('Traceback', '\r 5%|#  |\r 9%|## |Traceback').encode(),
    'hole of zeros': b'\0' * 5000 + LOG.encode(),
    'srun labels': prefixed('0: ').encode(),
    'torchrun labels': prefixed('[default0]:').encode(),
    'container clock': prefixed('2024-03-02T10:11:12.{}Z ').encode(),
    'interleaved ranks': interleaved().encode(),
    'warning inside the config': LOG.replace(
        '    neck', 'utils.py:3: UserWarning: old\n  warnings.warn(\n    neck'
    ).encode(),
    'after an earlier attempt': (engine_header('a = 1\n') + SLURM_KILL + LOG).encode(),
}


def scan(content):
    Path('saved').write_bytes(content)
    with open('saved', 'rb') as file:
        return Scan(stream.blocks(file, 'saved'))


def assert_reads_as_the_plain_log(found):
    expected = {}
    exec(ENGINE_CONFIG, {}, expected)
    tree = read_config(found.config)
    machine = read_machine(found.environment, tree)
    assert tree == expected
    assert (machine.card_name, machine.gpus, machine.torch) == ('Tesla T4', 2, (2, 1))
    assert found.series.train == [3000, 3010, 3020]
    assert found.first('cuda').line.endswith(FULL_CARD.strip())
    assert b'val_step' in found.first('cuda').before
    assert found.first('host') is None


@pytest.mark.parametrize('form', FORMS)
def test_every_form_reads_the_same(form):
    assert_reads_as_the_plain_log(scan(FORMS[form]))


@pytest.mark.parametrize('size', [7, 64, 333])
@pytest.mark.parametrize('form', ['crlf', 'powershell', 'colours', 'after an earlier attempt'])
def test_blocks_may_end_anywhere(form, size, monkeypatch):
    monkeypatch.setattr(stream, 'BLOCK_BYTES', size)
    assert_reads_as_the_plain_log(scan(FORMS[form]))


def test_legacy_text_and_json_logs_give_the_machine():
    config = 'gpu_ids = range(0, 4)\nmargin = -inf\nkeys = dict({"a.b": (1, )})\n'
    header = {'env_info': 'sys.platform: linux\nGPU 0: Tesla T4\nPyTorch: 1.8.1', 'config': config}
    as_json = f'{json.dumps(header)}\n{{"mode": "train", "memory": 2900, "loss": 1.0}}\n'
    for log in (legacy_header(config), as_json):
        found = scan(log.encode())
        tree = read_config(found.config)
        assert tree == {'gpu_ids': [0, 1, 2, 3], 'margin': float('-inf'), 'keys': {'a.b': (1,)}}
        machine = read_machine(found.environment, tree)
        assert (machine.gpus, machine.torch) == (4, (1, 8))
    assert found.series.train == [2900]


@pytest.mark.parametrize(
    'content', [CRASH.encode(), gzip.compress(CRASH.encode('utf-16'), mtime=0)]
)
def test_standard_input(content):
    assert diagnose(content, name='-')['cause'] == 'cuda-val'


def test_a_message_that_the_terminal_wrapped_keeps_its_figures():
    shared = FULL_CARD.replace('13.20', '1.20').replace('13.61', '1.61')
    wrapped = '\n'.join(shared[at : at + 61] for at in range(0, len(shared), 61))
    assert diagnose(wrapped)['cause'] == 'shared-gpu'
    assert diagnose(textwrap.fill(shared, 50))['cause'] == 'shared-gpu'


def test_a_figure_that_is_cut_off_is_not_read():
    log = engine_lines([3000, 3010, 3020])
    assert scan(log[: log.rindex('20  loss')].encode()).series.train == [3000, 3010]


def test_a_config_that_is_cut_off_is_not_used():
    answer = diagnose(LOG[: LOG.index('train_cfg')], '-o', 'fitted.py')
    assert (answer['cause'], answer['status']) == ('none', 2)
    assert 'middle of its config' in answer['error']
    assert not Path('fitted.py').exists()


def test_one_endless_line_and_a_flood_of_errors():
    assert diagnose('=' * 9_000_000 + FULL_CARD)['cause'] == 'cuda-train'
    answer = diagnose(FULL_CARD * 30_000)
    assert (answer['cause'], len(answer['evidence'])) == ('cuda-train', 1)


@pytest.mark.parametrize(
    ('content', 'said'),
    [
        (b'', 'empty'),
        (b' \r\n\n', 'empty'),
        (gzip.compress(b'', mtime=0), 'empty'),
        (bytes(random.Random(0).choices(range(256), k=20_000)), 'binary'),
        (b'PK\x03\x04 archive/data.pkl', 'checkpoint'),
        (b'\x1f\x8bnot really gzip', 'damaged'),
    ],
)
def test_refusals(content, said):
    answer = diagnose(content)
    assert answer['status'] == 2
    assert said in answer['error']


def test_the_report_leads_with_the_cause_and_shows_log_text_as_text():
    Path('job.log').write_text(f'[bold]\x08{FULL_CARD}')
    result = CliRunner().invoke(main, ['diagnose', 'job.log'])
    assert result.stdout.startswith('cuda-train: ')
    assert f'[bold]\\x08{FULL_CARD}' in result.stdout
