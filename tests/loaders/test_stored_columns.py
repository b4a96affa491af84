"""Columnar files load with the values that they have."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrebuild

pytestmark = pytest.mark.filterwarnings("ignore:filter drops")
TURN = pa.struct([("role", pa.string()), ("score", pa.float64())])
TABLE = pa.table(
    {
        "id": pa.array([0, 1, 2], pa.int8()),
        "price": [5.85, None, 1e300],
        "sold": [True, False, None],
        "exact": pa.array([Decimal("0.10"), None, Decimal("-12345678901234567890.55")], pa.decimal128(30, 2)),
        "at": pa.array([datetime(2031, 9, 28, 1, 2, 3, 4, UTC), None, datetime(1, 1, 2, tzinfo=UTC)]),
        "day": [date(2031, 9, 28), None, date(9999, 12, 31)],
        "took": [timedelta(seconds=1.5), None, timedelta(0)],
        "huge": pa.array([2**64 - 1, 0, 1], pa.uint64()),
        "kind": pa.array(["a", None, "b\x01"]).dictionary_encode(),
        "long": pa.array(["é", "", None], pa.large_string()),
        "raw": [b"text", b"", None],
        "gaps": [[0.1, None], [], None],
        "tokens": pa.array([[1, 2], [3], []], pa.large_list(pa.int32())),
        "flags": [[True], [False, True], None],
        "words": [["a", None], [], None],
        "cube": [[[[1], [2, 3]]], [], None],
        "nothing": pa.nulls(3),
        "meta": [{"n": 1, "inner": {"x": None}}, {"n": None, "inner": {"x": 0.1}}, None],
        "turns": pa.array([[{"role": "user", "score": None}, None], [], None], pa.list_(TURN)),
    }
)
CHATS = [
    {"id": 0, "messages": [{"role": "user", "content": "hi"}], "any": 1, "meta": {"a": None}},
    {"id": 1, "messages": [{"role": "ai", "content": None, "calls": [{"args": {"n": 1}}]}], "any": "x", "meta": {}},
    {"id": 2, "messages": [{"content": [{"text": "t"}], "role": "user"}], "any": [{}], "meta": {"b": 2.5}},
]


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in (value.tolist() if isinstance(value, np.ndarray) else value)]
    return value


def assert_same(found, expected):
    """Python takes True for 1, and 1 for 1.0."""
    assert repr(plain(list(found))) == repr(expected)


@pytest.fixture(params=["parquet", "arrow"])
def stored(request):
    Path("in").mkdir()
    for number, part in enumerate([TABLE[:2], TABLE[2:]]):
        if request.param == "parquet":
            pq.write_table(part, f"in/{number}.parquet")
        else:
            with pa.ipc.new_file(f"in/{number}.arrow", part.schema) as writer:
                writer.write_table(part)
    return "in"


@pytest.fixture
def chats():
    Path("chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in CHATS))
    return "chats.jsonl"


def test_every_type_comes_as_it_is_stored(stored):
    rows = TABLE.to_pylist()
    assert_same(tfrebuild.records(stored), rows)
    found = tfrebuild.read_arrow(stored).read_all()
    assert (found.schema, found.to_pylist()) == (TABLE.schema, rows)
    for rule in ("price == 5.85", "turns[0].role == 'user'", lambda meta: meta == {"n": 1, "inner": {"x": None}}):
        assert_same(tfrebuild.records(stored, filter=rule), rows[:1])
        assert tfrebuild.read_arrow(stored, filter=rule).read_all().to_pylist() == rows[:1]


def test_features_are_columns_or_their_fields(stored):
    found = tfrebuild.records(stored, features=["turns/role", "meta", "meta/inner/x"], filter="id == 0")
    assert list(found) == [{"turns/role": ["user", None], "meta": {"n": 1, "inner": {"x": None}}, "meta/inner/x": None}]
    assert list(tfrebuild.records(stored, features=[])) == [{}, {}, {}]
    for options in ({"features": ["prise"]}, {"filter": "prise > 1"}, {"schema": {"features": {"prise": {}}}}):
        with pytest.raises(tfrebuild.ConfigError, match="Did you mean 'price'"):
            tfrebuild.records(stored, **options)


def test_a_declaration_changes_only_its_feature(stored):
    schema = {"features": {"meta/inner/x": {"as": "float32"}, "exact": {"as": "text"}}}
    found = tfrebuild.read_arrow(stored, features=["meta", "exact", "price"], schema=schema).read_all()
    assert found.to_pydict() == {
        "meta/n": [1, None, None],
        "meta/inner/x": [None, float(np.float32(0.1)), None],
        "exact": ["0.10", None, "-12345678901234567890.55"],
        "price": [5.85, None, 1e300],
    }


def test_json_keeps_its_keys_and_its_mixed_values(chats):
    assert_same(tfrebuild.records(chats), CHATS)
    for rule in ("messages[0].role == 'ai'", lambda messages: "calls" in messages[0], lambda row: row["any"] == "x"):
        assert_same(tfrebuild.records(chats, filter=rule), CHATS[1:2])
        assert tfrebuild.read_arrow(chats, filter=rule).read_all()["meta"].to_pylist() == [{"a": None, "b": None}]
    assert list(tfrebuild.records(chats, features=["messages/role"]))[1] == {"messages/role": ["ai"]}


def test_our_own_parquet_keeps_float64_in_every_loader():
    Path("rows.csv").write_text("id,price\n1,5.85\n2,16.65\n")
    tfrebuild.rebuild({"input": "rows.csv", "output": {"path": "out", "format": "parquet", "shuffle": False}})
    assert tfrebuild.read_arrow("out").read_all()["price"].to_pylist() == [5.85, 16.65]
    assert [record["price"] for record in tfrebuild.records("out")] == [5.85, 16.65]
    assert [float(record["price"]) for record in tfrebuild.load("out", filter="price == 5.85")] == [5.85]


def test_pytorch_gets_the_same_values(stored, chats):
    torch = pytest.importorskip("torch")
    from tfrebuild.torch import RecordDataset, RecordStream, collate

    for path, rows in ((stored, TABLE.to_pylist()), (chats, CHATS)):
        dataset = RecordDataset(path, fill=0)
        assert_same((dataset[number] for number in (2, -3, 1)), [rows[2], rows[0], rows[1]])
        assert_same(sorted(RecordStream(path, shuffle=True), key=lambda record: record["id"]), rows)
        by_column = collate(dataset.__getitems__([0, 1, 2]))
        assert repr(by_column) == repr(collate(list(RecordStream(path, fill=0))))
        assert by_column["meta"] == [row["meta"] for row in rows]
    batch = next(iter(torch.utils.data.DataLoader(RecordDataset(stored, fill={"sold": 0}), 3)))
    assert [batch[name].dtype for name in ("tokens", "price", "sold")] == [torch.int64, torch.float64, torch.bool]
    np.testing.assert_array_equal(batch["gaps"], [[0.1, np.nan], [0, 0], [0, 0]])
    assert (batch["day"], batch["exact"]) == (TABLE["day"].to_pylist(), TABLE["exact"].to_pylist())


def test_an_absent_class_or_embedding_passes_for_no_real_one():
    pytest.importorskip("torch")
    from tfrebuild.torch import RecordDataset, collate

    rows = [{"label": 1, "embedding": [0.1, 0.2]}, {"label": None, "embedding": None}]
    dataset = RecordDataset(rows, schema={"features": {"label": {"names": ["cat", "dog"]}}})
    for batch in (collate(dataset.__getitems__([0, 1])), collate([dataset[0], dataset[1]])):
        assert batch["label"].tolist() == [1, -1]
        np.testing.assert_array_equal(batch["embedding"], [[0.1, 0.2], [np.nan, np.nan]])
