"""Comprehensions and nested values, against Python's `eval` on plain dicts."""

import json
import math
import random
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values, write_rows
from judges import example, write

import tfrebuild
from tfrebuild.exceptions import ConfigError, DataError

OF_ANY_CHAT = [
    "len(messages)",
    "messages[0].role",
    "messages[-1]['content']",
    "messages[0].content is None",
    "len(messages[1:])",
    "[m.role for m in messages if m.content]",
    "[m.content or '-' for m in messages]",
    "' '.join(m.content for m in messages if m.content is not None)",
    "any('AI' in (m.content or '') for m in messages if m.role == 'assistant')",
    "all(m.content != 'a' for m in messages)",
    "all(m.content for m in messages)",
    "sum(m.content == messages[0].content for m in messages)",
    "sum(1 for m in messages if m.role == 'tool')",
    "len([m for m in messages if m.role != 'user'])",
    "[m for m in messages if m.role != 'nobody'][-1].role",
    "any(any(word in (m.content or '') for word in ['AI', 'ö']) for m in messages)",
    "[x / width for x in xs]",
    "[x - min(xs) for x in xs if x > width]",
    "[sum(y < x for y in xs) for x in xs]",
    "[xs + 1 for xs in [id for id in xs]]",
    "mean([x * 2 for x in xs])",
    "any(xs) and not all(xs)",
    "meta.source + '/' + str(meta.inner.depth)",
]
OF_TOOL_CALLS = [
    "sum(m.tool_calls is None for m in messages)",
    "[m.role for m in messages if not m.tool_calls]",
    "[m.tool_calls[0].function.name for m in messages if m.tool_calls]",
    "[len(m.tool_calls) for m in messages if m.tool_calls]",
    "sum(sum(c.id is None for c in m.tool_calls) for m in messages if m.tool_calls)",
    "sum(sum(sum(c.function.numbers) for c in m.tool_calls) for m in messages if m.tool_calls)",
    "[m.score * 2 for m in messages if m.score is not None]",
    "sum(m.name != 'f' for m in messages)",
    "sum(sum(c.function.name == 'f' for c in m.tool_calls or []) for m in messages)",
    "messages[0].tool_calls[0].function.name if messages[0].tool_calls is not None else None",
]


class Fields(dict):
    __getattr__ = dict.get


def by_python(text, row):
    names = json.loads(json.dumps(row), object_hook=Fields)
    return eval(text, {"mean": fmean, **names})


def plain(value):
    """A feature holds a truth as a number."""
    return int(value) if isinstance(value, bool) else value


def chats(seed, count=60, untidy=True):
    draw = random.Random(seed)

    def call():
        function = {"name": draw.choice("fg"), "numbers": draw.choices(range(9), k=draw.randint(1, 3))}
        return {"id": draw.choice(["c", None]), "function": function}

    def turn():
        usual = {"role": draw.choice(["user", "assistant", "tool"]), "content": draw.choice(["a", "", "an AI", "ö"])}
        calls = [call() for _ in range(draw.randint(1, 2))]
        others = {"content": None, "name": "f", "score": draw.random(), "tool_calls": calls}
        return usual | {name: value for name, value in others.items() if untidy and draw.random() < 0.3}

    return [
        {
            "id": number,
            "messages": [turn() for _ in range(draw.randint(1, 4))],
            "xs": draw.choices(range(6), k=draw.randint(1, 12)),
            "width": draw.choice([1, 2, 4]),
            "meta": {"source": draw.choice("ab"), "inner": {"depth": draw.randint(0, 2)}},
        }
        for number in range(count)
    ]


def as_parquet(rows):
    pq.write_table(pa.Table.from_struct_array(pa.array(rows)), "rows.parquet", row_group_size=7)
    return "rows.parquet"


def as_tfrecord(rows):
    tfrebuild.rebuild({"input": write_rows("in.jsonl", rows), "output": {"path": "records", "shuffle": False}})
    return "records"


def turns(*contents):
    return [{"role": "user", "content": content} for content in contents]


def ids(input, *steps, **sections):
    return values(run(input, *steps, **sections)["train"], "id")


@pytest.mark.parametrize(("seed", "stored"), list(enumerate([list, as_parquet, as_tfrecord])))
def test_expressions_give_what_python_gives(seed, stored):
    untidy = stored is not as_tfrecord
    rows = chats(seed, untidy=untidy)
    texts = OF_ANY_CHAT + OF_TOOL_CALLS * untidy
    written = run(stored(rows), {"derive": {f"v{number}": text for number, text in enumerate(texts)}})["train"]
    for number, text in enumerate(texts):
        for row, found in zip(rows, values(written, f"v{number}"), strict=True):
            assert plain(found) == pytest.approx(plain(by_python(text, row))), (text, row)


@pytest.mark.parametrize(
    "text",
    [
        "len(messages) > 2 and messages[-1].role != 'tool'",
        "not any('AI' in m.content for m in messages if m.role == 'assistant')",
        "'a ' in ' '.join([m.content for m in messages][1:])",
        "mean([x / width for x in xs if x > 0] ) > 1.5 and all(x < 5 for x in xs[:2])",
        "max([sum(y < x for y in xs) for x in xs]) > 4 and meta.source == 'a'",
    ],
)
def test_load_keeps_the_same_records(text):
    rows = [row for row in chats(5, untidy=False) if any(row["xs"])]
    loaded = tfrebuild.load(as_tfrecord(rows), features=["id"], filter=text, shuffle=False)
    assert [int(record["id"]) for record in loaded] == [row["id"] for row in rows if by_python(text, row)]


def test_load_refuses_the_hash_of_a_nested_value():
    with pytest.raises(ConfigError, match="hashes a nested value"):
        tfrebuild.load(as_tfrecord(chats(0, untidy=False)), filter="hash(messages) % 2 == 0")


@pytest.mark.parametrize("stored", [list, as_parquet])
def test_a_nested_value_is_a_key(stored):
    rows = [row | {"messages": row["messages"][:2]} for row in chats(3, 300)]
    texts = [repr(row) for row in pa.array([row["messages"] for row in rows]).to_pylist()]
    input = stored(rows)
    assert ids(input, {"dedupe": "messages"}) == sorted(map(texts.index, set(texts)))
    counted = run(input, {"aggregate": {"per": "messages", "features": {"n": "count()"}}})["train"]
    assert values(counted, "n") == list(map(texts.count, texts))
    for how in ("hash", "group"):
        splits = run(input, {"split": {how: "messages", "fractions": {"train": 0.5, "test": 0.5}}})
        train, test = ({texts[row["id"]] for row in splits[name]} for name in ("train", "test"))
        assert train and test and train.isdisjoint(test)


def test_the_place_of_a_null_counts_in_a_key():
    lists = [turns("a", None), turns(None, "a"), turns("a"), turns("a", ""), turns("a", None)]
    rows = [{"id": number, "messages": messages} for number, messages in enumerate(lists)]
    assert ids(rows, {"dedupe": "messages/content"}) == ids(rows, {"dedupe": "messages"}) == [0, 1, 2, 3]


def test_a_field_that_is_always_null_is_no_obstacle():
    rows = [{"id": number, "meta": {"source": "a", "never": None}} for number in range(2)]
    assert ids(rows, {"dedupe": "meta"}) == [0]
    assert values(run(rows, {"derive": {"lacks": "meta is None"}})["train"], "lacks") == [0, 0]


def test_a_key_depends_on_neither_the_format_nor_the_fields_of_other_records():
    simple = [{"id": 0, "messages": turns("a")}, {"id": 1, "messages": turns("b")}]
    rows = [*simple, *(row | {"id": 2} for row in chats(0, 9) if len(row["messages"]) > 1)]
    assert ids(rows, {"exclude": {"key": "messages", "input": as_tfrecord(simple)}}) == [2] * (len(rows) - 2)
    hashed = [run(input, {"derive": {"h": "hash(messages)"}})["train"][0]["h"] for input in (rows, "records")]
    assert hashed == [4559348217877356315] * 2  # datasets are split by it, so it can never change


def test_a_field_that_only_late_tfrecords_have_counts_in_the_key(monkeypatch):
    monkeypatch.setattr("tfrebuild.core.expressions.rules.probe.FIRST_RECORDS", 2)
    late = [{}, {}, {"m/name": [b"f"]}]
    write("in.tfrecord", [example(**{"id": [n], "m/role": [b"user"]} | more) for n, more in enumerate(late)])
    assert ids("in.tfrecord", {"dedupe": "m"}, {"filter": "m[0].role == 'user'"}) == [0, 2]


def test_a_field_that_only_late_lines_have_keeps_its_kind(monkeypatch):
    monkeypatch.setattr("tfrebuild.core.expressions.rules.probe.FIRST_RECORDS", 2)
    rows = [{"messages": turns("a")}] * 2 + [{"messages": [{"role": "user", "weight": 0.5}]}]
    written = run(rows, {"derive": {"total": "sum(m.weight for m in messages)"}})["train"]
    assert list(map(repr, values(written, "total"))) == ["0.0", "0.0", "0.5"]


def test_lists_that_are_not_parallel_stop_the_run():
    write("in.tfrecord", [example(**{"o/label": [1, 2], "o/points": [1, 2, 3], "id": [0]})])
    assert ids("in.tfrecord", {"filter": "any(o.label == 2 for o in o)"}) == [0]
    with pytest.raises(DataError, match="different numbers of items"):
        run("in.tfrecord", {"filter": "any(o.label == o.points for o in o)"})


@pytest.mark.parametrize("text", ["messages.content", "[m.content for m in messages]", "messages[1:].content"])
def test_a_new_feature_cannot_hold_a_null_in_a_list(text):
    rows = [{"messages": turns("a", "b")}, {"messages": turns("a", None)}]
    with pytest.raises(DataError, match=r"(?s)(record 1|line 2).*is None"):
        run(rows, {"derive": {"texts": text}})


def test_a_function_gets_the_nulls_in_their_places():
    inputs = [write_rows("a.jsonl", [{"m": turns("a")}]), write_rows("b.jsonl", [{"m": turns(None, "a")}, {"x": 1}])]
    derive = {"shown": {"python": repr, "args": ["m/content"]}}
    assert values(run(inputs, {"derive": derive})["train"], "shown") == ["['a']", "[None, 'a']", "None"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("len(mesages) > 1", "Did you mean 'messages"),
        ("zzz > 1", "Known features: .*'messages/role'"),
        ("any(m.rol == 'a' for m in messages)", "Did you mean 'messages/role'"),
        ("messages[0] == 'a'", "one of its fields after a dot: .*content"),
        ("len(meta) > 1", "needs a list"),
        ("any(c == 'a' for c in meta.source)", "is one string"),
        ("any(y for x in xs for y in xs)", "one `for`"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ConfigError, match=message):
        run(chats(0), {"filter": text})


def test_text_is_read_only_where_python_would_read_it():
    rows = [{"id": 0, "xs": ["1", "n/a"]}, {"id": 1, "xs": ["7", "2"]}, {"id": 2, "xs": ["1", "?"]}]
    assert ids(rows, {"filter": "id < 2 and any(int(x) > 3 for x in xs if x != 'n/a')"}) == [1]
    with pytest.raises(DataError, match=r"(?s)(record 2|line 3).*cannot read '\?'"):
        run(rows, {"filter": "any(int(x) > 3 for x in xs if x != 'n/a')"})


def test_prune_takes_a_nested_value():
    rows = [{"messages": turns("a", "b", "a")}]
    written = run(rows, {"prune": {"features": "messages", "keep": "messages.content != 'b'"}})["train"]
    assert written == [{"messages": turns("a", "a")}]


def test_functions_of_numbers_and_times():
    times = [datetime(2031, 3, 9, 23, 59, tzinfo=UTC), datetime(1969, 7, 21, 2, 56, tzinfo=UTC)]
    rows = [{"x": 0.5, "t": time, "text": time.isoformat(), "events": [{"at": time}]} for time in times]
    texts = ["exp(x)", "log1p(x)", "hour(t)", "weekday(text)", "hour(timestamp(text))", "exp(x * 2000)", "log1p(-1)"]
    texts += ["max([weekday(e.at) for e in events])", "any(e.at > '2000-01-01' for e in events)"]
    written = run(as_parquet(rows), {"derive": {f"v{number}": text for number, text in enumerate(texts)}})["train"]
    for time, row in zip(times, written, strict=True):
        expected = [math.exp(0.5), math.log1p(0.5), time.hour, time.weekday(), time.hour, None, None]
        expected += [time.weekday(), int(time.year > 2000)]
        assert [row.get(f"v{number}") for number in range(len(texts))] == pytest.approx(expected)


@pytest.mark.parametrize(
    "text", ["meta.source != 'secret'", "meta['source'] != 'secret'", "all(m.role != 'secret' for m in messages)"]
)
def test_the_manifest_hides_what_a_dropped_field_is_compared_with(text):
    run(chats(0), {"filter": text}, {"columns": {"drop": ["xs"]}})
    assert "secret" in Path("out/manifest.json").read_text()
    run(chats(0), {"filter": text}, columns={"drop": ["meta", "messages"]})
    assert "secret" not in Path("out/manifest.json").read_text()
