"""Plans cluster jobs for inputs that do not exist, and shows what grows with them.

The compiler, the tuning, the relays and the planner are the real ones. The files and the ledgers are invented, from a
small dataset of the same records.

usage: simulate.py [TERABYTES...]
"""

import math
import pickle
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tfrebuild.core.config.load import load_config
from tfrebuild.core.engine.edits.columns import column_of, encoded
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.selection.parcels import PARTITION, Route
from tfrebuild.core.formats import shares
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.text import BLOCK_BYTES
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.plan.plan import make_plan
from tfrebuild.core.plan.preparing import compile_config
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tally import tally
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import arrays
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.tuning import choose_tuning

FILE_BYTES = 10**9
SAMPLE_RECORDS = 20_000  # more than the launcher looks at
MAPPED = [{"dedupe": "text"}, {"map": {"python": "copy:copy"}}]
GROUPED = [{"group": {"by": "text", "first": "text"}}, {"dedupe": "text"}]


@dataclass(frozen=True)
class Case:
    name: str
    record_bytes: int
    steps: list[dict[str, Any]]
    suffix: str = "tfrecord"


CASES = [
    Case("1 kB", 1000, MAPPED),
    Case("100 B", 100, MAPPED),
    Case("100 B, CSV", 100, MAPPED, "csv"),
    Case("100 B, group", 100, GROUPED),
]


def write_sample(path: Path, case: Case) -> None:
    width = case.record_bytes - (1 if case.suffix == "csv" else 40)
    texts = [b"w%0*d" % (width - 1, number) for number in range(SAMPLE_RECORDS)]
    if case.suffix == "csv":
        path.write_bytes(b"\n".join([b"text", *texts, b""]))
        return
    ones = np.ones(len(texts), bool)
    column = column_of(arrays.binary_of(texts), ones, ones)
    path.write_bytes(encoded({FeatureId("text", False): column}, len(texts)).data.tobytes())


def enlarged(file: InputFile, case: Case) -> InputFile:
    """Each has a survey of its own, as a real one would."""
    if not file.contents:
        return replace(file, size=FILE_BYTES)
    starts = np.arange(0, FILE_BYTES + BLOCK_BYTES, BLOCK_BYTES).clip(max=FILE_BYTES)
    blocks = {"starts": starts, "firsts": starts // case.record_bytes, "tidy": [True] * (len(starts) - 1)}
    contents = replace(file.contents, rows=FILE_BYTES // case.record_bytes, **blocks)
    return replace(file, size=FILE_BYTES, contents=contents)


def size_of(element: object) -> int:
    return len(pickle.dumps(element, protocol=4))


def parcels(route: Route, ledgers: int) -> int:
    """There and back, if every ledger has keys of every partition."""
    runs = np.zeros((route.partitions, 4), np.int64)
    runs[:, PARTITION] = np.arange(route.partitions)
    reached = [1, *(len(np.unique(route.addresses(runs, hop))) for hop in range(1, route.last + 1))]
    senders = [ledgers, *(math.ceil(route.partitions / count) * count for count in reached[1:-1])]
    return 2 * sum(tasks * after // before for tasks, (before, after) in zip(senders, pairwise(reached), strict=True))


def simulate(folder: Path, case: Case, size: float) -> dict[str, float]:
    write_sample(sample := folder / f"sample.{case.suffix}", case)
    output = {"path": folder / "out", "shard_size": "512MB"}  # or 20 TB would pass the limit of shards
    config = load_config({"input": sample, "steps": case.steps, "output": output})
    compiled = compile_config(config, open_source(config, Runtime()))
    source = compiled.source
    program = compiled.program
    small = compiled.scan.read(source.units(FILE_BYTES)[0], Progress()).ledger

    files = [enlarged(source.dataset.files[0], case) for _ in range(round(size / FILE_BYTES))]
    source = replace(source, dataset=replace(source.dataset, files=files))
    tuning = choose_tuning(config, source, Runtime(["--runner=DataflowRunner"]), program)
    units = source.units(tuning.bytes_per_unit(compiled.probe))
    records = round(size / case.record_bytes)
    stored = records * int(small["size"][0])

    def ledger_among(count: int) -> Ledger:
        ledger: Ledger = small.taken(np.arange(records // count) % small.rows)
        return ledger.changed(part=np.zeros(ledger.rows, np.int32), stored_offset=ledger["offset"])

    ledgers = stored // tuning.fold_bytes if case.steps is GROUPED else len(units)
    schema = replace(small.merged_stats().schema, records=records // ledgers * ledgers)
    by_file = Counter(dict.fromkeys(range(len(files)), FILE_BYTES // case.record_bytes))
    stats = ScanStats(schema, by_file, steps={step.id: EditStats(schema) for step in program.steps})
    one = tally(ledger_among(ledgers))
    tallies = [replace(one, ledger=(number, int(number >= len(units)))) for number in range(ledgers)]
    plan = make_plan(PlanSettings.of(config, source, tuning, program, len(units)), stats, tallies, [])

    route = Route(tuning.partitions(records), tuning.fan_out)
    layout = plan.routes.layout
    groups = math.ceil(layout.bucket_count / layout.buckets_per_group())
    windows = max(ledgers, stored / (tuning.bucket_bytes // 2))
    blocks = windows * groups + stored / tuning.bucket_bytes * layout.buckets_per_group()
    heads = len(files) * HEAD_BYTES if case.suffix == "tfrecord" and len(files) <= shares.MOST_FILES else 0
    return {
        "ledgers, thousands": ledgers / 1e3,
        "partitions, thousands": route.partitions / 1e3,
        "messages of dedupe, millions": parcels(route, ledgers) / 1e6,
        "  without relays": 2 * ledgers * route.partitions / 1e6,
        "blocks of records, millions": blocks / 1e6,
        "  their mean size, kB": 2 * stored / blocks / 1e3,
        "a ledger, MB": size_of(ledger_among(len(units))) / 1e6,
        "the plan, MB": size_of(plan) / 1e6,
        "the largest side input, MB": max(size_of(plan.routes), size_of(stats.for_types())) / 1e6,
        "the largest task, MB": max(
            size / len(units), stored / groups / tuning.relay_tasks(stored / groups), stored / len(plan.shard_names)
        )
        / 1e6,
        "keys in a partition, millions": records / route.partitions / 1e6,
        "the launcher's reads, MB": (compiled.probe.bytes + heads) / 1e6,
        "its list of the work, MB": size_of(units) / 1e6,
    }


if __name__ == "__main__":
    columns = [(case, float(terabytes)) for case in CASES for terabytes in sys.argv[1:] or (10, 20)]
    with tempfile.TemporaryDirectory() as name:
        results = [simulate(Path(name), case, 1e12 * terabytes) for case, terabytes in columns]
    print(f"{'':30}", *(f"{case.name:>13}" for case, _ in columns))
    print(f"{'TB':30}", *(f"{terabytes:13g}" for _, terabytes in columns))
    for row in results[0]:
        print(f"{row:30}", *(f"{result[row]:13,.1f}" for result in results))
