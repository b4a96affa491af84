"""`chat` in a job. tests/core/steps/test_chat_labels.py has the templates and the tokenizers."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chats import TEMPLATES, WORDS, chat, judge_of, judged, without_blocks, write_model
from jobs import run, write_rows
from judges import manifest_of

import tfrebuild
from tfrebuild.transforms import Chat, FromRows, ToRows

TEMPLATE = TEMPLATES["tool calls"]
MADE = ["input_ids", "labels"]


@pytest.fixture
def model():
    return write_model("model", without_blocks(TEMPLATE))


def call(**arguments):
    return {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


def made(rows):
    return [{name: row[name] for name in MADE} for row in rows]


def test_tool_calls_of_any_shape_reach_the_template_as_they_are_written():
    named = [{"name": "default", "template": TEMPLATES["headers"]}, {"name": "tool_use", "template": TEMPLATE}]
    model = write_model("model", named)
    rows = [
        {"messages": [*chat("one"), call(z=1, a=None)], "tools": [{"name": "f", "z": 1}]},
        {"messages": [*chat("two"), call(a=[1.0, "x"], z="text")], "tools": []},
        {"messages": chat("nobody answers")},
        {"messages": []},
        {"other": 1},
        {"messages": chat("three", "four")},
    ]
    written = run(rows, {"chat": {"tools": "tools", "with": "model"}})["train"]
    kept = [rows[0], rows[1], rows[5]]
    assert written == [row | judged(judge_of(model), row["messages"], row.get("tools")) for row in kept]
    manifest = manifest_of("out")
    assert manifest["dropped"]["no_assistant"] == 3
    assert manifest["sources"] == {
        str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in Path(model).iterdir()
    }


@pytest.mark.parametrize("way", ["file", "file and map", "file and pandas", "memory", "function", "batched function"])
def test_tool_calls_reach_a_later_run_through_parquet_as_they_were_written(model, way):
    rows = [
        {"messages": [*chat("one"), call(z=3, a=None)], "tools": [{"parameters": {"n": {"default": 1}, "b": 2}}]},
        {"messages": [*chat("two"), call(a="x", z=2.5)], "tools": [{"parameters": {"b": 1, "n": {"default": 0.5}}}]},
    ]

    def by_record(record):
        return rows[record["id"]]

    def by_batch(batch):
        return {name: [rows[number][name] for number in batch["id"].to_pylist()] for name in rows[0]}

    write_rows("rows.jsonl", rows)
    numbers = [{"id": 0}, {"id": 1}]
    config = {
        "file": {"input": "rows.jsonl"},
        "file and map": {"input": "rows.jsonl", "map": {"python": lambda record: record}},
        "file and pandas": {"input": "rows.jsonl", "map": {"python": lambda batch: batch.to_pandas(), "batched": True}},
        "memory": {"input": rows},
        "function": {"input": numbers, "map": {"python": by_record}},
        "batched function": {"input": numbers, "map": {"python": by_batch, "batched": True}},
    }[way]
    tfrebuild.rebuild(config | {"output": {"path": "first", "format": "parquet", "shuffle": False}})
    assert [row["tools"] for row in tfrebuild.records("first")] == [row["tools"] for row in rows]
    expected = [judged(judge_of(model), row["messages"], row["tools"], TEMPLATE) for row in rows]
    assert made(run("first", {"chat": {"with": model, "tools": "tools"}})["train"]) == expected


def test_arguments_that_the_template_would_encode_twice_stop(model):
    message = call()
    message["tool_calls"][0]["function"]["arguments"] = '{"a": 1}'
    rows = [{"messages": [*chat("one"), message]}]
    with pytest.raises(tfrebuild.DataError, match="which the template encodes again"):
        run(rows, {"chat": {"with": model}})


def test_a_typed_column_gives_no_tool_the_arguments_of_another(model):
    rows = [
        {"messages": [*chat("one"), call(a=1), call(b={"c": "x"}), call()], "tools": [{"name": "f", "a": {"n": 1}}]},
        {"messages": chat("two", "three"), "tools": [{"name": "g", "b": 2}]},
    ]
    judge = judge_of(model)
    expected = [judged(judge, row["messages"], row["tools"], TEMPLATE) for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), "structs.parquet")
    step = {"chat": {"with": model, "tools": "tools"}}
    assert made(run("structs.parquet", {"map": {"python": lambda record: record}}, step)["train"]) == expected
    as_dicts = {"map": {"python": lambda batch: batch.to_pydict(), "batched": True}}
    assert made(run("structs.parquet", as_dicts, step)["train"]) == expected

    maps = pa.array([[list(each.items()) for each in chat("one", "two")]], pa.list_(pa.map_(pa.string(), pa.string())))
    pq.write_table(pa.table({"messages": maps}), "maps.parquet")
    assert made(run("maps.parquet", {"chat": {"with": model}})["train"]) == [
        judged(judge, chat("one", "two"), None, TEMPLATE)
    ]


def test_other_spellings_and_forms(model):
    messages = chat("one", "two", "three", "ok")
    expected = [judged(judge_of(model), messages, template=TEMPLATE)]
    names = {"user": "human", "assistant": "gpt"}
    shared = [{"conversations": [{"from": names[each["role"]], "value": each["content"]} for each in messages]}]
    step = {"messages": "conversations", "with": model}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)line 1.*fields: \{from: role, value: content\}"):
        run(shared, {"chat": step})
    step |= {"fields": {"from": "role", "value": "content"}, "roles": {"human": "user", "gpt": "assistant"}}
    assert made(run(shared, {"chat": step})["train"]) == expected

    pq.write_table(pa.table({"messages": [json.dumps(messages)]}), "text.parquet")
    assert made(run("text.parquet", {"chat": {"with": model}})["train"]) == expected
    function = {"python": lambda prompt, answer: chat(*prompt, answer)}
    rows = [{"prompt": ["one", "two", "three"], "answer": "ok"}]
    assert made(run(rows, {"derive": {"messages": function}}, {"chat": {"with": model}})["train"]) == expected

    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([{"messages": messages}]) | FromRows() | Chat(model) | ToRows()
        rows | beam.Map(lambda row, path: Path(path).write_text(json.dumps(row)), os.path.abspath("row.json"))
    assert made([json.loads(Path("row.json").read_text())]) == expected


def test_a_template_of_ones_own_with_variables_and_the_date(model):
    Path("own.jinja").write_text("{{ strftime_now('%Y') ~ mood }}" + without_blocks(TEMPLATES["inst"]))
    step = {"with": model, "tools": "tools", "template": "own.jinja", "variables": {"mood": "ok"}}
    (row,) = run([{"messages": [*chat("one"), call() | {"content": "two"}], "tools": None}], {"chat": step})["train"]
    assert judge_of(model).decode(row["input_ids"]) == "2025ok<s>[INST] one [/INST] two </s>"
    assert any("leaves out tool calls" in warning for warning in manifest_of("out")["warnings"])


def test_bad_chats_are_named_by_file_and_line(model):
    good = {"messages": chat("one", "two")}
    with pytest.raises(tfrebuild.DataError, match=r"rows.jsonl.*line 2.*unknown role 'bot'"):
        run([good, {"messages": [{"role": "bot", "content": "x"}]}], {"chat": {"with": model}})
    pack = {"pack": {"feature": MADE, "length": 60, "whole": True}}
    with pytest.raises(tfrebuild.DataError, match=r"rows.jsonl.*line 3.*a pack holds 60"):
        run([good, good, {"messages": chat(WORDS, WORDS)}], {"chat": {"with": model}}, pack)
    with pytest.raises(tfrebuild.ConfigError, match="would overwrite the feature 'labels'"):
        run([good | {"labels": "spam"}], {"chat": {"with": model}})
    with pytest.raises(tfrebuild.ConfigError, match="no default chat template"):
        run([good], {"chat": {"with": write_model("base")}})
    with pytest.raises(tfrebuild.ConfigError, match=r"template of .*, line 1"):
        run([good], {"chat": {"with": write_model("broken", "{% for %}")}})


def test_parts_that_a_declaration_made_text_are_not_learnt_as_json(model):
    rows = [{"messages": chat("one", "[1]")}, {"messages": chat("one", [{"type": "text", "text": "two"}])}]
    with pytest.raises(tfrebuild.DataError, match=r"line 2.*message 1 has a list of parts"):
        run(rows, {"chat": {"with": model}}, schema={"features": {"messages/content": {"as": "text"}}})


def test_the_manifest_says_how_to_pad_the_labels_wherever_they_go(model):
    def padding(input, *steps, to, format="parquet"):
        manifest = tfrebuild.rebuild({"input": input, "steps": list(steps), "output": {"path": to, "format": format}})
        assert manifest.get("padding") == manifest_of(to).get("padding")
        return manifest.get("padding")

    write_rows("in.jsonl", [{"messages": chat("one", "two")}] * 3)
    steps = {"chat": {"with": model}}, {"columns": {"rename": {"labels": "y"}}}
    pack = {"pack": {"feature": ["input_ids", "y"], "length": 99, "whole": True}}
    assert padding("in.jsonl", *steps, pack, to="a", format="tfrecord") == {"y": -100}
    assert padding("a", {"derive": {"x": "y[1:]", "n": "len(y)"}}, to="b") == {"x": -100, "y": -100}
    assert padding("b/data/*", {"columns": {"drop": ["x"], "rename": {"y": "z"}}}, to="c") == {"z": -100}
    assert padding("c", {"columns": {"drop": ["z"]}}, to="d") is None


def test_a_model_by_its_name():
    """In a process of its own, since this one may reach nothing but loopback."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chats = [chat(WORDS, WORDS), [{"role": "system", "content": "Be brief."}, *chat("1  2", "3\n\n4", "ok", " ok")]]
    write_rows("in.jsonl", [{"messages": messages} for messages in chats])
    output = {"path": "out", "format": "parquet", "shuffle": False}
    Path("c.yaml").write_text(json.dumps({"input": "in.jsonl", "steps": [{"chat": {"with": name}}], "output": output}))
    online = {"env": os.environ | {"HF_HUB_OFFLINE": "0"}, "capture_output": True, "text": True}
    ran = subprocess.run([sys.executable, "-m", "tfrebuild", "run", "c.yaml"], **online)
    if "could not be fetched" in ran.stderr:
        pytest.skip(f"{name} cannot be fetched from the Hub")
    assert ran.returncode == 0, ran.stderr
    judge = judge_of(name)
    written = pq.read_table("out/data").to_pylist()
    assert [row["input_ids"] for row in written] == [judge.apply_chat_template(each)["input_ids"] for each in chats]
    learnt = [judge.decode([label for label in row["labels"] if label >= 0]) for row in written]
    assert learnt == [f"{WORDS}<|im_end|>", "3\n\n4<|im_end|> ok<|im_end|>"]


def test_a_system_prompt_beside_the_messages_is_not_left_out(model):
    own = [{"role": "system", "content": "three"}, *chat("one", "two")]
    rows = [{"system": "four", "messages": own[1:]}, {"messages": own[1:]}, {"system": "four", "messages": own}]
    with pytest.raises(tfrebuild.ConfigError, match="would leave out the feature 'system'"):
        run(rows, {"chat": {"with": model}})
    meant = [[{"role": "system", "content": "four"}, *own[1:]], own[1:], own]
    written = run(rows, {"chat": {"with": model, "system": "system"}})["train"]
    assert made(written) == [judged(judge_of(model), messages, None, TEMPLATE) for messages in meant]


ENDS_WITH_EOS = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
ENDS_WITH_EOS += "{% if add_generation_prompt %}assistant:{% endif %}"


def without_special_tokens(model_type):
    folder = Path(write_model("model"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": ENDS_WITH_EOS}))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return str(folder)


def test_the_type_of_the_model_gives_the_special_tokens_that_its_files_do_not_name():
    judge = judge_of(without_special_tokens("gpt2"))
    messages = chat("one", "two")
    (row,) = run([{"messages": messages}], {"chat": {"with": "model"}})["train"]
    assert row["input_ids"] == judge.apply_chat_template(messages, return_dict=False)
    assert row["labels"][-1] == judge.eos_token_id


def test_an_end_token_that_nothing_names_stops_the_run():
    without_special_tokens("unheard_of")
    with pytest.raises(tfrebuild.ConfigError, match="uses `eos_token`"):
        run([{"messages": chat("one", "two")}], {"chat": {"with": "model"}})
    step = {"chat": {"with": "model", "variables": {"eos_token": "</s>"}}}
    assert len(run([{"messages": chat("one", "two")}], step)["train"]) == 1


def test_parts_that_a_template_would_print_stop_the_run():
    write_model("model", ENDS_WITH_EOS)
    with pytest.raises(tfrebuild.DataError, match="message 1 has a list of parts"):
        run([{"messages": chat("one", [{"type": "text", "text": "two"}])}], {"chat": {"with": "model"}})


def test_a_window_of_the_ids_needs_their_labels(model):
    rows = [{"messages": chat("one", "two")}]
    with pytest.raises(tfrebuild.ConfigError, match="leave their 'labels' whole"):
        run(rows, {"chat": {"with": model}}, {"window": {"features": "input_ids", "size": 4}})
    windows = run(rows, {"chat": {"with": model}}, {"window": {"features": MADE, "size": 4}})["train"]
    assert {len(row[name]) for row in windows for name in MADE} == {4}
