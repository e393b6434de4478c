"""The command that trains a config."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from mmfit.config import dialect_for
from mmfit.config.option_words import option_words
from mmfit.core.command import as_argument
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit
from mmfit.packages import package_of


def launch_command(
    config: LoadedConfig, path: Path | None, gpus: int, overrides: tuple[Edit, ...] = ()
) -> str:
    """'' without a file, or with an override that --cfg-options has no syntax for."""
    settings = option_words(overrides, config.file_tree or {})
    if path is None or settings.lost:
        return ''
    shown = as_argument(str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path))
    options = ['--cfg-options', *settings.words] if settings.words else []
    package = package_of(config)
    if not dialect_for(config).is_distributed(gpus):
        return shlex.join(['python', package.train_script, shown, *options])
    if not re.search(r'\s', shown):
        return shlex.join(['bash', package.distributed_script, shown, str(gpus), *options])
    # The script would split this path, so its own command is given in its place.
    launcher = ['python', '-m', 'torch.distributed.launch', f'--nproc_per_node={gpus}']
    words = [*launcher, package.train_script, shown, '--launcher', 'pytorch', *options]
    return f'PYTHONPATH=".:$PYTHONPATH" {shlex.join(words)}'
