"""Times `mmfit diagnose` on a 1 GB log in which every line has a `memory:` figure.

python tools/benchmarks/large_log.py
"""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_SECONDS, MOST_MIB = 30, 300
LOG_BYTES = 10**9
LINE = (
    '03/02 10:11:12 - mmengine - \x1b[4m\x1b[97mINFO\x1b[0m - Epoch({phase}) [1][{at:>5}/7330]  '
    'lr: 1.9820e-03  eta: 5:01:02  time: 0.2104  data_time: 0.0071  memory: {mib}  loss: 1.2034\r\n'
)
ERROR = 'RuntimeError: CUDA out of memory. Tried to allocate 392.00 MiB\n'


def main() -> None:
    lines = [LINE.format(phase='val', at=at, mib=900) for at in range(1_000)]
    lines += [LINE.format(phase='train', at=at, mib=3000 + at % 97) for at in range(9_000)]
    epoch = ''.join(lines).encode()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, 'job.log')
        with log.open('wb') as file:
            while file.tell() < LOG_BYTES:
                file.write(epoch)
            file.write(ERROR.encode())
        answer = subprocess.check_output([sys.executable, '-m', 'mmfit', 'diagnose', log, '--json'])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, mib = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    cause = json.loads(answer)['cause']
    print(f'{cause}: {seconds:.1f} CPU seconds, {mib:.0f} MiB at the peak')
    sys.exit(cause != 'cuda-train' or seconds > MOST_SECONDS or mib > MOST_MIB)


if __name__ == '__main__':
    main()
