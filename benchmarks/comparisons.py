"""What is compared with what. The contestants of one comparison run in turn."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import checks
from data import BIN, HERE, Data
from step_peers import CHAT_MODEL, TOKENIZER

Check = Callable[[Path, Path, str], None]
EQUAL_LABELS = {"key": "label", "balance": "equal"}
_GROUP, _NEAR = {"group": {"by": ["c0", "c1"], "order": "score"}}, {"dedupe": {"near": "text"}}
_STEPS = HERE / "step_peers.py"
_FUNCTIONS = HERE / "functions.py"
# The engines listen on every interface, so they get a network of their own.
_LOOPBACK_UP = 'PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@"'
_ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", _LOOPBACK_UP, "sh"]
_OTHERS = """
    gzip one-gzip parquet python-weight many-files growth dask engines edits resize diff load-batched torch start
    csv jsonl jsonl-filter csv-growth map map-batched map-parquet why group group-growth near near-growth near-images
    coco coco-annotations tokenize chat
"""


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
        by_workload = {"rebuild": self.rebuild, "inspect": self.inspect}
        named = {
            f"{job}-{name}": partial(make, name) for job, make in by_workload.items() for name in ("tabular", "images")
        }
        named["rebuild-images-x4"] = partial(self.copies_of, "images", 4)
        return named | {name: getattr(self, name.replace("-", "_")) for name in _OTHERS.split()}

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
        resample = {"key": "id", "weight": {"python": f"{_FUNCTIONS}:by_last_digit"}}
        weighed = replace(self._rebuild("a Python weight", "tabular", resample=resample), check=checks.by_last_digit)
        return [self._rebuild("plain", "tabular"), weighed]

    def dask(self, times: int = 1) -> list[Contestant]:
        workload, options = "tabular" + f"-x{times}" * (times > 1), ("--runner", "DaskRunner", "--workers", "2")
        both = self._rebuild("local", workload), self._rebuild("two Dask workers", workload, *options)
        return [replace(each, check=self._balanced_like("tabular", times)) for each in both]

    def engines(self) -> list[Contestant]:
        """Flink and Spark take part once `make test-clusters` has built their job servers."""
        options = {"local": [], "Dask": ["--runner=DaskRunner"]}
        for name in ("Spark", "Flink"):
            if (jar := HERE.parent / "build/clusters" / name.lower() / "job-server.jar").exists():
                options[name] = [f"--runner={name}Runner", f"--{name.lower()}_job_server_jar={jar}"]
        runs = (self._rebuild(name, "tabular-tenth", "--workers=2", *own) for name, own in options.items())
        return [replace(each, command=[*_ONLY_LOOPBACK, *each.command]) for each in runs]

    def copies_of(self, workload: str, times: int) -> list[Contestant]:
        ours = self._rebuild("tfrebuild", f"{workload}-x{times}")
        return [replace(ours, check=self._balanced_like(workload, times)), self._copy(f"{workload}-x{times}")]

    def inspect(self, workload: str) -> list[Contestant]:
        source = self.data.folder(workload)
        ours = Contestant("tfrebuild", source, [BIN / "tfrebuild", "inspect", source, "--json"], checks.inspected)
        if workload == "images":
            return [ours, self._copy(workload)]
        return [ours, replace(self._peer("protobuf loop", "protobuf_names", workload, checks.inspected), slow=True)]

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

    def coco(self) -> list[Contestant]:
        return [self._copy("coco"), replace(self._from_raw("coco", "tfrecord"), check=checks.has_every_box)]

    def coco_annotations(self) -> list[Contestant]:
        return [replace(self._from_raw("coco-annotations", "tfrecord"), check=checks.has_every_box)]

    def parquet(self) -> list[Contestant]:
        ours = self._rebuild("tfrebuild", "tabular-parquet", "--set", "output.format=parquet")
        command = [sys.executable, HERE / "duckdb_peer.py", ours.source, self.out]
        return [
            ours,
            Contestant("DuckDB", ours.source, command, partial(checks.balanced, exact=False)),
            self._bare("bare", "rebuild", "tabular-parquet", checks.balanced),
            self._bare("bare, dictionaries", "rebuild_with_dictionaries", "tabular-parquet", checks.balanced),
        ]

    def csv(self) -> list[Contestant]:
        return [
            *self._table_peers("copy", "csv", checks.has_every_row),
            self._from_raw("csv", "parquet"),
            self._from_raw("csv", "tfrecord"),
        ]

    def jsonl(self) -> list[Contestant]:
        return [*self._table_peers("copy", "jsonl", checks.has_every_row), self._from_raw("jsonl", "tfrecord")]

    def jsonl_filter(self) -> list[Contestant]:
        ours = self._from_raw("jsonl", "jsonl")
        ours = replace(ours, command=[*ours.command, "--set", "filter=copy == 0"], check=checks.only_originals)
        bare = self._bare("bare", "filter_lines", "jsonl", checks.only_originals)
        return [*self._table_peers("filter", "jsonl", checks.only_originals), ours, bare]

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

    def growth(self) -> list[Contestant]:
        usual = [self._rebuild("tabular", "tabular"), self._rebuild("a tenth", "tabular-tenth")]
        ours, copy = self.copies_of("tabular", 10)
        return [*usual, replace(ours, name="ten times", slow=True), replace(copy, slow=True)]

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

    def map(self) -> list[Contestant]:
        ours = self._steps(
            "tfrebuild", "tabular-quarter", checks.has_one_more, {"map": {"python": f"{_FUNCTIONS}:add_one"}}
        )
        theirs = self._step_peer("datasets", "datasets_map", "tabular-quarter-parquet", checks.has_one_more)
        return [ours, replace(theirs, slow=True)]

    def map_batched(self) -> list[Contestant]:
        step = {"map": {"python": f"{_FUNCTIONS}:add_one_to_batch", "batched": True}}
        return [
            self._rebuild("plain", "tabular-quarter"),
            self._steps("batched", "tabular-quarter", checks.has_one_more, step),
        ]

    def map_parquet(self) -> list[Contestant]:
        plain = self._from_raw("tabular-parquet", "parquet")
        step = json.dumps({"python": f"{_FUNCTIONS}:add_one_to_batch", "batched": True})
        mapped = replace(plain, name="batched", command=[*plain.command, "--set", f"map={step}"])
        return [
            replace(plain, check=partial(checks.says, "Wrote")),
            replace(mapped, check=checks.has_one_more),
            self._bare("bare", "map_through_parts", "tabular-parquet", checks.has_one_more),
        ]

    def why(self) -> list[Contestant]:
        run = self._rebuild("why", "tabular")
        config, question = run.command[2], ["--filter", 'id == "row000000007"']
        return [
            Contestant("plan", run.source, [BIN / "tfrebuild", "plan", config], partial(checks.says, "train")),
            replace(run, command=[BIN / "tfrebuild", "why", config, *question], check=partial(checks.says, "record 7")),
        ]

    def group(self) -> list[Contestant]:
        theirs = self._step_peer("DuckDB", "duckdb_group", "tabular-parquet", checks.grouped)
        return [theirs, self._steps("tfrebuild", "tabular", checks.grouped, _GROUP)]

    def group_growth(self) -> list[Contestant]:
        few = {"group": {"by": "c0", "order": "score"}}
        return [
            self._steps(f"{keys}, {workload}", workload, partial(checks.grouped, by=by), step)
            for keys, step, by in (("many", _GROUP, ("c0", "c1")), ("few", few, ("c0",)))
            for workload in ("tabular-tenth", "tabular")
        ]

    def near(self) -> list[Contestant]:
        """datatrove gets a tenth of the documents."""
        theirs = self._step_peer("datatrove, a tenth", "datatrove", "jsonl-tenth", checks.without_copies)
        theirs = replace(theirs, command=[self.data.datatrove_python(), *theirs.command[1:]], slow=True)
        ours = self._steps("tfrebuild", "jsonl", checks.without_copies, _NEAR)
        return [replace(ours, command=[*ours.command, "--set", "output.format=parquet"]), theirs]

    def near_growth(self) -> list[Contestant]:
        usual, larger = (self._steps(name, name, checks.without_copies, _NEAR) for name in ("jsonl", "jsonl-ten-times"))
        return [usual, replace(larger, slow=True)]

    def near_images(self) -> list[Contestant]:
        theirs = self._step_peer("imagehash.phash", "phash", "scenes", checks.counted_files)
        return [self._steps("tfrebuild", "scenes", checks.without_halves, {"dedupe": {"near": "image"}}), theirs]

    def tokenize(self) -> list[Contestant]:
        counts: list[int] = []
        theirs = self._step_peer("encode_batch", "encode_batch", "jsonl", lambda *given: counts.append(int(given[2])))
        steps = (
            {"derive": {"t": {"tokenize": "text", "with": TOKENIZER}}},
            {"pack": {"feature": "t", "length": 512, "separator": 50256}},
        )
        ours = self._steps("tfrebuild", "jsonl", partial(checks.packed, counts), *steps)
        bare = self._bare("bare", "tokenize_through_parts", "jsonl", lambda *given: checks.says(str(counts[0]), *given))
        newest = ["env", f"PYTHONPATH={self.data.newest_tokenizers()}"]
        return [replace(each, command=[*newest, *each.command]) for each in (theirs, ours, bare)]

    def chat(self) -> list[Contestant]:
        check = partial(checks.same_chats, [])
        steps = (
            {"chat": {"with": CHAT_MODEL}},
            {"pack": {"feature": ["input_ids", "labels"], "length": 2048, "whole": True}},
        )
        ours = self._steps("tfrebuild", "chats", check, *steps)
        theirs = self._step_peer("datasets and trl", "apply_chat_template", "chats", check)
        return [replace(ours, command=[*ours.command, "--set", "output.format=parquet"]), replace(theirs, slow=True)]

    def _steps(self, name: str, workload: str, check: Check, *steps: dict[str, object]) -> Contestant:
        source, config = self.data.folder(workload), self.data.root / f"{workload} {name} {next(iter(steps[0]))}.yaml"
        config.write_text(
            json.dumps({"input": str(source), "steps": steps, "output": {"path": str(self.out), "shards": 16}})
        )
        return Contestant(name, source, [BIN / "tfrebuild", "run", config], check)

    def _step_peer(self, name: str, job: str, workload: str, check: Check, script: Path = _STEPS) -> Contestant:
        source = self.data.folder(workload)
        return Contestant(name, source, [sys.executable, script, job, source, self.out], check)

    def _bare(self, name: str, job: str, workload: str, check: Check) -> Contestant:
        return self._step_peer(name, job, workload, check, HERE / "bare_trials.py")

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

    def _from_raw(self, workload: str, to: str) -> Contestant:
        source = self.data.folder(workload)
        command = [BIN / "tfrebuild", "convert", source, "--to", self.out, "--format", to]
        return Contestant(f"to {to}", source, command, checks.has_every_row)

    def _table_peers(self, job: str, workload: str, check: Check) -> list[Contestant]:
        source, script = self.data.folder(workload), HERE / "table_peers.py"
        return [
            Contestant(name, source, [sys.executable, script, f"{name.lower()}_{job}", source, self.out], check)
            for name in ("DuckDB", "Polars")
        ]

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
