"""The command that trains or tests a config."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from mmfit.config import dialect_for
from mmfit.config.option_words import option_words
from mmfit.core.command import as_argument
from mmfit.core.job import LoadedConfig, Workload
from mmfit.core.results import Estimate
from mmfit.core.tree import Edit
from mmfit.packages import package_of

_EXPANDABLE_FROM = (2, 1)


def launch_command(
    config: LoadedConfig,
    path: Path | None,
    gpus: int,
    overrides: tuple[Edit, ...] = (),
    workload: Workload | None = None,
) -> str:
    """'' without a file, or with an override that --cfg-options has no syntax for."""
    settings = option_words(overrides, config.file_tree or {})
    if path is None or settings.lost:
        return ''
    shown = as_argument(str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path))
    options = ['--cfg-options', *settings.words] if settings.words else []
    package, dialect = package_of(config), dialect_for(config)
    script, distributed_script, files = package.train_script, package.distributed_script, [shown]
    distributed = dialect.is_distributed(gpus)
    if workload and workload.test:
        testing, distributed = package.testing, gpus > 1
        script, distributed_script = testing.script, testing.distributed_script
        files.append('CHECKPOINT')
        options = [*dialect.test_arguments(), *[testing.tta_flag] * workload.tta, *options]
    if not distributed:
        return shlex.join(['python', script, *files, *options])
    if not re.search(r'\s', shown):
        return shlex.join(['bash', distributed_script, *files, str(gpus), *options])
    # The script would split this path, so its own command is given in its place.
    launcher = ['python', '-m', 'torch.distributed.launch', f'--nproc_per_node={gpus}']
    words = [*launcher, script, *files, '--launcher', 'pytorch', *options]
    return f'PYTHONPATH=".:$PYTHONPATH" {shlex.join(words)}'


def allocator_setting(estimate: Estimate) -> str:
    """What to put before the command where fragmentation alone keeps the job from fitting."""
    card = estimate.target.card
    if card is None or (estimate.target.torch or (0, 0)) < _EXPANDABLE_FROM:
        return ''
    short = [estimate.phases[name] for name in estimate.phases if name in estimate.overflows]
    spare = (
        card.memory_mib - it.required_mib + it.overheads.get('fragmentation', 0) for it in short
    )
    decides = short and min(spare) >= 0
    return 'PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True ' if decides else ''
