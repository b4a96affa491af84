"""Values that look like something else come out as they went in, or stop the run."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run

import tfrebuild

REQUESTS = [{"user": 1, "request": {"path": path, "bytes": 512}} for path in ("/a", "/b")]


@pytest.mark.parametrize(
    "step", [{"dedupe": "request"}, {"filter": "request.bytes > 10"}, {"map": lambda record: record}]
)
def test_a_path_with_a_number_of_bytes_is_no_image(step):
    assert run(REQUESTS, step)["train"] == REQUESTS


def test_such_objects_are_grouped_whole():
    assert run(REQUESTS, {"group": {"by": "user"}})["train"] == [
        {"user": 1, "request": [row["request"] for row in REQUESTS]}
    ]


def test_a_key_with_a_slash_may_stand_beside_the_field_that_it_spells():
    rows = [{"a/b": 1, "a": {"b": 2}, "id": 1}]
    assert run(rows, {"filter": "id > 0"})["train"] == rows


@pytest.mark.parametrize("step", [{"map": lambda record: record}, {"group": {"by": "user"}}])
def test_a_parquet_string_that_is_no_text_does_not_become_bytes(step):
    table = pa.table({"user": [1, 1, 1], "text": ["hello", "worldXX", None]})
    pq.write_table(table, "in.parquet", compression=None, use_dictionary=False, write_statistics=False)
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes().replace(b"XX", b"\xff\xfe"))
    config = {"input": "in.parquet", "steps": [step], "output": {"path": "out", "format": "parquet"}}
    with pytest.raises(tfrebuild.DataError, match=r"record 1.*'text' is not UTF-8"):
        tfrebuild.rebuild(config)
    config["steps"].insert(0, {"filter": "text is not None"})
    tfrebuild.rebuild(config | {"schema": {"features": {"text": {"as": "bytes"}}}})
    assert repr(b"world\xff\xfe") in str(pq.read_table("out/data")["text"].to_pylist())
