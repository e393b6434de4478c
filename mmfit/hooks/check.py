"""Rank 0's work before the first iteration: estimate, measure, and fit what does not fit."""

from __future__ import annotations

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmfit.config import dialect_for
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.step_keys import unmodelled_features
from mmfit.core.job import Card, LoadedConfig, Phase
from mmfit.core.results import Estimate, FitOptions, FitResult, PhaseEstimate
from mmfit.core.units import format_mib
from mmfit.estimation.estimator import Estimator
from mmfit.hooks import ranks, source
from mmfit.hooks.device import CudaMemory
from mmfit.hooks.live_edits import Plan
from mmfit.hooks.measure import Measurement, measure_config
from mmfit.hooks.options import HookOptions
from mmfit.hooks.run import Room, Run, attempt
from mmfit.hooks.state import StateLostError, kept_rng
from mmfit.hooks.verdict import Verdict
from mmfit.hooks.watcher import NEARLY_FULL, PHASE_NAMES
from mmfit.levers import RESULT_CHANGING
from mmfit.stacks import Workers

# A checkpoint restores iteration counts and rates over whatever these levers would write.
_UNDONE_BY_RESUME = frozenset({'batch', 'accumulate', 'lr', 'freeze'})


def examine(
    run: Run,
    options: HookOptions,
    room: Room,
    memory: CudaMemory | None,
    log: Any,
    not_live: frozenset[str] | None,
) -> Verdict:
    """`not_live` holds the levers that the run cannot take now; None asks for no live plan."""
    with kept_rng(), Workers(install=False) as workers:
        try:
            return _Examination(run, options, room, workers, log).verdict(memory, not_live)
        except StateLostError as error:
            return Verdict(error.cause, error.remedy, broken=True)


class _Examination:
    def __init__(
        self, run: Run, options: HookOptions, room: Room, workers: Workers, log: Any
    ) -> None:
        self._run, self._options, self._room = run, options, room
        self._workers, self._log = workers, log
        self._config = source.running_config(workers, run)
        self._workload = source.with_fork_modules(options.workload, self._config, run)
        self._target = room.target(ranks.world_size())

    def verdict(self, memory: CudaMemory | None, not_live: frozenset[str] | None) -> Verdict:
        self._log.info('mmfit: checking that this run fits.')
        attempt(self._log, "read the config's header", self._compare_gpu_count)
        estimate = attempt(self._log, 'estimate this run', self._estimate)
        trial = self._trial(memory) if memory and self._room.capacity_mib else {}
        verdict = self._describe(estimate)
        reasons = self._reasons(estimate, trial)
        if not reasons:
            self._report_fit(estimate, trial)
            return verdict
        short = next((phase for phase, found in trial.items() if found.out_of_memory), None)
        verdict = replace(verdict, misfit=f'mmfit: this run does not fit: {"; ".join(reasons)}.')
        plans = estimate is not None and self._options.on_misfit != 'warn' and verdict.card_mib
        if plans and not_live is not None:
            result = self._fit_live(verdict, short, not_live)
            if result is not None:
                return self._with_plan(verdict, result)
        doubt = self._doubt(estimate, trial)
        if doubt or not plans:
            remedy = f'{doubt} {self._by_hand(verdict, short)}'.lstrip()
            return replace(verdict, doubtful=bool(doubt), remedy=remedy)
        options = FitOptions(forbidden=self._options.forbidden)
        result = self._fit(self._config, verdict, short, options)
        if result is None:
            return replace(verdict, remedy=self._by_hand(verdict, short, tried=True))
        return replace(verdict, remedy=_offer(result, live_failed=not_live is not None))

    def _compare_gpu_count(self) -> None:
        path, gpus = source.fitted_gpus(self._config, self._run) or (None, self._target.gpus)
        if gpus != self._target.gpus:
            self._log.warning(
                f'mmfit: {path} was fitted for a world size of {gpus}, and this run has '
                f'{self._target.gpus}. Its total batch and schedule are not those of the recipe. '
                f'Fit it again with --gpus {self._target.gpus}.'
            )

    def _estimate(self) -> Estimate:
        estimate = Estimator(self._workers, self._target, self._workload).estimate(self._config)
        for warning in estimate.warnings:
            self._log.warning(f'mmfit: {warning}')
        return estimate if self._run.validates else replace(estimate, val=None)

    def _trial(self, memory: CudaMemory) -> dict[Phase, Measurement]:
        if not self._run.measurable:
            return {}
        try:
            surplus = memory.capacity() - (self._room.capacity_mib or 0)
            return measure_config(
                self._config,
                self._workload,
                self._run.steps,
                memory,
                validates=self._run.validates,
                withhold_mib=max(surplus, 0) + self._run.still_to_come_mib,
            )
        except StateLostError:
            raise
        except Exception as error:
            self._log.warning(f'mmfit could not run the worst batch: {error!r}', exc_info=True)
            return {}

    def _describe(self, estimate: Estimate | None) -> Verdict:
        phases = _phases(estimate)
        return Verdict(
            predicted={phase: each.allocated_mib for phase, each in phases.items()},
            required={phase: each.required_mib for phase, each in phases.items()},
            card_mib=self._target.card.memory_mib if self._target.card else None,
            config=source.file_for_commands(self._config, self._run),
            workload=self._workload,
            gpus=self._target.gpus,
        )

    def _reasons(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> list[str]:
        """A measurement outranks the estimate."""
        where = f'rank {self._room.rank} has' if self._target.gpus > 1 else 'there is'
        reasons = [
            f'the worst {PHASE_NAMES[phase]} batch ran out of memory, where {where} '
            f'{format_mib(self._room.capacity_mib or 0)} free for tensors'
            for phase, found in trial.items()
            if found.out_of_memory
        ]
        card, host_mib = self._target.card, self._target.host_memory_mib
        for phase, each in _phases(estimate).items():
            if card and phase not in trial and each.required_mib > card.memory_mib:
                need, room = _apart(each.required_mib, card.memory_mib)
                reasons.append(f'{PHASE_NAMES[phase]} needs {need}, and {where} {room}')
        if estimate and host_mib and estimate.host.required_mib > host_mib:
            need, room = _apart(estimate.host.required_mib, host_mib)
            reasons.append(f'it needs {need} of host RAM, and the limit is {room}')
        return reasons

    def _doubt(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> str:
        """Why a shortage of GPU memory is too uncertain to stop the run for, or ''."""
        if estimate and 'host' in estimate.overflows:
            return ''
        if unmodelled_features(self._config):
            return 'Training goes on, since it uses features that the check does not follow.'
        if self._room.capacity_mib and not trial:
            return 'Training goes on, since no measurement bears the estimate out.'
        return ''

    def _report_fit(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> None:
        card, capacity = self._target.card, self._room.capacity_mib or 0
        for phase, found in trial.items():
            name, figure = PHASE_NAMES[phase], format_mib(found.allocated_mib)
            line = f'mmfit: the worst {name} batch took {figure} of {format_mib(capacity)} free.'
            predicted = _phases(estimate).get(phase)
            if card and predicted and predicted.required_mib > card.memory_mib:
                self._log.warning(
                    f'{line} The estimate is {format_mib(predicted.required_mib)}: a trained model '
                    'keeps more boxes and masks than this one did, so it may still run out.'
                )
            elif found.allocated_mib >= NEARLY_FULL * capacity:
                self._log.warning(f'{line} That leaves little room for fragmentation.')
            else:
                self._log.info(line)
        for phase, each in _phases(estimate).items():
            if phase not in trial:
                room = f'of {format_mib(card.memory_mib)}' if card else 'on a GPU'
                need = format_mib(each.required_mib)
                self._log.info(f'mmfit: {PHASE_NAMES[phase]} needs an estimated {need} {room}.')
        if estimate is None and not trial:
            self._log.warning('mmfit: this run was not checked. Its memory is still watched.')

    def _fit_live(
        self, verdict: Verdict, short: Phase | None, not_live: frozenset[str]
    ) -> FitResult | None:
        # The run as launched is the recipe: what it learns must not depend on the card it got.
        config, gpus = self._config, self._target.gpus
        settings = dialect_for(config).settings()
        per_iteration = settings.train_batch * gpus
        total = per_iteration * settings.accumulation
        recipe = find_recipe(config, gpus, total)
        if (recipe.iteration_batch, recipe.lr_batch) != (per_iteration, total):
            config = self._workers.adopt(config.tree)  # rid of an earlier fit's header
        changing = RESULT_CHANGING - self._options.allowed
        forbidden = not_live | changing | self._options.forbidden | {'lr'}
        return self._fit(config, verdict, short, FitOptions(base_batch=total, forbidden=forbidden))

    def _fit(
        self, config: LoadedConfig, verdict: Verdict, short: Phase | None, options: FitOptions
    ) -> FitResult | None:
        """The result, if a config that fits was written."""
        mib, forced = verdict.aim(short)
        forbidden = options.forbidden | (_UNDONE_BY_RESUME if self._run.resumes else frozenset())
        if forced & forbidden or self._target.card is None or mib is None:
            return None
        card = self._target.card
        if mib != card.memory_mib:
            card = Card(format_mib(mib), mib, card.capability)
        estimator = Estimator(self._workers, replace(self._target, card=card), self._workload)
        options = replace(options, forced=forced, forbidden=forbidden)

        def fit() -> FitResult:
            from mmfit.planner.fit import fit_config

            return fit_config(config, estimator, options, output=self._free_path())

        result = attempt(self._log, 'fit the config', fit)
        return result if result and result.fits and result.changes and result.output else None

    def _free_path(self) -> Path:
        """In a folder of its own: a run dumps its config over the work dir's file of that name."""
        folder = self._run.work_dir / 'mmfit'
        folder.mkdir(parents=True, exist_ok=True)
        name = self._config.path or Path('config.py')
        numbers = itertools.chain([''], map(str, itertools.count(2)))
        paths = (folder / f'{name.stem}_fit{number}{name.suffix}' for number in numbers)
        return next(path for path in paths if not path.exists())

    def _with_plan(self, verdict: Verdict, result: FitResult) -> Verdict:
        lines = [f'{verdict.misfit} Training goes on as {result.output}:', *_lines(result)]
        self._log.warning('\n  '.join(lines))
        after = result.after if self._run.validates else replace(result.after, val=None)
        return replace(
            self._describe(after),
            misfit=verdict.misfit,
            remedy=f'Train {result.output} instead.',
            config=result.output,
            plan=Plan.between(
                self._config.tree, result.fitted.tree, verdict.gpus, str(result.output)
            ),
        )

    def _by_hand(self, verdict: Verdict, short: Phase | None, tried: bool = False) -> str:
        host_mib = self._target.host_memory_mib
        command = verdict.command(short) + (f' --host-memory {host_mib}MiB' if host_mib else '')
        if not tried:
            return f'To write a config that fits: {command}'
        resumed = ' without changing the batch, which resuming would undo' * self._run.resumes
        return f'No config that fits was found{resumed}. To see how close it comes: {command}'


def _phases(estimate: Estimate | None) -> dict[Phase, PhaseEstimate]:
    if estimate is None:
        return {}
    return {'train': estimate.train, **({'val': estimate.val} if estimate.val else {})}


def _apart(need: int, room: int) -> tuple[str, str]:
    rounded = format_mib(need), format_mib(room)
    return (f'{need} MiB', f'{room} MiB') if rounded[0] == rounded[1] else rounded


def _lines(result: FitResult) -> list[str]:
    changes = [
        f'{change.lever}{" (changes results)" * change.changes_results}: {change.why}'
        for change in result.changes
    ]
    return [*changes, *result.warnings]


def _offer(result: FitResult, live_failed: bool) -> str:
    why = 'The levers that this live run allows are not enough. ' * live_failed
    return '\n  '.join([f'{why}A config that fits was written to {result.output}', *_lines(result)])
