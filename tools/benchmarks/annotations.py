"""Times reading COCO annotations: a COCO-sized file, and a file against one ten times larger.

python tools/benchmarks/annotations.py
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import fake_datasets

MOST_SECONDS, MOST_MIB = 30, 2048
READ = """
import json, sys, time
from mmfit.data import data_facts
from mmfit.core.job import LoadedConfig, Workload

tree = {'data': {'train': {'type': 'CocoDataset', 'ann_file': sys.argv[1]}}}
facts = data_facts(LoadedConfig(tree, 'mmdet', 'mmcv1'), 'train', Workload())
peak_kib = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]
print(json.dumps([facts.annotations, time.process_time(), int(peak_kib) / 1024]))
"""


def measure(images: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, 'instances.json')
        fake_datasets.write_coco(file, images)
        command, environ = [sys.executable, '-c', READ, file], {**os.environ, 'MMFIT_CACHE': folder}
        (objects, seconds, mib), (_, cached, _) = (
            json.loads(subprocess.check_output(command, env=environ)) for _ in range(2)
        )
        size = file.stat().st_size / 2**20
    print(f'| {images:,} | {objects:,} | {size:.0f} | {seconds:.2f} | {mib:.0f} | {cached:.2f} |')
    return seconds, mib


def main() -> None:
    print('| Images | Objects | File MiB | CPU s | Peak MiB | Cached, s |\n' + '|---' * 6 + '|')
    small, large, (seconds, mib) = measure(3_000), measure(30_000), measure(120_000)
    time_ratio, memory_ratio = (big / little for little, big in zip(small, large))
    print(f'Ten times the images: {time_ratio:.1f} x the time, {memory_ratio:.1f} x the memory.')
    sys.exit(seconds > MOST_SECONDS or mib > MOST_MIB or max(time_ratio, memory_ratio) > 10)


if __name__ == '__main__':
    main()
