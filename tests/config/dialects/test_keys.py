"""The tables against the frameworks' own code, so that a new release's keys are noticed."""

import importlib
import inspect
import re

import pytest

from mmfit.config.dialects.keys import ENGINE, MMCV1, OPTIM_WRAPPER


def listed(keys):
    return set(f'{keys.modelled} {keys.harmless} {keys.unmodelled}'.split())


def top_level(vocabulary):
    return listed(vocabulary.runner) | set(' '.join(vocabulary.traced.values()).split())


def read_from_cfg(code):
    return set(re.findall(r"""\bcfg(?:\.get\(\s*|\[)['"](\w+)""", inspect.getsource(code)))


def arguments(*functions):
    return {
        name
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


@pytest.mark.in_stack('mmengine')
def test_every_key_of_mmengines_runners_is_classified():
    from mmengine.runner import FlexibleRunner, Runner

    read = read_from_cfg(Runner) | read_from_cfg(FlexibleRunner)
    assert 'efficient_conv_bn_eval' in read
    assert read - top_level(ENGINE) == set()


@pytest.mark.in_stack('real-mmengine')  # whose torch is pinned
def test_every_argument_of_the_wrappers_loops_and_loader_is_classified():
    from mmengine import model, optim, runner
    from torch.nn.parallel import DistributedDataParallel
    from torch.utils.data import DataLoader

    given_by_the_runner = {'module', 'runner', 'dataloader', 'evaluator'}
    parts = ENGINE.parts
    for keys, classes in (
        (parts['model_wrapper_cfg'], [DistributedDataParallel, model.MMDistributedDataParallel]),
        (OPTIM_WRAPPER, [optim.OptimWrapper, optim.AmpOptimWrapper]),
        (parts['train_cfg'], [runner.EpochBasedTrainLoop, runner.IterBasedTrainLoop]),
        (parts['val_cfg'], [runner.ValLoop]),
        (parts['train_dataloader'], [DataLoader.__init__]),
    ):
        assert arguments(*classes) - given_by_the_runner - {'self'} - listed(keys) == set()


@pytest.mark.in_stack('mmcv1')
@pytest.mark.parametrize('package', ['mmdet', 'mmseg', 'mmcls'])
def test_every_key_of_an_mmcv1_train_script_is_classified(package):
    from mmcv import runner

    script = importlib.import_module(f'{package}.apis.train')
    read = read_from_cfg(script)
    assert 'find_unused_parameters' in read
    assert read - top_level(MMCV1) == set()
    for part, functions in (
        ('data.train_dataloader', [script.build_dataloader]),
        ('optimizer_config', [runner.OptimizerHook, runner.Fp16OptimizerHook]),
        ('evaluation', [runner.DistEvalHook]),
    ):
        assert arguments(*functions) - listed(MMCV1.parts[part]) <= {'dataset', 'dataloader'}
