"""mmfit's estimate of a job, in the form that the simulated card can judge."""

from unittest import mock

from mmfit.api import load_job
from mmfit.arguments import make_target, make_workload

_CARDS = {(7, 5): 't4', (8, 6): 'rtx3090', (8, 0): 'a100-40gb'}


def without_cudnn():
    """Taking the workspace off the finished figure would be wrong: the peak moves without it."""
    return mock.patch('mmfit.estimation.schedule.cudnn_workspace', lambda *call: 0)


def estimator_for(workers, job, torch):
    """The job's config, and an estimator for its card, ranks and data."""
    target = make_target(_CARDS[tuple(job.capability)], gpus=job.ranks, torch=torch)
    workload = make_workload(tuple(job.image_size), job.objects, ())
    return load_job(workers, job.config, job.options, target, workload)


def estimate_without_cudnn(workers, job, torch):
    config, estimator = estimator_for(workers, job, torch)
    with without_cudnn():
        return estimator.estimate(config)


def outside_allocator_mib(estimate):
    """What a real card holds and the simulated one does not."""
    return estimate.train.overheads['context'] + estimate.train.overheads['nccl']


def allocator_mib(estimate, margin=True):
    """`required`, as the size of a simulated card."""
    return max(
        phase.required_mib
        - sum(phase.overheads[name] for name in ('context', 'nccl'))
        - (0 if margin else phase.overheads['margin'])
        for phase in filter(None, (estimate.train, estimate.val))
    )
