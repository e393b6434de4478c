"""Rank 0's work before the first iteration: estimate, measure, and fit what does not fit."""

from __future__ import annotations

import functools
import itertools
import logging
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, ContextManager

from mmfit.config import dialect_for
from mmfit.config.header import read_header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.step_keys import unmodelled_features
from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.job import PHASE_NAMES, Card, LoadedConfig, Phase, Target, Workload
from mmfit.core.results import Estimate, FitOptions, FitResult, PhaseEstimate
from mmfit.core.tree import type_name, walk
from mmfit.core.units import format_mib
from mmfit.data import spot_checking
from mmfit.estimation.estimator import Estimator
from mmfit.hooks import ranks
from mmfit.hooks.deadline import Deadline, OutOfTime
from mmfit.hooks.faults import StateLostError, attempt
from mmfit.hooks.live_batch import refusal_of_batch
from mmfit.hooks.memory import Budget, CudaMemory
from mmfit.hooks.options import RESULT_CHANGING, HookOptions
from mmfit.hooks.sandbox import kept_rng
from mmfit.hooks.stored_plan import StoredPlan
from mmfit.hooks.trial import Measurement, measure
from mmfit.hooks.verdict import Run, Verdict
from mmfit.hooks.watcher import NEARLY_FULL
from mmfit.levers.batch import BATCH
from mmfit.levers.catalogue import named
from mmfit.packages import FRAMEWORK_MODULES
from mmfit.planner.fit import fit_config
from mmfit.runtime.steps import steps_for
from mmfit.stacks import Workers

# The train scripts write these from their own arguments, whatever a config says.
_SET_BY_SCRIPTS = frozenset({'launcher', 'gpu_ids', 'device', 'seed', 'auto_resume'})
_OF_ONE_LAUNCH = frozenset({'work_dir', 'resume', 'load_from'})
_KNOWN_PACKAGES = frozenset({'__main__', 'torch', *FRAMEWORK_MODULES})
# Of the time, kept from the estimate: a worker that hangs must not take it all.
_TRIAL_SHARE = 1 / 3


@dataclass
class Check:
    run: Run
    options: HookOptions
    budget: Budget
    memory: CudaMemory | None
    log: logging.Logger
    deadline: Deadline
    checked_before: bool = False

    def verdict(self, not_live: frozenset[str] | None) -> Verdict:
        """`not_live` holds the levers that the run cannot take now; None asks for no live plan."""
        with ExitStack() as stack:
            stack.enter_context(kept_rng())
            stack.enter_context(spot_checking(self._warn))
            self._workers = stack.enter_context(Workers(install=False))
            stack.enter_context(self._workers.interruptible(self.deadline.check))
            self._config = self._running_config()
            self._workload = self._with_fork_modules(self.options.workload)
            gpus = ranks.world_size()
            self._target = self.budget.target(gpus, dialect_for(self._config).is_distributed(gpus))
            try:
                return self._judge(not_live)
            except StateLostError as error:
                return Verdict(error.cause, error.remedy, broken=True)

    def _warn(self, warning: str) -> None:
        self.log.warning(f'mmfit: {warning}')

    def _attempt(self, doing: str, action: Callable[[], Any], otherwise: Any = None) -> Any:
        try:
            return attempt(self.log, doing, action, otherwise)
        except OutOfTime as cut_short:
            self._warn_of_time(doing, str(cut_short))
            return otherwise

    def _warn_of_time(self, doing: str, work: str) -> None:
        self._warn(
            f'time_limit={self.deadline.seconds:g} left too little time to {doing} ({work}). '
            'The next run keeps the finished traces and the image sizes read so far, but reads an '
            'unfinished JSON annotation file from its start. To read the dataset once, outside '
            f'the limit, run this in {Path.cwd()}: {self._describe(None).estimate_command()}'
        )

    def _judge(self, not_live: frozenset[str] | None) -> Verdict:
        self.log.info('mmfit: checking that this run fits.')
        attempt(self.log, "read the config's header", self._compare_gpu_count)
        estimate = self._attempt('estimate this run', self._estimate)
        trial = self._attempt('run the worst batch', self._trial, {})
        verdict = replace(self._describe(estimate), checked=bool(estimate or trial))
        if estimate and not self._is_short_of_host_ram(estimate):
            self._set_host_limit_aside(estimate, verdict)
        reasons = self._reasons(estimate, trial)
        if not reasons:
            self._report_fit(estimate, trial)
            return verdict
        short = next((phase for phase, found in trial.items() if found.out_of_memory), None)
        verdict = replace(verdict, misfit=f'mmfit: this run does not fit: {"; ".join(reasons)}.')
        plans = estimate is not None and self.options.on_misfit != 'warn' and verdict.card_mib
        if plans and not_live is not None:
            result = self._fit_live(verdict, short, not_live)
            if result is not None:
                return self._with_plan(verdict, result)
        doubt = self._doubt(estimate, trial)
        if doubt or not plans or self.deadline.seconds_left <= 0:
            remedy = f'{doubt} {self._by_hand(verdict, short)}'.lstrip()
            return replace(verdict, doubtful=bool(doubt), remedy=remedy)
        options = FitOptions(forbidden=self.options.forbidden)
        result = self._fit(self._config, verdict, short, options)
        if result is None:
            tried = self.deadline.seconds_left > 0
            return replace(verdict, remedy=self._by_hand(verdict, short, tried))
        return replace(verdict, remedy=_offer(result, live_failed=not_live is not None))

    def _running_config(self) -> LoadedConfig:
        """Its file, for a child to inherit, with whatever differs from it as overrides."""
        running = self._workers.adopt(self.run.cfg)
        if self.run.source is None:
            return running
        try:
            with self._sparing_the_trial():
                written = self._workers.load(self.run.source)
        except (MMFitError, OutOfTime):
            return running  # the file has gone, or only loads in this process
        edits = edits_between(written.tree, running.tree)
        overrides = tuple(edit for edit in edits if edit.path[0] not in _SET_BY_SCRIPTS)
        return replace(written.edited(overrides), overrides=overrides, file_tree=written.tree)

    def _with_fork_modules(self, workload: Workload) -> Workload:
        """Add the modules of configured models that the train script imported by itself."""
        configured = {type_name(node) for _, node in walk(self._config.tree.get('model'))}
        kinds = (type(module) for module in self.run.model.modules())
        modules = [
            kind.__module__
            for kind in kinds
            if kind.__name__ in configured
            and kind.__module__.partition('.')[0] not in _KNOWN_PACKAGES
            and getattr(sys.modules.get(kind.__module__), '__file__', None)
        ]
        return replace(workload, imports=tuple(dict.fromkeys([*workload.imports, *modules])))

    def _compare_gpu_count(self) -> None:
        """The nearest fitted config that this run inherits says what it was written for."""
        paths = self._config.files or filter(None, [self.run.source])
        headers = ((path, read_header(path)) for path in paths if path.is_file())
        path, header = next((pair for pair in headers if pair[1]), (None, None))
        if header and header.target.gpus != self._target.gpus:
            self.log.warning(
                f'mmfit: {path} was fitted for a world size of {header.target.gpus}, and this run '
                f'has {self._target.gpus}. Its total batch and schedule are not those of the '
                f'recipe. Fit it again with --gpus {self._target.gpus}.'
            )

    def _estimator(self, target: Target) -> Estimator:
        return Estimator(
            self._workers, target, self._workload, self.deadline.check, tells_time=False
        )

    def _estimate(self) -> Estimate:
        estimator = self._estimator(self._target)
        estimator.data(self._config, 'train')  # the trial needs it too, so it may take all the time
        with self._sparing_the_trial():
            estimate = estimator.estimate(self._config, break_even=False, with_test=False)
        for warning in estimate.warnings:
            self._warn(warning)
        return estimate if self.run.validates else replace(estimate, val=None)

    def _sparing_the_trial(self) -> ContextManager[None]:
        measures = self.budget.capacity_mib and self.run.measurable
        return self.deadline.reserving(_TRIAL_SHARE if measures else 0)

    def _trial(self) -> dict[Phase, Measurement]:
        run, config = self.run, self._config
        if not (self.memory and self.budget.capacity_mib and run.measurable):
            return {}
        settings = dialect_for(config).settings()
        steps = steps_for(config.generation)(run.model, config, settings, run.optimizer)
        surplus = max(self.memory.capacity() - self.budget.capacity_mib, 0)  # to the tightest rank
        withhold = surplus + run.still_to_come_mib
        return measure(
            steps,
            self._workload,
            self.memory,
            run.validates,
            withhold,
            progress=self.deadline.check,
            cut_short=functools.partial(self._warn_of_time, 'run the worst validation batch'),
        )

    def _describe(self, estimate: Estimate | None) -> Verdict:
        phases = _phases(estimate)
        overridden = {edit.path[0] for edit in self._config.overrides} - _OF_ONE_LAUNCH
        own_file = None if overridden else self._config.path  # only where it says everything
        return Verdict(
            predicted={phase: each.allocated_mib for phase, each in phases.items()},
            required={phase: each.required_mib for phase, each in phases.items()},
            card_mib=self._target.card.memory_mib if self._target.card else None,
            config=own_file or self.run.dump or self.run.source,
            workload=self._workload,
            gpus=self._target.gpus,
        )

    def _is_short_of_host_ram(self, estimate: Estimate) -> bool:
        """Beyond doubt. Under --no-validate the estimate holds a loader that is never built."""
        limit = self._target.host_memory_mib
        if not self.run.validates and dialect_for(self._config).settings().val_batch:
            return False
        return limit is not None and estimate.host.least_mib > limit

    def _set_host_limit_aside(self, estimate: Estimate, verdict: Verdict) -> None:
        """A shortage that is in doubt neither stops the run nor shapes a plan."""
        limit = self._target.host_memory_mib
        self._target = replace(self._target, host_memory_mib=None)
        if limit and estimate.host.required_mib > limit:
            need, room = _format_distinctly(estimate.host.required_mib, limit)
            self._warn(
                f'host RAM may run short: the estimate is {need}, and the limit is {room}. '
                'The gap is within what the estimate allows for unmeasured parts and its own '
                f'error. To leave more room: {verdict.command(host_mib=limit)}'
            )

    def _reasons(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> list[str]:
        """A measurement outranks the estimate."""
        where = f'rank {self.budget.rank} has' if self._target.gpus > 1 else 'there is'
        reasons = [
            f'the worst {PHASE_NAMES[phase]} batch ran out of memory, where {where} '
            f'{format_mib(self.budget.capacity_mib or 0)} free for tensors'
            for phase, found in trial.items()
            if found.out_of_memory
        ]
        card, host_mib = self._target.card, self._target.host_memory_mib
        for phase, each in _phases(estimate).items():
            if card and phase not in trial and each.required_mib > card.memory_mib:
                need, room = _format_distinctly(each.required_mib, card.memory_mib)
                reasons.append(f'{PHASE_NAMES[phase]} needs {need}, and {where} {room}')
        if estimate and host_mib and self._is_short_of_host_ram(estimate):
            need, room = _format_distinctly(estimate.host.required_mib, host_mib)
            reasons.append(f'it needs {need} of host RAM, and the limit is {room}')
        return reasons

    def _doubt(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> str:
        """Why a shortage of GPU memory is too uncertain to stop the run for, or ''."""
        if estimate and self._is_short_of_host_ram(estimate):
            return ''
        if unmodelled_features(self._config):
            return 'Training goes on, since it uses features that the check does not follow.'
        if self.budget.capacity_mib and not any(found.out_of_memory for found in trial.values()):
            return 'Training goes on, since no measurement bears the estimate out.'
        return ''

    def _report_fit(self, estimate: Estimate | None, trial: dict[Phase, Measurement]) -> None:
        card, capacity = self._target.card, self.budget.capacity_mib or 0
        for phase, found in trial.items():
            name, figure = PHASE_NAMES[phase], format_mib(found.allocated_mib)
            line = f'mmfit: the worst {name} batch took {figure} of {format_mib(capacity)} free.'
            predicted = _phases(estimate).get(phase)
            if card and predicted and predicted.required_mib > card.memory_mib:
                self.log.warning(
                    f'{line} The estimate is {format_mib(predicted.required_mib)}: a trained model '
                    'keeps more boxes and masks than this one did, so it may still run out.'
                )
            elif found.allocated_mib >= NEARLY_FULL * capacity:
                self.log.warning(f'{line} That leaves little room for fragmentation.')
            else:
                self.log.info(line)
        for phase, each in _phases(estimate).items():
            if phase not in trial:
                room = f'of {format_mib(card.memory_mib)}' if card else 'on a GPU'
                need = format_mib(each.required_mib)
                self.log.info(f'mmfit: {PHASE_NAMES[phase]} needs an estimated {need} {room}.')
        if estimate or trial:
            return
        if self.checked_before:
            self.log.info('mmfit: the check was not repeated, so the first one stands.')
        else:
            self.log.warning('mmfit: this run was not checked. Its memory is still watched.')

    def _fit_live(
        self, verdict: Verdict, short: Phase | None, not_live: frozenset[str]
    ) -> FitResult | None:
        # The run as launched is the recipe: what it learns must not depend on the card it got.
        config, gpus = self._config, self._target.gpus
        settings = dialect_for(config).settings()
        per_iteration = settings.train_batch * gpus
        total = per_iteration * settings.accumulation
        recipe = find_recipe(config, gpus, total)
        as_launched = recipe.loss_shape in (None, (gpus, settings.train_batch))
        if (recipe.iteration_batch, recipe.lr_batch) != (per_iteration, total) or not as_launched:
            config = self._workers.adopt(config.tree)  # rid of an earlier fit's header
        never = named(lambda each: each.alters_updates or each.rules_out_trials)
        changing = RESULT_CHANGING - self.options.allowed
        forbidden = not_live | never | changing | self.options.forbidden
        # Against a card that the user named, `required` is the gate, and `allow` their consent.
        gated = frozenset(() if self.budget.capacity_mib else PHASE_NAMES)
        options = FitOptions(base_batch=total, forbidden=forbidden, ran_short=gated)
        result = self._fit(config, verdict, short, options)
        refusal = refusal_of_batch(result.changes, self.options.allowed, not_live) if result else ''
        if not (result and result.output and refusal):
            return result
        self._warn(f'the live run keeps its batch, as a smaller one {refusal}')
        result.output.unlink()
        options = replace(options, forbidden=forbidden | {BATCH.name})
        return self._fit(config, verdict, short, options)

    def _fit(
        self, config: LoadedConfig, verdict: Verdict, short: Phase | None, options: FitOptions
    ) -> FitResult | None:
        """The result, if a config that fits was written."""
        mib, forced = verdict.aim(short)
        undone = named(lambda lever: lever.undone_by_resume and self.run.resumes)
        forbidden = options.forbidden | undone
        if forced & forbidden or self._target.card is None or mib is None:
            return None
        card = self._target.card
        if mib != card.memory_mib:
            card = Card(format_mib(mib), mib, card.capability)
        estimator = self._estimator(replace(self._target, card=card))
        proved = options.ran_short.union(filter(None, [short]))
        options = replace(options, forced=forced, forbidden=forbidden, ran_short=proved)
        fit = functools.partial(fit_config, config, estimator, options)
        result = self._attempt('fit the config', lambda: fit(output=self._free_path()))
        return result if result and result.changes and result.output else None

    def _free_path(self) -> Path:
        """In a folder of its own: a run dumps its config over the work dir's file of that name."""
        folder = self.run.work_dir / 'mmfit'
        folder.mkdir(parents=True, exist_ok=True)
        name = self._config.path or Path('config.py')
        numbers = itertools.chain([''], map(str, itertools.count(2)))
        paths = (folder / f'{name.stem}_fit{number}{name.suffix}' for number in numbers)
        return next(path for path in paths if not path.exists())

    def _with_plan(self, verdict: Verdict, result: FitResult) -> Verdict:
        lines = [f'{verdict.misfit} Training goes on as {result.output}:', *_change_lines(result)]
        self.log.warning('\n  '.join(lines))
        after = result.after if self.run.validates else replace(result.after, val=None)
        trees = self._config.tree, result.fitted.tree
        return replace(
            self._describe(after),
            checked=True,
            misfit=verdict.misfit,
            remedy=f'Train {result.output} instead.',
            config=result.output,
            plan=StoredPlan.between(*trees, verdict.gpus, str(result.output)),
        )

    def _by_hand(self, verdict: Verdict, short: Phase | None, tried: bool = False) -> str:
        command = verdict.command(short, self._target.host_memory_mib)
        if not tried:
            return f'To write a config that fits: {command}'
        resumed = ' without changing the batch, which resuming would undo' * self.run.resumes
        return f'No config that fits was found{resumed}. To see how close it comes: {command}'


def _phases(estimate: Estimate | None) -> dict[Phase, PhaseEstimate]:
    return estimate.phases if estimate else {}


def _format_distinctly(need: int, room: int) -> tuple[str, str]:
    rounded = format_mib(need), format_mib(room)
    return (f'{need} MiB', f'{room} MiB') if rounded[0] == rounded[1] else rounded


def _change_lines(result: FitResult) -> list[str]:
    changes = [
        f'{change.lever}{" (changes results)" * change.changes_results}: {change.why}'
        for change in result.changes
    ]
    return [*changes, *result.warnings]


def _offer(result: FitResult, live_failed: bool) -> str:
    why = 'The levers that this live run allows are not enough. ' * live_failed
    written = f'{why}A config that fits was written to {result.output}'
    return '\n  '.join([written, *_change_lines(result)])
