"""mmfit's estimate of a job, in the form that the simulated card can judge."""

from dataclasses import replace
from unittest import mock

from mmfit.api import load_job
from mmfit.arguments import make_target, make_workload
from mmfit.data.survey import worst_sizes
from mmfit.estimation.context import least_outside_allocator

from .datasets import file_sizes

_CARDS = {(7, 5): 't4', (8, 6): 'rtx3090', (8, 0): 'a100-40gb'}


def without_cudnn():
    """Taking the workspace off the finished figure would be wrong: the peak moves without it."""
    return mock.patch('mmfit.estimation.schedule.cudnn_workspace', lambda *call: 0)


def estimator_for(workers, job, torch):
    """The job's config, and an estimator for its card, ranks and data."""
    target = make_target(_CARDS[tuple(job.capability)], gpus=job.ranks, torch=torch)
    workload = make_workload('all:{}x{}'.format(*job.image_size), job.objects, ())
    config, estimator = load_job(workers, job.config, job.options, target, workload)
    if job.feed == 'ordinary':  # as a survey of the generated files would
        given = estimator.data
        estimator.data = lambda config, phase, *more: replace(
            given(config, phase, *more),
            image_sizes=worst_sizes(file_sizes(job, config.package, phase)),
        )
    return config, estimator


def estimate_without_cudnn(workers, job, torch):
    config, estimator = estimator_for(workers, job, torch)
    with without_cudnn():
        return estimator.estimate(config)


def outside_allocator_mib(estimate):
    """What a real card holds and the simulated one does not."""
    return estimate.train.overheads['context'] + estimate.train.overheads['nccl']


def least_allocator_mib(estimate):
    """`least`, as the size of a simulated card."""
    distributed = bool(estimate.train.overheads['nccl'])
    least = max(phase.least_mib for phase in estimate.phases.values())
    return least - least_outside_allocator(estimate.target, distributed)


def allocator_mib(estimate, margin=True):
    """`required`, as the size of a simulated card."""
    return max(
        phase.required_mib
        - sum(phase.overheads[name] for name in ('context', 'nccl'))
        - (0 if margin else phase.overheads['margin'])
        for phase in filter(None, (estimate.train, estimate.val))
    )
