"""Cuts the work to suit the machine and the runner. Nothing here changes what is written."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

from tfrebuild.core.config.model import Config
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import is_url

_MOST_MAPPED_FILES = 30_000  # Linux allows a process 65,530 mappings


def unit_bytes(source: Source, runtime: Runtime) -> int:
    size = source.unpacked_size()
    if runtime.runner == "direct":
        return min(64 << 20, max(4 << 20, size // (runtime.local_workers * 8)))
    # Messages between units and partitions number their product, so units grow with the data.
    return min(1 << 30, max(32 << 20, size // 4096))


def choose_tuning(config: Config, source: Source, runtime: Runtime) -> Tuning:
    return Tuning(
        unit_bytes(source, runtime), in_place=runtime.runner == "direct" and _can_read_in_place(config, source)
    )


def _can_read_in_place(config: Config, source: Source) -> bool:
    """Picking records out of the inputs at random is fastest while they stay cached, and ruinous otherwise."""
    files = source.dataset.files
    if (
        config.images
        or config.map
        or len(files) > _MOST_MAPPED_FILES
        or any(is_url(file.path) or not file.is_plain for file in files)
    ):
        return False
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return False
    in_order = config.output is not None and config.output.shuffle is False
    return in_order or source.dataset.size < _memory_for_cache() / 3  # the output wants its share


def _memory_for_cache() -> int:
    """What is available, within the limits of this process's control groups."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, name = ("memory", "memory.limit_in_bytes") if "memory" in controllers else ("", "memory.max")
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", root, folder.relative_to("/"), name).read_text()))
    return min(limits)
