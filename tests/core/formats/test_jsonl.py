"""JSON lines in and out, judged by Python's json module and `datasets`."""

import json
from pathlib import Path

import jobs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import example, write

import tfrebuild
from tfrebuild.core.formats.jsonl.format import look_at_lines
from tfrebuild.core.formats.raw import text

ROWS = [
    {"id": 2**53 + 1, "x": 0.1, "day": "2031-01-02", "meta": {"é": 'a"\\\n\x01\u2028😀', "ok": True}, "none": []},
    {"id": -1, "x": 2.0, "tokens": [1, 2], "boxes": [{"at": [0.5, 1e-7]}], "none": [None, None]},
    {"id": 3, "late": "007", "tokens": []},
]


def converted(source, to="jsonl", output=(), **config):
    output = {"path": "out", "format": to, "shuffle": False, **dict(output)}
    return tfrebuild.rebuild({"input": source, "output": output, **config}, overwrite=True)


def written():
    (shard,) = Path("out/data").iterdir()
    return [json.loads(line) for line in pa.input_stream(str(shard)).read().split(b"\n")[:-1]]


@pytest.mark.parametrize(
    ("name", "content", "codec"),
    [
        ("t.jsonl", "\n".join(map(json.dumps, ROWS)), "none"),
        ("t.ndjson", "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS), "gzip"),
        ("t.json", json.dumps(ROWS, indent=2), "zstd"),
        ("t.json", json.dumps(ROWS) + "\n", "none"),
    ],
)
def test_values_pass_through_unchanged(monkeypatch, tune, name, content, codec):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    tune(unit_bytes=100)
    Path(name).write_text(content, newline="")
    converted(name, output={"compression": codec})
    assert json.dumps(written(), sort_keys=True) == json.dumps(ROWS, sort_keys=True)


def test_objects_open_as_structs_do():
    Path("t.jsonl").write_text('{"a": {"b": 1, "c": [0.5]}, "id": 17031081700.0}\n{"a": {"b": 2.5}, "id": NaN}')
    assert "no value in 1 cell" in converted("t.jsonl", "tfrecord")["warnings"][0]
    first, second = tfrebuild.records("out")
    assert first == {"a/b": 1.0, "a/c": [0.5], "id": 17031081700} and second["a/b"] == 2.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": "x"}', r"line 3.*conflicting types.*a number in .*line 1, but text"),
        ('{"a": [1]}\n{"a": 1}', "conflicting types"),
        ('{"a": 0.5}\n{"a": 9007199254740993}', "line 2.*cannot keep every digit"),
        ('{"a": 1}\n{"a": 2', "line 2: the line ends inside"),
        ('{"a": 1}{"a": 2}', "line 1: more follows"),
        ('{"a": 1, "a": 2}', "listed twice"),
        (r'{"é/€😀": 1, "\u00e9\/\u20ac\ud83d\ude00": 2}', "listed twice"),
        ('{"a": "\\ud83d"}', "surrogate"),
        ('{"a": 1}\n7', "line 2: this is no JSON object"),
        ('[{"a": 1}, {"a": 2}', "never closed"),
        ('[{"a": 1}]\n[{"a": 2}]', "more follows the JSON array"),
        ('[{"a": 1}, 2]', "item 2: this is no JSON object"),
        ("[]", "gives no record"),
        pytest.param('{"a":' * 100_000, "limit of 32 levels", id="deep"),
        pytest.param(json.dumps(dict.fromkeys(range(60_000), 1)), "different fields", id="wide"),
    ],
)
def test_what_is_refused(content, message):
    Path("t.jsonl").write_text(content)
    with pytest.raises(tfrebuild.DataError, match=message):
        converted("t.jsonl", "tfrecord")


def test_the_remedies_for_a_conflict_work():
    Path("t.jsonl").write_text('{"a": 1.50, "n": 1}\n{"a": "x", "n": 2}\n{"a": {"b": [1]}, "n": 3}\nbad')
    source = {"files": "t.jsonl", "on_damage": "skip"}
    assert converted(source, schema={"features": {"a": {"as": "text"}}})["dropped"]["damaged"] == 1
    assert [row["a"] for row in written()] == ["1.50", "x", '{"b": [1]}']
    converted(source, columns={"drop": "a"})
    assert written() == [{"n": 1}, {"n": 2}, {"n": 3}]


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*'{}[],:"\\ -.e01tn', '"a"', "true", "null", "\\u00e9", "NaN", "\t"]), max_size=8))
def test_a_line_is_sound_exactly_if_python_reads_it(pieces):
    def distinct(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError

    line = '{"k":' + "".join(pieces) + "}"
    try:
        is_json = json.loads(line, object_pairs_hook=distinct) is None
    except ValueError:
        is_json = False
    assert is_json == (not look_at_lines("t", line.encode()).faults)


def test_examples_become_lines_that_datasets_opens(tmp_path):
    import datasets

    write("in", [example(id=1, x=0.1, big=123456792.0, tokens=[1, 2]), example(id=2, x=3.0, tokens=[3], text="é")])
    converted("in", output={"shards": 2})
    loaded = datasets.load_dataset("out", split="train", cache_dir=tmp_path / "cache")
    assert (list(loaded["tokens"]), list(loaded["text"])) == ([[1, 2], [3]], [None, "é"])
    stored = tfrebuild.read_arrow("in").read_all()
    assert tfrebuild.read_arrow("out").read_all().select(stored.schema.names).cast(stored.schema).equals(stored)
    Path("t.jsonl").write_text("\n".join(json.dumps(row | {"none": None}) for row in ROWS))
    converted("t.jsonl", output={"shards": 3})
    loaded = datasets.load_dataset("out", split="train", cache_dir=tmp_path / "cache")
    assert (loaded[1]["boxes"], loaded[2]["late"]) == (ROWS[1]["boxes"], "007")


def test_bytes_that_json_cannot_hold_are_an_error():
    write("in", [example(blob=b"\xff\x00")])
    pq.write_table(pa.table({"blob": [b"\xff"]}), "in.parquet")
    for source in ("in", "in.parquet"):
        with pytest.raises(tfrebuild.DataError, match=r"'blob'.*JSON cannot hold"):
            converted(source)
    assert not Path("out").exists()


def test_real_files(raw):
    assert list(tfrebuild.records(raw / "jsonl-codecs")) == [{"message": "this is a test"}] * 3
    lines = [line for path in sorted((raw / "gsm8k").iterdir()) for line in path.read_bytes().splitlines()]
    assert list(tfrebuild.records(raw / "gsm8k")) == list(map(json.loads, lines))


def test_long_fields_that_no_rule_reads_hide_none_that_one_does():
    rows = [{"text": "x" * 2000, "meta": {"text": n, "long": "y" * 99}, "last": "z"} for n in range(3)]
    assert jobs.run(rows, {"filter": "meta.text > 0"})["train"] == rows[1:]


@settings(max_examples=15)
@given(st.lists(st.none() | st.text() | st.text('\\"/\b\f\n\r\t\0ué😀'), min_size=1, max_size=30), st.booleans())
def test_texts_in_long_lines_are_read_as_json_reads_them(texts, escaped):
    rows = [{"a": text, "n": {"a": "inner"}, "pad": "x" * 900, "é": text} for text in ["first", *texts]]
    lines = [json.dumps(row, ensure_ascii=escaped) for row in [*rows, {"pad": "x" * 900}]]
    Path("t.jsonl").write_text("\n".join(lines))
    converted("t.jsonl", "parquet")
    assert pq.read_table("out/data").to_pylist() == [*rows, {"a": None, "n": None, "pad": "x" * 900, "é": None}]
