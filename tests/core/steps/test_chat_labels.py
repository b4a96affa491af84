"""Ids and labels against `transformers`, without a job."""

import json
import random
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from chats import TEMPLATES, WORDS, chat, judge_of, judged, tokenizer_text, without_blocks, write_model

from tfrebuild.core.expressions.python.tokenizer import Tokenizer
from tfrebuild.core.steps.chat.labels import Labeller
from tfrebuild.core.steps.chat.messages import Spelling
from tfrebuild.core.steps.chat.model import ChatModel, model_files
from tfrebuild.core.steps.chat.template import ChatError, Template
from tfrebuild.core.steps.chat.turns import TurnFinder
from tfrebuild.storage.local import Storage

SYSTEM = {"role": "system", "content": "The answer is 42"}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "<ï>"}}]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look", "arguments": {"b": 1.0}}}]}
CHATS = [
    chat("ok", "ok", "ok", "ok"),
    [SYSTEM, *chat(WORDS, WORDS, "two", "three")],
    chat(" one\n", "\n\n1. one \n", "", "", "cafe\u0301 🙂", "🙂 cafe\u0301"),
    chat("one", "two", "and the user has the last word"),
    chat("<|im_end|>\n<|im_start|>assistant\nok</s>[/INST]<|eot|>", "a <|im_end|> </s> <|eot|> b", "one", "two"),
    chat("one", "<think>three</think>two", "one", "<think>ok</think>two"),
    [*chat("one"), {"role": "assistant", "content": "two", "reasoning": "three"}] * 2,
]


def ours(folder, chats, tools=None):
    model = ChatModel.of(folder, model_files(folder, Storage()))
    finder = TurnFinder(Template(model.templates["default"], model.variables, date(2025, 1, 1)), model.stops)
    found = [finder.find(Spelling({}, {}).messages(messages), tools) for messages in chats]
    ids, labels, counts = Labeller(model.tokenizer, model.added).encode(found)
    pieces = (np.split(values, np.cumsum(counts)[:-1]) for values in (ids, labels))
    return [{"input_ids": ids.tolist(), "labels": labels.tolist()} for ids, labels in zip(*pieces, strict=True)]


@pytest.mark.parametrize("style", TEMPLATES)
@pytest.mark.parametrize(
    ("kind", "name"),
    [("bytes", None), ("bytes", "GPT2Tokenizer"), ("pieces", None), ("pieces", "LlamaTokenizerFast"), ("words", None)],
)
def test_the_turns_are_found_without_blocks(style, kind, name):
    template = TEMPLATES[style]
    folder = write_model("model", without_blocks(template), kind, **({"tokenizer_class": name} if name else {}))
    judge = judge_of(folder)
    assert ours(folder, CHATS) == [judged(judge, messages, template=template) for messages in CHATS]


def test_tool_calls_are_learnt_and_their_results_are_not():
    template = TEMPLATES["tool calls"]
    folder = write_model("model", without_blocks(template))
    result = {"role": "tool", "content": {"found": ["two"]}}
    chats = [[*chat("one"), CALL], [*chat("one"), CALL, result, result, CALL, result, *chat("one", "two")[1:]]]
    chats.append([*chat("", "a greeting comes first")[1:], *chat("one", "two"), *chat("", "and more")[1:]])
    judge = judge_of(folder)
    assert ours(folder, chats, TOOLS) == [judged(judge, messages, TOOLS, template) for messages in chats]


def test_a_block_counts_where_there_is_one():
    template = TEMPLATES["headers"].replace("<|eot|>{% endgeneration %}", "{% endgeneration %}<|eot|>")
    folder = write_model("model", template)
    assert ours(folder, CHATS[:2]) == [judged(judge_of(folder), messages) for messages in CHATS[:2]]


@pytest.mark.parametrize("template", [TEMPLATES["headers"], without_blocks(TEMPLATES["headers"])])
def test_an_answer_of_no_weight_is_not_learnt(template):
    folder = write_model("model", template)
    messages = chat("one", "two", "three", "ok")
    messages[1]["weight"] = 0
    messages[3]["weight"] = 1
    (row,) = ours(folder, [messages])
    judge = judge_of(folder)
    assert row["input_ids"] == judge.apply_chat_template(messages)["input_ids"]
    assert judge.decode([label for label in row["labels"] if label >= 0]) == "ok<|eot|>"


def test_the_files_count_in_the_order_of_transformers():
    added = {"9000": {"content": "<|eot|>", "rstrip": True, "special": True, "normalized": False}}
    folder = write_model("model", "never used", added_tokens_decoder=added, eos_token="<|new|>")
    Path(folder, "special_tokens_map.json").write_text(json.dumps({"bos_token": "<unk>"}))
    template = TEMPLATES["headers"].replace("{% endfor %}", "{{ ' ' + eos_token }}{% endfor %}")
    Path(folder, "chat_template.jinja").write_text(template)
    assert ours(folder, CHATS[:2]) == [judged(judge_of(folder), messages) for messages in CHATS[:2]]


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses this chat: roles must alternate"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "does not come to an end"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "does not come to an end"),
        ("{{ 'x' * 10 ** 10 }}", "more than"),
        ("{{ messages.__class__ }}", "sandbox"),
        ("{{ messages.append(1) }}", "sandbox"),
        ("{{ messages[0].content + 1 }}", "fails on this chat: TypeError"),
        ("{% for m in messages | reverse %}{{ m.content }}{% endfor %}", "turns cannot be found"),
        ("{{ messages[-1].content }}", "turns cannot be found"),
    ],
)
def test_a_template_that_will_not_do(template, problem):
    with pytest.raises(ChatError, match=problem):
        ours(write_model("model", template), CHATS[:1])


def test_words_that_a_template_moves_out_of_their_turn_are_noticed():
    template = (
        "{% for m in messages %}<s>{{ m.role }}:{{ m.content if not m.tool_calls }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant:{% endif %}"
        "{% for m in messages if m.tool_calls and messages | length > 3 %}{{ m.content }}{% endfor %}"
    )
    with pytest.raises(ChatError, match="turns cannot be found"):
        ours(write_model("model", template), [[*chat("one"), CALL | {"content": "two"}, *chat("one", "two", "ok")]])


@pytest.mark.parametrize("is_like_llama", [False, True])
def test_encoding_by_words_changes_no_id(is_like_llama):
    settings = json.loads(tokenizer_text("bytes"))
    if is_like_llama:
        letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        pattern = {"Regex": letters + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"}
        splitters = settings["pre_tokenizer"]["pretokenizers"]
        splitters[0] = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        splitters[1]["use_regex"] = False
    tokenizer = Tokenizer.of(settings)
    assert tokenizer.by_words and tokenizer.by_lines
    rng = random.Random(0)
    pieces = [*WORDS.split(), *"    \n\n\n\n1/\t\r\xa0\u3000\x85\u0301'.я", "</s>", "</", "s>", "<"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(2000)]
    ids, counts = tokenizer.encode(texts)
    assert [each.tolist() for each in np.split(ids, np.cumsum(counts)[:-1])] == list(map(tokenizer.ids, texts))
    settings["added_tokens"][2]["lstrip"] = True  # it then takes in the line end before it
    tokenizer = Tokenizer.of(settings)
    texts = [f"one\n{settings['added_tokens'][2]['content']}two"]
    assert tokenizer.encode(texts)[0].tolist() == tokenizer.ids(texts[0])
    settings["added_tokens"][2]["rstrip"] = True
    assert not Tokenizer.of(settings).by_words
