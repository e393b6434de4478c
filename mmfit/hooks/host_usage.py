"""Host RAM as the training process sees it. Sizes are in MiB."""

from __future__ import annotations

import multiprocessing
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from mmfit.core.units import MIB

_NO_LIMIT = 2**60  # cgroup v1 writes "no limit" as the largest page-aligned number


def cgroup_limit(root: Path = Path('/')) -> int | None:
    """The tightest memory limit on this process's cgroup or on any cgroup above it."""
    try:
        memberships = (root / 'proc/self/cgroup').read_text().splitlines()
    except OSError:
        return None
    mount = root / 'sys/fs/cgroup'
    limits = []
    for line in memberships:
        _, controllers, name = line.split(':', 2)
        if not controllers:
            top, file_name = mount, 'memory.max'
        elif 'memory' in controllers.split(','):
            top, file_name = mount / 'memory', 'memory.limit_in_bytes'
        else:
            continue
        # In a container the mount's top is the job's own cgroup, and the folders below are absent.
        group = PurePosixPath(name.lstrip('/'))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int((top / folder / file_name).read_text()))
    return min((limit // MIB for limit in limits if limit < _NO_LIMIT), default=None)


def resident() -> float:
    """This process and its loader workers. Shared pages count more than once: read only trends."""
    total = 0
    for pid in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total / MIB
