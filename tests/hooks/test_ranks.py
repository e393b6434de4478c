"""Two gloo ranks: what they exchange, and when they do not wait for each other."""

import logging
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from mmfit.hooks import MMFitHook, ranks
from tests.hooks.support import HANG_SECONDS, Log, ScriptedGpu, on_two_ranks
from tests.hooks.support import hook_environment as hook_environment

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1', 'card-mmengine')

GROUP_TIMEOUT_SECONDS = 30
STEPS = 2  # to an epoch. The last of two epochs ends on a step after which the ranks would talk.


@pytest.fixture
def old_torch(monkeypatch):
    monkeypatch.setattr(torch, '__version__', '1.7.1')
    monkeypatch.delattr(dist, 'all_gather_object')


@pytest.mark.in_stack('mmcv1')
def test_ranks_exchange_objects_of_any_length_on_an_old_torch(old_torch):
    values = [{'short': None}, ('long ' * 1000, Path('é'))]
    assert on_two_ranks(lambda rank: ranks.gather(values[rank])) == (values, values)


@pytest.mark.in_stack('card-mmengine')
def test_an_old_torch_gives_nccl_tensors_on_the_ranks_own_card(old_torch, card, monkeypatch):
    def all_gather(received, sent):
        assert {each.device for each in (*received, sent)} == {torch.device('cuda', 1)}
        for each in received:
            each.copy_(sent)

    second_node = {'get_rank': lambda: 9, 'get_world_size': lambda: 16, 'is_initialized': lambda: 1}
    torch.cuda.set_device(1)
    with mock.patch.multiple(
        dist, get_backend=lambda: 'nccl', all_gather=all_gather, **second_node
    ):
        assert ranks.gather('mine') == ['mine'] * 16


class Ending:
    """Rank 0's last piece of work lasts until rank 1 has left, however long that is."""

    def __init__(self, slow):
        self._slow = slow
        self.outlasted = False

    def work(self, kind, is_last):
        if kind == self._slow and is_last and ranks.rank() == 0:
            give_up = time.monotonic() + HANG_SECONDS
            while not Path('left').exists() and time.monotonic() < give_up:
                time.sleep(0.01)
            self.outlasted = Path('left').exists()

    def run(self, train):
        def on_rank(rank):
            gpu = ScriptedGpu(free=5000, floor=50 + rank)
            try:
                with gpu.installed():
                    return train()
            finally:
                if rank == 1:
                    Path('left').touch()

        logs = on_two_ranks(on_rank, GROUP_TIMEOUT_SECONDS)
        assert all(isinstance(log, list) for log in logs), logs
        assert self.outlasted
        return '\n'.join(logs[0])


@pytest.mark.in_stack('mmcv1')
@pytest.mark.parametrize('by_epoch', [True, False], ids=['epochs', 'iterations'])
@pytest.mark.parametrize('slow', ['metrics', 'checkpoint'])
def test_mmcv_ranks_leave_while_rank_0_finishes(slow, by_epoch, monkeypatch):
    from mmcv import runner as mmcv_runner

    monkeypatch.setattr('mmcv.engine.test.time', mock.Mock())
    ending = Ending(slow)

    class Model(torch.nn.Linear):
        def train_step(self, *_):
            dist.all_reduce(torch.ones(1))
            return {'log_vars': {'loss': 1.0}, 'num_samples': 1}

        def forward(self, **_):
            return [0]

    def train():
        logger = logging.Logger('run')
        kind = mmcv_runner.EpochBasedRunner if by_epoch else mmcv_runner.IterBasedRunner
        length = {'max_epochs': 2} if by_epoch else {'max_iters': 2 * STEPS}
        runner, log = kind(Model(1, 1), work_dir='run', logger=logger, **length), Log(logger)

        def work(kind):
            ending.work(kind, runner.iter >= 2 * STEPS - 1)
            return {'score': 1}

        class Dataset(list):
            def evaluate(self, *_, **__):
                return work('metrics')

        loader = torch.utils.data.DataLoader(Dataset([{'img': 0}] * STEPS))
        when = {'by_epoch': by_epoch, 'interval': 1 if by_epoch else STEPS}
        runner.save_checkpoint = lambda *_, **__: work('checkpoint')
        runner.register_hook(mmcv_runner.CheckpointHook(**when))
        runner.register_hook(MMFitHook())
        if slow == 'metrics':
            runner.register_hook(mmcv_runner.DistEvalHook(loader, **when), 'LOW')
        runner.run([loader], [('train', 1)])
        return [*log.lines, str(dict(runner.log_buffer.output))]

    log = ending.run(train)
    phase = 'val' if slow == 'metrics' else 'train'
    assert f"'{phase}_peak_mib_rank1': 51" in log  # from the exchanges before the end


@pytest.mark.in_stack('mmengine')
@pytest.mark.parametrize(
    ('loop', 'priority', 'slow'),
    [
        ('epochs', 'HIGHEST', 'last'),
        ('iterations', 'LOWEST', 'last'),
        ('iterations', 'HIGHEST', 'best'),
        ('epochs', 'LOWEST', 'best'),
    ],
)
def test_mmengine_ranks_leave_while_rank_0_saves(loop, priority, slow, monkeypatch):
    from tests.hooks import tiny_classifier

    tiny_classifier.skip_slow_start(monkeypatch)
    monkeypatch.setattr('mmfit.hooks.check.Check.verdict', lambda *_: None)
    ending = Ending(slow)
    path = tiny_classifier.write_config(loop, on_misfit='warn')
    options = {'default_hooks.mmfit.priority': priority}
    if slow == 'best':
        options['default_hooks.checkpoint.save_best'] = 'auto'
    else:
        options.update(val_dataloader=None, val_cfg=None, val_evaluator=None)

    def train():
        runner = tiny_classifier.build(path, **tiny_classifier.DISTRIBUTED, **options)

        def save(_, file, **__):
            kind = 'best' if 'best' in Path(file).name else 'last'
            is_last = runner.iter + 1 >= runner.max_iters and runner.epoch + 1 >= runner.max_epochs
            ending.work(kind, is_last)

        with mock.patch('mmengine.runner.runner.save_checkpoint', save):
            runner.train()
        return runner.log.lines

    assert 'training peak not predicted, measured' in ending.run(train)
