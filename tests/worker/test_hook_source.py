"""Hooks as people write them, judged without being run."""

import importlib
from dataclasses import dataclass

import pytest
import torch

from mmfit.config.dialects.keys import ENGINE, MMCV1
from mmfit.worker.steps.hook_source import HookSource

pytestmark = pytest.mark.worker


def report(trainer, text):
    trainer.logger.info(text)


def enlarge(trainer):
    trainer.train_dataloader.dataset.pipeline = None


class Logs:
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        wrapper = runner.optim_wrapper
        self.losses.append(outputs['loss'].to('cpu'))
        report(runner, f'{runner.iter} of {len(runner.train_dataloader)}: {wrapper.get_lr()}')
        self.note(runner, torch.cuda.max_memory_allocated())

    def note(self, trainer, memory):
        trainer.message_hub.update_scalar('memory', memory)

    def after_test_epoch(self, runner):
        runner.model.cuda()


class Thaws:
    def before_train_epoch(self, trainer):
        model = trainer.model
        if hasattr(model, 'module'):
            model = model.module
        for name, weight in model.named_parameters():
            if name.startswith('backbone'):
                weight.requires_grad = True


class Freezes:
    def before_run(self, runner):
        runner.model.backbone.requires_grad_(False)


class ThawsInItsBase(Thaws, Logs):
    pass


class RunsTheModel:
    def after_train_epoch(self, runner):
        runner.model(self.images)


class SetsAnOption:
    def before_train_epoch(self, runner):
        runner.model.head.num_points = 10_000


class ThroughAMethodAndAFunction:
    def before_train_epoch(self, runner):
        self.switch(job=runner)

    def switch(self, job):
        enlarge(job)


class KeepsTheRunner:
    def before_run(self, runner):
        self.runner = runner


class AsksByName:
    def before_run(self, runner):
        getattr(runner, self.name).grow()


class AddsWeights:
    def before_train_epoch(self, runner):
        runner.optimizer.add_param_group(self.group)


class HoldsABank:
    def __init__(self):
        self.bank = torch.zeros(65536, 128).cuda()


class NamesTheDevice:
    def before_run(self, runner):
        self.bank = torch.zeros(65536, 128, device='cuda:0')


class ResizesTheBatch:
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        data_batch['inputs'] = self.resize(data_batch['inputs'])


class CollectsPredictions:
    def after_val_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.seen.extend(outputs)


class CollectsByKeyword:
    def after_val_iter(self, runner, outputs, **others):
        self.seen.extend(outputs)


class CollectsInAMethod:
    def after_val_iter(self, runner, index, batch=None, predictions=None):
        for each in predictions:
            self.keep(index, each)

    def keep(self, index, prediction):
        self.seen[index] = prediction


class RenamesTheBatch:
    def before_train_iter(self, runner, index, batch=None):
        batch['inputs'] = self.resize(batch['inputs'])


class CopiesTheOptimizersWeights:
    def after_train_iter(self, runner):
        self.copies = [
            p.clone() for group in runner.optimizer.param_groups for p in group['params']
        ]


class HoldsAHelper:
    def before_run(self, runner):
        self.helper = HoldsABank()


class IsToldItsDevice:
    def before_run(self, runner):
        self.bank = torch.zeros(65536, 128, device=self.device)


class PassesOptionsOn:
    def before_run(self, runner):
        self.switch(job=runner)

    def switch(self, **options):
        options['job'].model.grow()


class KeepsTheBestWeights:
    def after_val_epoch(self, runner):
        self.best = {name: each.clone() for name, each in runner.model.state_dict().items()}


@dataclass
class SavesAndCounts(Logs):
    path: str

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.seen += len(data_batch['inputs']) / runner.train_dataloader.batch_size

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        Logs.after_train_iter(self, runner, batch_idx, outputs=outputs)
        print(runner.log_processor.get_log_after_iter(runner, batch_idx, 'train'))
        print(outputs['loss'].to(torch.float32).to(torch.device('cpu')), torch.version.cuda)

    def after_val_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.counts.append(len(outputs))

    def after_train_epoch(self, runner):
        if runner.val_loop is not None:
            torch.save({'weights': runner.model.state_dict()}, self.path)


@pytest.mark.parametrize(
    ('hook', 'reaches'),
    [
        (Logs, []),
        (RunsTheModel, ['runner.model']),
        (SetsAnOption, ['runner.model']),
        (ThroughAMethodAndAFunction, ['runner.train_dataloader']),
        (KeepsTheRunner, ['runner']),
        (AsksByName, ['runner']),
        (AddsWeights, ['runner.optimizer']),
        (HoldsABank, ['CUDA']),
        (NamesTheDevice, ['CUDA']),
        (ResizesTheBatch, ['data_batch']),
        (CollectsPredictions, ["validation's outputs"]),
        (CollectsByKeyword, ["validation's outputs"]),
        (CollectsInAMethod, ["validation's outputs"]),
        (RenamesTheBatch, ['data_batch']),
        (CopiesTheOptimizersWeights, ['runner.model']),
        (HoldsAHelper, ['CUDA']),
        (IsToldItsDevice, ['CUDA']),
        (PassesOptionsOn, ['runner']),
        (KeepsTheBestWeights, ['runner.model']),
        (SavesAndCounts, []),
    ],
)
def test_what_a_hook_reaches(hook, reaches):
    source = HookSource(hook, ())
    assert list(source.reaches) == reaches
    assert not source.only_freezes_or_thaws


@pytest.mark.parametrize(('hook', 'freezes'), [(Thaws, False), (Freezes, True)])
def test_a_hook_that_only_freezes_or_thaws_is_told_apart(hook, freezes):
    source = HookSource(hook, ())
    assert (source.only_freezes_or_thaws, source.freezes) == (True, freezes)


def test_base_classes_are_read():
    assert list(HookSource(ThawsInItsBase, ()).reaches) == ['runner.model']


@pytest.mark.in_stack('mmengine', 'mmcv1')
def test_the_frameworks_own_hooks_are_judged_rightly(generation):
    engine = generation == 'mmengine'
    hooks = importlib.import_module('mmengine.hooks' if engine else 'mmcv.runner.hooks')
    assert not HookSource(hooks.IterTimerHook, ()).reaches.keys() & {'runner.model', 'CUDA'}
    assert 'runner.model' in HookSource(hooks.EMAHook, ()).reaches

    class Prints(hooks.LoggerHook):
        def log(self, runner):
            print(self.every_n_epochs(runner, 2))

    assert not HookSource(Prints, (ENGINE if engine else MMCV1).known_hooks).reaches
