"""Checks the plan against the free disk space before anything large is written."""

import os
import shutil

from tfrebuild.core.config.model import Output
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inspection.report.phrases import byte_size
from tfrebuild.core.plan.output_types import kept_share
from tfrebuild.core.plan.plan import Plan
from tfrebuild.native import _native
from tfrebuild.storage.local import is_url


def require_space(plan: Plan, output: Output, spill: str | None, most_spilled: float) -> None:
    """`most_spilled` bounds the bytes of records that go through the folder `spill`.

    Parts are on the disk by now, and stay until the commit, so the free space that is found has them counted.
    """
    layout = plan.routes.layout
    size = sum(split.size for split in layout.splits)
    # How well the data compresses is not known yet, so only a clear shortfall stops the run.
    packed = format_named(output.format).columnar or output.codec != "none"
    needs = [
        (
            output.path,
            int(size * (1 if plan.routes.rows else kept_share(plan.schema, plan.routes.resolved)))
            // (10 if packed else 1),
        )
    ]
    if spill:
        placements = sum(split.records for split in layout.splits) * _native.PLACEMENT.itemsize
        needs.append((spill, placements + int(min(size, most_spilled))))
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
