"""An estimator whose memory and time are plain arithmetic, so the best plan can be enumerated."""

from dataclasses import dataclass, field, replace

from mmfit.config import dialect_for
from mmfit.core.errors import ModelError
from mmfit.core.job import Card, DataFacts, LoadedConfig, Target, Workload
from mmfit.core.results import Estimate, FitOptions, HostEstimate, PhaseEstimate, StepFacts
from mmfit.core.tree import lookup
from mmfit.planner.search import plan

CONTEXT = 500
SIDE = 640
LIVE_NORM = StepFacts(trainable=frozenset({'backbone', 'head'}), live_batch_norms=1)
POOLED_NORM = replace(LIVE_NORM, pooled_batch_norms=('head.pool.bn',))


def job(batch=16, head='RetinaHead', pretrained=True, val_batch=1, generation='mmengine', **extra):
    backbone = dict(type='ResNet', pretrained='weights.pth' if pretrained else None)
    tree = dict(model=dict(type='Detector', backbone=backbone, bbox_head=dict(type=head)))
    scale = 'scale' if generation == 'mmengine' else 'img_scale'
    pipeline = [dict(type='LoadImageFromFile'), {'type': 'Resize', scale: (SIDE, SIDE)}]
    dataset = dict(type='CocoDataset', pipeline=pipeline)
    optimizer = dict(type='SGD', lr=0.02)
    if generation == 'mmengine':
        tree.update(
            train_dataloader=dict(batch_size=batch, num_workers=8, dataset=dataset),
            val_dataloader=dict(batch_size=val_batch, num_workers=2, dataset=dataset),
            val_cfg=dict(),
            train_cfg=dict(type='EpochBasedTrainLoop', max_epochs=12),
            optim_wrapper=dict(type='OptimWrapper', optimizer=optimizer),
        )
    else:
        tree.update(
            data=dict(samples_per_gpu=batch, workers_per_gpu=8, train=dataset, val=dataset),
            runner=dict(type='EpochBasedRunner', max_epochs=12),
            optimizer=optimizer,
            optimizer_config=dict(),
        )
    return LoadedConfig({**tree, **extra}, 'mmdet', generation)


@dataclass
class Arithmetic:
    limit: int
    weights: int = 1000
    per_sample: int = 1000
    per_val_sample: int = 100
    amp_share: float = 0.6  # of the activations that are left
    checkpoint_share: float = 0.4
    facts: StepFacts = StepFacts(trainable=frozenset({'backbone', 'head'}))
    doubt: int = 0  # by which the least memory is below the required
    gpus: int = 1
    capability: tuple = (7, 0)
    host_limit: int = None
    freezes_late: bool = False
    spoil: object = None  # (config, facts) -> facts, or raises ModelError
    traced: set = field(default_factory=set)
    workload: Workload = Workload()

    @property
    def target(self):
        return Target(Card('card', self.limit, self.capability), self.gpus, (2, 1), self.host_limit)

    def cost(self, batch, amp, checkpoint, frozen=0, side=SIDE):
        """MiB, and seconds per step."""
        share = (self.amp_share if amp else 1) * (self.checkpoint_share if checkpoint else 1)
        activations = self.per_sample * batch * share * (1 - frozen / 10) * (side / SIDE) ** 2
        seconds = batch**0.9 * (0.4 if amp else 1) * (1.2 if checkpoint else 1)
        return round(CONTEXT + self.weights + activations), seconds

    def train(self, config):
        settings = dialect_for(config).settings()
        checkpoint = lookup(config.tree, 'model', 'backbone', 'with_cp', default=False)
        frozen = lookup(config.tree, 'model', 'backbone', 'frozen_stages', default=0)
        key = (settings.train_batch, settings.amp, checkpoint, frozen, _side(config, 'train'))
        self.traced.add(key)
        mib, seconds = self.cost(*key)
        facts = replace(self.facts, seconds=seconds, checkpointed_calls=int(checkpoint))
        if frozen:
            late = frozenset({'backbone'} if self.freezes_late else ())
            facts = replace(facts, trainable=frozenset({'head'}), frozen_late=late)
        return self._phase(mib, self.spoil(config, facts) if self.spoil else facts)

    def val(self, config):
        settings = dialect_for(config).settings()
        share = (_side(config, 'val') / SIDE) ** 2 * (self.amp_share if settings.val_amp else 1)
        mib = CONTEXT + self.weights + self.per_val_sample * settings.val_batch * share
        return self._phase(round(mib), StepFacts())

    def host(self, config):
        mib = 1000 + 500 * dialect_for(config).settings().train_workers
        return HostEstimate(mib, least_mib=mib)

    def phase(self, config, phase):
        return getattr(self, phase)(config)

    def least(self, config, phase):
        return self.phase(config, phase).least_mib

    def estimate(self, config, break_even=True):
        parts = self.train(config), self.val(config), self.host(config)
        return Estimate('job', config.package, config.generation, self.target, *parts)

    def data(self, config, phase):
        return DataFacts(((SIDE, SIDE),), 10, 'made up')

    def traced_data(self, config, phase):
        return self.data(config, phase)

    def worker(self, config):
        return self

    def ask(self, question, config, **_):
        tree = LoadedConfig(*config).tree
        if question == 'freeze_depths':
            depths = [dict(value=depth, share=depth / 4) for depth in (1, 2, 3, 4)]
            return dict(key='frozen_stages', depths=depths, late=self.freezes_late)
        on = lookup(tree, 'model', 'backbone', 'with_cp', default=False)
        switch = dict(path=('backbone',), key='with_cp', value=True, on=on, fairscale=False)
        return dict(switches=[switch], blocks=[])

    def _phase(self, mib, facts):
        allocated = mib - CONTEXT
        breakdown = dict(parameters=self.weights, activations=allocated - self.weights)
        shape = (1, 3, SIDE, SIDE + 32)
        step = PhaseEstimate(allocated, mib, shape, breakdown, dict(context=CONTEXT), facts=facts)
        return replace(step, least_mib=mib - self.doubt)


def fit(config, estimator, forced=(), forbidden=(), **options):
    wishes = FitOptions(forced=frozenset(forced), forbidden=frozenset(forbidden), **options)
    return plan(config, estimator, wishes)


def levers(result):
    return [change.lever for change in result.changes]


def batch(result):
    return dialect_for(result.fitted).settings().train_batch


def why_not(result, lever):
    return next(each.why for each in result.rejected if each.lever == lever)


def crash_with(key):
    def spoil(config, facts):
        if lookup(config.tree, 'model', 'backbone', key):
            raise ModelError(f'{key} is not welcome')
        return facts

    return spoil


def _side(config, phase):
    resize = lookup(config.tree, *dialect_for(config).dataset_path(phase), 'pipeline', 1)
    return (resize.get('scale') or resize['img_scale'])[0]
