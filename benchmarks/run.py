"""Times tfrebuild beside its peers, and prints a table for each comparison. docs/performance.md has the method."""

import argparse
import compileall
import os
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

# Before TensorFlow loads, here and in every timed process.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")

from comparisons import Comparisons, Contestant
from data import HERE, Data
from measure import Measured, evict, measure, warm
from sweep import DIMENSIONS, sweep
from zlib_ng import zlib_ng

QUICK = ("rebuild-tabular", "rebuild-images", "gzip", "parquet", "inspect-tabular", "python-weight")


def checksums(out: Path) -> tuple[int, ...]:
    return tuple(zlib_ng.crc32(path.read_bytes()) for path in sorted(out.rglob("*")) if path.is_file())


def compare(contestants: list[Contestant], out: Path, runs: int) -> None:
    results: dict[str, list[Measured]] = defaultdict(list)
    written: dict[str, int] = {}
    passed: set[object] = set()  # the same bytes need no second check
    for run in range(runs):
        for contestant in contestants:
            if contestant.slow and run:
                continue
            shutil.rmtree(out, ignore_errors=True)
            (evict if contestant.cold else warm)(contestant.source)
            measured = measure(contestant.command)
            if (output := (contestant.name, measured.stdout, checksums(out))) not in passed:
                contestant.check(contestant.source, out, measured.stdout)
                passed.add(output)
            results[contestant.name].append(measured)
            written[contestant.name] = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    shutil.rmtree(out, ignore_errors=True)
    medians = {name: statistics.median(each.seconds for each in measured) for name, measured in results.items()}
    print(
        f"{'':20}{'median s':>10}{'/ first':>9}{'CPU s':>8}{'memory MB':>11}{'largest':>9}{'output MB':>11}  each run"
    )
    for name, measured in results.items():
        print(
            f"{name:20}{medians[name]:10.2f}{medians[name] / medians[contestants[0].name]:9.2f}"
            f"{statistics.median(each.cpu_seconds for each in measured):8.1f}"
            f"{max(each.memory for each in measured) / 1e6:11.0f}"
            f"{max(each.largest for each in measured) / 1e6:9.0f}{written[name] / 1e6:11.0f}",
            "",
            *(f"{each.seconds:.2f}" for each in measured),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the comparisons to run; by default, all")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build/bench", help="for inputs and outputs")
    parser.add_argument("--scale", type=float, default=1, help="of the workloads; 0.01 tries things out")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--without", action="append", default=[], metavar="CONTESTANT", help="such as 'protobuf loop'")
    parser.add_argument("--quick", action="store_true", help="the main comparisons, once, on a quarter of the data")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.names, arguments.runs, arguments.scale = arguments.names or QUICK, 1, arguments.scale / 4
    root = arguments.folder.resolve()
    data = Data(root, arguments.scale)
    comparisons = Comparisons(data, root / "out").by_name()
    known = [*comparisons, "sweep"]
    if set(arguments.names) - set(known):
        parser.error(f"the comparisons are {', '.join(known)}")
    for package in ("tfrebuild", "pipelines", "transforms"):  # as an installer would
        compileall.compile_dir(HERE.parent / package, quiet=1)
    for name in arguments.names or known:
        print(f"\n{name}", flush=True)
        if name == "sweep":
            sweep(root, DIMENSIONS)
        else:
            contestants = [each for each in comparisons[name]() if each.name not in arguments.without]
            compare(contestants, root / "out", arguments.runs)
            if not arguments.names:
                data.remove_enlarged()


if __name__ == "__main__":
    main()
