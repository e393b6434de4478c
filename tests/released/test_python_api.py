"""`mmfit.estimate`, `mmfit.fit` and their results, as 0.1.0 documented them."""

import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import pytest

import mmfit
from tests.support.commands import JOB

FIELDS = {
    'Estimate': 'config package generation target train val host assumptions warnings '
    'required_mib overflows fits',
    'PhaseEstimate': 'allocated_mib required_mib input_shape breakdown overheads modules tensors '
    'timeline facts assumptions warnings',
    'TensorUse': 'mib shape dtype op module function',
    'StepFacts': 'seconds update_seconds trainable without_gradient frozen_late reduced_twice '
    'checkpointed_calls live_batch_norms pooled_batch_norms amp_hazards',
    'HostEstimate': 'required_mib breakdown assumptions',
    'FitResult': 'before after changes fitted rejected output text recipe launch notes warnings '
    'fits config',
    'Change': 'lever edits why changes_results saves_mib cost parts keys',
    'Rejection': 'lever why',
    'LoadedConfig': 'tree package generation path files style not_inheritable overrides warnings '
    'package_path file_tree',
    'Target': 'card gpus torch host_memory_mib',
    'Card': 'name memory_mib capability key',
}
MODULES = {
    'errors': 'MMFitError ModelError NoWorkerError',
    'job': 'LoadedConfig Card Target Workload DataFacts Settings',
    'results': 'TensorUse StepFacts PhaseEstimate HostEstimate Estimate Change Rejection '
    'FitOptions FitResult',
}


@pytest.fixture
def arguments(job_folder, tmp_path):
    """Every argument that both functions take, but `gpu`."""
    (tmp_path / 'my_fork.py').write_text("open(__file__ + '.imported', 'w').close()")
    return dict(
        memory='2GiB',
        gpus=2,
        torch='1.13',
        host_memory='32G',
        cfg_options={'train_dataloader.batch_size': 96},
        image_size='640x480',
        objects=3,
        imports=['my_fork'],
        python=sys.executable,
    )


def test_estimate_takes_every_argument(arguments):
    estimate = mmfit.estimate('job.py', **arguments)
    target = estimate.target
    assert (target.card.memory_mib, target.gpus, target.torch) == (2048, 2, (1, 13))
    assert target.host_memory_mib == 32768
    assert estimate.train.input_shape == (96, 3, 224, 224)
    assert Path('my_fork.py.imported').exists()
    assert (estimate.fits, estimate.overflows) == (False, ('train',))
    assert mmfit.estimate('job.py', gpu='t4').fits is True


def test_fit_takes_every_argument(arguments):
    Path('child.py').write_text('mine')
    arguments.update(batch=16, base_batch=64, keep_recipe=True, hook=True, output='child.py')
    arguments.update(with_levers=['amp'], without_levers='checkpoint')
    with pytest.raises(mmfit.MMFitError) as refusal:
        mmfit.fit('job.py', **arguments)
    assert 'already exists' in refusal.value.cause
    assert '--force' in refusal.value.remedy
    dry = mmfit.fit('job.py', **arguments, force=True, dry_run=True)
    assert (dry.output, Path('child.py').read_text()) == (None, 'mine')

    result = mmfit.fit('job.py', **arguments, force=True)
    assert (result.fits, result.output.read_text()) == (True, result.text)
    assert (result.config.train_dataloader.batch_size, result.after.target.gpus) == (16, 2)
    assert result.config.optim_wrapper.accumulative_counts == 2
    assert result.config.optim_wrapper.type == 'AmpOptimWrapper'
    for word in ('MMFitHook', '--without checkpoint', '--keep-recipe', '640x480', '--objects 3'):
        assert word in result.text


def test_a_config_object_gives_results_with_every_field(job_folder):
    from mmengine import Config

    result = mmfit.fit(Config.fromstring(JOB, '.py'), memory='2GiB', without_levers='amp')
    assert isinstance(result.config, Config)
    after, train = result.after, result.after.train
    parts = [result, result.fitted, result.changes[0], result.rejected[0], after, after.host]
    parts += [after.target, after.target.card, train, train.facts, train.tensors[0]]
    assert {type(part).__name__ for part in parts} == set(FIELDS)
    for part in parts:
        assert not [name for name in FIELDS[type(part).__name__].split() if not hasattr(part, name)]


@pytest.mark.in_stack('mmengine')  # mmfit.hooks imports the frameworks
def test_no_subpackage_takes_the_place_of_a_function():
    names = [module.name for module in pkgutil.iter_modules(mmfit.__path__)]
    assert {'api', 'hooks', 'planner'} <= set(names)
    for name in set(names) - {'__main__'}:
        importlib.import_module(f'mmfit.{name}')
    assert inspect.isfunction(mmfit.estimate)
    assert inspect.isfunction(mmfit.fit)


@pytest.mark.parametrize('name', MODULES)
def test_the_types_keep_their_modules(name):
    module = importlib.import_module(f'mmfit.{name}')
    assert all(inspect.isclass(getattr(module, each)) for each in MODULES[name].split())
