"""The start of an mmengine run: take up a stored plan, check, and apply a new plan."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from mmengine.runner import CheckpointLoader, Runner, find_latest_checkpoint

from mmfit.config.native import to_tree
from mmfit.core.errors import MMFitError
from mmfit.core.units import MIB
from mmfit.hooks import ranks
from mmfit.hooks.faults import attempt
from mmfit.hooks.measurable import is_measurable
from mmfit.hooks.monitor import Monitor
from mmfit.hooks.options import HookOptions
from mmfit.hooks.rebuild import Rebuild, unusable_levers, unwrapped
from mmfit.hooks.stored_plan import CHECKPOINT_KEY, StoredPlan
from mmfit.hooks.verdict import Run
from mmfit.levers.catalogue import LEVERS

# The Runner applies these between before_run and before_train, and they lower the peak.
_APPLIED_LATE = ('activation_checkpointing', 'efficient_conv_bn_eval')


class Startup:
    def __init__(self, runner: Any, options: HookOptions, monitor: Monitor) -> None:
        self._runner, self._options, self._monitor = runner, options, monitor
        self._log = runner.logger
        self._checkpoint: str | None = None
        self._check_again = True
        self.plan: StoredPlan | None = None  # all of mmfit's changes, those before a resume too

    def before_run(self, caller: Any) -> None:
        """The last moment at which the runner can still be rebuilt."""
        self._checkpoint = attempt(self._log, 'find the checkpoint', self._checkpoint_to_resume)
        stored = None
        if ranks.rank() == 0 and self._checkpoint:
            stored = attempt(self._log, "read the checkpoint's plan", self._read_plan)
        stored, on_misfit = ranks.gather((stored, self._options.on_misfit))[0]
        if stored is not None:
            self._resume(stored, caller)
        if on_misfit != 'fit':
            return
        unusable = functools.partial(unusable_levers, self._runner, self._monitor.memory is None)
        not_live = attempt(self._log, 'inspect the runner', unusable, frozenset(LEVERS))
        verdict = self._monitor.check(functools.partial(self._describe, early=True), not_live)
        if verdict.plan is not None:
            cause = f'{verdict.misfit} The plan could not be applied to the live run.'
            self._apply(verdict.plan, caller, cause)
            self.plan = self.plan.then(verdict.plan) if self.plan else verdict.plan
        # Only a measurement can tell more than the estimate has told already.
        measures = self._monitor.memory is not None and self._options.card is None
        self._check_again = all(ranks.gather(measures))

    def before_train(self, loaded_plan: str | None) -> None:
        """Weights are loaded and other hooks have made their copies, so a measurement is true."""
        if self._runner.iter > 0 and loaded_plan and self.plan is None:
            self._monitor.together(lambda: self._demand(loaded_plan), 'mmfit: cannot resume.', '')
        if self._check_again:
            self._check_again = False
            self._monitor.check(self._describe)

    def _checkpoint_to_resume(self) -> str | None:
        runner = self._runner
        if runner._has_loaded or not runner._resume:
            return None
        return runner._load_from or find_latest_checkpoint(runner.work_dir)

    def _read_plan(self) -> StoredPlan | None:
        with ranks.alone():  # loading from a URL waits for the other ranks
            checkpoint = CheckpointLoader.load_checkpoint(self._checkpoint, map_location='cpu')
        text = (checkpoint.get('meta') or {}).get(CHECKPOINT_KEY)
        return StoredPlan.loads(text) if text else None

    def _resume(self, plan: StoredPlan, caller: Any) -> None:
        self._log.info(f'mmfit: resuming with the plan that this run began with, {plan.config}.')
        if plan.gpus != ranks.world_size():
            self._log.warning(
                f'mmfit: that plan was made for a world size of {plan.gpus}, and this run has '
                f'{ranks.world_size()}. The total batch and the schedule are no longer the same.'
            )
        self._apply(plan, caller, 'mmfit: cannot resume.')
        self.plan = plan

    def _demand(self, text: str) -> None:
        """For a checkpoint that was resumed before mmfit could look into it."""
        self.plan = StoredPlan.loads(text)
        if self.plan.edits_for(to_tree(self._runner.cfg)):
            raise MMFitError(
                'The checkpoint comes from a run that mmfit fitted, and it is too late to fit this '
                'one in the same way.',
                f'Resume with {self.plan.config}, or set resume=True in the config.',
            )

    def _apply(self, plan: StoredPlan, caller: Any, cause: str) -> None:
        def prepare() -> Rebuild | None:
            edits = plan.edits_for(to_tree(self._runner.cfg))
            return Rebuild(self._runner, edits) if edits else None

        remedy = f'Train {plan.config} instead.'
        rebuild = self._monitor.together(prepare, cause, remedy)
        self._monitor.together(lambda: rebuild and rebuild.finish(caller), cause, remedy)

    def _describe(self, early: bool = False) -> Run:
        runner = self._runner
        if not runner.cfg.get('model'):
            raise MMFitError(
                'the runner was not made from a config.', 'Build it with Runner.from_cfg.'
            )
        model = unwrapped(runner.model)
        own = Path(runner.cfg.filename) if runner.cfg.filename else None
        dump = Path(runner.work_dir) / (own.name if own else f'{runner.timestamp}.py')
        fitted = Path(self.plan.config) if self.plan else None
        averages = sum(hasattr(hook, 'ema_cfg') for hook in runner.hooks) if early else 0
        weights = sum(each.numel() * each.element_size() for each in model.state_dict().values())
        return Run(
            cfg=runner.cfg,
            source=fitted if fitted and fitted.is_file() else own,
            dump=fitted or dump,
            work_dir=Path(runner.work_dir),
            model=model,
            optimizer=runner.optim_wrapper,
            validates=runner._val_loop is not None,
            resumes=bool(self._checkpoint) or runner.iter > 0,
            measurable=isinstance(runner, Runner)
            and is_measurable(runner.model, model, runner.optim_wrapper, runner.hooks)
            and not (early and any(map(runner.cfg.get, _APPLIED_LATE))),
            still_to_come_mib=averages * weights // MIB,
        )
