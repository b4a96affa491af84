"""A UUID meets the same UUID however it is stored, or the run stops."""

import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_rows

import tfrebuild

IDS = [uuid.UUID(int=number * 0x1234567891234567891234567891) for number in range(1, 5)]
AS_TEXT = {"features": {"u": {"as": "text"}}}


def saved(path, ids, kind):
    values = [str(each) if kind == pa.string() else each.bytes for each in ids]
    pq.write_table(pa.table({"u": pa.array(values, kind), "n": [IDS.index(each) for each in ids]}), path)
    return path


def kept(source, *steps, **config):
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": source, "steps": list(steps), "output": output} | config)
    return pq.read_table("out/data")


def listed(spell):
    Path("ids.csv").write_text("u,n\n" + "".join(f"{spell(each)},{IDS.index(each)}\n" for each in IDS[:2]))
    return "ids.csv"


def as_examples():
    rows = write_rows("ids.jsonl", [{"u": str(each)} for each in IDS[:2]])
    tfrebuild.rebuild({"input": rows, "output": "examples"})
    return "examples/*/*.tfrecord"


TABLES = {
    "text": lambda: listed(str),
    "capitals in braces": lambda: listed(lambda each: f"{{{each}}}".upper()),
    "no hyphens": lambda: listed(lambda each: each.hex),
    "uuid": lambda: saved("ids.parquet", IDS[:2], pa.uuid()),
    "binary": lambda: saved("ids.parquet", IDS[:2], pa.binary(16)),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("table", TABLES)
def test_a_table_matches_uuids(table, is_large, monkeypatch):
    for limit in ("LARGE_BYTES", "LARGE_ROWS") if is_large else ():
        monkeypatch.setattr(f"tfrebuild.core.engine.passes.table_input.{limit}", 1)
    source = saved("in.parquet", IDS, pa.uuid())
    step = {"table": TABLES[table](), "key": "u"}
    assert kept(source, {"exclude": step})["u"].to_pylist() == IDS[2:]
    Path("out").rename("excluded")
    joined = kept(source, {"join": step | {"columns": {"n": "m"}, "missing": "keep"}})
    assert joined.select(["u", "m"]).to_pydict() == {"u": IDS, "m": [0, 1, None, None]}


@pytest.mark.parametrize(
    "change", [{"map": lambda record: record | {"u": str(uuid.UUID(bytes=record["u"]))}}, {"map": lambda it: it}]
)
def test_a_table_matches_them_after_a_function(change):
    found = kept(saved("in.parquet", IDS, pa.uuid()), change, {"exclude": {"table": listed(str), "key": "u"}})
    assert found["n"].to_pylist() == [2, 3]


def test_a_mapping_matches_uuids():
    mapped = {"of": "u", "values": {str(IDS[1]): 5}, "default": 0}
    assert kept(saved("in.parquet", IDS, pa.uuid()), {"derive": {"m": mapped}})["m"].to_pylist() == [0, 5, 0, 0]


@pytest.mark.parametrize(
    ("kind", "other"), [(pa.uuid(), TABLES["text"]), (pa.uuid(), as_examples), (pa.string(), TABLES["uuid"])]
)
def test_another_dataset_must_spell_them_alike(kind, other):
    source = saved("in.parquet", IDS, kind)
    step = {"exclude": {"input": other(), "key": "u"}}
    with pytest.raises(tfrebuild.ConfigError, match=r"bytes of UUIDs(?s:.*)as: text"):
        kept(source, step)
    assert kept(source, step, schema=AS_TEXT)["n"].to_pylist() == [2, 3]


@pytest.mark.parametrize("other", ["uuid", "binary"])
def test_another_dataset_with_their_bytes_matches(other):
    step = {"exclude": {"input": TABLES[other](), "key": "u"}}
    assert kept(saved("in.parquet", IDS, pa.uuid()), step)["u"].to_pylist() == IDS[2:]


@pytest.mark.parametrize("other", [TABLES["text"], lambda: saved("ids.parquet", IDS[:2], pa.string())])
def test_the_files_of_one_input_must_spell_them_alike(other):
    files = [saved("in.parquet", IDS, pa.uuid()), other()]
    with pytest.raises(tfrebuild.DataError, match=r"bytes of UUIDs in some files(?s:.*)as: text"):
        kept(files, {"dedupe": {"key": "u"}})
    assert sorted(kept(files, {"dedupe": {"key": "u"}}, schema=AS_TEXT)["u"].to_pylist()) == list(map(str, IDS))


def test_diff_does_not_take_their_text_for_other_records(cli):
    saved("a.parquet", IDS, pa.uuid())
    saved("b.parquet", IDS, pa.string())
    assert "bytes of UUIDs" in cli("diff", "a.parquet", "b.parquet", "--key", "u", status=2).err
