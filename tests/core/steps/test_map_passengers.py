"""Between columnar files, the columns that only a batched function sees stay Arrow. Results must not depend on it."""

import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from judges import assert_accounted

import tfrebuild
from tfrebuild.core.plan import preparing
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.passengers import measured

SPLIT = {"split": {"fractions": {"train": 0.7, "test": 0.3}}}
RESAMPLE = {"resample": {"key": "label", "weight": {"values": {0: 2, 1: 0.5, 2: 1}}, "write_weight": "w"}}


def table(first, rows):
    rng = np.random.default_rng(first)
    return pa.table(
        {
            "id": np.arange(first, first + rows),
            "n": pa.array(rng.integers(-5, 10**6, rows), mask=rng.random(rows) < 0.1),
            "small": rng.integers(0, 100, rows).astype(np.int8),
            "text": pa.array(["x" * size for size in rng.integers(0, 300, rows)], mask=rng.random(rows) < 0.1),
            "price": rng.random(rows),
            "at": pa.array(rng.integers(0, 10**12, rows), pa.timestamp("ms", "UTC")),
            "xs": [None if size == 4 else list(range(size)) for size in rng.integers(0, 5, rows)],
            "kind": pa.array(rng.choice(["u", "v"], rows)).dictionary_encode(),
            "label": rng.integers(0, 3, rows),
        }
    )


def save(*tables):
    os.makedirs("in", exist_ok=True)
    for number, each in enumerate(tables):
        pq.write_table(each, f"in/{number}.parquet")


def batched(function):
    return {"map": {"python": function, "batched": True}}


def run(*steps, **sections):
    output = {"path": "out", "format": "parquet", "shards": 1}
    assert_accounted(tfrebuild.rebuild({"input": "in", "steps": [*steps], "output": output} | sections, overwrite=True))
    return pa.concat_tables(map(pq.read_table, sorted(Path("out/data").iterdir())))


def replaced(batch, name, column):
    return batch.set_column(batch.schema.get_field_index(name), name, column)


def with_size(batch):
    return batch.append_column("batch_size", pa.array(np.full(len(batch), len(batch))))


def odd_ids(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 1))


def twice(batch):
    return pa.Table.from_batches([batch, batch])


def in_some_batches(change):
    return lambda batch: change(batch) if batch["id"][0].as_py() % 2 else batch


@pytest.mark.parametrize(
    ("steps", "columns"),
    [
        ([batched(with_size)], {}),
        ([{"filter": "id > 7"}, batched(odd_ids), SPLIT, RESAMPLE], {}),
        ([{"derive": {"k": "id * 1000"}}, batched(twice), {"sample": 0.9}, batched(with_size)], {}),
        ([RESAMPLE, batched(odd_ids), SPLIT, {"derive": {"k": "id * 1000"}}, batched(with_size)], {}),
        ([batched(lambda batch: batch.drop_columns(["text"]))], {"drop": ["n", "kind"]}),
        ([batched(lambda batch: replaced(batch, "n", batch["n"].cast(pa.string())))], {"keep": ["n", "id"]}),
        ([batched(lambda batch: replaced(batch, "text", batch["text"].dictionary_encode()))], {"keep": ["text"]}),
        ([batched(in_some_batches(lambda batch: batch.drop_columns(["text"])))], {"keep": ["kind", "text"]}),
        ([batched(in_some_batches(lambda b: replaced(b, "small", b["small"].cast(pa.int64()))))], {}),
        ([batched(with_size)], {"rename": {"n": "text", "text": "n", "kind": "sort"}}),
        ([batched(with_size), {"derive": {"text": "id + 1"}}], {}),
    ],
)
def test_features_give_the_same_rows_in_the_same_order(steps, columns, monkeypatch):
    save(table(0, 201), table(201, 133).drop_columns(["price"]))
    with_passengers = run(*steps, columns=columns)
    monkeypatch.setattr(preparing, "possible_passengers", lambda *_: {})
    without = run(*steps, columns=columns).select(with_passengers.column_names)
    assert (with_passengers.schema, with_passengers.to_pylist()) == (without.schema, without.to_pylist())


@pytest.mark.parametrize(
    "steps",
    [
        [batched(twice), SPLIT, {"derive": {"k": "id * 1000"}}, {"filter": "id % 5 > 0"}],
        [batched(odd_ids), {"resample": {"key": "label", "weight": {"values": {0: 3, 1: 0.5, 2: 1}}}}],
        [RESAMPLE, batched(with_size)],
    ],
)
def test_writers_read_unshuffled_rows_from_their_parts(steps, monkeypatch, tune):
    save(table(0, 201), table(201, 133).drop_columns(["price"]))
    tune(bucket_records=37)
    output = {"path": "out", "format": "parquet", "shards": 3, "shuffle": False}
    from_parts = run(*steps, output=output)
    monkeypatch.setattr(preparing, "possible_passengers", lambda *_: {})
    assert from_parts == run(*steps, output=output).select(from_parts.column_names)


def test_nulls_inside_lists_reach_the_function_and_the_output():
    save(pa.table({"id": [1, 2, 3], "xs": [[1, None], None, []], "none": pa.nulls(3, pa.string())}))
    after = run(batched(lambda batch: batch.append_column("seen", pa.array(map(str, batch.to_pylist())))))
    before = pq.read_table("in/0.parquet")
    assert after.sort_by("id").drop_columns("seen") == before
    assert after.sort_by("id")["seen"][0].as_py() == "{'id': 1, 'xs': [1, None], 'none': None}"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (in_some_batches(lambda batch: replaced(batch, "n", batch["n"].cast(pa.string()))), "'n' differ in type"),
        (in_some_batches(lambda batch: replaced(batch, "n", batch["n"].cast(pa.float64()))), "'n' differ in type"),
        (lambda batch: batch.append_column("n", batch["id"]), "returned two columns called 'n'"),
    ],
)
def test_results_of_no_one_type_are_refused(function, message):
    save(table(0, 201))
    with pytest.raises(tfrebuild.DataError, match=message):
        run(batched(function))


def test_a_part_is_made_again_if_only_a_passenger_has_changed():
    Path("functions.py").write_text("def same(batch): return batch")
    os.mkdir("in")
    sizes = set()
    for value in (1, 1, 2):
        pq.write_table(pa.table({"id": [7], "n": [value]}), "in/0.parquet", compression="none")
        os.utime("in/0.parquet", (0, 0))
        sizes.add(os.path.getsize("in/0.parquet"))
        assert run(batched("functions.py:same"), cache="cache")["n"].to_pylist() == [value]
    assert len(sizes) == 1


@pytest.mark.parametrize("seed", range(5))
def test_measured_sizes_are_those_of_the_features(seed):
    rows = table(seed, 500).drop_columns(["kind"]).to_batches()[0]
    conversion = Conversion(needed=None, carried={"price": "float64"})
    names = random.Random(seed).sample(rows.schema.names, seed + 1)
    rest = encode(rows.drop_columns(names), {}, conversion)
    whole = encode(rows, {}, conversion)
    sizes, _ = measured(rest.data, rest.starts, {name: rows[name] for name in names})
    np.testing.assert_array_equal(sizes, np.diff(whole.starts, append=len(whole.data)))


def many_files(texts):

    Path("many").mkdir(exist_ok=True)
    for number in range(40):
        ids = range(30 * number, 30 * number + 30)
        table = pa.table({"text": [texts(each) for each in ids], "id": ids})
        pq.write_table(table, f"many/{number:02}.parquet", compression="none", write_page_checksum=True)


def without_each_first(batch):
    return batch.slice(1)


@pytest.mark.parametrize("held_bytes", [1, 1 << 20])
def test_a_function_gets_the_same_batches_wherever_passengers_are_measured(held_bytes, monkeypatch):
    many_files(lambda number: "x" * (number % 50))
    steps = [{"filter": "id % 7 > 0"}, {"map": {"python": without_each_first, "batched": True}}]
    config = {"input": "many", "steps": steps, "output": {"path": "out", "format": "parquet", "shuffle": False}}
    tfrebuild.rebuild(config)
    expected = pq.read_table("out/data")
    monkeypatch.setattr("tfrebuild.transforms.passes._TASKS", 1)
    monkeypatch.setattr("tfrebuild.core.engine.parts.cutting._HELD_BYTES", held_bytes)
    tfrebuild.rebuild(config, overwrite=True)
    assert pq.read_table("out/data") == expected and 900 < len(expected) < 1000


@pytest.mark.parametrize("tasks", [1, 32])
def test_damage_in_a_passenger_is_named_or_skipped(tasks, monkeypatch):
    monkeypatch.setattr("tfrebuild.transforms.passes._TASKS", tasks)
    many_files(lambda number: f"text {number}")
    path = Path("many/03.parquet")
    path.write_bytes(path.read_bytes().replace(b"text 95", b"text 59", 1))
    config = {"map": {"python": lambda batch: batch, "batched": True}, "output": {"path": "out", "format": "parquet"}}
    with pytest.raises(tfrebuild.DataError, match=r"03.parquet.*corrupt"):
        tfrebuild.rebuild(config | {"input": "many"})
    tfrebuild.rebuild(config | {"input": {"files": "many", "on_damage": "skip"}})
    assert sorted(pq.read_table("out/data")["id"].to_pylist()) == [*range(90), *range(120, 1200)]
