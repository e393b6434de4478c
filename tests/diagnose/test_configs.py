import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from mmfit.cli import main
from mmfit.core.tree import lookup
from mmfit.diagnose.stream import MOST_CONFIG_BYTES
from tests.diagnose.sample_logs import ENGINE_CONFIG, diagnose

pytestmark = pytest.mark.usefixtures('in_tmp_path')

TWO_STREAMS = """\
## 数据
files: [
"pairs.json",
]
images: {key: "path",
         batch_size: 2,  # was 128
         num_workers: 1,
}

regions: {key: 'image', iter_perc: 1,
          batch_size: 128, max_images: 50}   # boxes
max_tokens:   128
optimizer: {lr: 1e-4}
"""


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16', 'gbk'])
@pytest.mark.parametrize('newline', ['\n', '\r\n'])
def test_the_forgotten_batch_is_lowered_and_no_other_byte_changes(encoding, newline):
    text = TWO_STREAMS.replace('\n', newline)
    answer = diagnose(text.encode(encoding), '-o', 'copy.yaml', name='pretrain.yaml')
    assert (answer['cause'], answer['output']) == ('second-batch-size', 'copy.yaml')
    assert answer['evidence'] == [
        'images.batch_size = 2 (line 6)',
        'regions.batch_size = 128 (line 11)  <- forgotten',
    ]
    lowered = text.replace('batch_size: 128', 'batch_size: 2')
    assert Path('copy.yaml').read_bytes() == lowered.encode(encoding)
    assert Path('pretrain.yaml').read_bytes() == text.encode(encoding)


@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('a.json', '{\n\t"train": {"batchSize": 4},\n\t"aux": [{"batchSize": @}]\n}'),
        ('a.yml', 'SOLVER:\n  IMS_PER_BATCH: 4\nUNSUP:\n  IMS_PER_BATCH: &big @\n'),
        ('a.yml', 'batch_size: {train: 4, val: "@"}\nmodel: !python/name:os.system\n'),
        ('a.yml', 'a: {batch_size: 4}\nb:\n  batch_size:\xa0@\n'),
        ('a.py', 'raise SystemExit\nbs = 4\nunlabeled = dict(name="图", batch_size=@)\n'),
        ('a.py', 'cfg.train.batch_size = 4\ncfg["text"].batch_size = @\n'),
        ('a.toml', '[images]\nbatch_size = 4\n[regions]\nbatch-size = @ # big\n'),
        ('-', 'a: {batch_size: 4}\nb: {batch_size: @}\n'),
    ],
)
def test_other_formats(name, text):
    answer = diagnose(text.replace('@', '128'), '-o', 'copy', name=name)
    assert answer['cause'] == 'second-batch-size'
    assert Path('copy').read_text(encoding='utf-8') == text.replace('@', '4')


@pytest.mark.parametrize(
    ('text', 'lowered'),
    [
        ('b: {batch_size: &n 24}\nwidth: *n\nsizes: [*n, *n]', ['b']),
        ('b: {batch_size: &n 24}\nc: {batch_size: *n}\nwidth: *n', ['b', 'c']),
        ('b: &b {batch_size: 24, x: 1}\nval: *b\nc: *b', ['b', 'c']),
        ('b: &b {batch_size: 24}\nval:\n  <<: *b\n  x: 1\nc: {<<: *b, batch_size: 3}', ['b']),
        ('val: &v {batch_size: 24}\no: &o {x: 1}\nb: {<<: [*o, *v]}', ['b']),
        ('b: &b {batch_size: 24}\nval: &v {<<: *b}\nc: {<<: *v}\ntest: *v', ['b', 'c']),
        ('b: {batch_size: &n 24}\nnet: &net {width: *n}\nteacher: *net', ['b']),
        ('all: &all\n  b:\n    batch_size: 24\n    x: [a b, "1", ~, 1.5]\nval: *all', ['all.b']),
    ],
)
def test_only_the_flagged_values_change_whatever_shares_them(text, lowered):
    text = f'a: {{batch_size: 2}}\n{text}\n'
    assert diagnose(text, '-o', 'copy.yaml', name='a.yaml')['status'] == 0
    expected = json.loads(json.dumps(YAML(typ='safe').load(text)))  # with nothing shared
    for path in lowered:
        lookup(expected, *path.split('.'))['batch_size'] = 2
    assert YAML(typ='safe').load(Path('copy.yaml')) == expected


def test_a_python_variable_is_lowered_for_the_batch_alone():
    text = 'a = dict(batch_size=2)\nbs = {}\nb = dict(batch_size={})\nwidth = {}\n'
    diagnose(text.format(64, 'bs', 'bs'), '-o', 'copy.py', name='a.py')
    assert Path('copy.py').read_text() == text.format(2, 2, 64)


@pytest.mark.parametrize(
    'key, follows',
    [
        ('${b.batch_size}', True),
        ('${..b.batch_size}', True),
        ('${b[batch_size]}', True),
        ('${mul:2,${b.batch_size}}', True),
        ('${b}', True),
        ('${a.batch_size}', False),
        ('${.batch_size}', False),
        (r'\${b.batch_size}', False),
    ],
)
def test_a_value_that_interpolates_the_lowered_batch_is_named(key, follows):
    text = f'a:\n  batch_size: 2\n  width: {key}\nb:\n  batch_size: 64\n'
    advice = diagnose(text, '-o', 'b.yml', name='a.yml')['advice']
    assert ('Through ${...}, that also changes a.width.' in advice) == follows
    assert Path('b.yml').read_text() == text.replace('64', '2')


def test_an_alias_is_replaced_and_its_anchor_left():
    diagnose('size: &n 64\na: {batch_size: 2}\nb: {batch_size: *n}\n', '-o', 'b.yml', name='a.yml')
    assert Path('b.yml').read_text() == 'size: &n 64\na: {batch_size: 2}\nb: {batch_size: 2}\n'


@pytest.mark.parametrize(
    'text',
    [
        'images: {batch_size: 128}\nregions: {batch_size: 64}',
        'batch_size_train: 16\nbatch_size_test: 64',
        'train: {batch_size: 64}\nval: {batch_size: 1}',
        'batch_size: 2\nbase_batch_size: 256\nROI_HEADS: {BATCH_SIZE_PER_IMAGE: 512}',
        'train_batch_size: 512\ntrain_micro_batch_size_per_gpu: 4',
    ],
)
def test_batches_that_differ_on_purpose_are_listed_and_left(text):
    answer = diagnose(text, '-o', 'copy.yaml', name='a.yaml')
    assert (answer['cause'], answer['status'], answer['output']) == ('none', 0, None)
    assert len(answer['evidence']) == text.lower().count('batch_size')
    assert not Path('copy.yaml').exists()


def test_an_inherited_batch_that_beats_the_one_that_was_cut(workers):
    Path('base.py').write_text(ENGINE_CONFIG, encoding='utf-8')
    mine = "_base_ = ['base.py']\ndata = dict(samples_per_gpu=16)\n"
    answer = diagnose(mine, '-o', 'child.py', name='mine.py')
    assert answer['cause'] == 'second-batch-size'
    assert 'train_dataloader.batch_size = 64 (inherited or computed)  <- forgotten' in (
        answer['evidence']
    )  # fmt: skip
    loader = workers.load('child.py').tree['train_dataloader']
    assert (loader['batch_size'], loader['num_workers']) == (16, 8)


@pytest.mark.parametrize('command', ['estimate', 'fit'])
def test_the_other_commands_point_here(command):
    Path('pretrain.yaml').write_text(TWO_STREAMS, encoding='utf-8')
    result = CliRunner().invoke(main, [command, 'pretrain.yaml', '--gpu', 't4'])
    assert result.exit_code == 2
    assert 'mmfit diagnose' in result.output


def test_no_file_is_overwritten_unasked_and_the_input_never():
    Path('copy.yaml').write_text('mine')
    assert diagnose(TWO_STREAMS, '-o', 'copy.yaml', name='a.yaml')['status'] == 2
    assert Path('copy.yaml').read_text() == 'mine'
    assert diagnose(TWO_STREAMS, '-o', 'a.yaml', '--force', name='a.yaml')['status'] == 2
    assert diagnose(TWO_STREAMS, '-o', 'missing/b.yaml', name='a.yaml')['status'] == 2
    assert diagnose(TWO_STREAMS, '-o', 'copy.yaml', '--force', name='a.yaml')['status'] == 0
    assert 'batch_size: 2, max_images' in Path('copy.yaml').read_text(encoding='utf-8')


def laughs():
    levels = (f'l{at + 1}: &l{at + 1} [{f"*l{at}, " * 10}]' for at in range(12))
    return '\n'.join(['l0: &l0 x', *levels])


@pytest.mark.parametrize(
    ('name', 'text', 'said'),
    [
        ('a.yaml', '#' * (MOST_CONFIG_BYTES + 1), '1 MiB'),
        ('a.yaml', '[' * 50_000, '100 levels'),
        ('a.yaml', laughs(), 'aliases'),
        ('a.yaml', 'a: &a [*a]', 'itself'),
        ('a.yaml', 'a: [1\nb: 2', 'line 2'),
        ('a.py', 'a = ' + '[' * 50_000, 'a.py'),
        ('a.yaml', '', 'empty'),
        ('a.json', '\0\1\2', 'binary'),
    ],
    ids=lambda value: value[:12],
)
def test_refusals(name, text, said):
    answer = diagnose(text, name=name)
    assert answer['status'] == 2
    assert said in answer['error']
    assert 'unexpectedly' not in answer['error']


def test_every_use_of_a_lowered_variable_is_pinned():
    text = 'bs = 2\nval_bs = {}\nwidth = {} * 4\nnet = build("图", {})\n'
    diagnose(text.format(48, 'val_bs', 'val_bs'), '-o', 'copy.py', name='a.py')
    assert Path('copy.py').read_text(encoding='utf-8') == text.format(2, 48, 48)


@pytest.mark.parametrize(
    'text',
    [
        'val_bs = width = 48',
        'val = other = dict(batch_size=48)',
        'val = dict(batch_size=48)\nother = val',
        'val = dict(batch_size=48)\nwidth = val["batch_size"] * 4',
        'cfg.val_bs = 48\nwidth = cfg.val_bs',
        'val_bs = 48\nname = f"run{val_bs}"',
        'val_bs = 48\ndef twice(val_bs): return 2 * val_bs',
    ],
)
def test_a_shared_value_that_cannot_be_pinned_is_refused(text):
    answer = diagnose(f'bs = 2\n{text}\n', '-o', 'copy.py', name='a.py')
    assert answer['status'] == 2
    assert 'shares' in answer['error']
    assert not Path('copy.py').exists()


def test_only_the_flagged_document_changes():
    text = 'val_bs: 1\n---\nbs: 2\nval_bs: {}\n'
    diagnose(text.format(48), '-o', 'copy.yaml', name='a.yaml')
    assert Path('copy.yaml').read_text() == text.format(2)
