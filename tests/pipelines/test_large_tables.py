"""A table that goes through the keyed exchange gives what it gives in memory."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from judges import data_files, example, write

import tfrebuild
from tfrebuild.core.passes import table_input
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


@pytest.fixture
def both_ways(monkeypatch, tune):
    for file in range(2):
        write(f"in/{file}", [example(id=n % 150, name=f"{n % 150:03d}", word="old") for n in range(file, 400, 2)])
    write("in/2", [example(other=1)])

    def run(steps, format="tfrecord"):
        config = {"input": "in", "steps": steps, "output": {"path": "out", "format": format}}
        small, files = tfrebuild.rebuild(config), data_files("out")
        monkeypatch.setattr(table_input, "LARGE_BYTES", 1)
        monkeypatch.setattr(table_input, "LARGE_ROWS", 1)
        rounds, exchanges = table_exchange.ExcludeByExchange.rounds, []
        monkeypatch.setattr(
            table_exchange.ExcludeByExchange, "rounds", lambda self: exchanges.append(1) or rounds(self)
        )
        tune(partition_rows=100, unit_bytes=2000)
        large = tfrebuild.rebuild(config, overwrite=True)
        assert len(exchanges) == len(steps) and data_files("out") == files
        assert [large.get(name) for name in ("joins", "dropped")] == [small.get(name) for name in ("joins", "dropped")]

    return run


@pytest.mark.parametrize(
    ("suffix", "key", "missing", "format"),
    [
        ("csv", "id", "drop", "tfrecord"),
        ("csv", "name", "keep", "parquet"),
        ("jsonl", ["id", "name"], "keep", "tfrecord"),
        ("parquet", "id", "drop", "parquet"),
    ],
)
def test_join(both_ways, suffix, key, missing, format):
    join = {"table": save(suffix), "key": key, "missing": missing}
    both_ways([{"join": join | {"columns": ["x", "word"]}}, {"join": join | {"columns": {"x": "again"}}}], format)


def test_exclude(both_ways):
    Path("bad.txt").write_text("".join(f"{n:03d}\n" for n in range(0, 900, 7)))
    both_ways([{"exclude": {"table": "bad.txt", "key": "name"}}, {"exclude": {"table": save("csv"), "key": "id"}}])


def test_a_key_with_two_rows(monkeypatch):
    monkeypatch.setattr(table_input, "LARGE_BYTES", 1)
    write("in", [example(id=1)])
    Path("t.csv").write_text("id,x\n1,5\n2,6\n2,7\n")
    with pytest.raises(tfrebuild.ConfigError, match=r"line 4.*listed before"):
        tfrebuild.rebuild({"input": "in", "join": {"table": "t.csv", "key": "id"}, "output": "out"})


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
