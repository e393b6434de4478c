"""Choose between synthetic samples and real ones."""

from __future__ import annotations

import os
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any, Iterator

from mmfit.config import Dialect, dialect_for
from mmfit.config.pipelines import routes, switch_pipelines
from mmfit.core.errors import MMFitError, ModelError
from mmfit.core.job import PHASE_NAMES, DataFacts, Generation, LoadedConfig, Phase
from mmfit.core.tree import Edit, apply_edits, lookup
from mmfit.runtime.batches.assembly import WorstBatch, synthetic_batches
from mmfit.runtime.batches.datasets import NoSyntheticSamples, forget_synthetic
from mmfit.runtime.batches.frameworks import PhaseData, phase_data
from mmfit.runtime.batches.own_data import doubts_of_synthetic, find_obstacle, has_own_code
from mmfit.runtime.batches.random_draws import Progress
from mmfit.runtime.batches.real.batching import real_batches
from mmfit.runtime.batches.real.datasets import RealData, forget_surveys, sandbox
from mmfit.runtime.batches.real.gaps import find_gap, known_facts, without_recalled
from mmfit.runtime.batches.real.places import places_of
from mmfit.runtime.batches.real.supplement import supplemented

_LONGEST_MESSAGE = 400
_RUNTIME = os.path.dirname(os.path.dirname(__file__))


class _Unusable(ModelError):
    """The real dataset gives no samples here."""


def worst_batches(
    cfg: Any,
    package: str,
    generation: Generation,
    phase: Phase,
    facts: DataFacts,
    batch_size: int,
    progress: Progress | None = None,
    last_batch: int = 0,
    lucky: bool = False,
    model_error: ModelError | None = None,
    typical: bool = False,
) -> list[WorstBatch]:
    """The worst batch of a phase; several where none is worst in every respect.

    With a size for `last_batch`, one that mixes wide and tall images follows, if it is larger.
    A `lucky` run meets each of the files and draws, but never two that pad or crowd each other,
    and a file with more than the usual objects is its mildest in shape. With `typical` as well,
    the batch is an ordinary one.

    `progress` is called before each transform and at each random draw. To end the search it must
    raise something other than an `Exception`, which would count as a fault of the transform.

    `model_error` is how the model failed on synthetic samples. It is raised again unless real ones
    could differ.
    """
    dialect = dialect_for(LoadedConfig({key: cfg[key] for key in cfg}, package, generation))
    model = dialect.tree.get('model') or {}
    data = phase_data(model, dialect.package, phase, 1 if lucky and not typical else facts.objects)
    data = replace(data, lucky=lucky, typical=typical)
    request = _Request(dialect, data, facts, batch_size, progress, last_batch)
    return request.after_model_error(model_error) if model_error else request.batches()


def forget_datasets() -> None:
    """Free the remembered samples, in a process that will not ask again."""
    forget_synthetic()
    forget_surveys()


class _Request:
    def __init__(
        self,
        dialect: Dialect,
        data: PhaseData,
        facts: DataFacts,
        size: int,
        progress: Progress | None,
        last_batch: int,
    ) -> None:
        self.dialect, self.data, self.facts = dialect, data, facts
        self.size, self.progress, self.last_batch = size, progress, last_batch
        self.root = dialect.dataset_root(data.phase)
        self.dataset = lookup(dialect.tree, *self.root)
        with data.scope():
            self.obstacle = find_obstacle(self.dataset, data, facts)
        self._files: tuple[tuple[str, ...], str] | None = None

    def batches(self) -> list[WorstBatch]:
        obstacle, unusable = self.obstacle, None
        if self.facts.is_surveyed:
            return self._real('the worst batch did')
        # Sizes that the user gives can be applied only to synthetic samples.
        if obstacle and (obstacle.is_total or obstacle.guess or not self.facts.size_is_given):
            try:
                return self._real(obstacle.why)
            except _Unusable as error:
                unusable = error
            if obstacle.is_total:
                raise self._needed(obstacle.why, unusable) from unusable
        try:
            found = self._synthetic(self.data)
        except NoSyntheticSamples as failure:
            why = obstacle.why if obstacle else 'the pipeline fails on synthetic ones'
            try:
                return self._real(why)
            except _Unusable as error:
                unusable = error
            found = self._with_plain_loaders(failure, unusable)
        guesses = doubts_of_synthetic(obstacle, self.facts)
        warnings = (unusable.cause,) if unusable and self._files else ()
        return [
            replace(it, unfollowed=guesses, warnings=(*warnings, *it.warnings), files=self._files)
            for it in found
        ]

    def after_model_error(self, error: ModelError) -> list[WorstBatch]:
        with self.data.scope():
            if not (self.obstacle or has_own_code(self.dataset, self.data)):
                raise error
        try:
            return self._real('the model fails on synthetic ones')
        except _Unusable as unusable:
            if not self.obstacle:
                raise error from None
            cause = (
                f'{error.cause.rstrip(".")}. That was on synthetic samples, and if they are the '
                f'cause the dataset is needed, as {self.obstacle.why}. {unusable.cause}'
            )
            is_explained = 'a bug' not in error.remedy
            remedy = unusable.remedy + f'\n{error.remedy}' * is_explained
            raise ModelError(cause, remedy) from error

    def _synthetic(self, data: PhaseData, facts: DataFacts | None = None) -> list[WorstBatch]:
        try:
            return synthetic_batches(
                self.dialect, data, facts or self.facts, self.size, self.progress, self.last_batch
            )
        except Exception as error:
            if not self.obstacle or isinstance(error, MMFitError):
                raise
            raise NoSyntheticSamples(f'Synthetic samples failed: {_describe(error)}') from error

    def _with_plain_loaders(self, failure: ModelError, unusable: _Unusable) -> list[WorstBatch]:
        """A loader of the user's own may want files that mmfit cannot make."""
        if self.obstacle:
            with suppress(NoSyntheticSamples):
                return self._synthetic(replace(self.data, plain_loaders=True))
        needed = self._needed('synthetic samples cannot stand for it', unusable)
        cause = f'{failure.cause.rstrip(".")}. {needed.cause}'
        raise ModelError(cause, needed.remedy) from failure

    def _real(self, why: str) -> list[WorstBatch]:
        data, name = self.data, PHASE_NAMES[self.data.phase]
        if not self.facts.may_build:
            raise _Unusable(
                'mmfit builds no dataset for a config from a log.',
                'Pass the config file itself to `mmfit estimate` or `mmfit fit`.',
            )
        places = places_of(self.dataset)
        # Building a dataset whose files are absent could start a download.
        may_need_no_files = not places.named and self.obstacle is not None
        if not (places.found or may_need_no_files):
            raise _Unusable(
                f'{places.named[0] if places.named else "It"} is not on disk.',
                'Run mmfit from the folder that you train in, with the data there. A few of its '
                'largest items are enough.',
            )
        real = RealData(places, data, self.progress)
        self._files = (places.found, real.stamp) if places.found else None
        grouped = data.phase == 'train' and data.task.groups_by_aspect
        grouped = grouped and self.dialect.groups_by_aspect()
        facts = without_recalled(self.facts)
        batches: list[WorstBatch] = []
        known, gap, is_complete = facts, '', True
        with sandbox(places, data):
            for description in self._stages():
                try:
                    survey = real.survey(description, grouped)
                except Exception as error:
                    raise _Unusable(
                        f'The {name} dataset could not be read: {_describe(error)}',
                        'Check that it loads from this folder, with the packages that it needs '
                        'and with its module in custom_imports or --import.',
                    ) from error
                if not batches:  # later stages read the same files
                    known = known_facts(survey, facts, data)
                is_complete = is_complete and survey.is_complete
                gap = gap or find_gap(survey, known, data)
                batches += real_batches(
                    survey, why, self.dialect, data, facts, self.size, self.last_batch
                )
        if not data.lucky and (gap or not is_complete):
            batches = supplemented(batches, gap, known, self.obstacle, data, self._synthetic)
        return [replace(batch, files=self._files) for batch in batches]

    def _stages(self) -> Iterator[Any]:
        """The dataset's config, and again with each pipeline that a hook switches to."""
        tree = self.dialect.tree
        outermost = {it.pipelines[-1] for it in routes(tree, self.root) if it.pipelines}
        late = switch_pipelines(tree) if self.data.phase == 'train' else ()
        for switch in (None, *late):
            pipelines = ((path, lookup(tree, *(switch or path))) for path in outermost)
            edits = [Edit(path, self.data.batched(steps, self.size)) for path, steps in pipelines]
            yield lookup(apply_edits(tree, edits), *self.root)

    def _needed(self, why: str, unusable: _Unusable) -> ModelError:
        name = PHASE_NAMES[self.data.phase]
        return ModelError(
            f'The {name} dataset is needed, as {why}. {unusable.cause}', unusable.remedy
        )


def _describe(error: BaseException) -> str:
    message = ' '.join(str(error).split())[:_LONGEST_MESSAGE].rstrip('.')
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((it for it in frames[::-1] if not it.filename.startswith(_RUNTIME)), frames[-1])
    place = f'{os.path.basename(frame.filename)}, line {frame.lineno}'
    return f'{type(error).__name__}: {message} ({place}).'
