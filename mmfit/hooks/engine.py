"""MMFitHook for mmengine's Runner."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmfit.core.job import Phase
from mmfit.hooks.stored_plan import CHECKPOINT_KEY

if TYPE_CHECKING:
    from mmfit.hooks.monitor import Monitor
    from mmfit.hooks.startup import Startup


@HOOKS.register_module()
class MMFitHook(Hook):
    """Check before the first iteration that the run fits, then watch its memory.

    Args:
        on_misfit: 'raise' stops and writes a config that fits, 'warn' goes on, and 'fit' applies
            such a config to the live run.
        gpu, memory: Check the estimate against this card or size instead of measuring.
        host_memory: The machine's RAM limit, in place of the cgroup's.
        allow: Levers that change results, which 'fit' may use all the same.
        without: Levers never to use.
        time_limit: The seconds that the check may take, after which training starts.
        image_size, objects, imports: As the options of `mmfit fit`.
        config: Only for mmcv 1.x runners, which do not hold their config.
    """

    # Ahead of the hooks that copy the config and the model, and of the logger's counter reset.
    priority = 'HIGHEST'

    def __init__(self, on_misfit: str = 'raise', **arguments: Any) -> None:
        from mmfit.hooks.options import parse_options

        self._options = parse_options(on_misfit=on_misfit, **arguments)
        self._monitor: Monitor | None = None
        self._startup: Startup | None = None
        self._stored_plan: str | None = None
        self._phase: Phase = 'train'
        self._batch: Any = None

    def before_run(self, runner: Any) -> None:
        from mmfit.hooks.startup import Startup

        monitor = self._monitor_of(runner)
        # Runner.val and Runner.test come here too, but only Runner.train builds both of these.
        trains = hasattr(runner._train_loop, 'run') and not isinstance(runner.optim_wrapper, dict)
        if trains and self._startup is None:
            self._startup = Startup(runner, self._options, monitor)
            self._startup.before_run(caller=self)
        for loop in (runner._train_loop, runner._val_loop):
            # No hook is called on an exception, so the loops themselves have to be wrapped.
            if hasattr(loop, 'run') and 'run' not in vars(loop):
                loop.run = monitor.reporting(loop.run, lambda _: (self._phase, self._batch))

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._stored_plan = (checkpoint.get('meta') or {}).get(CHECKPOINT_KEY)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if self._startup and self._startup.plan:
            checkpoint['meta'][CHECKPOINT_KEY] = self._startup.plan.dumps()

    def before_train(self, runner: Any) -> None:
        if self._startup:
            self._startup.before_train(self._stored_plan)

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        self._batch = data_batch
        self._monitor_of(runner).begin()

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._batch = None
        last = _is_last_step(runner, batch_idx)
        _publish(runner, 'train', self._monitor_of(runner).end_iteration(data_batch, last))

    def before_val(self, runner: Any) -> None:
        self._phase = 'val'

    before_val_iter = before_train_iter

    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._batch = None
        self._monitor_of(runner).end('val')

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        _publish(runner, 'val', self._monitor_of(runner).exchange('val'))

    def after_val(self, runner: Any) -> None:
        self._phase = 'train'

    def after_train(self, runner: Any) -> None:
        self._monitor_of(runner).finish()

    def _monitor_of(self, runner: Any) -> Monitor:
        if self._monitor is None:
            from mmfit.hooks.monitor import Monitor

            self._monitor = Monitor(self._options, runner.model, runner.logger)
        return self._monitor


def _is_last_step(runner: Any, batch_idx: int) -> bool:
    if not hasattr(runner.train_loop, 'run_epoch'):
        return runner.iter + 1 >= runner.max_iters
    # Not by `iter`, which is out of step after resuming with another batch size.
    return runner.epoch + 1 >= runner.max_epochs and batch_idx + 1 >= len(runner.train_dataloader)


def _publish(runner: Any, phase: Phase, scalars: dict[str, int]) -> None:
    for name, value in scalars.items():
        runner.message_hub.update_scalar(f'{phase}/{name}', value)
