"""Rejected records."""

from pathlib import Path

import pytest
from examples import run_examples
from judges import example, read, write

import tfrebuild


@pytest.mark.parametrize("output", [{}, {"format": "parquet", "shards": 2}])
def test_rejects_hold_what_was_dropped_as_it_was_read(cli, tune, output):
    records = write(
        "in/train", [example(id=n, text=f"t{n % 40}", score=None if n == 7 else n / 100) for n in range(100)]
    )
    held_out = write("in/test", [example(id=95, text="x", score=0.95), example(id=96, text="y", score=0.5)])[:1]
    write("eval", [example(text="t10"), example(text="never")])
    Path("t.csv").write_text("id,extra\n" + "".join(f"{n},{n}\n" for n in range(2, 100)))
    Path("bad.txt").write_text("11\n12\n")
    config = {
        "join": {"table": "t.csv", "key": "id", "missing": "drop"},
        "filter": {"all": {"low": "score < 0.9", "big": "id > 3"}},
        "exclude": [{"key": "text", "input": "eval"}, {"key": "id", "table": "bad.txt"}],
        "dedupe": "text",
        "output": {"rejects": True, **output},
    }
    manifest = run_examples(**config)
    dropped = {
        "join_missing": [0, 1],
        "filter/big": [2, 3],
        "filter/low": range(90, 100),
        "filter_unknown/low": [7],
        "excluded": [10, 11, 12, 50],
    }
    dropped["duplicate"] = [n for n in range(40, 90) if n not in (40, 41, 42, 43, 47, 50, 51, 52)]
    for folder, numbers in dropped.items():
        assert read(next(Path("out/rejects", folder).glob("train*"))) == [records[n] for n in numbers]
    assert read(next(Path("out/rejects/filter/low").glob("test*"))) == held_out
    assert tfrebuild.inspect("out/rejects/filter/low").records == manifest["filters"]["low"] - 1 == 11
    assert {key: count for key, count in manifest["dropped"].items() if count} == {
        "join_missing": 2,
        "filter": 13,
        "filter_unknown": 1,
        "excluded": 4,
        "duplicate": 42,
    }
    ran = cli("verify", "out")
    assert "ok: 40 " in ran.out and not ran.err
    before = {path: path.read_bytes() for path in Path("out/rejects").rglob("*.tfrecord")}
    tune(unit_bytes=900, in_place=False)
    assert run_examples(**config) == manifest and {path: path.read_bytes() for path in before} == before
    run_examples()
    assert not Path("out/rejects").exists()


def test_a_rejected_line_of_json_keeps_its_bytes():
    line = '{"id": 1, "top": null, "x": 1e2, "m": {"a": null}}\n'
    Path("in.jsonl").write_text(line + '{"id": 0, "top": 1, "x": 0.5, "m": {"a": 1}}\n')
    output = {"path": "out", "format": "jsonl", "rejects": True}
    tfrebuild.rebuild({"input": "in.jsonl", "filter": "id == 0", "columns": {"drop": ["m/a"]}, "output": output})
    assert [path.read_text() for path in Path("out/rejects/filter").iterdir()] == [line]


def test_a_dropped_column_must_fit_the_rejects():
    rows = [{"id": 0, "x": 0.1, "words": ["a"]}, {"id": 1, "x": 0.2, "words": ["b", None]}]
    output = {"path": "out", "rejects": True}
    config = {"input": rows, "filter": "id == 0", "columns": {"keep": ["id"]}, "output": output}
    with pytest.raises(tfrebuild.DataError, match=r"Leave out `output\.rejects`"):
        tfrebuild.rebuild(config)
    tfrebuild.rebuild(config | {"schema": {"features": {"x": {"as": "float32"}, "words": {"as": "text"}}}})
    assert list(tfrebuild.records("out/rejects/filter")) == [{"id": 1, "x": pytest.approx(0.2), "words": ["b", ""]}]
