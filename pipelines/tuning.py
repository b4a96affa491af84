"""Cuts the work to suit the machine and the runner. Nothing here changes what is written."""

import math
import resource
from dataclasses import replace

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.expressions.rules.probe import Probe, features_at_start
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.pipelines.machine import available_memory
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import is_url
from tfrebuild.storage.zips import archive_in

_MOST_MAPPED_FILES = 30_000  # Linux allows a process 65,530 mappings
_LARGE_INPUT_BYTES = 256 << 30
_CLUSTER_UNIT_RECORDS = 500_000  # a ledger then stays a small element
_PICKED_RECORD_BYTES = 32 << 10
_BYTES_PER_FEATURE = 32 << 10  # take as long to scan as a unit's statistics of one feature take to merge


def unit_bytes(source: Source, runtime: Runtime, probe: Probe | None = None) -> int:
    size = source.unpacked_size()
    share = size // runtime.local_workers
    # Messages between units and partitions number their product, so units grow with the data.
    if runtime.runner == "direct":
        usual = max(4 << 20, min(64 << 20, share // 8), min(128 << 20, share // 32))
    else:
        usual = max(32 << 20, size // 4096)
    features = 0
    if size > usual:
        features = len(probe.schema.features) if probe else features_at_start(source)
    return min(1 << 30, max(usual, _BYTES_PER_FEATURE * features))


def choose_tuning(config: Config, source: Source, runtime: Runtime, program: Program) -> Tuning:
    tuning = Tuning(unit_bytes(source, runtime))
    if program.writes_parts:
        # Parts are cut within units, and must be cut alike with other workers, and when files are added.
        tuning = Tuning(32 << 20 if source.unpacked_size() < _LARGE_INPUT_BYTES else 512 << 20, _CLUSTER_UNIT_RECORDS)
    rows = tuning.unit_records if runtime.runner == "direct" else _CLUSTER_UNIT_RECORDS
    tuning = replace(tuning, unit_records=math.ceil(rows / program.rows_per_record))
    if not runtime.on_this_machine:
        return tuning
    files = [file.to_read for file in source.dataset.files]
    cache = available_memory()
    beyond_cache = sum(file.size for file in files) > cache / 3  # the output wants its share
    frees_spill = runtime.runner == "direct"  # Dask may run a task again.
    tuning = replace(tuning, beyond_cache=beyond_cache, frees_spill=frees_spill)
    # A writer for each split would parse the whole input, so records stay there only if no step divides them.
    divides = any(isinstance(step, Select) and step.divides for step in program.steps)
    # Records that come from several inputs in turn would be picked one by one.
    mixes_inputs = len(files) > (1 if divides else len(source.dataset.splits))
    picks = not (beyond_cache or mixes_inputs) and all(map(_is_worth_picking, source.dataset.files))
    if (picks or not divides) and not program.rewrites and files and all(map(_has_blocks, source.dataset.files)):
        tuning = replace(tuning, readers=runtime.local_workers, picks=picks)
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return tuning
    # Picking records out of the inputs at random is fastest while they stay cached, and ruinous otherwise.
    in_order = config.output is not None and config.output.shuffle is False
    in_place = (
        (in_order or not beyond_cache)
        and not program.rewrites
        and len(files) <= _MOST_MAPPED_FILES
        and all(file.is_plain and not is_url(file.path) for file in files)
        and not any(file.partition for file in source.dataset.files)
    )
    return replace(tuning, in_place=in_place, cache_bytes=cache // 2)


def _has_blocks(file: InputFile) -> bool:
    """Whether it is a local raw file, of which any few records can be read without those before them."""
    stored = file.to_read
    if file.contents is None or is_url(stored.path):
        return False
    return file.contents.is_folder or (stored.compression == "none" and not archive_in(stored.path))


def _is_worth_picking(file: InputFile) -> bool:
    """Each copy is read by itself, which costs small records more than spilling them does."""
    return bool(file.contents and file.contents.can_pick and file.size >= file.contents.rows * _PICKED_RECORD_BYTES)


def worth_inflating(source: Source, probe: Probe, runtime: Runtime, read_twice: bool) -> dict[int, InputFile]:
    """By number: all compressed files while the page cache holds the copies, or else those too large for one task."""
    files = {n: file for n, file in enumerate(source.dataset.files) if file.compression != "none" and not file.problem}
    if (read_twice or len(files) < runtime.local_workers) and source.unpacked_size() < available_memory() / 3:
        return files
    largest = 2 * Tuning.unit_records * probe.bytes // max(1, probe.schema.records)
    return {number: file for number, file in files.items() if file.unpacked_size > largest}
