"""`exclude` with `ngram`: drops the records that have that many words in a row, or all, of another dataset's text."""

import hashlib
import os
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.arrow_forms import as_text
from tfrebuild.core.expressions.evaluate import evaluate
from tfrebuild.core.expressions.syntax import parse
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.step import RecordStep, Setup
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.words import alphabet, wording_of
from tfrebuild.core.steps.exclude.other import AgainstOther, OtherDataset
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


class _Index:
    """The other dataset's texts travel with the job, and each process indexes them once."""

    def __init__(self, texts: Arrow, n: int) -> None:
        self.texts, self.n = texts, n

    def __reduce__(self) -> tuple[Any, ...]:
        return _Index, (self.texts, self.n)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(keys.digests(self.texts).tobytes()).hexdigest()

    @cached_property
    def ngrams(self) -> _native.NgramSet:
        return _native.NgramSet(alphabet(), arrays.strings_of(self.texts), self.n)

    @cached_property
    def wordless(self) -> Arrow:
        """Texts such as `???` have no n-gram, and match as they are."""
        return self.texts.filter(pc.match_substring_regex(as_text(self.texts)[0], r"^\s*[^\pL\pN\s][^\pL\pN]*$"))

    def occur_in(self, texts: Arrow) -> Array:
        found = self.ngrams.occur_in(alphabet(), arrays.strings_of(texts))
        return found | arrays.to_numpy(pc.is_in(texts, self.wordless)) if len(self.wordless) else found


class ExcludeNgrams(AgainstOther, RecordStep):
    def prepare(self, setup: Setup, types: Types) -> None:
        other = self.other_dataset(setup, types)
        self._index = _Index(self._texts(other), self.spec.ngram or 1)
        self._spared = sorted(other.spared)

    def _texts(self, other: OtherDataset) -> Arrow:
        parts, size = [arrays.binary_of([])], 0
        for batch in other.batches():
            try:
                own = [wording_of(rule, batch.view, batch.rows, several=True)[0] for rule in other.rules]
            except RowError as error:
                raise error.located(batch.place) from None
            parts += own
            if (size := size + sum(part.nbytes for part in own)) > limits.EXCLUDED_TEXT_BYTES:
                raise DataError(
                    f"{self.where}: the other dataset passes the limit of {limits.EXCLUDED_TEXT_BYTES >> 20} MiB of "
                    "text.\n`ngram` is made for evaluation sets. Between two corpora, use `dedupe` with `near`."
                )
        return arrays.concatenate(parts)

    def bind(self, types: Types) -> None:
        self._rules = types.rules(self.spec.key, f"{self.where}.key")
        types.origins.update(["_file"] if self._spared else [])

    def identity(self) -> object:
        return self._spared, self._index.digest

    def apply(self, batch: WorkingBatch) -> None:
        found = np.zeros(len(batch.rows), bool)
        for rule in self._rules:
            texts, owners = wording_of(rule, batch.view, batch.rows, several=True)
            found[owners[self._index.occur_in(texts)]] = True
        if self._spared:  # a held-out split of the input itself, which is what the others are compared with
            files = evaluate(parse("_file", self.where, ()), batch.view.backend).data
            found &= ~arrays.to_numpy(pc.is_in(files, arrays.binary_of(map(os.fsencode, self._spared))))[batch.rows]
        batch.drop(found, "excluded")
