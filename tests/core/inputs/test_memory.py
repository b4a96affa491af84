"""Data in memory as an input and as a table, judged by the libraries that it comes from."""

import datetime
import gc
import tempfile
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import rows_by_split, values
from judges import data_files, image, load_dataset, manifest_of

import tfrebuild

ROWS = [{"id": n, "score": n / 7, "text": f"t{n % 4}", "tags": ["a"] * (n % 3)} for n in range(40)]
TABLE = pa.Table.from_pylist(ROWS)
TO_PARQUET = {"path": "out", "format": "parquet", "shuffle": False}
NOON = datetime.datetime(2031, 1, 1, 12)


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    gc.collect()
    assert not list(folder.glob("tfrebuild-memory-*"))


def rebuilt(input, **sections):
    tfrebuild.rebuild({"input": input, "output": TO_PARQUET} | sections, overwrite=True)
    return pq.read_table("out/data").to_pylist()


def by_split(input, **sections):
    tfrebuild.rebuild({"input": input, "output": TO_PARQUET | {"format": "jsonl"}} | sections, overwrite=True)
    return rows_by_split()


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: ROWS, id="dicts"),
        pytest.param(lambda: pd.DataFrame(ROWS), id="pandas"),
        pytest.param(lambda: TABLE.to_reader(7), id="stream"),
        pytest.param(lambda: duckdb.from_arrow(TABLE), id="duckdb"),
        pytest.param(lambda: TABLE.set_column(2, "text", TABLE["text"].cast(pa.string_view())), id="views"),
        pytest.param(lambda: datasets.Dataset.from_list(ROWS), id="datasets"),
    ],
)
def test_values_come_out_as_they_went_in(make):
    assert rebuilt(make(), filter="id != 3") == ROWS[:3] + ROWS[4:]


def test_a_dataset_gives_the_rows_that_it_shows_with_its_features():
    Path("a.jpg").write_bytes(image())
    features = {"n": datasets.Value("int32"), "label": datasets.ClassLabel(names=["x", "y"]), "pic": datasets.Image()}
    columns = {"n": range(20), "label": [0, 1] * 10, "pic": ["a.jpg"] * 20}
    whole = datasets.Dataset.from_dict(columns, datasets.Features(features))
    chosen = whole.shuffle(seed=1).filter(lambda n: n % 3, input_columns="n").select([4, 0, 0, 2])
    rows = rebuilt(chosen.with_format("numpy"))
    assert values(rows, "n") == list(chosen["n"])
    assert {row["pic"]["bytes"] for row in rows} == {image()}
    assert load_dataset("out")["train"].features == whole.features


def test_splits_sources_and_lists_of_objects():
    first, second = [{"n": 1}], [{"n": 2}]
    splits = datasets.DatasetDict(train=datasets.Dataset.from_list(first), hard=datasets.Dataset.from_list(second))
    assert (
        by_split(splits) == by_split({"splits": {"train": first, "hard": second}}) == {"train": first, "hard": second}
    )
    assert list(tfrebuild.records(splits, split="hard")) == second
    assert tfrebuild.inspect(splits, split="hard").records == 1
    assert values(by_split([[{"n": n}] for n in range(12)])["train"], "n") == list(range(12))
    mixed = by_split({"sources": {"a": first, "b": pd.DataFrame(second)}}, derive={"from": "_source"})
    assert mixed == {"train": [{"n": 1, "from": "a"}, {"n": 2, "from": "b"}]}


def test_an_index_is_kept_unless_it_only_numbers_the_rows():
    frame = pd.DataFrame({"id": [5, 6, 7], "x": ["a", None, "c"]})
    assert rebuilt(frame.iloc[[2, 0, 1]]) == [{"id": 7, "x": "c"}, {"id": 5, "x": "a"}, {"id": 6, "x": None}]
    assert rebuilt(frame.set_index("id")) == rebuilt(frame.set_index("id", drop=False)) == rebuilt(frame)
    assert values(rebuilt(frame.set_axis(["p", "q", "r"])), "index") == ["p", "q", "r"]


def test_the_types_of_pandas():
    columns = {
        "size": pd.Categorical(["small", "large"], ["small", "large"], ordered=True),
        "count": pd.array([2**62 + 1, None], "Int64"),
        "at": pd.date_range("2031", periods=2, tz="Europe/Paris"),
        "bin": pd.cut([1, 7], [0, 5, 10]),
    }
    assert values(rebuilt(pd.DataFrame(columns)), "bin") == ["(0, 5]", "(5, 10]"]
    written = pq.read_table("out/data")
    assert written["count"].to_pylist() == [2**62 + 1, None]
    pd.testing.assert_frame_equal(written.to_pandas()[["size", "at"]], pd.DataFrame(columns)[["size", "at"]])


def test_late_keys_arrays_and_nanoseconds_survive():
    instant = pd.Timestamp("2031-01-01 00:00:00.000000001")
    rows = [{"a": 2**63}, {"grid": np.eye(2), "at": instant, "a": pd.NA}, {"at": NOON, "meta": {"ok": True}}]
    written = rebuilt(rows)
    assert values(written, "a") == [2**63, None, None]
    assert values(written, "grid") == [None, [[1, 0], [0, 1]], None]
    assert values(written, "at") == [None, instant, NOON]
    assert values(written, "meta") == [None, None, {"ok": True}]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (NOON.date(), NOON),
        (NOON, NOON.replace(tzinfo=datetime.UTC)),
        ("a", b"b"),
        (1.5, True),
        ([{"k": 1}], [{"k": 2}, {"k": "b"}]),
        (None, {"b", "a"}),
        (1, 2**70),
        (0.5, 2**53 + 1),
        (None, object()),
    ],
)
def test_a_value_that_would_change_is_refused(first, second):
    for data in ([{"x": first}, {"x": second}], pd.DataFrame({"x": pd.Series([first, second], dtype=object)})):
        with pytest.raises(tfrebuild.DataError, match=r"input, record 1: 'x"):
            rebuilt(data)


def test_equal_data_gives_equal_bytes_however_it_is_divided(monkeypatch, temporary):
    monkeypatch.setattr("tfrebuild.core.inputs.memory._FILE_BYTES", 500)
    results = []
    for rows_at_once in (40, 3):
        config = {"input": TABLE.to_reader(rows_at_once), "sample": 0.5, "output": TO_PARQUET | {"shuffle": True}}
        manifest = tfrebuild.rebuild(config, overwrite=True)
        results.append((data_files("out"), manifest))
    assert results[0] == results[1]
    assert len(manifest["inputs"]) > 2 and str(temporary) not in str(manifest)


def test_nothing_is_stale(capsys):
    Path("own.py").write_text("def doubled(record):\n    return {'n': record['n'] * 2}\n")

    def run(number, table):
        steps = [
            {"join": {"table": [{"k": "a", "v": table}], "key": "k"}},
            {"derive": {"n": "n + v"}},
            {"map": {"python": "own.py:doubled"}},
        ]
        config = {"input": [{"k": "a", "n": number}], "steps": steps, "cache": "parts", "output": TO_PARQUET}
        tfrebuild.rebuild(config, if_changed=True)
        return pq.read_table("out/data")["n"].to_pylist(), "Rebuilding" in capsys.readouterr().err

    assert [run(1, 1), run(1, 1), run(2, 1), run(2, 2)] == [([4], True), ([4], False), ([6], True), ([8], True)]
    steps = [{"map": {"python": "own.py:doubled"}}]
    assert rebuilt([{"n": 1}], steps=steps, cache="parts") == [{"n": 2}]
    assert rebuilt([{"n": 1}], steps=steps, cache="parts") == [{"n": 2}]
    assert "Reused 1 of 1" in capsys.readouterr().err


def test_tables_and_other_inputs():
    weights = pd.DataFrame({"text": ["t0", "t1", "t2", "t3"], "weight": [2, 0, 1, 1]})
    steps = [
        {"exclude": {"key": "id", "input": datasets.Dataset.from_dict({"id": range(8, 40)})}},
        {"exclude": {"key": "id", "table": pa.table({"id": [7]})}},
        {"resample": {"key": "text", "weight": {"table": weights}}},
    ]
    assert sorted(values(rebuilt(ROWS, steps=steps), "id")) == [0, 0, 2, 3, 4, 4, 6]


def test_a_held_out_split_does_not_exclude_itself():
    test = [{"n": 2}]
    splits = {"train": [{"n": 1}, {"n": 2}], "test": test}
    assert by_split({"splits": splits}, exclude={"key": "n", "input": test}) == {"train": [{"n": 1}], "test": test}
    assert manifest_of("out")["dropped"]["excluded"] == 1


def test_a_loader_keeps_the_files_as_long_as_it_reads(temporary):
    records = tfrebuild.records(TABLE, features=["id"])
    gc.collect()
    assert values(records, "id") == list(range(40))


def test_what_cannot_be_read_is_refused():
    stream = TABLE.to_reader()
    stream.read_all()
    with pytest.raises(tfrebuild.DataError, match="only once"):
        rebuilt(ROWS, exclude={"key": "id", "input": stream})
    with pytest.raises(tfrebuild.DataError, match="month_day_nano_interval"):
        rebuilt(duckdb.sql("select interval 1 day as span"))
    with pytest.raises(tfrebuild.DataError, match="Parquet cannot hold"):
        rebuilt([{"id": 1, "meta": {}}])
    with pytest.raises(tfrebuild.ConfigError, match="has a transform"):
        rebuilt(datasets.Dataset.from_list(ROWS).with_transform(lambda rows: rows))
    with pytest.raises(tfrebuild.ConfigError, match="workers of a cluster cannot reach"):
        tfrebuild.rebuild({"input": ROWS, "output": "out"}, beam_options=["--runner=DataflowRunner"])
