"""MMFitHook for the runners of mmcv 1.x."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from mmcv import Config
from mmcv.parallel import is_module_wrapper
from mmcv.runner import HOOKS, DistEvalHook, Hook

from mmfit.core.config_file import SUFFIXES
from mmfit.core.errors import MMFitError
from mmfit.core.job import Phase

if TYPE_CHECKING:
    from mmfit.hooks.monitor import Monitor
    from mmfit.hooks.verdict import Run

_CLOCK_SLACK_SECONDS = 60  # a network file system keeps its own time


@HOOKS.register_module()
class MMFitHook(Hook):
    """Check before the first iteration that the run fits, then watch its memory.

    Leave the priority at NORMAL: the optimizer hook, which runs the backward pass, comes before.

    Args:
        on_misfit: 'raise' and 'fit' both stop and write a config that fits; 'warn' goes on.
        config: The run's config, a path or a `Config`. By default, its dump in the work dir.
        gpu, memory: Check the estimate against this card or size instead of measuring.
        host_memory: The machine's RAM limit, in place of the cgroup's.
        without: Levers never to use.
        time_limit: The seconds that the check may take, after which training starts.
        image_size, objects, imports: As the options of `mmfit fit`.
    """

    def __init__(self, on_misfit: str = 'raise', **arguments: Any) -> None:
        from mmfit.hooks.options import parse_options

        self._options = parse_options(on_misfit=on_misfit, **arguments)
        self._monitor: Monitor
        self._checked = False
        self._scalars: dict[str, int] = {}

    def before_run(self, runner: Any) -> None:
        from mmfit.hooks.monitor import Monitor

        self._monitor = Monitor(self._options, runner.model, runner.logger)
        # No hook is called on an exception or around an evaluation, so those have to be wrapped.
        for mode in ('train', 'val'):
            setattr(runner, mode, self._monitor.reporting(getattr(runner, mode), _locate))
        for hook in _evaluators(runner):
            on_all_ranks = runner.world_size == 1 or isinstance(hook, DistEvalHook)
            hook._do_evaluate = functools.partial(self._evaluate, hook._do_evaluate, on_all_ranks)

    def before_train_iter(self, runner: Any) -> None:
        # Only now have all hooks, fp16 and EMA among them, set the model up.
        if not self._checked:
            self._checked = True
            self._monitor.check(lambda: self._describe(runner))
        self._monitor.begin()

    def after_train_iter(self, runner: Any) -> None:
        batch = getattr(runner, 'data_batch', None)
        self._scalars.update(self._monitor.end_iteration(batch, _is_last_step(runner)))
        # Not through update(), which would have the loggers average a running peak.
        runner.log_buffer.output.update(self._scalars)

    def before_val_iter(self, runner: Any) -> None:
        self._monitor.begin()

    def after_val_iter(self, runner: Any) -> None:
        self._monitor.end('val')

    def after_run(self, runner: Any) -> None:
        self._monitor.finish()

    def _evaluate(self, evaluate: Callable[[Any], Any], on_all_ranks: bool, runner: Any) -> Any:
        self._monitor.begin()
        result = evaluate(runner)
        self._monitor.end('val')
        if on_all_ranks:
            runner.log_buffer.output.update(self._monitor.exchange('val'))
        return result

    def _describe(self, runner: Any) -> Run:
        from mmfit.hooks.measurable import is_measurable
        from mmfit.hooks.verdict import Run

        given = self._options.config
        child = _launched_child() if isinstance(given, (str, os.PathLike)) else None
        if child:  # it has inherited `config`, which names the file that did not fit
            given = None if _dump(runner) else child
        dump = None if given is not None else _dump(runner)
        if hasattr(given, 'pretty_text'):
            cfg, source = given, Path(given.filename) if given.filename else None
        elif given is not None:
            cfg, source = Config.fromfile(str(given)), Path(given)
        elif dump is not None:
            cfg, source = Config.fromfile(str(dump)), _original_of(dump)
        elif runner.iter == 0 and (runner.meta or {}).get('config'):  # resuming replaces `meta`
            cfg, source = Config.fromstring(runner.meta['config'], '.py'), None
        else:
            raise MMFitError(
                'the work dir holds no config that this run has dumped.',
                "Name the file: dict(type='MMFitHook', config='configs/mine.py').",
            )
        model = runner.model.module if is_module_wrapper(runner.model) else runner.model
        return Run(
            cfg=cfg,
            source=source,
            dump=dump,
            work_dir=Path(runner.work_dir or '.'),
            model=model,
            optimizer=runner.optimizer,
            validates=bool(_evaluators(runner)),
            resumes=runner.iter > 0,
            measurable=is_measurable(runner.model, model, runner.optimizer, runner.hooks),
        )


def _is_last_step(runner: Any) -> bool:
    if runner.max_epochs is None:
        return runner.iter + 1 >= runner.max_iters
    # Not by `iter`, which is out of step after resuming with another batch size.
    in_last_epoch = runner.epoch + 1 >= runner.max_epochs
    return in_last_epoch and runner.inner_iter + 1 >= len(runner.data_loader)


def _evaluators(runner: Any) -> list[Any]:
    return [hook for hook in runner.hooks if hasattr(hook, '_do_evaluate')]


def _dump(runner: Any) -> Path | None:
    """The config that the train script wrote as it started; an older one is another run's."""
    import psutil

    if not runner.work_dir:
        return None
    started = psutil.Process().create_time() - _CLOCK_SLACK_SECONDS
    fresh = [path for path in Path(runner.work_dir).glob('*.py') if path.stat().st_mtime >= started]
    names = {(runner.meta or {}).get('exp_name'), *(Path(word).name for word in sys.argv[1:])}
    named = [path for path in fresh if path.name in names]
    candidates = named or fresh
    return candidates[0] if len(candidates) == 1 else None


def _launched_child() -> Path | None:
    """The config on the train script's command line, if mmfit wrote it."""
    from mmfit.config.header import read_header

    named = (Path(word) for word in sys.argv[1:] if word.endswith(SUFFIXES))
    return next((path for path in named if read_header(path)), None)


def _original_of(dump: Path) -> Path | None:
    """The train scripts name the dump after the file on their command line."""
    named = (Path(word) for word in sys.argv[1:])
    return next((path for path in named if path.name == dump.name and path.is_file()), None)


def _locate(error: BaseException) -> tuple[Phase, Any]:
    """The phase and its batch. An evaluation keeps its batch nowhere but in its own frame."""
    phase: Phase = 'train'
    batch = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in ('_do_evaluate', 'val'):
            phase, batch = 'val', None
        if batch is None:
            batch = frame.f_locals.get('data_batch', frame.f_locals.get('data'))
    return phase, batch
