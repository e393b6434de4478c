"""A config from a log is estimated and fitted, and nothing in it is run."""

from pathlib import Path

import pytest

from mmfit.core.errors import MMFitError
from mmfit.diagnose.logged_job import read_config
from mmfit.diagnose.sanitize import sanitized
from tests.diagnose.sample_logs import (
    ENGINE_CONFIG,
    FULL_CARD,
    SEGMENTOR_CONFIG,
    SLURM_KILL,
    VALIDATION_BAR,
    diagnose,
    engine_header,
    engine_lines,
    legacy_header,
    legacy_lines,
    traceback,
)

pytestmark = [pytest.mark.usefixtures('in_tmp_path'), pytest.mark.worker]

CRASH = engine_lines([1500] * 3) + traceback('train_step') + FULL_CARD
TRIPWIRE = "open(__file__ + '.ran', 'w').close()\n"


@pytest.fixture(autouse=True)
def tripwire(in_tmp_path):
    Path('tripwire.py').write_text(TRIPWIRE)
    yield
    assert not Path('tripwire.py.ran').exists()


def test_a_log_becomes_a_fitted_config_that_keeps_the_runs_batch(workers):
    config = f"custom_imports = dict(imports=['tripwire'])\n{ENGINE_CONFIG}"
    log = engine_header(config.replace('batch_size=64', 'batch_size=1024'), gpus=2) + CRASH
    answer = diagnose(log, '-o', 'fitted.py')
    assert (answer['cause'], answer['status'], answer['output']) == ('cuda-train', 0, 'fitted.py')
    assert (answer['card'], answer['gpus'], answer['torch']) == ('Tesla T4', 2, '2.1')
    (train,) = answer['memory']
    assert train['logged_mib'] == 1500
    assert train['estimated_mib'] > 14_913
    tree = workers.load('fitted.py').tree
    steps = tree['optim_wrapper'].get('accumulative_counts', 1)
    assert tree['train_dataloader']['batch_size'] * steps == 1024
    assert tree['optim_wrapper']['optimizer']['lr'] == 0.1
    assert tree['custom_imports']['imports'] == ['tripwire']


def test_a_host_kill_is_mended_with_fewer_workers_only(workers):
    log = engine_header(ENGINE_CONFIG, gpus=4) + engine_lines([1500] * 3) + SLURM_KILL
    answer = diagnose(log, '-o', 'fitted.py')
    assert (answer['cause'], answer['status']) == ('host-memory', 0)
    tree = workers.load('fitted.py').tree
    assert tree['train_dataloader']['num_workers'] == 4
    assert tree['train_dataloader']['batch_size'] == 64
    assert tree['optim_wrapper'] == {'optimizer': {'lr': 0.1, 'momentum': 0.9, 'type': 'SGD'}}


def test_a_kill_in_validation_is_sized_by_the_log_and_mended_with_pre_eval(workers):
    header = legacy_header(SEGMENTOR_CONFIG, release='MMSegmentation: 0.20.2+abc1234')
    log = f'{header}{legacy_lines([9000] * 3)}{VALIDATION_BAR}Killed'
    answer = diagnose(log, '-o', 'fitted.py')
    assert (answer['cause'], answer['status']) == ('host-memory', 0)
    advice = ' '.join(answer['advice'])
    assert 'about 800 validation images' in advice
    assert 'evaluation 12.4 GiB' in advice  # 800 masks of 1920 x 1080 x 8 bytes
    (gap,) = (line for line in answer['advice'] if 'more than the estimate' in line)
    assert 'MMSegmentation 0.20.2' in gap
    assert '--image-size' in gap
    tree = workers.load('fitted.py').tree
    assert (tree['evaluation']['pre_eval'], tree['data']['workers_per_gpu']) == (True, 2)


@pytest.mark.slow
def test_the_file_in_the_hooks_report_feeds_the_estimate_unless_the_user_gives_a_size(workers):
    report = 'mmfit: validation ran out of GPU memory, after 50.\n  largest file: 8000x6000\n'
    log = legacy_header(SEGMENTOR_CONFIG) + report
    logits_mib = 3 * 8000 * 6000 * 4 / 2**20
    seen, given = (diagnose(log, *args)['memory'][1] for args in ([], ['--image-size', '900x900']))
    assert seen['estimated_mib'] > logits_mib > given['estimated_mib']


def test_a_logs_dataset_is_never_built():
    # Its annotations are a pickle that would set off the tripwire, and only real samples would do.
    Path('labels.pkl').write_bytes(b'ctripwire\nanything\n.')
    steps = [dict(type='LoadImageFromFile'), dict(type='Transpose', keys=['depth'], order=[1, 0])]
    dataset = dict(type='BaseDataset', ann_file='labels.pkl', pipeline=steps)
    loader = dict(batch_size=2, dataset=dataset)
    config = f'{ENGINE_CONFIG}train_dataloader = {loader}\n'
    answer = diagnose(engine_header(config) + CRASH)
    assert 'builds no dataset for a config from a log' in ' '.join(answer['advice'])


@pytest.mark.parametrize(
    ('old', 'new'),
    [
        ('depth=18', "depth=__import__('tripwire')"),
        ('depth=18', 'depth=[x for x in range(3)]'),
        ("type='ResNet'", "type='tripwire'"),
        ("type='ResNet'", "type='tripwire.Net'"),
        ("type='ResNet'", "type='ResNet', _scope_='tripwire'"),
        ("'mmpretrain'", "'tripwire'"),
        ('    neck', "    teacher_config='tripwire.py',\n    neck"),
        ("type='PackInputs'", "type='torchvision/ToDtype', dtype='x or __import__(\"tripwire\")'"),
    ],
)  # fmt: skip
def test_a_config_that_would_run_code_still_gets_its_cause_but_no_estimate(old, new):
    answer = diagnose(engine_header(ENGINE_CONFIG.replace(old, new)) + CRASH)
    assert (answer['cause'], answer['status']) == ('cuda-train', 0)
    assert 'No estimate was made' in answer['advice'][-1]
    assert 'execute' in answer['advice'][-1]


def test_import_paths_become_registry_names():
    types = ['mmdet.models.backbones.resnet.ResNet', 'mmpretrain.ConvNeXt', 'mmengine.load']
    tree = sanitized({'parts': [{'type': name} for name in types]})
    assert [part['type'] for part in tree['parts']] == ['ResNet', 'mmpretrain.ConvNeXt', 'load']


def test_the_frameworks_own_dump_comes_back_equal(stock_config):
    from mmengine import Config

    config = Config.fromfile(
        stock_config('mmdet', 'mmengine', 'rtmdet/rtmdet_s_8xb32-300e_coco.py')
    )
    logged = engine_header(config.pretty_text)
    assert read_config(logged[logged.index('Config:') :].encode()) == config.to_dict()


def test_a_config_beyond_the_limits_is_refused():
    for config in ('a = ' + '[' * 150 + ']' * 150, f"a = '{'x' * 2**20}'"):
        with pytest.raises(MMFitError, match='larger than|nests over|garbled'):
            read_config(f'Config:\n{config}\n\n'.encode())


def test_a_worker_killed_in_validation_gets_both_remedies(workers):
    killed = 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.'
    log = f'{legacy_header(SEGMENTOR_CONFIG)}{VALIDATION_BAR}\n{killed}'
    assert 'config with pre-eval and fewer workers' in ' '.join(diagnose(log)['advice'])
    diagnose(log, '-o', 'fitted.py')
    tree = workers.load('fitted.py').tree
    assert (tree['evaluation']['pre_eval'], tree['data']['workers_per_gpu']) == (True, 1)
