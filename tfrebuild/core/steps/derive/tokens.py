"""A feature of token ids, from Hugging Face's `tokenizers`."""

import hashlib
import json
import os
import zlib
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Section
from tfrebuild.core.edits.columns import column_of
from tfrebuild.core.errors import ConfigError, DataError, RowError
from tfrebuild.core.functions.side_files import table_bytes
from tfrebuild.core.passes.feature_types import FeatureType, Target, Types
from tfrebuild.core.passes.step import Conclusion
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.words import texts_of
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.steps.derive.forms import Derivation
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage, absolute


def _located(name: Any, info: ValidationInfo) -> Any:
    """A name on the Hub has no suffix, and is no folder here."""
    path = (
        absolute(os.fspath(name), (info.context or {}).get("folder", "."))
        if isinstance(name, str | os.PathLike)
        else ""
    )
    return path if path.endswith(".json") else f"{path}/tokenizer.json" if os.path.isdir(path) else name


class Tokenized(Section):
    packages = ("tokenizers",)
    tokenize: Name
    tokenizer: Annotated[Name, BeforeValidator(_located)] = Field(alias="with")
    special_tokens: bool | None = None  # whether the tokenizer adds its own, such as [CLS]; it does by default


def _library() -> Any:
    try:
        return import_module("tokenizers")
    except ImportError:
        raise ConfigError(
            "`tokenize` needs the tokenizers package.\nRun `pip install 'tfrebuild[tokenizers]'`."
        ) from None


def tokenizer_file(name: str, storage: Storage) -> bytes:
    return table_bytes(name if name.endswith(".json") else _downloaded(name), storage)


@cache
def _downloaded(name: str) -> str:
    _library()
    try:
        return str(import_module("huggingface_hub").hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # the client has no one class for all its errors
        raise ConfigError(
            f"the tokenizer {name!r} could not be fetched from the Hub: {str(error).strip().splitlines()[0]}\n"
            "Check the name, or give the path of a tokenizer.json."
        ) from None


@lru_cache(4)
def _loaded(packed: bytes) -> Any:
    tokenizer = _library().Tokenizer.from_str(zlib.decompress(packed).decode())
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1.0 on


class FromTokenizer(Derivation):
    spec: Tokenized
    writes = "computed"

    @property
    def source(self) -> str:
        return self.spec.tokenize

    @classmethod
    def digests(cls, spec: Tokenized, storage: Storage) -> dict[str, str | None]:
        return {spec.tokenizer: hashlib.sha256(tokenizer_file(spec.tokenizer, storage)).hexdigest()}

    def prepare(self, types: Types) -> None:
        name, data, _ = self.spec.tokenizer, tokenizer_file(self.spec.tokenizer, types.storage), _library()
        try:
            settings = json.loads(data)
            owners = {"truncation": settings, "padding": settings, "dropout": settings["model"]}
            self._ignored = [key for key, owner in owners.items() if owner.get(key)]
            for key in self._ignored:
                owners[key][key] = None
            self._packed = zlib.compress(json.dumps(settings).encode() if self._ignored else data, 1)
            _loaded(self._packed)
        except Exception as error:  # `tokenizers` raises the bare class
            raise ConfigError(f"{self.where}: {name} is no tokenizer ({error}).\nGive its tokenizer.json.") from None

    def bind(self, types: Types) -> Target:
        types.sizes.pop(self.name, None)
        return types.put(self.name, Shape((FeatureId(self.name, False),), "int64", True), FeatureType())

    def apply(self, batch: WorkingBatch) -> None:
        texts, owners = texts_of(self.rule, batch.view, batch.rows)
        rows, is_text = batch.rows[owners], _native.is_utf8(arrays.strings_of(texts))
        if not is_text.all():
            raise RowError(rows[np.argmin(is_text)], f"{self.where}: this text is not UTF-8.\nFilter such records out.")
        try:
            ids, counts = self._encoded(_native.python_strings(arrays.strings_of(texts), is_text))
        except Exception as error:
            raise DataError(f"{self.where}: the tokenizer failed ({error}).\nCheck it.", batch.place(rows[0])) from None
        lengths, typed = np.zeros(len(batch.view.batch), np.int64), np.zeros(len(batch.view.batch), bool)
        lengths[rows], typed[rows] = counts, True
        batch.put(self.target, column_of(ids, lengths, typed))

    def _encoded(self, texts: list[Any]) -> tuple[Array, Array]:
        tokenizer = _loaded(self._packed)
        encode = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)  # it leaves out the offsets
        encodings = encode(texts, add_special_tokens=self.spec.special_tokens is not False)
        counts = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if encodings and hasattr(encodings[0], "ids_dlpack"):
            return np.concatenate(list(map(np.from_dlpack, map(attrgetter("ids_dlpack"), encodings)))), counts
        return np.fromiter(chain.from_iterable(map(attrgetter("ids"), encodings)), np.int64, counts.sum()), counts

    def conclude(self, conclusion: Conclusion) -> None:
        conclusion.warnings += [warnings.tokenizer_setting_off(self.where, key) for key in self._ignored]
