"""What is compared with what. The contestants of one comparison run in turn."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import checks
from data import BIN, HERE, Data

Check = Callable[[Path, Path, str], None]
EQUAL_LABELS = {"key": "label", "balance": "equal"}


@dataclass(frozen=True)
class Contestant:
    name: str
    source: Path
    command: list[str | Path]
    check: Check
    slow: bool = False  # takes a minute or more, so it runs once
    cold: bool = False  # its input is evicted from the page cache


class Comparisons:
    def __init__(self, data: Data, out: Path) -> None:
        self.data, self.out = data, out

    def by_name(self) -> dict[str, Callable[[], list[Contestant]]]:
        by_workload = {"rebuild": self.rebuild, "inspect": self.inspect, "convert": self.convert}
        named = {
            f"{job}-{name}": partial(make, name) for job, make in by_workload.items() for name in ("tabular", "images")
        }
        named["rebuild-images-x4"] = partial(self.copies_of, "images", 4)
        named["dask-x3"] = partial(self.dask, 3)
        others = (self.gzip, self.one_gzip, self.parquet, self.python_weight, self.many_files, self.growth, self.cold)
        others += (self.keys, self.workers, self.dask, self.edits, self.resize, self.diff, self.convert_loop)
        others += (self.xrays, self.load, self.load_batched, self.torch, self.start)
        others += (self.csv, self.jsonl, self.csv_growth)
        return named | {make.__name__.replace("_", "-"): make for make in others}

    def rebuild(self, workload: str) -> list[Contestant]:
        return [self._rebuild("tfrebuild", workload), self._tfdata(workload), self._copy(workload)]

    def gzip(self) -> list[Contestant]:
        ours = self._rebuild("tfrebuild", "tabular-gzip", "--set", "output.compression=gzip")
        return [replace(ours, check=checks.balanced_and_small), replace(self._tfdata("tabular-gzip"), slow=True)]

    def one_gzip(self) -> list[Contestant]:
        return [self._rebuild("16 files", "tabular-gzip"), self._rebuild("one file", "tabular-one-gzip")]

    def many_files(self) -> list[Contestant]:
        many = replace(self._rebuild("20,000 files", "tabular-many"), check=self._balanced_like("tabular"))
        return [self._rebuild("16 files", "tabular"), many]

    def python_weight(self) -> list[Contestant]:
        resample = {"key": "id", "weight": {"python": f"{HERE / 'weights.py'}:by_last_digit"}}
        weighed = replace(self._rebuild("a Python weight", "tabular", resample=resample), check=checks.by_last_digit)
        return [self._rebuild("plain", "tabular"), weighed]

    def dask(self, times: int = 1) -> list[Contestant]:
        workload, options = "tabular" + f"-x{times}" * (times > 1), ("--runner", "DaskRunner", "--workers", "2")
        both = self._rebuild("local", workload), self._rebuild("two Dask workers", workload, *options)
        return [replace(each, check=self._balanced_like("tabular", times)) for each in both]

    def copies_of(self, workload: str, times: int) -> list[Contestant]:
        ours = self._rebuild("tfrebuild", f"{workload}-x{times}")
        return [replace(ours, check=self._balanced_like(workload, times)), self._copy(f"{workload}-x{times}")]

    def inspect(self, workload: str) -> list[Contestant]:
        source = self.data.folder(workload)
        ours = Contestant("tfrebuild", source, [BIN / "tfrebuild", "inspect", source, "--json"], checks.inspected)
        if workload == "images":
            return [ours, self._copy(workload)]
        return [ours, replace(self._peer("protobuf loop", "protobuf_names", workload, checks.inspected), slow=True)]

    def convert(self, workload: str) -> list[Contestant]:
        tfx = self._peer("tfx-bsl", "tfxbsl_parquet", workload, checks.converted, self.data.tfx_python())
        return [self._convert(workload, checks.converted), replace(tfx, slow=workload == "tabular")]

    def convert_loop(self) -> list[Contestant]:
        """On a tenth of the records, which favours the loop, since it would take over ten minutes on all."""
        loop = self._peer("protobuf loop", "protobuf_parquet", "tabular-tenth", checks.converted)
        return [self._convert("tabular-tenth", checks.converted), replace(loop, slow=True)]

    def xrays(self) -> list[Contestant]:
        return [self._convert("xrays", partial(checks.converted, name="report")), self._copy("xrays")]

    def keys(self) -> list[Contestant]:
        many = self._rebuild("100,000 keys", "tabular", resample={"key": "i0 % 100000", "balance": "equal"})
        weight = {"table": str(self.data.folder("table") / "weights.csv"), "default": 1}
        table = self._rebuild("a million ids", "tabular", resample={"key": "id", "weight": weight})
        return [
            self._rebuild("100 keys", "tabular"),
            replace(many, check=partial(checks.balanced, key="i0", modulo=100_000)),
            replace(table, check=checks.weighed),
        ]

    def edits(self) -> list[Contestant]:
        join = {"table": str(self.data.folder("table") / "weights.csv"), "key": "id", "missing": "keep"}
        steps = json.dumps(join), json.dumps({"band": "i0 // 1000", "large": "f0 > 0.5"})
        edited = self._rebuild("join and derive", "tabular", "--set", f"join={steps[0]}", "--set", f"derive={steps[1]}")
        return [self._rebuild("plain", "tabular"), replace(edited, check=checks.edited)]

    def resize(self) -> list[Contestant]:
        source, edit = self.data.folder("photos"), "images.image={resize: [256, 256], quality: 90}"
        command = [BIN / "tfrebuild", "convert", source, "--to", self.out, "--set", edit]
        ours = Contestant("tfrebuild", source, command, checks.resized)
        return [ours, self._peer("tf.data", "tfdata_resize", "photos", checks.resized)]

    def parquet(self) -> list[Contestant]:
        ours = self._rebuild("tfrebuild", "tabular-parquet", "--set", "output.format=parquet")
        command = [sys.executable, HERE / "duckdb_peer.py", ours.source, self.out]
        return [ours, Contestant("DuckDB", ours.source, command, partial(checks.balanced, exact=False))]

    def csv(self) -> list[Contestant]:
        return [self._duckdb_copy("csv"), self._from_raw("csv", "parquet"), self._from_raw("csv", "tfrecord")]

    def jsonl(self) -> list[Contestant]:
        return [self._duckdb_copy("jsonl"), self._from_raw("jsonl", "tfrecord")]

    def csv_growth(self) -> list[Contestant]:
        larger = replace(self._from_raw("csv-ten-times", "parquet"), name="ten times", slow=True)
        return [self._from_raw("csv", "parquet"), larger]

    def diff(self) -> list[Contestant]:
        old, new = self.data.folder("tabular"), self.data.folder("tabular-later")
        command = [BIN / "tfrebuild", "diff", old, new, "--json"]
        return [
            replace(self.inspect("tabular")[0], name="inspect"),
            Contestant("diff", new, command, partial(checks.compared, old)),
            Contestant("diff --key", new, [*command, "--key", "id"], partial(checks.compared, old)),
        ]

    def workers(self) -> list[Contestant]:
        """The demo's rebuild stands for the start-up, to be subtracted."""
        counts = [self._rebuild(f"--workers {count}", "tabular", "--workers", count) for count in "21"]
        return [*counts, self._demo()]

    def cold(self) -> list[Contestant]:
        return [replace(each, cold=True) for each in (self._rebuild("tfrebuild", "tabular"), self._copy("tabular"))]

    def growth(self) -> list[Contestant]:
        usual = [self._rebuild("tabular", "tabular"), self._rebuild("a tenth", "tabular-tenth")]
        ours, copy = self.copies_of("tabular", 10)
        return [*usual, replace(ours, name="ten times", slow=True), replace(copy, slow=True)]

    def load(self) -> list[Contestant]:
        jobs = {"tfrebuild": "tfrebuild_load", "record by record": "tfdata_load"}
        return [self._peer(name, job, "sequences", checks.loaded) for name, job in jobs.items()]

    def load_batched(self) -> list[Contestant]:
        jobs = {"tfrebuild": "tfrebuild_batches", "parse_example": "tfdata_batches"}
        return [self._peer(name, job, "tabular", checks.summed) for name, job in jobs.items()]

    def torch(self) -> list[Contestant]:
        """On a tenth of the records, which favours the peer, since importing PyTorch then weighs more."""
        source, command = self.data.folder("tabular-tenth"), [sys.executable, HERE / "torch_peers.py"]
        return [
            Contestant("RecordDataset", source, [*command, "record_dataset", source], checks.summed),
            Contestant("tfrecord", source, [*command, "tfrecord_package", source], checks.summed, slow=True),
        ]

    def start(self) -> list[Contestant]:
        demo = self.data.folder("demo")
        commands: dict[str, tuple[list[str | Path], str]] = {
            "import tensorflow": ([sys.executable, "-c", "import tensorflow; print(tensorflow.data)"], "data"),
            "inspect": ([BIN / "tfrebuild", "inspect", demo], "species"),
            "head": ([BIN / "tfrebuild", "head", demo], "species"),
            "--help": ([BIN / "tfrebuild", "--help"], "convert"),
        }
        quick = [Contestant(name, demo, line, partial(checks.says, text)) for name, (line, text) in commands.items()]
        return [*quick, self._demo()]

    def _balanced_like(self, workload: str, times: int = 1) -> Check:
        """For an input that holds the workload's records, so many times."""
        return lambda _, out, stdout: checks.balanced(self.data.folder(workload), out, stdout, times=times)

    def _demo(self) -> Contestant:
        demo = self.data.folder("demo")
        paths = ["--set", f"input={demo}", "--set", f"output.path={self.out}"]
        command = [BIN / "tfrebuild", "run", HERE.parent / "configs/demo.yaml", *paths]
        return Contestant("the demo's rebuild", demo, command, partial(checks.says, "validation"))

    def _rebuild(self, name: str, workload: str, *options: str, resample: object = EQUAL_LABELS) -> Contestant:
        source = self.data.folder(workload)
        config = self.data.root / f"{workload} {name}.yaml"
        output = {"path": str(self.out), "shards": 16}
        config.write_text(
            json.dumps({"input": str(source), "filter": "score < 0.9", "resample": resample, "output": output})
        )
        return Contestant(name, source, [BIN / "tfrebuild", "run", config, *options], checks.balanced)

    def _convert(self, workload: str, check: Check) -> Contestant:
        source = self.data.folder(workload)
        command = [BIN / "tfrebuild", "convert", source, "--to", self.out, "--format", "parquet"]
        return Contestant("tfrebuild", source, command, check)

    def _from_raw(self, workload: str, to: str) -> Contestant:
        source = self.data.folder(workload)
        command = [BIN / "tfrebuild", "convert", source, "--to", self.out, "--format", to]
        return Contestant(f"to {to}", source, command, checks.has_every_row)

    def _duckdb_copy(self, workload: str) -> Contestant:
        source = self.data.folder(workload)
        command = [sys.executable, HERE / "duckdb_copy.py", source, self.out]
        return Contestant("DuckDB", source, command, checks.has_every_row)

    def _tfdata(self, workload: str) -> Contestant:
        return self._peer("tf.data", "tfdata_rebuild", workload, partial(checks.balanced, exact=False))

    def _copy(self, workload: str) -> Contestant:
        source = self.data.folder(workload)
        return Contestant("cp", source, ["cp", "--reflink=never", "-r", source, self.out], checks.copied)

    def _peer(
        self, name: str, job: str, workload: str, check: Check, python: Path = Path(sys.executable)
    ) -> Contestant:
        source = self.data.folder(workload)
        return Contestant(name, source, [python, HERE / "peers.py", job, source, self.out], check)
