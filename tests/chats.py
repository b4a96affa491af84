"""Small chat models, templates in the main styles, and `transformers` as the judge of ids and labels."""

import json
import re
from functools import cache
from pathlib import Path

MARKERS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|head|>", "<|body|>", "<|eot|>"]
# Each says with `generation` blocks what the assistant says. Only the judge gets to see those.
TEMPLATES = {
    "headers": (
        "{{ bos_token }}{% for m in messages %}<|head|>{{ m.role }}<|body|>{{ '\n\n' }}"
        "{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}<|eot|>{% endgeneration %}"
        "{% else %}{{ m.content | trim }}<|eot|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|head|>assistant<|body|>{{ '\n\n' }}{% endif %}"
    ),
    "inst": (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        "{% generation %} {{ m.content }} {{ eos_token }}{% endgeneration %}"
        "{% else %}{{ bos_token }}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
    ),
    "system merged into the last question": (
        "{% set system = messages[0].content if messages[0].role == 'system' %}{{ bos_token }}"
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content + eos_token }}{% endgeneration %}"
        "{% else %}[INST]{{ system + '\n\n' if system and loop.revindex <= 2 }}{{ m.content }}[/INST]"
        "{% endif %}{% endfor %}"
    ),
    "tool calls": (
        "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>"
        "{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
    ),
    "earlier reasoning removed": (
        "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}{% generation %}"
        "{% if loop.last %}<think>{{ m.reasoning_content }}</think>{{ m.content }}"
        "{% else %}{{ (m.content or '').split('</think>')[-1] }}{% endif %}<|im_end|>"
        "{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
    ),
    "plain text": (
        "{% for m in messages %}{{ m.role | upper }}: {% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content }}{{ eos_token }}{% endgeneration %}{% else %}{{ m.content }} {% endif %}"
        "{% endfor %}{% if add_generation_prompt %}ASSISTANT: {% endif %}"
    ),
}
WORDS = "The answer is 42, user. Assistant: it's a naïve list:\n\n1. one\n2. two  three\n\n\n[INST] [/INST] ok 日本語"


def without_blocks(template):
    return re.sub(r"{% (end)?generation %}", lambda found: "{% endif %}" if found[1] else "{% if true %}", template)


def chat(*turns):
    """Texts are the user's and the assistant's in turn."""
    roles = ["user", "assistant"] * len(turns)
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


@cache
def tokenizer_text(kind):
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    if kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        splitters = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False)
    elif kind == "pieces":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        fallback = [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(special_tokens=MARKERS + fallback, show_progress=False)
    else:
        tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.WordLevelTrainer(special_tokens=MARKERS, show_progress=False)
    tokenizer.train_from_iterator([WORDS, "user\n\n", "assistant\n\n"], trainer)
    settings = json.loads(tokenizer.to_str())
    settings["added_tokens"] = settings["added_tokens"][: len(MARKERS)]
    return json.dumps(settings)


def write_model(folder, template=None, kind="bytes", **config):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer_text(kind))
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | {"chat_template": template} | config))
    return str(folder.resolve())


def judge_of(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def judged(judge, messages, tools=None, template=None):
    """`template` has the blocks."""
    said = judge.apply_chat_template(
        messages, tools, chat_template=template, return_dict=True, return_assistant_tokens_mask=True
    )
    labels = [
        each if is_said else -100 for each, is_said in zip(said["input_ids"], said["assistant_masks"], strict=True)
    ]
    return {"input_ids": said["input_ids"], "labels": labels}
