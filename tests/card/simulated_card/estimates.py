"""mmfit's estimate of a job, in the form that the simulated card can judge."""

from contextlib import nullcontext
from unittest import mock

import mmfit

_CARDS = {(7, 5): 't4', (8, 6): 'rtx3090', (8, 0): 'a100-40gb'}


def estimate_without_cudnn(workers, job, torch):
    """Taking the workspace off the finished figure would be wrong: the peak moves without it."""
    no_workspace = mock.patch('mmfit.estimation.schedule.cudnn_workspace', lambda *call: 0)
    warm_workers = mock.patch('mmfit.stacks.Workers', lambda *_, **__: nullcontext(workers))
    with no_workspace, warm_workers:
        return mmfit.estimate(
            job.config,
            gpu=_CARDS[tuple(job.capability)],
            gpus=job.ranks,
            torch=torch,
            cfg_options=job.options,
            image_size=tuple(job.image_size),
            objects=job.objects,
        )
