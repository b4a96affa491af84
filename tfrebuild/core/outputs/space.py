"""Checks the plan against the free disk space before anything large is written."""

import os
import shutil

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.job import Job
from tfrebuild.core.plan.layout import Layout
from tfrebuild.core.report.phrases import byte_size
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native
from tfrebuild.storage.local import is_url


def require_space(job: Job, work: Workspace, layout: Layout, kept_share: float) -> None:
    size = sum(split.size for split in layout.splits)
    # How well the data compresses is not known yet, so only a clear shortfall stops the run.
    packed = job.output.format == "parquet" or job.output.codec != "none"
    needs = [(job.output.path, int(size * kept_share) // (10 if packed else 1))]
    if work.spill:
        placements = sum(split.records for split in layout.splits) * _native.PLACEMENT.itemsize
        needs.append((work.spill, placements + (0 if job.tuning.in_place else min(size, job.source.dataset.size))))
    by_device: dict[int, int] = {}
    for path, needed in needs:
        if is_url(path):
            continue
        while not os.path.exists(path):
            path = os.path.dirname(path)
        device = os.stat(path).st_dev
        by_device[device] = by_device.get(device, 0) + needed
        if (free := shutil.disk_usage(path).free) < by_device[device]:
            raise RebuildError(
                f"the rebuild needs at least {byte_size(by_device[device])} of disk space, "
                f"and {path} has {byte_size(free)} free.\n"
                "Free some, or write to another disk. An old output stays until the new one is whole."
            )
