"""The `map` step."""

import copyreg
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from examples import run_examples
from judges import comparable, example, read_split, sequence_example, value, write

import tfrebuild


def test_map_gets_what_records_gives_once_for_each_kept_record():
    tensor = tf.io.serialize_tensor(np.eye(2, dtype=np.float32)).numpy()
    records = [
        sequence_example(
            {"id": n, "text": "é", "raw": bytes([n, 1]), "t": tensor, "some": [1.5, 2.5] if n else None},
            {"s": [[1, n], [2]]},
        )
        for n in range(6)
    ]
    write("in", records)
    schema, seen = {"features": {"raw": {"as": "uint8"}, "t": {"as": "tensor"}}}, {}

    def look(record):
        assert record["id"] not in seen
        seen[record["id"]] = repr(record)
        return record

    run_examples(schema=schema, map=look, resample={"weight": "3 * (id % 2 == 0)"})
    assert seen == {
        record["id"]: repr(record) for record in tfrebuild.records("in", schema=schema) if record["id"] % 2 == 0
    }
    assert list(map(comparable, read_split("out"))) == [comparable(record) for record in records[::2] for _ in range(3)]


def test_the_schema_is_what_the_results_are():
    write("in", [example(id=n, text="a b", gone=1) for n in range(3)])
    edit = lambda r: {"id": str(r["id"]), "words": r["text"].split(), "ok": r["id"] > 0, "pairs": [[1, 2], [3]]}  # noqa: E731
    run_examples(map=edit, columns={"rename": {"ok": "fine"}}, output={"format": "parquet"})
    assert pq.read_table("out/data").to_pylist()[1] == {
        "id": "1",
        "words": ["a", "b"],
        "fine": 1,
        "pairs": [[1, 2], [3]],
    }


@pytest.mark.parametrize("records", [2, 200])
def test_results_that_disagree_name_both_records(records):
    write("in", [example(id=n) for n in range(records)])
    with pytest.raises(tfrebuild.DataError, match=r"an integer for .*record 0.* and text or bytes for .*record 1\b"):
        run_examples(map=lambda record: {"x": "one" if record["id"] == 1 else 1})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda r: None, "empty list drops it"),
        (lambda r: 1 / 0, "ZeroDivisionError"),
        (lambda r: {"x": 2**70}, "cannot hold"),
    ],
)
def test_a_function_that_fails_names_the_record(function, message):
    write("in", [example(id=0)])
    with pytest.raises(tfrebuild.DataError, match=f"(?s)record 0.*{message}"):
        run_examples(map=function)


def test_a_slow_function_moves_to_processes():
    write("in", [example(id=n) for n in range(64)])
    Path("slow.py").write_text("import os, time\ndef f(r):\n    time.sleep(0.08)\n    return r | {'pid': os.getpid()}")
    tfrebuild.rebuild({"input": "in", "map": {"python": "slow.py:f"}, "output": "out"}, workers=2)
    pids = Counter(value(record, "pid") for record in read_split("out"))
    assert pids.total() == 64 and pids[os.getpid()] < 32 and len(pids) > 1


def test_an_error_keeps_its_message_where_chained_exceptions_are_pickled(monkeypatch):
    from tblib.pickling_support import pickle_exception

    monkeypatch.setitem(copyreg.dispatch_table, tfrebuild.DataError, pickle_exception)
    write("in", [example(id=n) for n in range(200)])
    with pytest.raises(tfrebuild.DataError, match="differ in type"):
        run_examples(map=lambda record: {"x": "one" if record["id"] == 1 else 1})
