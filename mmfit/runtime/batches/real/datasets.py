"""Survey a real dataset once, however many batch sizes are asked for."""

from __future__ import annotations

import os
import tempfile
from contextlib import contextmanager
from typing import Any, Iterator

from mmfit.data.surveyed import file_states, stamp_of
from mmfit.runtime.batches.frameworks import PhaseData
from mmfit.runtime.batches.random_draws import Progress, steered_random
from mmfit.runtime.batches.real.extremes import image_sizes, ranking
from mmfit.runtime.batches.real.loaders import build_dataset
from mmfit.runtime.batches.real.places import Places
from mmfit.runtime.batches.real.read_only import read_only
from mmfit.runtime.batches.real.survey import Survey

REMEMBERED = 4

_remembered: dict[str, Survey | Exception] = {}


@contextmanager
def sandbox(places: Places, data: PhaseData) -> Iterator[None]:
    """Leaves the files and the random generators as they were."""
    with tempfile.TemporaryDirectory(prefix='mmfit-') as scratch:  # noqa: SIM117
        with data.scope(), steered_random(()), read_only(places.folders, scratch):
            yield


class RealData:
    """The files of one phase, as they are now."""

    def __init__(self, places: Places, data: PhaseData, progress: Progress | None) -> None:
        self.places, self.data = places, data
        self._progress = progress or (lambda work: None)
        self._progress('Listing the dataset')
        states = file_states(places.found)
        self._files = {os.path.normpath(path): state for path, state in states.items()}
        self.stamp = stamp_of(states)

    def survey(self, description: Any, grouped: bool) -> Survey:
        """Raises what the dataset raises, also when it is asked again."""
        data = self.data
        key = repr((description, data.package.name, data.phase, grouped, self.stamp))
        found = _remembered.pop(key, None)
        if found is None:
            try:
                found = self._survey(description, grouped)
            except Exception as error:
                found = error
        _remembered[key] = found
        if len(_remembered) > REMEMBERED:
            del _remembered[next(iter(_remembered))]
        if isinstance(found, Exception):
            raise found
        return found

    def _survey(self, description: Any, grouped: bool) -> Survey:
        self._progress('Building the dataset')
        dataset = build_dataset(description, self.data)
        if not len(dataset):
            raise ValueError('it has no items')
        survey = Survey(dataset, grouped, ranking(dataset, self._files, self._progress))
        survey.run(self.data.phase == 'train', self._progress)
        if not (survey.ranking.is_whole or survey.saw_every_item):
            survey.on_disk = image_sizes(self._files, self._progress)
        return survey


def forget_surveys() -> None:
    _remembered.clear()
