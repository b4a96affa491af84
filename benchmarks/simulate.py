"""Plans a cluster job with a `map` and a `dedupe` for inputs that do not exist, and shows what grows with them.

The compiler, the tuning and the planner are the real ones. The files and the ledgers are invented, from a small dataset
of the same records.

usage: simulate.py [TERABYTES...]
"""

import math
import pickle
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrebuild.core.config.load import load_config
from tfrebuild.core.edits.columns import column_of, encoded
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.ledger.stats import ScanStats
from tfrebuild.core.plan.compile import compile_config
from tfrebuild.core.plan.plan import make_plan
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tally import tally
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.native import arrays
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.tuning import choose_tuning

RECORD_BYTES, FILE_BYTES = 1000, 10**9
STEPS = [{"dedupe": "text"}, {"map": {"python": "copy:copy"}}]


def write_sample(path: Path) -> None:
    ones, texts = np.ones(1000, bool), arrays.binary_of(b"%0960d" % number for number in range(1000))
    path.write_bytes(encoded({FeatureId("text", False): column_of(texts, ones, ones)}, len(ones)).data.tobytes())


def size_of(element: object) -> int:
    return len(pickle.dumps(element, protocol=4))


def simulate(folder: Path, size: float) -> dict[str, float]:
    config = load_config({"input": folder / "sample", "steps": STEPS, "output": folder / "out"})
    compiled = compile_config(config, source := open_source(config, Runtime()))
    program, (file,) = compiled.program, source.dataset.files
    small = compiled.scan.read(source.units(FILE_BYTES)[0], Progress()).ledger

    source.dataset.files = [replace(file, size=FILE_BYTES)] * round(size / FILE_BYTES)
    source = replace(source)  # without what it remembers of the one file
    tuning = choose_tuning(config, source, Runtime(["--runner=DataflowRunner"]), program)
    units = source.units(tuning.bytes_per_unit(compiled.probe))
    rows = round(size / RECORD_BYTES / len(units))
    ledger: Ledger = small.taken(np.arange(rows) % small.rows)
    ledger = ledger.changed(part=np.zeros(rows, np.int32), stored_offset=ledger["offset"])

    schema = replace(small.merged_stats().schema, records=rows * len(units))
    records = Counter(dict.fromkeys(range(len(source.dataset.files)), FILE_BYTES // RECORD_BYTES))
    stats, one = ScanStats(schema, records, steps={1: EditStats(schema)}), tally(ledger)
    tallies = [replace(one, ledger=(unit.number, 0)) for unit in units]
    plan = make_plan(PlanSettings.of(config, source, tuning, program, len(units)), stats, tallies, [])
    layout, partitions = plan.routes.layout, tuning.partitions(schema.records)
    group_bytes = size / math.ceil(layout.bucket_count / layout.buckets_per_group())
    return {
        "ledgers": len(units),
        "a ledger, MB": size_of(ledger) / 1e6,
        "the plan, MB": size_of(plan) / 1e6,
        "side input of routes, MB": size_of(plan.routes) / 1e6,
        "side input of statistics, MB": size_of(stats) / 1e6,
        "a scan or a route task, MB": size / len(units) / 1e6,
        "partitions": partitions,
        "keys in a partition": schema.records / partitions,
        "a task of the second round, MB": group_bytes / tuning.relay_tasks(group_bytes) / 1e6,
        "a writer's task, MB": size / len(plan.shard_names) / 1e6,
        "shards": len(plan.shard_names),
    }


if __name__ == "__main__":
    terabytes = list(map(float, sys.argv[1:] or (1, 10, 20)))
    with tempfile.TemporaryDirectory() as name:
        write_sample(Path(name, "sample"))
        results = [simulate(Path(name), 1e12 * each) for each in terabytes]
    print(f"{'TB':32}", *(f"{each:12g}" for each in terabytes))
    for row in results[0]:
        print(f"{row:32}", *(f"{result[row]:12,.2f}".replace(".00", "   ") for result in results))
