"""A feature of token ids, from Hugging Face's `tokenizers`."""

import hashlib
import json
import os
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Section
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.passes.feature_types import FeatureType, Target, Types
from tfrebuild.core.engine.passes.step import Conclusion
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, DataError, RowError
from tfrebuild.core.expressions.python.side_files import table_bytes
from tfrebuild.core.expressions.python.tokenizer import Tokenizer, require_tokenizers
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.words import texts_of
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.derive.forms import Derivation
from tfrebuild.native import _native, arrays
from tfrebuild.storage.local import Storage, absolute


def _located(name: Any, info: ValidationInfo) -> Any:
    """A name on the Hub has no suffix, and is no folder here."""
    path = (
        absolute(os.fspath(name), (info.context or {}).get("folder", "."))
        if isinstance(name, str | os.PathLike)
        else ""
    )
    if path.endswith(".json"):
        return path
    return f"{path}/tokenizer.json" if os.path.isdir(path) else name


class Tokenized(Section):
    packages = ("tokenizers",)
    tokenize: Name
    tokenizer: Annotated[Name, BeforeValidator(_located)] = Field(alias="with")
    special_tokens: bool | None = None  # whether the tokenizer adds its own, such as [CLS]; it does by default


def tokenizer_file(name: str, storage: Storage) -> bytes:
    return table_bytes(name if name.endswith(".json") else _downloaded(name), storage)


@cache
def _downloaded(name: str) -> str:
    require_tokenizers("tokenize")
    try:
        return str(import_module("huggingface_hub").hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # the client has no one class for all its errors
        raise ConfigError(
            f"the tokenizer {name!r} could not be fetched from the Hub: {str(error).strip().splitlines()[0]}\n"
            "Check the name, or give the path of a tokenizer.json."
        ) from None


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
        name = self.spec.tokenizer
        data = tokenizer_file(name, types.storage)
        require_tokenizers("tokenize")
        try:
            self._tokenizer = Tokenizer.of(json.loads(data))
        except Exception as error:  # `tokenizers` raises the bare class
            raise ConfigError(f"{self.where}: {name} is no tokenizer ({error}).\nGive its tokenizer.json.") from None

    def bind(self, types: Types) -> Target:
        types.sizes.pop(self.name, None)
        return types.put(self.name, Shape((FeatureId(self.name, False),), "int64", True), FeatureType())

    def apply(self, batch: WorkingBatch) -> None:
        texts, owners = texts_of(self.rule, batch.view, batch.rows)
        rows = batch.rows[owners]
        is_text = _native.is_utf8(arrays.strings_of(texts))
        if not is_text.all():
            raise RowError(rows[np.argmin(is_text)], f"{self.where}: this text is not UTF-8.\nFilter such records out.")
        try:
            strings: list[Any] = _native.python_strings(arrays.strings_of(texts), is_text)
            ids, counts = self._tokenizer.encode(strings, self.spec.special_tokens is not False)
        except Exception as error:
            raise DataError(f"{self.where}: the tokenizer failed ({error}).\nCheck it.", batch.place(rows[0])) from None
        lengths = np.zeros(len(batch.view.batch), np.int64)
        typed = np.zeros(len(batch.view.batch), bool)
        lengths[rows] = counts
        typed[rows] = True
        batch.put(self.target, column_of(ids, lengths, typed))

    def conclude(self, conclusion: Conclusion, step: int) -> None:
        conclusion.warnings += [warnings.tokenizer_setting_off(self.where, key) for key in self._tokenizer.switched_off]
