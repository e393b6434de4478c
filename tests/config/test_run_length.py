"""A run's samples and its epochs' last batches."""

import itertools
from dataclasses import replace

import pytest

from mmfit.config.run_length import mixed_last_batch, with_run_length
from mmfit.core.job import DataFacts, LoadedConfig

FACTS = DataFacts(((640, 480), (480, 640)), 10, '', images=1000)


def detector(batch, drop_last=False, sampler='DefaultSampler', **more):
    loader = dict(
        batch_size=batch,
        sampler=dict(type=sampler),
        batch_sampler=dict(type='AspectRatioBatchSampler', drop_last=drop_last),
        dataset=dict(type='RepeatDataset', times=3, dataset=dict(type='CocoDataset')),
    )
    optimizer = dict(optimizer=dict(type='SGD', lr=0.1))
    tree = dict(train_dataloader=loader, optim_wrapper=optimizer, **more)
    return LoadedConfig(tree, 'mmdet', 'mmengine')


def legacy(**more):
    data = dict(samples_per_gpu=2, train=dict(type='CocoDataset'))
    return LoadedConfig(dict(data=data, optimizer=dict(type='SGD'), **more), 'mmdet', 'mmcv1')


@pytest.mark.parametrize(
    'config, samples',
    [
        (detector(2, train_cfg=dict(max_epochs=12)), 36_000),
        (detector(2, train_cfg=dict(type='IterBasedTrainLoop', max_iters=500)), 4_000),
        (legacy(runner=dict(type='EpochBasedRunner', max_epochs=12)), 12_000),
        (legacy(runner=dict(type='IterBasedRunner', max_iters=100)), 800),
        (legacy(total_epochs=100), 100_000),
    ],
)
def test_samples_are_counted_over_all_ranks_and_rounded_up(config, samples):
    assert samples <= with_run_length(FACTS, config, gpus=4).run_samples < 2 * samples


def test_an_unknown_length_stays_unknown():
    by_epoch = detector(2, train_cfg=dict(max_epochs=12))
    assert with_run_length(replace(FACTS, images=None), by_epoch, 1).run_samples is None
    assert with_run_length(FACTS, detector(2), 1).run_samples is None


def test_uncounted_images_may_leave_a_full_mixed_batch():
    assert mixed_last_batch(FACTS, detector(4), 1) == 4
    assert mixed_last_batch(FACTS, detector(4, drop_last=True), 1) == 4
    never = detector(1), detector(2, drop_last=True), detector(4, sampler='InfiniteSampler')
    assert [mixed_last_batch(FACTS, config, 1) for config in (*never, legacy())] == [0] * 4


@pytest.mark.in_stack('mmengine')
def test_the_last_batch_is_the_one_that_the_real_sampler_can_make():
    from mmdet.datasets.samplers import AspectRatioBatchSampler
    from mmengine.dataset import DefaultSampler

    class Images(list):
        def get_data_info(self, index):
            return dict(width=1 + self[index], height=2 - self[index])

    def largest_mixed(images, batch, gpus, drop_last):
        sampler, largest = DefaultSampler(images, seed=0), 0
        sampler.world_size, sampler.num_samples = gpus, -(-len(images) // gpus)
        sampler.total_size = sampler.num_samples * gpus
        for sampler.epoch in range(1 if gpus == 1 else 60):
            for members in AspectRatioBatchSampler(sampler, batch, drop_last):
                if len({images[index] for index in members}) == 2:
                    largest = max(largest, len(members))
        return largest

    cases = itertools.product((12, 13, 14, 15), (0, 12, 13, 15), (1, 2, 3, 4), (1, 2), (0, 1))
    for wide, tall, batch, gpus, drop_last in cases:
        facts = replace(FACTS, wide_and_tall=(wide, tall))
        real = largest_mixed(Images([1] * wide + [0] * tall), batch, gpus, drop_last)
        found = mixed_last_batch(facts, detector(batch, drop_last), gpus)
        assert found == real, (wide, tall, batch, gpus, drop_last)
