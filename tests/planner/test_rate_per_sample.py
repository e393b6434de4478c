"""Seeded random fine-tunings: none gets a higher lr per sample than it had, unless that is said."""

import random
from dataclasses import dataclass, replace

import pytest

from mmfit.config import dialect_for
from mmfit.core.tree import lookup
from tests.config.config_samples import write
from tests.planner.arithmetic_jobs import Arithmetic, fit, job, levers

SEED = 20240611
FILES, FITS = 24, 12
ROOMY = 10**6


@dataclass
class Sized(Arithmetic):
    images: int = None

    def data(self, config, phase):
        return replace(super().data(config, phase), images=self.images)


def rate(config, gpus, flag):
    """As the runners have it: auto_scale_lr compares one iteration's samples with its base."""
    dialect, scaling = dialect_for(config), config.tree.get('auto_scale_lr')
    settings, lr = dialect.settings(), dialect.lr()
    if scaling and (flag or scaling['enable']):
        lr *= gpus * settings.train_batch / scaling['base_batch_size']
    return lr / (gpus * settings.train_batch * settings.accumulation)


def fine_tuning(workers, folder, rng):
    """A user's config, and the rate that its lr was tuned for if it still has that lr."""
    generation, batch, gpus = rng.choice(['mmengine', 'mmcv1']), rng.choice([2, 4]), 8
    scaling = dict(enable=rng.random() < 0.2, base_batch_size=gpus * batch)
    base = job(batch, generation=generation, auto_scale_lr=scaling, default_scope='mmdet')
    if generation == 'mmcv1':
        del base.tree['default_scope']
    name = rng.choice(['net.py', f'net_{gpus}xb{batch}.py'])
    write(folder / name, base.tree)
    dialect = dialect_for(base)
    choices = {
        'data': [
            replace(
                dialect.batch(1)[0],
                path=(*dialect.dataset_root('train'), 'ann_file'),
                value='a.json',
            )
        ],
        'batch': dialect.batch(rng.choice([1, 3, 8])),
        'accumulation': dialect.accumulation(2),
        'lr': dialect.lr_factor(rng.choice([0.125, 2])),
    }
    chosen = [name for name in choices if rng.random() < 0.4]
    lines = [
        f'_base_.{".".join(edit.path)} = {edit.value!r}' for it in chosen for edit in choices[it]
    ]
    config = workers.load(write(folder / 'mine.py', '\n'.join([f'_base_ = {name!r}', *lines])))
    tuned = 'lr' not in chosen and not scaling['enable']
    return config, rate(base, gpus, False) if tuned else None


def test_no_child_trains_at_a_higher_rate_without_saying_so(workers, tmp_path):
    rng, seen = random.Random(SEED), set()
    for index in range(FILES):
        config, tuned = fine_tuning(workers, tmp_path / str(index), rng)
        for _ in range(FITS):
            gpus = rng.choice([1, 2, 3, 8, 16])
            options = dict(
                batch=rng.choice([None, 1, 2, 3]),
                base_batch=rng.choice([None, None, None, 4, 64]),
                forbidden=rng.choice([(), (), ['accumulate'], ['lr'], ['accumulate', 'lr']]),
            )
            machine = Sized(ROOMY, gpus=gpus, images=rng.choice([None, 60, 10**5]))
            result = fit(config, machine, **options)
            label = (config.path.read_text(), gpus, options, result.warnings)
            said = [warning for warning in result.warnings if 'lr per sample is' in warning]
            ratios = [
                rate(result.fitted, gpus, on) / rate(config, gpus, on) for on in (False, True)
            ]
            higher = [ratio for ratio in ratios if ratio > 1 + 1e-6]
            assert all(f' {ratio:.3g} times' in ' '.join(said) for ratio in higher), label
            assert higher or not said, label
            seen.add(bool(higher))
            if tuned and not options['base_batch'] and 'lr' not in options['forbidden']:
                assert rate(result.fitted, gpus, False) == pytest.approx(tuned), label
                assert not result.changes or rate(result.fitted, gpus, True) == pytest.approx(tuned)
                seen.add('inherited')
    assert seen == {False, True, 'inherited'}


@pytest.fixture
def new_data(workers, tmp_path):
    warm_up = [dict(type='LinearLR', by_epoch=False, end=100)]
    scaling = dict(enable=False, base_batch_size=16)
    base = job(2, auto_scale_lr=scaling, param_scheduler=warm_up, default_scope='mmdet')
    write(tmp_path / 'net.py', base.tree)

    def load(line="train_dataloader = dict(dataset=dict(ann_file='a.json'))"):
        return workers.load(write(tmp_path / 'mine.py', f"_base_ = 'net.py'\n{line}"))

    return load


def test_a_small_dataset_keeps_its_updates_and_its_warm_up(new_data):
    result = fit(new_data(), Sized(ROOMY, images=60))
    assert levers(result) == ['lr'] and dialect_for(result.fitted).lr() == 0.0025
    assert lookup(result.fitted.tree, 'param_scheduler', 0, 'end') == 100
    assert '3.8 updates per epoch' in result.warnings[0]

    repeated = 'train_dataloader = dict(dataset=dict(type="RepeatDataset", times=10))'
    for config, images, options in (
        (new_data(), 320, {}),
        (new_data(), 60, dict(base_batch=16)),
        (new_data(), 60, dict(forced=['accumulate'])),
        (new_data(repeated), 60, {}),
    ):
        kept = fit(config, Sized(ROOMY, images=images), forbidden=['batch'], **options)
        assert levers(kept) == ['accumulate']


def test_a_guessed_recipe_leaves_auto_scale_lr_its_effect(new_data):
    config = new_data('optim_wrapper = dict(optimizer=dict(lr=0.0001))')
    result = fit(config, Arithmetic(ROOMY), batch=1)
    assert '--base-batch 16' in result.warnings[0]
    for flag in (False, True):
        assert rate(result.fitted, 1, flag) == pytest.approx(rate(config, 1, flag))
