"""What this process may use of its machine, within the limits of its control groups, such as a container's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_ALL_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """A container that has a quota still sees every core of its host."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for quota, period in _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max"):
        limits.append(math.ceil(quota / period))
    return min(limits)


def available_memory() -> int:
    limits = _limits("memory", ["memory.limit_in_bytes"], "memory.max")
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def _limits(controller: str, in_v1: list[str], in_v2: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and each above it. `max` and -1 mean no limit."""
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, names = (controller, in_v1) if controller in controllers.split(",") else ("", [in_v2])
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    files = [_ALL_GROUPS / root / folder.relative_to("/") / name for name in names]
                    numbers = [int(word) for file in files for word in file.read_text().split()]
                    if min(numbers) > 0:
                        yield numbers
