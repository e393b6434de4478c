"""Time one `mmfit check` of 20 configs against 20 runs of `mmfit estimate`, nothing cached.

    python tools/benchmarks/check_speed.py

CPU time includes the worker's. Target: `check` takes at most a third.
"""

from __future__ import annotations

import random
import resource
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

BASE = Path(__file__).resolve().parents[2] / 'configs' / 'mmengine' / 'resnet50.py'
COUNT = 20
TARGET_RATIO = 1 / 3


def write_configs(folder: Path, count: int) -> list[str]:
    """Configs that differ in batch, and from those of every other run, so none is in the cache."""
    paths = []
    for number in range(1, count + 1):
        path = folder / f'job_{uuid.uuid4().hex}.py'
        loss = {'type': 'CrossEntropyLoss', 'loss_weight': 1 + random.random()}
        path.write_text(
            f'_base_ = [{str(BASE)!r}]\n'
            f'train_dataloader = dict(batch_size={2 * number})\n'
            f'model = dict(head=dict(loss={loss!r}))\n'
        )
        paths.append(str(path))
    return paths


def timed(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, '-m', 'mmfit', *arguments, '--gpu', 't4', '--json']
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timed('estimate', *write_configs(folder, 1))  # installs whatever is missing
        separately = sum(timed('estimate', path) for path in write_configs(folder, COUNT))
        together = timed('check', *write_configs(folder, COUNT))
    ratio = together / separately
    print(f'{COUNT} x estimate: {separately:.1f} CPU seconds')
    print(f'1 x check: {together:.1f} CPU seconds')
    print(f'ratio: {ratio:.2f} (target {TARGET_RATIO:.2f})')
    return int(ratio > TARGET_RATIO)


if __name__ == '__main__':
    sys.exit(main())
