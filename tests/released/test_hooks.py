"""The documented ways to add the hooks, and the arguments that tests/hooks does not run."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from mmfit.hooks.verdict import MisfitError
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.support import (
    raises,
)

pytestmark = pytest.mark.in_stack('mmengine', 'real-mmcv1')

OWN_DEPENDENCIES = ['click', 'filelock', 'ijson', 'psutil', 'ruamel']


def test_each_generation_has_the_hook_in_its_own_module(generation):
    from mmfit.hooks import MMFitHook

    module = 'legacy' if generation == 'mmcv1' else 'engine'
    assert MMFitHook is importlib.import_module(f'mmfit.hooks.{module}').MMFitHook


def test_importing_the_hook_loads_none_of_mmfits_dependencies(stack):
    framework = 'mmcv.runner' if stack.generation == 'mmcv1' else 'mmengine.hooks'
    Path('importing.py').write_text(
        f'import sys, {framework}\n'
        f'sys.modules.update(dict.fromkeys({OWN_DEPENDENCIES}))\n'
        'import mmfit.hooks\n'
    )
    command, environ = ([sys.executable], None) if stack.kind == 'real' else stack.launcher()
    finished = subprocess.run(
        [*command, 'importing.py'], env=environ, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr


@pytest.mark.in_stack('mmengine')
def test_the_workload_arguments_reach_the_check():
    from tests.hooks.tiny_classifier import train, write_config

    Path('hooked_fork.py').write_text("open('imported', 'w').close()")
    workload = {'image_size': '400x300', 'objects': 7, 'imports': ['hooked_fork']}
    runner = train(write_config('iterations', on_misfit='warn', memory='100MiB', **workload))
    runner.log.assert_no_fault()
    assert '--image-size 400x300 --objects 7 --import hooked_fork' in str(runner.log)
    assert Path('imported').exists()  # by the worker


@pytest.mark.in_stack('real-mmcv1')
def test_the_config_argument_takes_a_config_object():
    from mmcv.runner import BaseRunner

    from mmfit.hooks import MMFitHook
    from tests.hooks.train_scripts import Config, Script, write_config

    named = write_config('mmcls')
    hook = MMFitHook(memory='100MiB', config=Config.fromfile(str(named)))
    with pytest.MonkeyPatch.context() as patch, raises(MisfitError, f'{named} --memory 100MiB'):
        patch.setattr(BaseRunner, 'register_custom_hooks', lambda self, _: self.register_hook(hook))
        Script('mmcls', write_config('mmcls')).run()


@pytest.mark.in_stack('mmengine')
def test_val_cap_is_added_by_custom_imports_and_caps_what_the_model_sees(monkeypatch):
    from mmpretrain.models import ImageClassifier

    from tests.hooks.tiny_classifier import build, write_config

    sizes, predict = [], ImageClassifier.predict

    def noting_sizes(model, inputs, data_samples):
        sizes.extend(sample.ori_shape for sample in data_samples)
        return predict(model, inputs, data_samples)

    monkeypatch.setattr(ImageClassifier, 'predict', noting_sizes)
    lines = (
        "custom_imports = dict(imports=['mmfit.hooks.val_cap'])\n"
        "custom_hooks = [dict(type='ValCapHook', max_edge=16)]"
    )
    runner = build(write_config(extra=lines))
    assert 'accuracy/top1' in runner.val()
    assert sizes == [(16, 16)] * 2
    assert 'val_step' not in vars(runner.model)
