"""Seeded random recipes, batches, GPU counts and levers, against the real schedulers."""

import json
import pickle
import random
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import pytest

from mmfit.config import dialect_for
from mmfit.config.recipe.rebatch import rebatch
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, lookup
from tests.config.config_samples import changed, engine, mmcv1, recipe_for

SEED = 20240229
CASES = 80
UPDATES = 24  # in every recipe, as iterations or as EPOCHS epochs
EPOCHS = 4
LR = 0.08


def engine_schedules(n):
    """`n` is the recipe's iterations per update."""

    def each_iteration(kind, **settings):
        return dict(type=kind, by_epoch=False, **settings)

    warm_up = each_iteration('LinearLR', start_factor=0.01, end=6 * n)
    return {
        'steps': [each_iteration('MultiStepLR', milestones=[8 * n, 20 * n])],
        'fixed steps': [each_iteration('StepLR', step_size=7 * n)],
        'exponential': [each_iteration('ExponentialLR', gamma=0.9)],
        'poly': [warm_up, each_iteration('PolyLR', begin=6 * n, eta_min=LR / 4)],
        'cosine': [
            warm_up,
            each_iteration('CosineAnnealingLR', begin=6 * n, T_max=18 * n, eta_min=LR / 4),
        ],
        'restarts': [
            each_iteration(
                'CosineRestartLR', periods=[12 * n] * 2, restart_weights=[1, 0.5], eta_min=LR / 4
            )
        ],
        'one cycle': [each_iteration('OneCycleLR', eta_max=2 * LR, total_steps=UPDATES * n)],
        'epoch steps': [warm_up, dict(type='MultiStepLR', milestones=[2, 3])],
        'epoch cosine': [
            dict(type='CosineAnnealingLR', end=EPOCHS, eta_min=LR / 4, convert_to_iter_based=True)
        ],
    }


def mmcv1_schedules(n):
    def each_iteration(policy, **settings):
        return dict(policy=policy, by_epoch=False, **settings)

    warm_up = dict(warmup='linear', warmup_iters=6 * n, warmup_ratio=0.01)
    return {
        'steps': each_iteration('step', step=[8 * n, 20 * n]),
        'fixed steps': each_iteration('step', step=7 * n),
        'exponential': each_iteration('exp', gamma=0.9),
        'inverse': each_iteration('inv', gamma=0.2),
        'poly': each_iteration('poly', min_lr=LR / 4, **warm_up),
        'cosine': each_iteration('CosineAnnealing', min_lr=LR / 4, **warm_up),
        'restarts': each_iteration(
            'CosineRestart', periods=[12 * n] * 2, restart_weights=[1, 0.5], min_lr=LR / 4
        ),
        'one cycle': dict(policy='OneCycle', max_lr=2 * LR, total_steps=UPDATES * n),
        'epoch steps': dict(policy='step', step=[2, 3], **warm_up),
        'epoch cosine': each_iteration(
            'CosineAnnealing', min_lr=LR / 4, warmup='exp', warmup_iters=1, warmup_by_epoch=True
        ),
    }


@dataclass
class Case:
    label: str
    original: LoadedConfig
    fitted: LoadedConfig
    recipe_gpus: int
    gpus: int
    total: int
    accumulate: bool
    by_epoch: bool
    stepwise: bool

    @property
    def new_total(self):
        settings = dialect_for(self.fitted).settings()
        return self.gpus * settings.train_batch * settings.accumulation


def make_config(generation, batch, steps, schedule, by_epoch):
    length = dict(max_epochs=EPOCHS) if by_epoch else dict(max_iters=UPDATES * steps)
    common = dict(auto_scale_lr=dict(enable=False, base_batch_size=16))
    if generation == 'mmengine':
        config = engine(
            dict(batch_size=batch),
            optim_wrapper=dict(optimizer=dict(type='SGD', lr=LR), clip_grad=dict(max_norm=5)),
            train_cfg=dict(by_epoch=by_epoch, val_interval=1 if by_epoch else 6 * steps, **length),
            param_scheduler=engine_schedules(steps)[schedule],
            default_hooks=dict(
                save=dict(type='CheckpointHook', by_epoch=False, interval=4 * steps)
            ),
            **common,
        )
    else:
        config = mmcv1(
            data=dict(samples_per_gpu=batch),
            optimizer=dict(type='SGD', lr=LR),
            runner=dict(type='EpochBasedRunner' if by_epoch else 'IterBasedRunner', **length),
            lr_config=mmcv1_schedules(steps)[schedule],
            evaluation=dict(interval=1 if by_epoch else 6 * steps),
            checkpoint_config=dict(by_epoch=False, interval=4 * steps),
            **common,
        )
    return config.edited(dialect_for(config).accumulation(steps))


def draw(generation, rng, index):
    names = list((engine_schedules if generation == 'mmengine' else mmcv1_schedules)(1))
    schedule = names[index % len(names)]
    by_epoch = schedule.startswith('epoch') or rng.random() < 0.25
    old_batch, recipe_gpus, steps = (
        rng.choice([2, 4, 6]),
        rng.choice([1, 2, 4]),
        rng.choice([1, 1, 2]),
    )
    original = make_config(generation, old_batch, steps, schedule, by_epoch)
    recipe = recipe_for(original, recipe_gpus)
    accumulate = rng.random() < 0.7
    while True:
        gpus, batch = rng.choice([1, 2, 3, 4, 8]), rng.randint(1, old_batch)
        # An epoch is cut into whole updates, so that the runs can be compared exactly.
        even = recipe.total_batch % (gpus * batch * (1 if accumulate else steps)) == 0
        quick = recipe.total_batch / 12 <= gpus * batch <= recipe.total_batch
        if (gpus, batch) != (recipe_gpus, old_batch) and quick and (even or not by_epoch):
            break
    fitted = original
    if generation == 'mmcv1' and accumulate and rng.random() < 0.3:
        fitted = fitted.edited(dialect_for(fitted).amp())
    fitted = changed(fitted, rebatch(fitted, recipe, gpus, batch, accumulate=accumulate).changes)
    if rng.random() < 0.5:
        fitted = fitted.edited([Edit(('auto_scale_lr', 'enable'), True)])
    label = f'{schedule}: {recipe_gpus}x{old_batch}x{steps} -> {gpus}x{batch}, {accumulate=}'
    stepwise = schedule in ('steps', 'fixed steps')
    return Case(
        label,
        original,
        fitted,
        recipe_gpus,
        gpus,
        recipe.total_batch,
        accumulate,
        by_epoch,
        stepwise,
    )


@pytest.fixture(scope='module', params=['mmengine', 'mmcv1'])
def runs(request, run_in_stack, tmp_path_factory):
    """Each case with the updates of its original and of its fitted config."""
    rng = random.Random(SEED)
    cases = [draw(request.param, rng, index) for index in range(CASES)]
    jobs = []
    for case in cases:
        images = case.total * UPDATES // EPOCHS
        jobs += [
            (case.original.tree, case.recipe_gpus, images),
            (case.fitted.tree, case.gpus, images),
        ]
    folder = tmp_path_factory.mktemp('schedules')
    (folder / 'jobs').write_bytes(pickle.dumps(jobs, 4))
    script = Path(__file__).with_name('schedule_runs.py')
    done = run_in_stack(
        'mmdet', request.param, script, request.param, folder / 'jobs', folder / 'out'
    )
    assert done.returncode == 0, done.stderr
    updates = json.loads((folder / 'out').read_text())
    return list(zip(cases, updates[::2], updates[1::2]))


def test_the_draw_covers_exact_inexact_and_unaccumulated_fits(runs):
    kinds = {(case.accumulate, case.new_total == case.total) for case, _, _ in runs}
    assert kinds >= {(True, True), (True, False), (False, False)}


def test_the_same_samples_are_seen_in_the_same_updates(runs):
    for case, before, after in runs:
        assert len(before) == 1 + UPDATES, case.label
        seen = [samples for samples, _ in after]
        assert seen == [case.new_total * n for n in range(len(after))], case.label
        assert abs(seen[-1] - before[-1][0]) <= case.new_total / 2, case.label
        settings = dialect_for(case.fitted).settings()
        if case.accumulate and case.total % (case.gpus * settings.train_batch) == 0:
            assert seen == [samples for samples, _ in before], case.label


def test_the_lr_per_sample_agrees_at_equal_samples_seen(runs):
    for case, before, after in runs:
        marks, rates = zip(*before)
        exact = case.total % case.new_total == 0
        for samples, lr in after:
            lr *= case.total / case.new_total
            at = min(bisect_left(marks, samples), UPDATES)
            if case.stepwise and exact:
                assert lr == pytest.approx(rates[at], rel=1e-9), case.label
                continue
            # A smooth schedule moves on within an update, so it may be up to one update off.
            near = rates[max(0, at - 1) : at + 2]
            slack = max(rates) * (0.03 if exact else 0.06)
            assert min(near) - slack <= lr <= max(near) + slack, (case.label, samples)


def test_checkpoints_and_validation_fall_on_updates_and_keep_their_place(runs):
    for case, _, _ in runs:
        tree, settings = case.fitted.tree, dialect_for(case.fitted).settings()
        hook = tree.get('checkpoint_config') or tree['default_hooks']['save']
        intervals = [(hook['interval'], 4)]
        if not case.by_epoch:
            every = lookup(tree, 'evaluation', 'interval') or tree['train_cfg']['val_interval']
            intervals.append((every, 6))
        for iterations, updates in intervals:
            assert iterations % settings.accumulation == 0, case.label
            samples = iterations * case.gpus * settings.train_batch
            assert abs(samples - updates * case.total) <= case.new_total / 2, case.label
        assert settings.grad_clip == dict(max_norm=5), case.label
