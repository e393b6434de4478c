"""The hook's work that both generations share: agree, watch and report."""

from __future__ import annotations

import functools
import logging
from dataclasses import replace
from typing import Any, Callable

import torch

from mmfit.core.errors import MMFitError
from mmfit.core.job import PHASE_NAMES, Phase
from mmfit.hooks import ranks
from mmfit.hooks.deadline import Deadline
from mmfit.hooks.faults import attempt, describe_batch, exhausted
from mmfit.hooks.memory import Budget, cgroup_limit, memory_of, tightest
from mmfit.hooks.options import HookOptions
from mmfit.hooks.verdict import MisfitError, Run, Verdict
from mmfit.hooks.watcher import ROUND, RankSummary, Watcher


class Monitor:
    """One rank's side of one run.

    Every rank makes the same `gather` calls in the same order, whatever has failed on it. None
    follows the last training step: from there on, a plain run's other ranks need not wait while
    rank 0 saves and evaluates, which can outlast the process group's timeout.
    """

    def __init__(self, options: HookOptions, model: torch.nn.Module, log: logging.Logger) -> None:
        self._options = options
        self._log = log
        self.memory = attempt(log, 'find the GPU', lambda: memory_of(model))
        self.verdict = Verdict(workload=options.workload, gpus=ranks.world_size())
        self._where = f' on rank {ranks.rank()}' if ranks.world_size() > 1 else ''
        self._watcher: Watcher | None = Watcher(
            self.memory, self._where, self._command, skip_first=torch.backends.cudnn.benchmark
        )
        self._summary = RankSummary()
        self._deadline = Deadline(options.time_limit)
        self._checked = False
        self._iterations = 0
        self._trains_on = False
        self._reported: int | None = None

    def check(self, describe: Callable[[], Run], not_live: frozenset[str] | None = None) -> Verdict:
        """Raises on every rank, or on none. The verdict's plan is the caller's to apply."""
        rank = ranks.rank()
        here = functools.partial(Budget.here, self._options, self.memory, rank)
        budgets = ranks.gather(attempt(self._log, 'read the free memory', here, Budget(rank=rank)))

        def check() -> Verdict:
            from mmfit.hooks.check import Check  # here, so that a failed import ends no run

            arguments = describe(), self._options, tightest(budgets), self.memory, self._log
            return Check(*arguments, self._deadline, self._checked).verdict(not_live)

        with self._deadline.running():
            verdict = attempt(self._log, 'check this run', check) if rank == 0 else None
        verdict, on_misfit = ranks.gather((verdict, self._options.on_misfit))[0]
        if verdict is None:
            return Verdict()
        self._checked |= verdict.checked
        if verdict.predicted or not self.verdict.predicted:  # a second check may have no time
            self.verdict = verdict
        if verdict.misfit and (on_misfit == 'warn' or verdict.doubtful) and not verdict.broken:
            self._log.warning(f'{verdict.misfit}\n{verdict.remedy}')
        elif verdict.misfit and verdict.plan is None:
            self.stop(verdict.misfit, verdict.remedy)
        return verdict

    def together(self, action: Callable[[], Any], cause: str, remedy: str) -> Any:
        """Do what the run cannot go on without. If it fails on any rank, all of them stop."""
        result, failure = None, ''
        try:
            result = action()
        except MMFitError as error:
            failure, remedy = error.cause, error.remedy or remedy
        except Exception as error:
            self._log.error(f'mmfit failed{self._where}.', exc_info=True)
            failure = f'{type(error).__name__}{self._where}: {error}'
        for reason, advice in ranks.gather((failure, remedy)):
            if reason:
                self.stop(f'{cause} {reason}', advice)
        return result

    def stop(self, cause: str, remedy: str) -> None:
        if ranks.rank() == 0:
            self._log.error(f'{cause}\n{remedy}')  # the traceback does not reach the log file
        raise MisfitError(cause, remedy)

    def begin(self) -> None:
        self._watch(Watcher.begin)

    def end(self, phase: Phase, batch: Any = None) -> None:
        self._watch(Watcher.end, phase, batch)

    def end_iteration(self, batch: Any, last: bool) -> dict[str, int]:
        """The scalars to publish, if any are due."""
        self.end('train', batch)
        self._iterations += 1
        self._trains_on = not last
        whole_round = self._iterations % ROUND == 0
        early = self._iterations in (1, 2, 4, 8, 16)
        return self.exchange('train', whole_round) if whole_round or early else {}

    def exchange(self, phase: Phase, whole_round: bool = False) -> dict[str, int]:
        own = self._watch(Watcher.report, whole_round)
        reports = [own if rank == ranks.rank() else None for rank in range(ranks.world_size())]
        if self._trains_on:  # so the next step would make the ranks wait for each other anyway
            reports = ranks.gather(own)

        def tell() -> dict[str, int]:
            for warning in self._summary.add(reports, whole_round):
                self._log.warning(f'mmfit: {warning}')
            return self._summary.scalars(phase)

        return attempt(self._log, 'compare the ranks', tell, {})

    def finish(self) -> None:
        self._trains_on = False  # also where a hook has stopped the run early
        self.exchange('train')
        attempt(self._log, 'sum up', self._sum_up)

    def reporting(
        self, function: Callable[..., Any], locate: Callable[[BaseException], tuple[Phase, Any]]
    ) -> Callable[..., Any]:
        """`function`, with a report on any out-of-memory error that passes through it."""

        @functools.wraps(function)
        def reporting(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except (RuntimeError, MemoryError) as error:
                if exhausted(error) and id(error) != self._reported:
                    self._reported = id(error)
                    attempt(self._log, 'explain', functools.partial(self._explain, error, locate))
                raise

        return reporting

    def _watch(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._watcher is None:
            return None
        try:
            return method(self._watcher, *arguments)
        except Exception:
            self._watcher = None
            self._log.error(f'mmfit stopped watching memory{self._where}.', exc_info=True)
            return None

    def _command(self, short: Phase | None) -> str:
        if self.verdict.card_mib is None and self.memory:
            return replace(self.verdict, card_mib=self.memory.capacity()).command(short)
        return self.verdict.command(short)

    def _explain(
        self, error: BaseException, locate: Callable[[BaseException], tuple[Phase, Any]]
    ) -> None:
        phase, batch = locate(error)
        kind = exhausted(error)
        lines = [
            f'mmfit: {PHASE_NAMES[phase]} ran out of {"GPU" if kind == "gpu" else kind} memory'
            f'{self._where}, after {self._iterations} training iterations.',
            *attempt(self._log, 'describe the batch', lambda: describe_batch(batch), []),
            self._remedy(kind, phase),
        ]
        self._log.error('\n  '.join(lines))  # other ranks' loggers pass only errors

    def _remedy(self, kind: str | None, phase: Phase) -> str:
        if kind == 'shared':
            return 'Enlarge /dev/shm (`docker run --shm-size=8g`), or use fewer loader workers.'
        report = self._watch(Watcher.report, False)
        leak = report and report.findings.get('leak' if kind == 'gpu' else 'host-leak')
        limit = self._options.host_memory_mib or cgroup_limit()
        on_host = self.verdict.command(host_mib=limit) + ('' if limit else ' --host-memory SIZE')
        command = self._command(phase) if kind == 'gpu' else on_host
        return leak or f'To write a config that fits: {command}'

    def _sum_up(self) -> None:
        for phase in ('train', 'val'):
            predicted = self.verdict.predicted.get(phase)
            peaks = self._summary.peaks.get(phase, {}).values()
            peak = max(peaks, key=lambda each: each.mib, default=None)
            if predicted is None and peak is None:
                continue
            expected = 'not predicted' if predicted is None else f'predicted {predicted} MiB'
            bound = 'at most ' if peak and not peak.exact else ''
            measured = f'measured {bound}{peak.mib:.0f} MiB' if peak else 'not measured'
            where = self._where if len(peaks) == 1 else ''
            self._log.info(f'mmfit: {PHASE_NAMES[phase]} peak {expected}, {measured}{where}.')
