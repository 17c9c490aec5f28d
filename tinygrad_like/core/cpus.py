"""How many CPUs the process may keep busy. More threads would only wait for each other."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The least of what the system, the environment and a container allow."""
    return min(os.cpu_count() or 1, len(allowed()), *_requested(), *quotas())


def allowed() -> set[int]:
    """The CPUs that the system lets the process run on."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def _requested() -> Iterator[int]:
    for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT"):
        first = os.environ.get(name, "").split(",")[0].strip()  # OpenMP lists its nested levels
        if first.isdecimal() and int(first):
            yield int(first)


def quotas() -> Iterator[int]:
    """In whole CPUs, those of the process's control groups and of the groups above them."""
    for folder, names in _quota_files():
        # Most of these files do not exist. With no quota, version 2 says "max" and version 1 -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
            if quota > 0:
                yield math.ceil(quota / period)


def _quota_files() -> Iterator[tuple[Path, list[str]]]:
    """A container may see its own group as the root, so the root is among them."""
    with suppress(OSError):
        for line in os.fsdecode(MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                if not controllers:
                    yield GROUPS / each, ["cpu.max"]
                elif "cpu" in controllers.split(","):
                    yield GROUPS / "cpu" / each, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
