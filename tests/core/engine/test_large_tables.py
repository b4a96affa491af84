"""A table that goes through the keyed exchange gives what it gives in memory."""

import gzip
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import data_files, example, write

import tfrebuild
from tfrebuild.core.engine.passes import table_input
from tfrebuild.core.steps import table_exchange

ROWS = [
    {"id": n, "name": f"{n:03d}", "x": n / 7 if n % 5 else None, "word": f"w{n % 3}"} for n in (*range(20, 300), 25)
]


def save(suffix):
    frame = pd.DataFrame(ROWS)
    if suffix == "csv":
        Path("t.csv").write_text(frame.to_csv(index=False).replace(",w", ", w"))
    else:
        frame.to_parquet("t.parquet") if suffix == "parquet" else frame.to_json("t.jsonl", orient="records", lines=True)
    return f"t.{suffix}"


def all_are_large(monkeypatch):
    monkeypatch.setattr(table_input, "LARGE_BYTES", 1)
    monkeypatch.setattr(table_input, "LARGE_ROWS", 1)
    monkeypatch.setattr(table_exchange, "PIECE_BYTES", 1)


@pytest.fixture
def both_ways(monkeypatch, tune):
    for file in range(2):
        write(f"in/{file}", [example(id=n % 150, name=f"{n % 150:03d}", word="old") for n in range(file, 400, 2)])
    write("in/2", [example(other=1)])

    def run(steps, format="tfrecord", **more):
        config = {"input": "in", "steps": steps, "output": {"path": "out", "format": format}} | more
        small, files = tfrebuild.rebuild(config), data_files("out")
        all_are_large(monkeypatch)
        rounds, exchanges = table_exchange.ExcludeByExchange.rounds, []
        monkeypatch.setattr(
            table_exchange.ExcludeByExchange, "rounds", lambda self: exchanges.append(1) or rounds(self)
        )
        tune(partition_rows=100, unit_bytes=2000, fan_out=2)
        large = tfrebuild.rebuild(config, overwrite=True)
        assert len(exchanges) == len(steps) and data_files("out") == files
        assert [large.get(name) for name in ("joins", "dropped")] == [small.get(name) for name in ("joins", "dropped")]

    return run


@pytest.mark.parametrize(
    ("suffix", "key", "missing", "format"),
    [
        ("csv", "name", "keep", "parquet"),
        ("jsonl", ["id", "name"], "keep", "tfrecord"),
        ("parquet", "id", "drop", "parquet"),
    ],
)
def test_join(both_ways, suffix, key, missing, format):
    join = {"table": save(suffix), "key": key, "missing": missing}
    # A record that is kept without a row may not lose the word that it has.
    columns = {"x": "x", "word": "new_word" if missing == "keep" else "word"}
    both_ways([{"join": join | {"columns": columns}}, {"join": join | {"columns": {"x": "again"}}}], format)


def test_exclude(both_ways):
    Path("bad.txt").write_text("".join(f"{n:03d}\n" for n in range(0, 900, 7)))
    both_ways([{"exclude": {"table": "bad.txt", "key": "name"}}, {"exclude": {"table": save("csv"), "key": "id"}}])


def test_any_key_and_any_value(both_ways, monkeypatch):
    monkeypatch.setattr("tfrebuild.core.formats.raw.text.BLOCK_BYTES", 300)  # so a compressed file has many pieces
    days = [date(2030, 1, 1) + timedelta(n) for n in range(60)]
    rows = {"id": range(60), "day": days, "big": [2**62 + n for n in range(60)]}
    rows |= {"f32": pa.array([n / 10 for n in range(60)], pa.float32()), "f64": [n / 10 for n in range(60)]}
    rows |= {"price": [Decimal(n) / 4 for n in range(60)], "label": [n % 2 for n in range(60)]}
    pq.write_table(pa.table(rows), "rows.parquet")
    lines = (f"{days[n]},{n / 10},{2**62 + n},{n / 4},{('cat', 'dog')[n % 2]},{n:03d},{n}\n" for n in range(5, 55))
    Path("t.csv.gz").write_bytes(gzip.compress(("day,f,big,price,label,id,v\n" + "".join(lines)).encode()))
    values = {"id": range(50), "cost": [Decimal(n) / 8 for n in range(50)], "when": days[:50]}
    pq.write_table(pa.table(values | {"tags": [[0.1] * (n % 3) for n in range(50)]}), "t.parquet", row_group_size=9)
    write("t.tfrecord", [example(id=n, items=[n] * (1 + n // 99)) for n in range(100)])
    Path("odd.csv").write_text("odd,parity\nyes,1\nFalse,0\n")
    Path("keys.py").write_text("def of(id):\n    return id if id % 2 else f'{id:03d}'")
    table = {"table": "t.csv.gz", "missing": "keep"}
    pairs = [("day", "day"), ("f32", "f"), ("f64", "f"), ("price", "price"), (["label", "id"], ["label", "id"])]
    pairs += [({"python": "keys.py:of", "args": "id"}, "id"), ("big", "big")]
    joins = [table | {"key": key, "key_column": at, "columns": {"v": f"v{n}"}} for n, (key, at) in enumerate(pairs)]
    joins += [{"table": "t.parquet", "key": "id", "missing": "keep"}, {"table": "odd.csv", "key": "id % 2 == 1"}]
    joins[-1] |= {"header": True}
    joins += [{"table": "t.tfrecord", "key": "id"}]
    schema = {"features": {"label": {"names": ["cat", "dog"]}}}
    both_ways([{"join": each} for each in joins], "parquet", input="rows.parquet", schema=schema)
    written = pq.read_table("out/data").sort_by("id")
    expected = [n if 5 <= n < 55 else None for n in range(60)]
    assert [written[f"v{n}"].to_pylist() for n in range(len(pairs))] == [expected] * len(pairs)


@pytest.mark.parametrize(
    ("step", "text", "problem"),
    [
        ("join", "k,x\nc,5\nb,6\nb,7\n", r"'b' is listed twice \(lines 3 and 4\)"),
        ("join", "k,x\nA,5\nb,6\n", "line 2: 'A' matches no record, and differs from 'a'"),
        ("join", "a,x\nb,6\n", "taken for a header"),
        ("join", "k,x\nb,6\n" + "c,7\n" * 40 + "d,8,9\n", "line 43"),
        ("exclude", "one,two\nb,c\n", "a whole line"),
    ],
)
def test_the_faults_of_a_small_table_stop_a_large_one(monkeypatch, tune, step, text, problem):
    all_are_large(monkeypatch)
    tune(partition_rows=1, fan_out=2)
    write("in", [example(k=key) for key in ("a", "b", "one,two")])
    Path("t.csv").write_text(text)
    with pytest.raises(tfrebuild.ConfigError, match=problem):
        tfrebuild.rebuild({"input": "in", step: {"table": "t.csv", "key": "k"}, "output": "out"})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", "k,v\n a ,one\n,two\nj\xa0,three\xa0\nb, \n", ["two", None, "three\xa0", "one", None]),
        ("t.jsonl", '{"k": "a", "v": "one"}\n{"k": null, "v": "two"}\n', [None, None, None, "one", None]),
    ],
)
@pytest.mark.parametrize("large_bytes", [1, 1 << 20])
def test_empty_keys_and_odd_spaces(monkeypatch, name, text, expected, large_bytes):
    monkeypatch.setattr(table_input, "LARGE_BYTES", large_bytes)
    write("in", [example(k=key) for key in ("", "j", "j\xa0", "a", "b")])
    Path(name).write_text(text)
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": "in", "join": {"table": name, "key": "k", "missing": "keep"}, "output": output})
    assert pq.read_table("out/data")["v"].to_pylist() == expected
