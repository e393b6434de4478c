"""Every way that people write configs, and the ways that they get them wrong."""

import json
import shutil

import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.tree import Edit, Opaque, Reference, apply_edits

ENGINE = """\
default_scope = 'mmdet'
model = dict(type='RetinaNet', backbone=dict(type='ResNet', depth=18), neck=None)
train_dataloader = dict(
    batch_size=2, dataset=dict(type='CocoDataset', pipeline=[dict(type='Resize', scale=(8, 6))]))
"""
LEGACY = """\
model = dict(type='RetinaNet', bbox_head=dict(type='RetinaHead'))
data = dict(samples_per_gpu=2, train=dict(type='CocoDataset', img_prefix='data/coco/train'))
"""


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


def test_a_chain_is_merged_and_listed_nearest_first(workers, write):
    root = write('my bases/root.py', ENGINE)
    middle = write(
        'my bases/middle.py', "_base_ = 'root.py'\nmodel = dict(backbone=dict(depth=34))"
    )
    runtime = write('runtime.py', 'seed = 3')
    child = write(
        'child v1.0.py',
        "_base_ = ['my bases/middle.py', './runtime.py']\n"
        'copy = {{_base_.seed}}\n'
        '_base_.train_dataloader.batch_size = 5\n',
    )
    config = workers.load(child)
    assert config.files == (child, middle, runtime, root)
    assert config.tree['model']['backbone'] == {'type': 'ResNet', 'depth': 34}
    assert (config.tree['copy'], config.tree['train_dataloader']['batch_size']) == (3, 5)
    assert (config.style, config.not_inheritable, config.warnings) == ('python', '', ())
    assert workers.load_natively(child, config) == config.tree


def test_a_package_path_works_as_a_base_and_as_the_config(workers, write):
    stock = 'mmdet::retinanet/retinanet_r18_fpn_1x_coco.py'
    child = workers.load(write('child.py', f'_base_ = {stock!r}'))
    assert child.tree['model']['_scope_'] == 'mmdet'
    direct = workers.load(stock)
    assert (direct.path, direct.package_path) == (child.files[1], stock)
    assert workers.load_natively(child.path, child) == child.tree


def test_read_base_keeps_imports_as_references(workers, write):
    base = write(
        'base.py',
        'from mmseg.models import EncoderDecoder\nfrom torch import nn\n'
        'model = dict(type=EncoderDecoder, act=dict(type=nn.GELU))\n'
        "train_dataloader = dict(batch_size=2, dataset=dict(type='ADE20KDataset'))\n",
    )
    child = write(
        'child.py',
        'import os\nfrom mmengine.config import read_base\n'
        'with read_base():\n    from .base import *\n'
        "train_dataloader.batch_size = len(os.path.join('a', 'b'))\n",
    )
    config = workers.load(child)
    assert (config.package, config.style, config.files) == ('mmseg', 'lazy', (child, base))
    assert config.tree == {
        'model': {
            'type': Reference('mmseg.models', 'EncoderDecoder'),
            'act': {'type': Reference('torch', 'nn.GELU')},
        },
        'train_dataloader': {'batch_size': 3, 'dataset': {'type': 'ADE20KDataset'}},
    }


@pytest.mark.parametrize(
    ('text', 'style', 'inheritable'),
    [
        ('import numpy as np\n' + ENGINE, 'lazy', True),
        ('import numpy as np\nlr = np.sqrt(4)\n' + ENGINE, 'python', False),
        ('import numpy as np\nlr = np.sqrt(4)\n' + LEGACY, 'python', True),
        ("import os\nlr = len(os.path.basename('a/bc'))\n" + ENGINE, 'python', True),
        ('import os\nwith open(os.devnull) as file:\n    lr = 2\n' + ENGINE, 'python', False),
        ('import os\nwith open(os.devnull) as file:\n    lr = 2\n' + LEGACY, 'python', True),
    ],
)
def test_imports_and_with_blocks_matter_only_to_mmengine(workers, write, text, style, inheritable):
    config = workers.load(write('config.py', text))
    assert (config.style, not config.not_inheritable) == (style, inheritable)
    assert config.tree.get('lr', 2) == 2
    assert not {'np', 'os', 'file'} & config.tree.keys()


def test_code_written_for_an_old_numpy_runs(workers, write):
    text = 'import numpy as np\nsizes = np.array([1.5, 2.5]).astype(np.int).tolist()\n'
    assert workers.load(write('config.py', text + LEGACY)).tree['sizes'] == [1, 2]


def test_mmcv1_may_compute_its_bases(workers, write):
    write('bases/root.py', LEGACY)
    config = workers.load(write('child.py', "folder = 'bases/'\n_base_ = [folder + 'root.py']"))
    assert (config.generation, config.not_inheritable) == ('mmcv1', '')


def test_values_that_are_not_plain_data_survive(workers, write):
    text = "from pathlib import PurePath\nroot = PurePath('a')\nnames = {1: 'x', '$tuple': 2}\n"
    tree = workers.load(write('config.py', text + LEGACY)).tree
    assert isinstance(tree['root'], Opaque)
    assert tree['names'] == {1: 'x', '$tuple': 2}


def test_a_local_module_is_read_afresh(workers, write, tmp_path, monkeypatch):
    config = write('config.py', 'from my_labels import NAMES\n' + LEGACY)
    monkeypatch.chdir(tmp_path)
    for names in (['cat'], ['cat', 'dog']):
        write('my_labels.py', f'NAMES = {names}')
        assert workers.load(config).tree['NAMES'] == names


def test_yaml_and_json_inherit(workers, write):
    write('base.py', ENGINE)
    yaml = write('a.yaml', '_base_: base.py\nscale: !!python/tuple [4, 3]\nlr: 1e-4\n')
    from_json = workers.load(write('b.json', json.dumps({'_base_': ['a.yaml'], 'seed': 1})))
    from_yaml = workers.load(yaml)
    assert (from_yaml.style, from_json.style) == ('yaml', 'json')
    assert (from_json.tree['scale'], from_json.tree['lr']) == ((4, 3), '1e-4')
    assert workers.load_natively(from_json.path, from_json) == from_json.tree


def test_environment_variables_are_those_of_the_moment(workers, write, monkeypatch):
    path = write('config.py', ENGINE + "root = '{{$MY_ROOT:data/}}'\nsize = {{'$MY_SIZE:4'}}\n")
    assert workers.load(path).tree['root'] == 'data/'
    monkeypatch.setenv('MY_ROOT', '/mnt/')
    monkeypatch.setenv('MY_SIZE', '8')
    tree = workers.load(path).tree
    assert (tree['root'], tree['size']) == ('/mnt/', 8)


def test_mmdet2_variables_are_expanded_as_its_training_script_does(workers, write, monkeypatch):
    monkeypatch.setenv('MMDET_DATASETS', '/mnt/coco/')
    text = (
        "data_root = 'data/coco/'\nsize = '${data.samples_per_gpu}'\nname = 'b${size_}'\nsize_ = 4"
    )
    tree = workers.load(write('config.py', LEGACY + text)).tree
    assert (tree['size'], tree['name']) == (2, 'b4')
    assert tree['data']['train']['img_prefix'] == '/mnt/coco/train'


@pytest.mark.parametrize(
    ('encoding', 'newline', 'obstacle'),
    [
        ('utf-8', '\r\n', ''),
        ('utf-8-sig', '\r\n', 'base.py starts with a byte order mark'),
        ('gbk', '\r\n', 'base.py is not saved as UTF-8'),
        ('utf-16', '\n', 'base.py is saved as UTF-16'),
    ],
)
def test_files_as_editors_save_them(workers, write, encoding, newline, obstacle):
    text = f"# 训练配置\n{ENGINE}classes = ('猫', '狗')\n".replace('\n', newline)
    write('我的 配置/base.py', text.encode(encoding))
    config = workers.load(write('child.py', "_base_ = '我的 配置/base.py'"))
    assert config.tree['classes'] == ('猫', '狗')
    assert config.not_inheritable == obstacle
    if obstacle:
        with pytest.raises(MMFitError, match='mmdet cannot load'):
            workers.load_natively(config.path, config)


def test_cfg_options_follow_the_training_script(workers, write):
    path = write('config.py', ENGINE)
    config = workers.load(
        path,
        [
            'train_dataloader.batch_size=4',
            'train_dataloader.dataset.pipeline.0.scale=(16, 12)',
            'model.backbone.depth=18',
            'model.neck._delete_=True',
            'model.neck.type=FPN',
            'steps=1,2.5,none,None,true',
        ],
    )
    assert config.overrides == (
        Edit(('train_dataloader', 'batch_size'), 4),
        Edit(('train_dataloader', 'dataset', 'pipeline', 0, 'scale'), (16, 12)),
        Edit(('model', 'neck'), {'type': 'FPN'}),
        Edit(('steps',), [1, 2.5, 'none', None, True]),
    )
    assert config.file_tree == workers.load(path).tree
    assert apply_edits(config.file_tree, config.overrides) == config.tree
    assert workers.load(path, {'model.backbone.depth': 50}).tree['model']['backbone']['depth'] == 50


def test_a_misspelt_option_is_pointed_out(workers, write):
    config = workers.load(write('config.py', ENGINE), ['train_dataloader.batchsize=4'])
    assert 'Did you mean `batch_size`?' in config.warnings[0]


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('batch_size', 'not of the form KEY=VALUE'),
        ('=3', 'not of the form KEY=VALUE'),
        ('scale=(1,2', 'unbalanced brackets'),
        ('model.neck.type=FPN', '`model.neck` is None'),
        ('train_dataloader.dataset.pipeline.3.scale=1', 'is a list of 1'),
        ('train_dataloader.dataset.pipeline.0=1', 'cannot replace one item'),
    ],
)
def test_nonsense_options(workers, write, option, message):
    with pytest.raises(MMFitError, match=message):
        workers.load(write('config.py', ENGINE), [option])


ALIAS_BOMB = 'a0: &a0 [x, x, x, x, x, x, x, x]\n' + ''.join(
    f'a{level}: &a{level} [{", ".join([f"*a{level - 1}"] * 8)}]\n' for level in range(1, 12)
)
BAD_FILES = [
    ('syntax.py', 'a = 1\nmodel = dict(type=,)\n', r'syntax\.py, line 2: syntax error'),
    ('name.py', '\n\nlr = base_lr * 2\n', r'name\.py, line 3: NameError'),
    ('exit.py', 'raise SystemExit(3)', r'exit\.py, line 1: SystemExit'),
    ('input.py', 'name = input()', r'input\.py, line 1: EOFError'),
    ('module.py', 'import no_such_module\nno_such_module.go()', 'Install that module'),
    ('orphan.py', "_base_ = 'god.py'", r'god\.py, which does not exist.\nDid you mean good\.py'),
    ('package.py', "_base_ = 'mmdet::no/such.py'", r'such\.py, which does not exist'),
    ('razor.py', "_base_ = 'mmrazor::nas/s.py'", 'package mmrazor, which was not found'),
    ('circle.py', "_base_ = 'circle.py'", 'inherit in a circle'),
    ('tuple.py', "_base_ = ('good.py',)", 'must be a path, or a list'),
    ('twice.py', "_base_ = ['good.py', 'good.py']", 'only one of the bases'),
    ('clash.py', "_base_ = 'good.py'\nmodel = dict(neck=dict(type='FPN'))", '`neck` is a dict'),
    ('key.py', "_base_ = 'good.py'\nlr = {{_base_.rate}}", 'no key `rate`'),
    ('variable.py', "root = '{{$MMFIT_NOT_SET:}}'", 'MMFIT_NOT_SET'),
    ('lazy.py', 'with read_base():\n    from .gone import *', r'gone\.py not found'),
    ('empty.py', '', 'not a training config.*\n.*mmfit diagnose'),
    ('model.py', "model = dict(type='RetinaNet')", 'it has no `train_dataloader.dataset`'),
    ('other.yaml', 'images: {batch_size: 2}', 'not a training config.*\n.*mmfit diagnose'),
    ('list.json', '[1, 2]', 'not a training config'),
    ('comma.json', '{\n"a": 1,,\n}', 'line 2: not valid JSON'),
    ('tab.yaml', 'a: 1\n\tb: 2', 'line 2: not a valid YAML'),
    ('code.yaml', 'a: !!python/object/apply:os.getcwd []', 'not a valid YAML'),
    ('aliases.yaml', ALIAS_BOMB, 'more than 1,000,000 values'),
    ('deep.json', '{"a":' * 5000 + '1' + '}' * 5000, 'more than 100 levels'),
    ('binary.py', b'PK\x03\x04\x00\x00\x80\xff', 'not a text file'),
    ('upper.PY', ENGINE, 'Rename it to end in .py'),
    ('train.log', 'loss: 0.3', 'mmfit diagnose'),
]


@pytest.mark.parametrize(('name', 'text', 'message'), BAD_FILES, ids=[row[0] for row in BAD_FILES])
def test_bad_files_get_a_cause_and_a_remedy(workers, write, name, text, message):
    write('good.py', ENGINE)
    with pytest.raises(MMFitError, match=message) as raised:
        workers.load(write(name, text))
    assert raised.value.remedy
    assert 'worker' not in raised.value.cause


def test_an_error_in_a_base_names_the_base(workers, write):
    write('base.py', 'a = 1\nb = [')
    with pytest.raises(MMFitError, match=r'base\.py, line \d: syntax error'):
        workers.load(write('child.py', "_base_ = 'base.py'"))


def test_missing_files_and_folders(workers, tmp_path, stock_config):
    with pytest.raises(MMFitError, match='does not exist'):
        workers.load(tmp_path / 'nothing.py')
    with pytest.raises(MMFitError, match='is a folder'):
        workers.load(tmp_path)
    stock = stock_config('mmdet', 'mmcv1', 'retinanet/retinanet_r50_fpn_1x_coco.py')
    with pytest.raises(MMFitError, match='copied from another folder'):
        workers.load(shutil.copy(stock, tmp_path))


@pytest.mark.worker
def test_loading_imports_no_torch(tmp_path):
    from mmfit.stacks import Workers

    (tmp_path / 'base.py').write_text(ENGINE + "root = '{{$PATH:none}}'")
    child = tmp_path / 'child.py'
    child.write_text("_base_ = 'base.py'\nimport sys\nheavy = 'torch' in sys.modules")
    with Workers() as fresh:
        assert fresh.load(child).tree['heavy'] is False


def test_a_config_may_call_its_own_framework(workers, write):
    text = "import mmcv\nlegacy = mmcv.__version__.startswith('1.')\n" + LEGACY
    assert workers.load(write('config.py', text)).tree['legacy'] is True
