"""What `fit` writes, and what it leaves alone."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner

import mmfit
from mmfit.cli.estimate import estimate as estimate_command
from mmfit.cli.fit import fit as fit_command
from mmfit.config.header import read_header
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.planner import fit as fitting
from mmfit.planner.destination import default_output
from tests.planner.small_configs import classifier, save

ROOMY = 10**6


@pytest.fixture
def original(tmp_path):
    return save(classifier(), tmp_path / 'my net.py')


@pytest.fixture
def fit(workers):
    def run(path, memory=ROOMY, gpus=1, output=None, force=False, dry_run=False, **options):
        estimator = Estimator(workers, Target(Card('card', memory), gpus))
        return fitting.fit_config(
            workers.load(path) if isinstance(path, Path) else workers.adopt(path),
            estimator,
            FitOptions(**options),
            output=output,
            force=force,
            dry_run=dry_run,
        )

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_child_lands_beside_the_original_and_fitting_it_changes_nothing(fit, original):
    tight = fit(original).before.required_mib - 20
    before = contents(original.parent)
    result = fit(original, tight)
    assert result.fits and result.output == original.with_name('my net_fit.py')
    assert contents(original.parent) == {**before, 'my net_fit.py': result.text.encode()}

    again = fit(result.output, tight)
    assert (again.changes, again.output) == ((), None)
    assert again.after.required_mib == result.after.required_mib


def test_a_child_that_scaled_its_lr_is_not_given_accumulation_later(fit, original):
    child = fit(original, batch=16, forbidden=frozenset({'accumulate'})).output
    assert fit(child).changes == ()


def test_the_launch_command_and_a_note_state_the_gpu_count(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save(classifier(), tmp_path / 'my net_8xb64.py')
    assert fit(path).launch == "python tools/train.py 'my net_8xb64_fit.py'"
    two = fit(path, gpus=2, output=tmp_path / 'net&co.py')
    assert two.launch == "bash tools/dist_train.sh 'net&co.py' 2"
    assert 'written for 8 GPUs, and this plan is for 2 GPUs' in two.notes[0]


@pytest.mark.parametrize(
    'options, fits',
    [(dict(), True), (dict(batch=16, dry_run=True), True), (dict(memory=100), False)],
    ids=['needs nothing', 'dry run', 'nothing fits'],
)
def test_no_file_is_written(fit, original, options, fits):
    before = contents(original.parent)
    result = fit(original, **options)
    assert (result.fits, result.output, contents(original.parent)) == (fits, None, before)


@pytest.mark.parametrize(
    'line',
    [
        "import time\nwork_dir = 'run_%d' % time.time_ns()\ndel time",
        'import random\nrandomness = dict(seed=random.randrange(10**9))\ndel random',
    ],
)
def test_a_value_that_changes_with_each_load_gets_a_child(fit, original, line):
    stamped = original.with_name('stamped.py')
    stamped.write_text(f'_base_ = {original.name!r}\n{line}')
    assert fit(stamped, batch=16).output.read_text() == fit(stamped, batch=16, force=True).text


def test_a_child_behind_a_linked_folder_loads(fit, workers, original, tmp_path_factory):
    link = original.with_name('work_dirs')
    link.symlink_to(tmp_path_factory.mktemp('disk'))
    result = fit(original, batch=16, output=link / 'child.py')
    assert 'absolute path' in result.warnings[-1]
    for path in (result.output, result.output.resolve()):
        assert workers.load_natively(path, result.fitted)['train_dataloader']['batch_size'] == 16


def test_a_json_child_can_be_fitted_again(fit, original):
    first = fit(original, batch=32, output=original.with_name('first.json')).output
    assert read_header(fit(first, batch=16).output).written.accumulation == 4


def test_a_config_object_gets_a_file_only_on_request(fit, workers, tmp_path):
    assert fit(classifier(), batch=16).output is None
    written = fit(classifier(), batch=16, output=tmp_path / 'flat.py').output
    assert workers.load(written).tree['optim_wrapper']['accumulative_counts'] == 4


def test_an_existing_file_is_replaced_only_by_force(fit, original):
    output = original.with_name('mine.py')
    output.write_text('mine')
    with pytest.raises(MMFitError, match='--force'):
        fit(original, batch=16, output=output)
    assert output.read_text() == 'mine'
    assert fit(original, batch=16, output=output, force=True).text == output.read_text()


@pytest.mark.parametrize(
    'name, cause',
    [
        ('child.py', 'itself or one of its bases'),
        ('my net.py', 'itself or one of its bases'),
        ('link.py', 'itself or one of its bases'),
        ('missing/out.py', 'no folder'),
        ('child.py/out.py', 'no folder'),
        ('out.txt', 'cannot load'),
        ('.', 'is a folder'),
        ('x' * 300 + '.py', 'Cannot write'),
    ],
    ids=lambda value: value[:20],
)
def test_outputs_that_even_force_refuses(fit, original, name, cause):
    child = save(dict(_base_=[original.name]), original.with_name('child.py'))
    original.with_name('link.py').symlink_to(original)
    before = contents(original.parent)
    with pytest.raises(MMFitError, match=cause):
        fit(child, batch=16, output=original.parent / name, force=True)
    assert contents(original.parent) == before


@pytest.mark.parametrize(
    'damage, cause',
    [
        (('accumulative_counts', 'accumulation'), 'accumulative_counts is'),
        (('batch_size=16', 'batch_size=16, drop_last=True'), 'drop_last is True'),
        (('batch_size=16', 'batch_size=('), 'does not load'),
    ],
)
def test_a_child_that_does_not_read_back_as_planned_is_not_kept(
    fit, original, monkeypatch, damage, cause
):
    render = fitting.render_child

    def render_damaged(*arguments):
        child = render(*arguments)
        return child._replace(text=child.text.replace(*damage))

    monkeypatch.setattr(fitting, 'render_child', render_damaged)
    original.with_name('my net_fit.py').write_text('an earlier fit')
    before = contents(original.parent)
    with pytest.raises(MMFitError, match=cause):
        fit(original, batch=16, force=True)
    assert contents(original.parent) == before


def test_the_hook_joins_the_inherited_hooks_and_imports(fit, workers, tmp_path):
    inherited = dict(custom_hooks=[dict(type='EMAHook')], custom_imports=dict(imports=['json']))
    child = fit(save(classifier(**inherited), tmp_path / 'net.py'), hook=True).output
    tree = workers.load(child).tree
    assert tree['custom_imports']['imports'] == ['json', 'mmfit.hooks']
    assert tree['custom_hooks'] == inherited['custom_hooks']
    assert tree['default_hooks']['mmfit'] == dict(type='MMFitHook')
    assert fit(child, hook=True).changes == ()


def test_a_stock_config_gets_its_child_in_the_current_folder():
    assert default_output(Path('site/mmdet/.mim/configs/a.py')) == Path('a_fit.py')
    assert default_output(Path('mine/a.yaml')) == Path('mine/a_fit.yaml')


def test_a_moving_average_counts_wherever_its_hook_is_listed(fit):
    def ema_mib(**hooks):
        tree = classifier(dict(type='ResNet', depth=18), 512, batch=2, **hooks)
        return fit(tree).before.train.breakdown['ema']

    hook = dict(type='EMAHook')
    assert ema_mib(default_hooks=dict(ema=hook)) == ema_mib(custom_hooks=[hook]) > 40


def test_a_fitted_config_keeps_its_workload(workers, original, monkeypatch):
    monkeypatch.setattr('mmfit.stacks.Workers', lambda *_, **__: nullcontext(workers))
    child = mmfit.fit(original, memory='24GiB', batch=32, image_size='3000x2000').output
    run = CliRunner().invoke
    assert '3000x2000' in ' '.join(mmfit.estimate(child).assumptions)
    assert '3000x2000' in run(estimate_command, [str(child), '--json']).output
    assert '3000x2000' not in ' '.join(mmfit.estimate(child, image_size='640x480').assumptions)

    again = mmfit.fit(child, memory='24GiB', batch=16).output
    assert read_header(again).workload.image_size == (3000, 2000)
    again.unlink()
    assert run(fit_command, [str(child), '--memory', '24GiB', '--batch', '16']).exit_code == 0
    assert read_header(again).workload.image_size == (3000, 2000)
