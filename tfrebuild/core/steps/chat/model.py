"""A model's tokenizer and chat templates, found and set up as `transformers` does."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Self

from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.expressions.python.tokenizer import Tokenizer, require_tokenizers
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import Storage

TOKENIZER = "tokenizer.json"
_CONFIG = "tokenizer_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
_GENERATION = "generation_config.json"
_MODEL = "config.json"
_TEMPLATE_FILES = {
    "chat_template.jinja": "default",
    "additional_chat_templates/default.jinja": "default",
    "additional_chat_templates/tool_use.jinja": "tool_use",
}
_FILES = (TOKENIZER, _CONFIG, _SPECIAL_TOKENS, _GENERATION, _MODEL, *_TEMPLATE_FILES)
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# `transformers` has a class for these, which takes only the vocabulary from tokenizer.json, and has default tokens.
_CLASS_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}
# By the type of the model, the class that it gets if the files name none.
_MODELS_THAT_USE_THE_CLASS = {None: "", "gpt2": "GPT2Tokenizer", "llama": "", "phi": "GPT2Tokenizer"}


def model_files(name: str, storage: Storage) -> dict[str, bytes]:
    """Those that the model has. `name` is a folder's absolute path or URL, or else a name on the Hub."""
    folder = name if name.startswith("/") or "://" in name else _downloaded(name)
    files = {file: storage.read(f"{folder}/{file}") for file in _FILES if storage.stat(f"{folder}/{file}")}
    if TOKENIZER not in files:
        raise ConfigError(f"{name} has no {TOKENIZER}.\nName a folder that a tokenizer's `save_pretrained` has filled.")
    return files


@cache
def _downloaded(name: str) -> str:
    require_tokenizers("chat")
    try:
        with import_module("huggingface_hub.utils").disable_progress_bars() or nullcontext():
            return str(import_module("huggingface_hub").snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # the client has no one class for all its errors
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"{name!r} is no folder, and could not be fetched from the Hub: {cause}\n"
            "Check the name, or give the path of the model's folder."
        ) from None


@dataclass(frozen=True)
class ChatModel:
    tokenizer: Tokenizer
    templates: dict[str, str]  # `default`, and perhaps `tool_use`
    variables: dict[str, str]  # its special tokens, such as `bos_token`
    added: dict[int, str]  # the tokens that are found in a text before it is split into words
    stops: tuple[str, ...]  # the tokens at which it stops generating

    @classmethod
    def of(cls, name: str, files: dict[str, bytes]) -> Self:
        require_tokenizers("chat")
        try:
            return cls._of(files)
        except Exception as error:  # `tokenizers` raises the bare class
            raise ConfigError(
                f"the files of {name} make no tokenizer ({type(error).__name__}: {error}).\n"
                f"Check {listed(files)}, or save them again."
            ) from None

    @classmethod
    def _of(cls, files: dict[str, bytes]) -> Self:
        def parsed(file: str) -> Any:
            return json.loads(text_of(files.get(file, b"{}")))

        settings = parsed(TOKENIZER)
        config = parsed(_CONFIG)
        if "added_tokens_decoder" not in config:
            config |= parsed(_SPECIAL_TOKENS)
        if config.get("split_special_tokens"):
            raise ValueError("`split_special_tokens` would break up the markers of a chat")
        model = parsed(_MODEL)
        if (usual := _MODELS_THAT_USE_THE_CLASS.get(model.get("model_type"))) is not None:
            name = config.get("tokenizer_class") or model.get("tokenizer_class") or usual
            config = _as_its_class(name.removesuffix("Fast"), settings, config)
        extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
        named = {
            key: token for key, token in config.items() if key.endswith("_token") and isinstance(token, str | dict)
        }
        named |= extra if isinstance(extra, dict) else {}
        _add_tokens(settings, config, [*named.values(), *(extra if isinstance(extra, list) else ())])
        tokenizer = Tokenizer.of(settings)
        variables = {key: _content(token) for key, token in named.items()}
        numbers = parsed(_GENERATION).get("eos_token_id")
        stops = [tokenizer.token(each) for each in (numbers if isinstance(numbers, list) else [numbers]) if each]
        added = {token["id"]: token["content"] for token in settings["added_tokens"]}
        stops = sorted({*stops, variables.get("eos_token", "")} - {""})
        return cls(tokenizer, dict(_templates(files, config)), variables, added, tuple(stops))


def _templates(files: dict[str, bytes], config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Any file of a template hides all those of the config."""
    given = config.get("chat_template") or {}
    if not files.keys().isdisjoint(_TEMPLATE_FILES):
        yield from ((name, text_of(files[file])) for file, name in _TEMPLATE_FILES.items() if file in files)
    elif isinstance(given, str):
        yield "default", given
    else:
        pairs = given.items() if isinstance(given, dict) else [(each["name"], each["template"]) for each in given]
        yield from ((name, source) for name, source in pairs if name in _TEMPLATE_FILES.values())


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _as_its_class(name: str, settings: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Changes how `settings` split a text, and returns the config with the class's defaults."""
    prefix = config.get("add_prefix_space")
    is_byte_level = "ByteLevel" in json.dumps([settings.get("pre_tokenizer"), settings.get("decoder")])
    if name == "GPT2Tokenizer":
        splitter = {"type": "ByteLevel", "add_prefix_space": bool(prefix), "trim_offsets": True, "use_regex": True}
    elif name == "LlamaTokenizer" and not is_byte_level:
        if prefix is False:
            scheme = "never"
        elif config.get("legacy"):
            scheme = "always"
        else:
            scheme = "first"
        splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    else:
        return config
    settings.update(normalizer=None, pre_tokenizer=splitter)
    return _CLASS_TOKENS[name] | config


def _add_tokens(settings: dict[str, Any], config: dict[str, Any], special: list[Any]) -> None:
    """The config's word on an added token counts, and it may have some that tokenizer.json lacks."""
    added = {token["content"]: token for token in settings.get("added_tokens") or ()}
    vocabulary = settings["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    next_id = max([len(vocabulary), *(token["id"] + 1 for token in added.values())])
    described = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda pair: int(pair[0]))
    tokens = [token for _, token in described]
    known = {*added, *map(_content, tokens), ""}
    for token in special:
        if _content(token) not in known:
            tokens.append((token if isinstance(token, dict) else {"content": token}) | {"special": True})
    for token in tokens:
        content = token["content"]
        number = added[content]["id"] if content in added else vocabulary.get(content, next_id)
        next_id = max(next_id, number + 1)
        flags = {"normalized": not token.get("special")} | token
        added[content] = {"id": number, "content": content} | {flag: bool(flags.get(flag)) for flag in _FLAGS}
    settings["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])
