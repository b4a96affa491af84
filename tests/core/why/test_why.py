"""`why` agrees with the shards and the manifest. `test_model.py` compares it with the model."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from chats import TEMPLATES, chat, without_blocks, write_model
from jobs import rows_by_split, write_rows
from judges import example, write
from PIL import Image

import tfrebuild
from tfrebuild import ConfigError, DataError

OUTPUT = {"path": "out", "format": "jsonl"}


def place(row):
    return row and (os.path.basename(row["file"]), row["record"])


def assert_written(rows, ids, held):
    """`ids` are those of the rows' records, and `held` gives those in a record of the output."""
    expected = {each: [] for each in ids}
    for split, records in rows_by_split().items():
        for position, record in enumerate(records):
            for each in set(held(record)):
                expected[each].append({"split": split, "position": position})
    assert [row["written"] for row in rows] == list(expected.values())


@pytest.fixture
def people():
    Path("day1.csv").write_text("id,age,email\n" + "".join(f"{n},{10 + n},p{n}@example.org\n" for n in range(300)))
    Path("day2.csv").write_text("id,age,email\n300,50,a@example.org\n17,60,b@example.org\n301,,c@example.org\n")
    Path("gone.csv").write_text("email\nnobody@example.org\np20@example.org\n")
    steps = [
        {"derive": {"months": "age * 12"}},
        {"filter": {"all": {"adult": "months >= 216", "alive": "age < 305"}}},
        {"dedupe": "id"},
        {"exclude": {"key": "email", "table": "gone.csv", "key_column": "email"}},
        {"split": {"fractions": {"train": 0.8, "test": 0.2}}},
        {"resample": {"weight": "id % 3"}},
    ]
    config = {"input": ["day1.csv", "day2.csv"], "steps": steps, "columns": {"drop": "email"}}
    config["output"] = OUTPUT | {"shards": 3, "rejects": True}
    Path("config.yaml").write_text(json.dumps(config))
    return config


def test_rows_agree_with_the_shards_and_the_manifest(people, cli, tune):
    tune(unit_bytes=9000, partition_rows=100, bucket_records=50)
    rows = tfrebuild.why(people)
    assert not Path("out").exists()
    manifest = tfrebuild.rebuild(people)
    assert [place(row) for row in rows] == [
        *(("day1.csv", n) for n in range(300)),
        *(("day2.csv", n) for n in range(3)),
    ]
    assert_written(rows, [*range(300), 300, None, 301], lambda record: [record["id"]])
    assert Counter(row["reason"] for row in rows if row["reason"]) == +Counter(manifest["dropped"])
    assert Counter(row["rule"] for row in rows if row["rule"]) == manifest["filters"]
    assert [(row["step"], place(row["matched"])) for row in rows if row["matched"]] == [
        (3, ("gone.csv", 1)),
        (2, ("day1.csv", 17)),
    ]
    cli("why", "config.yaml", "--to", "fates.parquet")
    assert pq.read_table("fates.parquet").to_pylist() == rows
    assert cli("why", "config.yaml", "--filter", "email == 'b@example.org' or _record == 5", "--json").json == [
        rows[5],
        rows[301],
    ]
    twelfth = {"split": "train", "position": 12}
    assert tfrebuild.why(people, written="train:12") == [row for row in rows if twelfth in row["written"]]


def test_stories(people, cli):
    asking = ("why", "config.yaml", "--filter", "id in [3, 17, 20, 301]")
    assert "would be written" in cli(*asking).out
    cli("run", "config.yaml")
    ran = cli(*asking)
    assert not ran.err
    for words in (
        "day1.csv, line 5\n  dropped by step 1, filter, rule adult: `months >= 216` is false, with months 156\n",
        "day2.csv, line 3\n  dropped by step 2, dedupe: its id 17 is that of day1.csv, line 19\n",
        "dropped by step 3, exclude: its email 'p20@example.org' matches gone.csv, line 3\n",
        "is unknown, with months absent\n",
    ):
        assert words in ran.out
    *_, number, _, shard = next(line for line in ran.out.splitlines() if "written to" in line).split()
    assert json.loads(Path(shard).read_text().splitlines()[int(number)])["id"] == 17
    ran = cli(*asking, "--set", "seed=1")
    assert "the config changed: seed" in ran.err
    assert "would be written" in ran.out


def test_questions_that_have_no_answer(people, cli):
    pq.write_table(pa.table({"mine": [1]}), "mine.parquet")
    for options, problem in (
        (["--filter", "idd == 7"], "Did you mean 'id'"),
        (["--written", "12"], "as in `train:12`"),
        (["--written", "test:5000"], "no position 5,000"),
        (["--to", "mine.parquet"], "did not write"),
        (["--to", "out/fates.parquet"], "inside the output"),
        (["--to", "fates.csv"], "ends in .parquet"),
    ):
        assert problem in cli("why", "config.yaml", *options, status=2).err


def test_a_split_that_ends_up_empty(people):
    config = people | {"input": {"splits": {"train": "day1.csv", "test": "day2.csv"}}, "steps": [{"filter": "id < 9"}]}
    with pytest.warns(UserWarning, match="a run would stop"):
        assert [row["reason"] for row in tfrebuild.why(config, filter="_split == 'test'")] == ["filter"] * 3
    with pytest.raises(DataError, match="leave no record in test"):
        tfrebuild.why(config)


def test_through_groups_and_whole_packs(tune):
    tune(fold_bytes=700)
    write_rows("in.jsonl", [{"id": n, "user": n % 17} for n in range(150)])
    steps = [
        {"group": {"by": "user"}},
        {"filter": "user != 3"},
        {"window": {"features": "id", "size": 3, "remainder": "keep"}},
        {"pack": {"feature": "id", "length": 7, "whole": True, "shuffle": True}},
        {"resample": {"weight": "2"}},
    ]
    config = {"input": "in.jsonl", "steps": steps, "output": OUTPUT}
    tfrebuild.rebuild(config)
    rows = tfrebuild.why(config)
    # A record is where any piece of its group is.
    assert_written(rows, range(150), lambda record: [n for n in range(150) if n % 17 in {i % 17 for i in record["id"]}])
    assert {(row["record"] % 17, row["step"], row["reason"]) for row in rows if not row["written"]} == {
        (3, 1, "filter")
    }
    assert tfrebuild.why(config, filter="id in [3, 4]") == rows[3:5]
    first = {"split": "train", "position": 0}
    assert tfrebuild.why(config, written="train:0") == [row for row in rows if first in row["written"]]


def test_what_a_record_lost_to_in_another_dataset(monkeypatch):
    long = "one two three four five six seven eight nine ten eleven twelve"
    texts = ["kept", long, f"{long}!", "is this the question of life", "an answer", "???", "same key", "listed"]
    write_rows("in.jsonl", [{"text": text, "id": number} for number, text in enumerate(texts)])
    write_rows("eval/a.jsonl", [{"text": "nothing like it at all"}, {"text": "answer"}])
    write_rows("eval/b.jsonl", [{"text": "???"}, {"text": "what is the question of life"}])
    write_rows("other.jsonl", [{"id": number} for number in (50, 51, 6, 6)])
    write_rows("large.jsonl", [{"id": number} for number in (50, 7, 51)])
    monkeypatch.setattr("tfrebuild.core.engine.passes.table_input.LARGE_BYTES", 0)
    steps = [
        {"dedupe": {"near": "text"}},
        {"exclude": {"key": "text", "input": "eval", "ngram": 3}},
        {"exclude": [{"key": "id", "input": "other.jsonl"}, {"key": "id", "table": "large.jsonl", "key_column": "id"}]},
    ]
    rows = tfrebuild.why({"input": "in.jsonl", "steps": steps, "output": OUTPUT})
    assert [place(row["matched"]) for row in rows] == [
        None,
        None,
        ("in.jsonl", 1),
        ("b.jsonl", 1),
        ("a.jsonl", 1),
        ("b.jsonl", 0),
        ("other.jsonl", 2),
        ("large.jsonl", 1),
    ]


def test_near_images():
    def photos(folder, seeds):
        Path(folder).mkdir()
        for number, seed in enumerate(seeds):
            pixels = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).resize((64 + number, 64), Image.BICUBIC).save(f"{folder}/{number}.png")

    photos("in", [1, 2, 1, 3])
    photos("held", [4, 3])
    steps = [{"dedupe": {"near": "image"}}, {"exclude": {"near": "image", "input": "held"}}]
    rows = tfrebuild.why({"input": "in", "steps": steps, "output": "out"})
    assert [(row["reason"], place(row["matched"])) for row in rows] == [
        (None, None),
        (None, None),
        ("near_duplicate", ("in", 0)),
        ("excluded", ("held", 1)),
    ]


def test_damaged_records_have_rows():
    write(
        "in", [example({"id": 0}), b"\xff\xff no Example", example({"id": 2}), example({"id": 3}), example({"id": 4})]
    )
    data = bytearray(Path("in").read_bytes())
    data[-len(example({"id": 4})) - 16 - 6] ^= 1
    Path("in").write_bytes(data)
    config = {"input": {"files": "in", "on_damage": "skip"}, "filter": "id != 2", "output": OUTPUT}
    rows = tfrebuild.why(config)
    assert [(row["record"], row["step"], row["reason"]) for row in rows] == [
        (0, None, None),
        (1, None, "damaged"),
        (2, 0, "filter"),
        (3, None, "damaged"),
        (4, None, None),
    ]
    assert tfrebuild.why(config, filter="id != 0") == [rows[2], rows[4]]
    with pytest.raises(ConfigError, match="no record has a feature 'name'"):
        tfrebuild.why(config, filter="name == 'x'")


def test_parts_in_the_cache_are_used(cli):
    write_rows("in.jsonl", [{"id": number} for number in range(40)])
    Path("f.py").write_text("def pieces(record):\n    print('called')\n    return [record] * (record['id'] % 3)\n")
    config = {"input": "in.jsonl", "map": {"python": "f.py:pieces"}, "cache": "cache", "output": OUTPUT}
    Path("config.yaml").write_text(json.dumps(config))
    cli("run", "config.yaml", "--workers", 1)
    parts = sorted(Path("cache").rglob("*.part"))
    ran = cli("why", "config.yaml", "--filter", "id >= 0", "--json", "--workers", 1)
    assert f"Reused {len(parts)} of {len(parts)} parts" in ran.err
    assert_written(ran.json, range(40), lambda record: [record["id"]])


@pytest.mark.filterwarnings("ignore:the dataset in")
def test_a_function_of_batches_that_drops_records():
    write_rows("in.jsonl", [{"id": number, "kind": number % 2} for number in range(40)])

    def config(function):
        return {"input": "in.jsonl", "map": {"python": function, "batched": True}, "output": OUTPUT}

    odd = config(lambda batch: batch.filter(pc.equal(batch["kind"], 1)))
    tfrebuild.rebuild(odd)
    rows = tfrebuild.why(odd)
    assert_written(rows, range(40), lambda record: [record["id"]])
    assert [row["reason"] for row in rows] == ["map", None] * 20
    with pytest.raises(DataError, match="which results come from which"):
        tfrebuild.why(config(lambda batch: batch.select(["kind"]).slice(1)))


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: batch.sort_by("kind"),
        lambda batch: batch.take([row // 2 for row in range(len(batch))]),
        lambda batch: batch.set_column(1, "kind", pc.subtract(1, batch["kind"])),
        lambda batch: batch.set_column(1, "kind", pc.subtract(1, batch["kind"])).sort_by("kind"),
    ],
)
@pytest.mark.filterwarnings("ignore:the dataset in")
def test_a_batched_map_that_returns_as_many_records(function):
    write_rows("in.jsonl", [{"id": number, "kind": number % 2} for number in range(40)])
    steps = [{"filter": "id > 3"}, {"map": {"python": function, "batched": True}}, {"filter": "id != 7"}]
    config = {"input": "in.jsonl", "steps": steps, "output": OUTPUT}
    tfrebuild.rebuild(config)
    assert_written(tfrebuild.why(config), range(40), lambda record: [record["id"]])


def test_chats_and_their_packs():
    model = write_model("model", without_blocks(TEMPLATES["headers"]))
    chats = [chat("one", "two"), chat("nobody answers"), chat("one " * 500, "two"), chat("three", "four")]
    write_rows("in.jsonl", [{"messages": messages} for messages in chats])
    pack = {"feature": ["input_ids", "labels"], "length": 400, "whole": True, "too_long": "drop"}
    rows = tfrebuild.why({"input": "in.jsonl", "steps": [{"chat": {"with": model}}, {"pack": pack}], "output": OUTPUT})
    assert [(row["step"], row["reason"]) for row in rows[1:3]] == [(0, "no_assistant"), (1, "too_long")]
    assert rows[0]["written"] == rows[3]["written"] == [{"split": "train", "position": 0}]


def test_a_cut_file_on_a_runner_with_workers_of_its_own(cli, tune):
    tune(unit_bytes=20_000)
    write("in", [example({"id": number % 1500}) for number in range(2000)])
    Path("config.yaml").write_text(json.dumps({"input": "in", "dedupe": "id", "output": OUTPUT}))
    runner = "apache_beam.runners.portability.fn_api_runner.fn_runner.FnApiRunner"
    cli("why", "config.yaml", "--to", "fates.parquet", "--filter", "_record != 1900", "--runner", runner)
    cli("run", "config.yaml")
    rows = pq.read_table("fates.parquet").to_pylist()
    assert [row["record"] for row in rows] == [*range(1900), *range(1901, 2000)]
    assert [row["matched"]["record"] for row in rows[1500:]] == [row["record"] - 1500 for row in rows[1500:]]
    assert_written(rows[:1500], range(1500), lambda record: [record["id"]])


def test_a_duplicate_is_not_said_to_share_what_ranks_it(cli):
    source = write_rows("rows.jsonl", [{"text": "x", "score": 1}, {"text": "x", "score": 2}])
    config = {"input": source, "dedupe": {"key": "text", "keep": {"max": "score"}}, "output": OUTPUT}
    Path("job.yaml").write_text(json.dumps(config))
    assert "its text 'x' is that of" in cli("why", "job.yaml", "--filter", "score == 1").out
