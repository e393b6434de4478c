"""Run a command, and watch the time and memory of it and its children."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, Sequence

import psutil

_ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Run:
    status: int
    seconds: float
    cpu_seconds: float
    rss_mib: int  # the highest total
    silent_seconds: float  # the longest stretch with nothing on standard error
    output: str
    errors: str


def watch(
    command: Sequence[str], environ: Any = None, most_mib: float = inf, most_seconds: float = inf
) -> Run:
    """The command is killed once it takes more than `most_mib` or `most_seconds`."""
    with tempfile.TemporaryFile('w+') as output, tempfile.TemporaryFile('w+') as errors:
        started = spoke = time.perf_counter()
        highest, written, silent = 0, 0, 0.0
        cpu: dict[int, float] = {}
        process = psutil.Popen(command, env=environ, cwd=_ROOT, stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                highest = max(highest, sum(member.memory_info().rss for member in family) >> 20)
                cpu.update({member.pid: sum(member.cpu_times()[:2]) for member in family})
                if highest > most_mib or time.perf_counter() - started > most_seconds:
                    process.kill()  # its workers end when their pipes close
            now, size = time.perf_counter(), os.fstat(errors.fileno()).st_size
            silent = max(silent, now - spoke)
            if size > written:
                spoke, written = now, size
            time.sleep(0.03)
        seconds = round(time.perf_counter() - started, 2)
        output.seek(0)
        errors.seek(0)
        figures = seconds, round(sum(cpu.values()), 1), highest, round(silent, 1)
        return Run(process.returncode, *figures, output.read(), errors.read())
