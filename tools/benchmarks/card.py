"""Judge estimates and fitted configs on the simulated card of tests/support/card."""

from __future__ import annotations

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from card_jobs import CardCase

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.results import FitOptions
from mmfit.planner.fit import fit_config
from mmfit.stacks import Workers
from tests.support.card import estimates
from tests.support.card.jobs import JobFailed, Outcome, Trainer

_SIZE_STEP = 1.01
_MOST_SIZES = 50


class Judge(ExitStack):
    """What the card did is kept in `folder`, so a changed estimate is judged without training.

    Delete the folder after a change to the card or to a job.
    """

    def __init__(self, workers: Workers, folder: Path) -> None:
        super().__init__()
        self._workers, self._folder = workers, folder
        self._trainers: dict[str, tuple[Trainer, str]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def measure(self, case: CardCase) -> dict[str, Any]:
        try:
            with estimates.without_cudnn():
                return self._fit(case) if case.group == 'fitted' else self._compare(case)
        except MMFitError as error:
            return {'error': f'mmfit: {error.cause}'}
        except JobFailed as error:
            return {'error': f'the job: {str(error).strip().splitlines()[-1]}'}

    def _compare(self, case: CardCase) -> dict[str, Any]:
        trainer, torch = self._trainer(case.python)
        config, estimator = estimates.estimator_for(self._workers, case.job, torch)
        estimate = estimator.estimate(config)
        required = estimates.allocator_mib(estimate)
        if case.python == sys.executable:
            history = self._file(case, '.history')
            record = {**self._train(case, history), 'runs': trainer.replay(history, [required])[0]}
        else:  # torch 1.13 keeps no history, and 2.1 asks the real driver why it ran out
            outcome = trainer.run(replace(case.job, mib=required))
            record = {**_peaks(outcome), 'runs': not outcome.out_of_memory}
        return {
            **record,
            'package': config.package,
            'allocated_mib': estimate.train.allocated_mib,
            'val_mib': estimate.val and estimate.val.allocated_mib,
            'replayed_mib': estimates.allocator_mib(estimate, margin=False),
            'required_mib': required,
            'least_mib': estimates.least_allocator_mib(estimate),
        }

    def _train(self, case: CardCase, history: Path) -> dict[str, Any]:
        kept = self._file(case, '.json')
        if not kept.exists():
            trainer, _ = self._trainer(case.python)
            outcome = trainer.run(replace(case.job, history=history))
            peak = max(outcome.start_mib, outcome.train_mib, outcome.val_mib)
            sizes = [round(peak * _SIZE_STEP**step) for step in range(_MOST_SIZES)]
            sizes = [size for size in sizes if size < outcome.reserved_mib]
            if len(sizes) < _MOST_SIZES:
                sizes.append(int(outcome.reserved_mib))
            record = {
                **_peaks(outcome),
                'card_enough_mib': trainer.enough(history, sizes) or int(outcome.reserved_mib),
            }
            kept.write_text(json.dumps(record))
        return json.loads(kept.read_text())

    def _fit(self, case: CardCase) -> dict[str, Any]:
        trainer, torch = self._trainer(case.python)
        config, estimator = estimates.estimator_for(self._workers, case.job, torch)
        before = estimator.estimate(config)
        size = estimates.allocator_mib(before) // 2
        whole = size + estimates.outside_allocator_mib(before)
        card = replace(estimator.target.card, memory_mib=whole, key='')
        estimator.target = replace(estimator.target, card=card)
        child = self._file(case, '.py')
        # A recipe for one GPU: accumulating for eight would only make the runs longer.
        options = FitOptions(base_batch=dialect_for(config).settings().train_batch)
        result = fit_config(config, estimator, options, output=child, force=True)
        record = {'levers': [change.lever for change in result.changes], 'card_mib': size}
        if result.usable:
            # The first validation comes after an update, and in the middle of the next.
            steps = dialect_for(result.fitted).settings().accumulation + 1
            job = replace(case.job, config=child, options={}, iterations=steps)
            self._file(case, '.json').unlink(missing_ok=True)  # it may be another child's
            record.update(self._compare(replace(case, job=job)))
            record['child_runs'] = not trainer.run(replace(job, mib=size)).out_of_memory
        return record

    def _file(self, case: CardCase, suffix: str) -> Path:
        return self._folder / (case.name.replace('/', '-').replace('.', '_') + suffix)

    def _trainer(self, python: str) -> tuple[Trainer, str]:
        """And the version of its torch."""
        if python not in self._trainers:
            self._trainers[python] = (
                self.enter_context(Trainer(self._workers, python)),
                torch_version(python),
            )
        return self._trainers[python]


def _peaks(outcome: Outcome) -> dict[str, float]:
    return {
        'iterations': outcome.iterations,
        'card_start_mib': outcome.start_mib,
        'card_train_mib': outcome.train_mib,
        'card_val_mib': outcome.val_mib,
    }


def torch_version(python: str) -> str:
    script = 'from importlib.metadata import version; print(version("torch"))'
    return '.'.join(subprocess.check_output([python, '-c', script], text=True).split('.')[:2])
