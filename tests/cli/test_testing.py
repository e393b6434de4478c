"""The test loader as a third phase, and --test and --tta."""

import pytest

from tests.support.commands import JOB, SMALL, document, run

pytestmark = pytest.mark.usefixtures('job_folder')

TESTING = """
test_dataloader = dict(train_dataloader, batch_size=512)
test_cfg, test_evaluator = dict(), dict(type='Accuracy')
"""


@pytest.fixture
def job(job_folder, tmp_path):
    def write(*more):
        (tmp_path / 'job.py').write_text(JOB + TESTING + '\n'.join(more) + '\n')

    write("train_dataloader['batch_size'] = 8")
    return write


def test_testing_warns_but_leaves_the_verdict_to_training(job):
    answer = document('estimate', 'job.py', *SMALL)
    assert answer['test']['input_shape'] == [512, 3, 224, 224]
    assert answer['test']['least_mib'] > 2048 > answer['train']['required_mib']
    assert (answer['verdict'], answer['overflows']) == ('fits', [])
    (warning,) = answer['warnings']
    assert 'does not fit' in warning and 'mmfit fit --test' in warning
    assert run('check', 'job.py', *SMALL).exit_code == 0
    assert run('check', 'job.py', *SMALL, '--test').exit_code == 1


def test_a_test_loader_that_cannot_be_traced_only_warns(job):
    job("test_dataloader['dataset'] = dict(type='ImageNet', pipeline=[dict(type='NoSuchCrop')])")
    answer = document('estimate', 'job.py', '--gpu', 't4')
    assert (answer['verdict'], answer['test']) == ('fits', None)
    assert 'got no estimate' in answer['warnings'][0]
    assert run('estimate', 'job.py', '--test').exit_code == 2


def test_a_config_without_training_needs_the_flag_and_holds_no_training_state(job):
    job('del train_dataloader, optim_wrapper, train_cfg')
    refused = run('estimate', 'job.py')
    assert refused.exit_code == 2 and 'Pass --test' in refused.output
    answer = document('estimate', 'job.py', *SMALL, '--test', '--html', 'page.html')
    assert (answer['train'], answer['val'], answer['overflows']) == (None, None, ['test'])
    assert not {'optimizer', 'gradients'} & answer['test']['breakdown'].keys()


def test_fit_writes_a_child_for_testing_that_check_judges_as_such(job, tmp_path):
    job('del train_dataloader, optim_wrapper, train_cfg')
    answer = document('fit', 'job.py', *SMALL, '--tta', '--gpus', '2')
    assert [change['keys'] for change in answer['changes']] == [['test_dataloader.batch_size']]
    assert answer['launch'] == 'bash tools/dist_test.sh job_fit_test.py CHECKPOINT 2 --tta'
    (checked,) = document('check', '.')
    assert checked['test'] == answer['after']['test'] and checked['verdict'] == 'fits'

    job('del train_dataloader, optim_wrapper, train_cfg', "test_dataloader['batch_size'] = 4")
    (stale,) = document('check', 'job_fit_test.py', status=1)
    assert '--tta' in stale['stale']['refit']


def test_a_child_for_testing_leaves_the_recipe_to_its_base(job):
    job()
    document('fit', 'job.py', *SMALL, '--test')
    direct, through = (
        document('fit', name, *SMALL, '--dry-run') for name in ('job.py', 'job_fit_test.py')
    )
    assert through['changes'] == direct['changes'] != []


@pytest.mark.parametrize('option', ['--batch=2', '--hook', '--with=checkpoint'])
def test_options_for_training_are_refused_with_test(job, option):
    result = run('fit', 'job.py', *SMALL, '--test', option)
    assert result.exit_code == 2 and 'is for training' in result.output


KEEPER = """
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Keeper(Hook):
    kept = []
    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.kept.append(outputs)

@HOOKS.register_module()
class Trainer(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        runner.model.cuda()
"""


def test_what_a_test_runs_and_mmfit_cannot_follow_is_named(job, tmp_path):
    job("test_cfg['type'] = 'MyLoop'", "compile, train_cfg['type'] = True, 'OtherLoop'")
    answer = document('estimate', 'job.py', '--gpu', 'a100-80gb', '--test')
    (doubt,) = answer['depends_on']
    assert answer['verdict'] == 'tight' and 'MyLoop' in doubt and 'val_' not in doubt


@pytest.mark.exhaustive
def test_of_unknown_hooks_only_the_test_stages_count(job, tmp_path):
    (tmp_path / 'mine.py').write_text(KEEPER)
    job("custom_hooks = [dict(type='Keeper'), dict(type='Trainer')]")
    answer = document('estimate', 'job.py', '--gpu', 'a100-80gb', '--test', '--import', 'mine')
    (doubt,) = answer['depends_on']
    assert 'Keeper' in doubt and 'outputs' in doubt
