"""The `time_samples` question: how long the real dataset takes to make a training sample."""

from __future__ import annotations

import socket
import time
import warnings
from statistics import mean
from typing import Sequence
from unittest import mock

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import lookup
from mmfit.runtime.batches.frameworks import phase_data
from mmfit.runtime.batches.real.datasets import sandbox
from mmfit.runtime.batches.real.extremes import spread
from mmfit.runtime.batches.real.loaders import build_dataset
from mmfit.runtime.batches.real.places import places_of
from mmfit.worker.framework import activate
from mmfit.worker.steps.building import quiet_logs
from mmfit.worker.steps.failures import NO_DOWNLOADS, explained

_SAMPLES, _MOST_SECONDS = 12, 3.0


def time_samples(config: LoadedConfig, imports: Sequence[str]) -> list[dict[str, float]]:
    """The mean seconds, after one sample that pays for imports."""
    with explained('time the training data'), quiet_logs(), warnings.catch_warnings():
        warnings.simplefilter('ignore')
        activate(config, imports)
        dialect = dialect_for(config)
        description = lookup(config.tree, *dialect.dataset_root('train'))
        data = phase_data(config.tree['model'], dialect.package, 'train', 1)
        offline = mock.patch.object(socket, 'getaddrinfo', side_effect=OSError(NO_DOWNLOADS))
        with sandbox(places_of(description), data), offline:
            dataset = build_dataset(description, data)
            dataset[0]
            seconds: list[float] = []
            for index in spread(len(dataset), _SAMPLES):
                start = time.perf_counter()
                dataset[index]
                seconds.append(time.perf_counter() - start)
                if sum(seconds) > _MOST_SECONDS:
                    break
    return [{'seconds': mean(seconds)}]
