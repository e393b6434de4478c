import json
import shutil
from dataclasses import replace

import pytest

from mmfit.config import dialect_for
from mmfit.config.header import JSON_KEY, Header, Recipe, Written, read_header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.recipe.rebatch import rebatch
from mmfit.config.writer.child import render_child
from mmfit.core.difference import same
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import Change, FitOptions
from mmfit.core.tree import REMOVE, Edit, Reference
from tests.config.config_samples import changed, engine, mmcv1, write

T4 = Target(Card('Tesla T4', 14913, (7, 5), 't4'), gpus=4)
SUFFIXES = ['.py', '.yaml', '.json']
GENERATIONS = [engine, mmcv1]
AWKWARD_TEXT = [
    'it\'s "quoted" \\ # 中文',
    'two\nlines\r\u2028\x85',
    '{{ fileDirname }} {{$NO_SUCH_VARIABLE:}} {{{_base_.model}}}',
    'coding: nonsense',
    'mmfit: {"format": 99}',
    'on',
    '1e-4',
    '1:30',
    '',
]


def render(config, changes, output, target=T4, **header):
    recipe = find_recipe(config, target.gpus)
    header = Header(target, header.pop('workload', Workload()), recipe, **header)
    return render_child(config, changes, output, header)


@pytest.fixture
def round_trip(workers):
    """Write the child, and require that the framework's own Config reads what was meant."""

    def check(config, changes, output):
        child = render(config, changes, output)
        loaded = workers.load_natively(write(output, child.text), config)
        loaded.pop(JSON_KEY, None)
        assert same(loaded, changed(config, changes).tree), child.text
        assert read_header(output).target == T4
        return child

    return check


def change(*edits, lever='batch', why='because.'):
    return Change(lever, tuple(Edit(path, value) for path, value in edits), why)


def usual_changes(config):
    batch = max(1, dialect_for(config).settings().train_batch // 2)
    changes = list(rebatch(config, find_recipe(config, 4), 4, batch).changes)
    changes.append(Change('amp', dialect_for(changed(config, changes)).amp(), 'float16.'))
    changes.append(change((('model', 'backbone', 'with_cp'), True), lever='checkpoint'))
    changes.append(Change('workers', dialect_for(changed(config, changes)).workers(0, 0), 'none.'))
    return changes


def test_a_child_is_short_and_says_why(workers, tmp_path):
    config = workers.load(write(tmp_path / 'net_16xb4.py', mmcv1('mmcls').tree))
    changes, _ = rebatch(config, find_recipe(config, 4), 4, 2)
    options = FitOptions(batch=2, forbidden=frozenset({'freeze', 'amp'}))
    figures = dict(required_mib=11469, was_mib=21504, options=options)
    text, warnings = render(config, changes, tmp_path / 'fitted.py', **figures)
    assert warnings == ()
    settings, _, trailer = text.partition('\n# Keep the lines below')
    assert all(line.startswith('# ') and len(line) < 80 for line in trailer.splitlines()[1:])
    assert settings.split('\n') == [
        '# Fitted by mmfit to 4 x Tesla T4 (14.6 GiB): needs 11.2 GiB, was 21.0 GiB.',
        '# To make it again (paths are from this folder):',
        '#   mmfit fit net_16xb4.py --gpu t4 --gpus 4 --batch 2 --without amp --without freeze'
        ' -o fitted.py --force',
        "_base_ = ['./net_16xb4.py']",
        '',
        '# batch: 4 -> 2 per GPU.',
        'data = dict(samples_per_gpu=2)',
        '',
        "# accumulate: 4 GPUs x 2 x 8 steps = 64, the recipe's batch, so lr stays.",
        'optimizer_config = dict(',
        "    type='GradientCumulativeOptimizerHook',",
        '    cumulative_iters=8)',
        '',
    ]


@pytest.mark.parametrize(
    'package, generation, name',
    [
        ('mmdet', 'mmcv1', 'yolox/yolox_s_8x8_300e_coco.py'),
        ('mmdet', 'mmcv1', 'mask_rcnn/mask_rcnn_r50_fpn_fp16_1x_coco.py'),
        ('mmseg', 'mmcv1', 'segformer/segformer_mit-b0_8x1_1024x1024_160k_cityscapes.py'),
        ('mmcls', 'mmcv1', 'swin_transformer/swin_tiny_224_b16x64_300e_imagenet.py'),
        ('mmdet', 'mmengine', 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py'),
        ('mmdet', 'mmengine', 'mask2former/mask2former_r50_8xb2-lsj-50e_coco.py'),
        ('mmseg', 'mmengine', 'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py'),
        ('mmpretrain', 'mmengine', 'convnext/convnext-tiny_32xb128_in1k.py'),
    ],
)
def test_children_of_stock_configs(
    workers, stock_config, round_trip, tmp_path, package, generation, name
):
    config = workers.load(stock_config(package, generation, name))
    text, warnings = round_trip(config, usual_changes(config), tmp_path / 'fitted.py')
    assert warnings == ()
    assert text.partition('# mmfit:')[0].count('\n') < 80


@pytest.mark.parametrize('make', GENERATIONS)
@pytest.mark.parametrize('suffix', SUFFIXES)
def test_delete_is_written_only_where_it_is_needed(workers, round_trip, tmp_path, make, suffix):
    extra = dict(nothing=None, number=1, some=dict(a=1, b=dict(c=None)), items_=[dict(a=1), 2])
    config = workers.load(write(tmp_path / 'base.py', make(**extra).tree))
    edits = change(
        (('nothing',), dict(a=dict(b=1))),
        (('number', 'a'), 1),
        (('fresh', 'a', 'b'), 1),
        (('some', 'a'), REMOVE),
        (('some', 'b', 'c'), dict(d=1)),
        (('items_', 0, 'a'), 1e-5),
    )
    text, _ = round_trip(config, [edits], tmp_path / f'fitted{suffix}')
    assert text.count('_delete_') == 3


@pytest.mark.parametrize('make', GENERATIONS)
@pytest.mark.parametrize('suffix', SUFFIXES)
def test_users_text_stays_text(workers, round_trip, tmp_path, make, suffix):
    name = "my configs/it's {{ fileBasename }} coding=x 中文.py"
    config = workers.load(write(tmp_path / name, make().tree))
    changes = [
        change(((f'note{index}',), {text: [text]}), why=text)
        for index, text in enumerate(AWKWARD_TEXT)
    ]
    round_trip(config, changes, tmp_path / 'other folder' / f'fitted{suffix}')


@pytest.mark.parametrize('suffix', ['.py', '.yaml'])
def test_values_keep_their_types(workers, round_trip, tmp_path, suffix):
    config = workers.load(write(tmp_path / 'base.py', mmcv1(scale=512).tree))
    values = [(1,), (), [(1, 2)] * 30, {1: 2, 'a-b': 3, 'class': 4}, 1e-7, 1e22, float('inf'), {}]
    edits = change((('values_',), values), (('scale',), 512.0), (('not-a-name',), 1))
    round_trip(config, [edits], tmp_path / f'fitted{suffix}')


def test_json_refuses_to_turn_a_tuple_into_a_list(workers, tmp_path):
    config = workers.load(write(tmp_path / 'base.py', mmcv1(steps=[dict(size=(8, 8), n=1)]).tree))
    with pytest.raises(MMFitError, match='steps holds a tuple'):
        render(config, [change((('steps', 0, 'n'), 2))], tmp_path / 'fitted.json')
    with pytest.raises(MMFitError, match='fitted.txt'):
        render(config, [], tmp_path / 'fitted.txt')


@pytest.mark.parametrize('suffix', ['.yaml', '.json'])
def test_data_files_are_written_in_kind(workers, round_trip, tmp_path, suffix):
    config = workers.load(write(tmp_path / f'base{suffix}', json.dumps(engine().tree)))
    text, warnings = round_trip(config, usual_changes(config), tmp_path / f'fitted{suffix}')
    assert f'./base{suffix}' in text and 'RetinaNet' not in text and not warnings


def test_levers_that_touch_one_variable_share_its_assignment(workers, round_trip, tmp_path):
    config = workers.load(write(tmp_path / 'base.py', engine().tree))
    text, _ = round_trip(config, usual_changes(config), tmp_path / 'fitted.py')
    assert text.count('optim_wrapper =') == 1
    assert text.index('# accumulate:') < text.index('# amp:') < text.index('optim_wrapper =')


@pytest.mark.parametrize('make', GENERATIONS)
def test_cfg_options_are_carried(workers, round_trip, tmp_path, make):
    path = write(tmp_path / 'base.py', make(steps=[dict(a=1), dict(a=2)], nothing=None).tree)
    options = ['model.backbone.init_cfg.checkpoint=权重.pth', 'steps.1.a=5', 'nothing=(1,2)']
    config = workers.load(path, options)
    text, _ = round_trip(config, usual_changes(config), tmp_path / 'fitted.py')
    assert '# --cfg-options' in text and '权重.pth' in text


def test_the_schedule_gets_a_comment_of_its_own(workers, round_trip, tmp_path):
    loop = dict(by_epoch=False, max_iters=10, val_interval=5)
    config = workers.load(write(tmp_path / 'base.py', engine(train_cfg=loop).tree))
    text, _ = round_trip(config, usual_changes(config), tmp_path / 'fitted.py')
    assert (
        '\n\n# schedule: iteration counts x2, to cover the same samples.\n'
        'train_cfg = dict(max_iters=20, val_interval=10)\n\n'
    ) in text


def test_a_config_named_by_its_package_is_inherited_that_way(workers, tmp_path):
    name = 'mmpretrain::resnet/resnet18_8xb32_in1k.py'
    config = workers.load(name)
    output = tmp_path / 'fitted.py'
    text, _ = render(config, usual_changes(config), output)
    assert f"_base_ = ['{name}']" in text and '.mim' not in text
    loaded = workers.load_natively(write(output, text), config)
    assert loaded['optim_wrapper']['accumulative_counts'] == 4


def test_a_package_base_keeps_its_scope(workers, round_trip, tmp_path):
    body = '_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"\n'
    config = workers.load(write(tmp_path / 'mine.py', body))
    round_trip(config, usual_changes(config), tmp_path / 'fitted.py')


LAZY = """from mmengine.optim import OptimWrapper, LinearLR
default_scope = 'mmdet'
model = dict(type='RetinaNet', backbone=dict(type='ResNet', items=1, old=2))
train_dataloader = dict(batch_size=4, dataset=dict(type='Data'))
optim_wrapper = dict(type=OptimWrapper, optimizer=dict(type='SGD', lr=0.1))
param_scheduler = [dict(type=LinearLR, by_epoch=False, end=500)]
train_cfg = dict(by_epoch=True, max_epochs=1)
"""


def test_a_lazy_config_gets_a_lazy_child(workers, round_trip, tmp_path):
    config = workers.load(write(tmp_path / 'configs' / 'net.py', LAZY))
    more = change((('model', 'backbone', 'items'), 3), (('model', 'backbone', 'old'), REMOVE))
    text, warnings = round_trip(
        config, [*usual_changes(config), more], tmp_path / 'out' / 'fitted.py'
    )
    assert warnings == ()
    for line in (
        '    from ..configs.net import *',
        'param_scheduler[0].end = 1000',
        'optim_wrapper.type = AmpOptimWrapper',
    ):
        assert f'\n{line}' in text


@pytest.mark.parametrize(
    'name, content',
    [
        ('net-1x.py', LAZY),
        ('marked.py', '\ufeff' + LAZY),
        (
            'marked.py',
            '\ufeff'
            + LAZY.partition('\n')[2]
            .replace('OptimWrapper', 'None')
            .replace('LinearLR', '"LinearLR"'),
        ),
    ],
)
def test_what_cannot_be_inherited_is_flattened(workers, round_trip, tmp_path, name, content):
    config = workers.load(write(tmp_path / name, content))
    text, (warning,) = round_trip(config, usual_changes(config), tmp_path / 'fitted.py')
    assert 'full copy' in warning and 'RetinaNet' in text and '# accumulate:' in text


def test_a_config_with_no_file_is_written_whole(round_trip, tmp_path):
    config = mmcv1()
    assert round_trip(config, usual_changes(config), tmp_path / 'fitted.py').warnings == ()


@pytest.mark.parametrize('make', GENERATIONS)
def test_python_objects_in_a_restated_list(workers, round_trip, tmp_path, make):
    write(tmp_path / 'base.py', make().tree)
    body = (
        '_base_ = "base.py"\nimport fractions\n'
        'steps = [dict(type=fractions.Fraction, at=range(3), rate=fractions.Fraction(1, 3))]\n'
    )
    config = workers.load(write(tmp_path / 'mine.py', body))
    assert config.tree['steps'][0]['type'] == Reference('fractions', 'Fraction')
    changes = [change((('steps', 0, 'n'), 2))]
    text, (warning,) = round_trip(config, changes, tmp_path / 'fitted.py')
    assert 'range(0, 3)' in text and 'Fraction(1, 3)' in warning
    with pytest.raises(MMFitError, match='Python object'):
        render(config, changes, tmp_path / 'fitted.yaml')


def test_environment_variables_stay_live_or_are_reported(workers, tmp_path, monkeypatch):
    write(tmp_path / 'base.py', engine().tree)
    body = '_base_ = "base.py"\r\n# 数据\r\nsteps = [dict(root="{{$MY_DATA:/data/a}}", n=1)]\r\n'
    config = workers.load(write(tmp_path / 'mine.py', body))
    output = tmp_path / 'fitted.py'
    (warning,) = render(config, [change((('steps', 0, 'n'), 2))], output).warnings
    assert '$MY_DATA' in warning
    text, warnings = render(config, usual_changes(config), output)
    monkeypatch.setenv('MY_DATA', '/data/b')
    assert workers.load(write(output, text)).tree['steps'][0]['root'] == '/data/b'
    assert warnings == ()


@pytest.mark.parametrize(
    'length', ["{{'$LENGTH:400'}}", "int('{{$LENGTH:400}}')", "int(os.getenv('LENGTH', 400))"]
)
def test_a_count_from_the_environment_is_said_to_be_pinned(workers, tmp_path, length):
    write(tmp_path / 'base.py', engine(train_cfg=dict(by_epoch=False)).tree)
    body = f'_base_ = "base.py"\nimport os\nn = {length}\ntrain_cfg = dict(max_iters=n)\ndel os'
    config = workers.load(write(tmp_path / 'mine.py', body))
    output = tmp_path / 'fitted.py'
    (warning,) = render(config, usual_changes(config), output).warnings
    assert '$LENGTH' in warning
    assert render(config, [change((('train_cfg', 'val_begin'), 2))], output).warnings == ()


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_the_same_input_gives_the_same_bytes_anywhere(workers, tmp_path, suffix):
    write(tmp_path / 'here' / 'net.py', engine().tree)
    shutil.copytree(tmp_path / 'here', tmp_path / 'some' / 'where')
    texts = set()
    for folder in (tmp_path / 'here', tmp_path / 'some' / 'where'):
        config = workers.load(folder / 'net.py')
        texts.add(render(config, usual_changes(config), folder / 'out' / f'fitted{suffix}').text)
    assert len(texts) == 1


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_the_header_is_read_back(tmp_path, suffix):
    card = Card('a "card"\n{{_base_.x}}', 1000)
    target = Target(card, gpus=2, torch=(1, 13), host_memory_mib=4096)
    workload = Workload(image_size=(4000, 3000), objects=0, imports=('projects',))
    output = tmp_path / f'fitted{suffix}'
    text, _ = render(engine(), [], output, target, workload=workload)
    for encoding in ('utf-8', 'utf-8-sig', 'utf-16'):
        output.write_bytes(text.replace('\n', '\r\n').encode(encoding))
        header = read_header(output)
        assert (header.target, header.workload) == (target, workload)
        assert header.recipe == replace(find_recipe(engine(), 2), warnings=())


FORMAT_1 = """
# mmfit: {"format": 1, "gpus": 4, "gpu": "t4", "card": "Tesla T4", "memory_mib": 14913}
# mmfit: {"capability": [7, 5], "recipe_batch": 64, "recipe_gpus": 16, "recipe_source": "a name"}
# mmfit: {"iteration_batch": 8, "lr_batch": 64, "batch": 2, "accumulation": 8, "lr": 0.02}
# mmfit: {"a_later_field": true}
"""


def test_headers_of_format_1_stay_readable(tmp_path):
    assert read_header(write(tmp_path / 'fitted.py', FORMAT_1)) == Header(
        T4, Workload(), Recipe(64, 'a name', 8, 64, 16), written=Written(2, 8, 0.02)
    )
    assert read_header(write(tmp_path / 'plain.py', '# mmfit: is neat\n')) is None
    assert read_header(write(tmp_path / 'plain.json', '{}')) is None


@pytest.mark.parametrize(
    'old, new, message',
    [
        ('"format": 1', '"format": 3', 'newer mmfit'),
        ('"gpus": 4', '"gpus": 0', 'gpus is 0'),
        ('"recipe_batch": 64, ', '', "'recipe_batch' is missing"),
        ('14913}', '149', 'damaged'),
        ('"a_later_field": true', '"train_data": [{"objects": -1}]', 'objects is -1'),
        ('"a_later_field": true', '"val_data": [7]', 'damaged'),
        ('"a_later_field": true', '"options": {"batch": "two"}', 'batch is'),
    ],
)
def test_a_header_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    with pytest.raises(MMFitError, match=message):
        read_header(write(tmp_path / 'fitted.py', FORMAT_1.replace(old, new)))
