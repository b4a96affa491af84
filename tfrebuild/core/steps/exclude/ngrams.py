"""`exclude` with `ngram`: drops the records that have that many words in a row, or all, of another dataset's text."""

import hashlib
import os
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.engine.ledger.trail import identities_of_rows
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Conclusion, RecordStep, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.arrow_forms import as_text
from tfrebuild.core.expressions.evaluate import evaluate
from tfrebuild.core.expressions.rules.words import alphabet, word_count, wording_of
from tfrebuild.core.expressions.syntax import parse
from tfrebuild.core.steps.exclude.other import AgainstOther, OtherDataset
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

# A short text is a common phrase, and no leak, if it is a small part of so many records and of such a share of all.
_COMMON_RECORDS = 20
_COMMON_SHARE = 0.05


class _Index:
    """The other dataset's texts travel with the job, and each process indexes them once."""

    def __init__(self, texts: Arrow, n: int) -> None:
        self.texts = texts
        self.n = n

    def __reduce__(self) -> tuple[Any, ...]:
        return _Index, (self.texts, self.n)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(keys.digests(self.texts).tobytes()).hexdigest()

    @cached_property
    def ngrams(self) -> _native.NgramSet:
        return _native.NgramSet(alphabet(), arrays.strings_of(self.texts), self.n)

    @cached_property
    def wordless(self) -> Array:
        """Texts such as `???` have no n-gram, and match as they are."""
        is_wordless = pc.match_substring_regex(as_text(self.texts)[0], r"^\s*[^\pL\pN\s][^\pL\pN]*$")
        return np.flatnonzero(arrays.to_numpy(is_wordless))

    @cached_property
    def sizes(self) -> Array:
        return np.diff(arrays.strings_of(self.texts)[0])

    def sources_in(self, texts: Arrow) -> Array:
        """For each text, the number of one of the other dataset's that it shares words with, or -1."""
        found = self.ngrams.sources_in(alphabet(), arrays.strings_of(texts))
        if not len(self.wordless):
            return found
        equal = pc.index_in(texts, arrays.take(self.texts, self.wordless)).fill_null(-1)
        return np.asarray(np.maximum(found, np.append(self.wordless, -1)[arrays.to_numpy(equal)]))


class ExcludeNgrams(AgainstOther, RecordStep):
    def prepare(self, setup: Setup, types: Types) -> None:
        other = self.other_dataset(setup, types)
        texts, identities = self._texts(other)
        self._index = _Index(texts, self.spec.ngram or 1)
        self._identities = identities if setup.traced else identities[:0]
        setup.compared += other.source.dataset.files
        self._spared = sorted(other.spared)

    def _texts(self, other: OtherDataset) -> tuple[Arrow, Array]:
        """With the identity of each text's record."""
        parts = [arrays.binary_of([])]
        size = 0
        identities = [np.empty((0, 3), np.int64)]
        for batch in other.batches():
            try:
                found = [wording_of(rule, batch.view, batch.rows) for rule in other.rules]
            except RowError as error:
                raise error.located(batch.place) from None
            parts += [texts for texts, _ in found]
            every = identities_of_rows([(batch.view.file, batch.view.batch.first_record, batch.view.batch.offsets)])
            identities += [every[batch.rows[owners]] for _, owners in found]
            if (size := size + sum(texts.nbytes for texts, _ in found)) > limits.EXCLUDED_TEXT_BYTES:
                raise DataError(
                    f"{self.where}: the other dataset passes the limit of {limits.EXCLUDED_TEXT_BYTES >> 20} MiB of "
                    "text.\n`ngram` is made for evaluation sets. Between two corpora, use `dedupe` with `near`."
                )
        return arrays.concatenate(parts), np.concatenate(identities)

    def bind(self, types: Types) -> None:
        self._rules = types.rules(self.spec.key, f"{self.where}.key")
        types.origins.update(["_file"] if self._spared else [])

    def identity(self) -> object:
        return self._spared, self._index.digest

    def apply(self, batch: WorkingBatch) -> None:
        matches = np.full(len(batch.rows), -1)
        longest = np.zeros(len(batch.rows), np.int64)
        for rule in self._rules:
            texts, owners = wording_of(rule, batch.view, batch.rows)
            np.maximum.at(matches, owners, self._index.sources_in(texts))
            np.maximum.at(longest, owners, np.diff(arrays.strings_of(texts)[0]))
        found = matches >= 0
        if self._spared:  # a held-out split of the input itself, which is what the others are compared with
            files = evaluate(parse("_file", self.where, ()), batch.view.backend).data
            found &= ~arrays.to_numpy(pc.is_in(files, arrays.binary_of(map(os.fsencode, self._spared))))[batch.rows]
        is_small_part = 2 * self._index.sizes[matches[found]] < longest[found]
        batch.stats.note_holders(*np.unique(matches[found][is_small_part], return_counts=True))
        batch.drop(found, "excluded", matches=matches)

    def conclude(self, conclusion: Conclusion) -> None:
        super().conclude(conclusion)
        records = conclusion.records.total() + self.counted(conclusion, "excluded")
        for number, holders in sorted(conclusion.stats.holders.items()):
            if holders < max(_COMMON_RECORDS, _COMMON_SHARE * records):
                continue
            text = self._index.texts[number].as_py().decode(errors="replace")
            if word_count(text) < self._index.n:
                raise DataError(
                    f"{self.where}: {text!r:.80} is in the other dataset, and {holders:,} longer texts would go for "
                    "holding these few words.\nTake it out of that dataset, or give `ngram` no more words than it has."
                )

    def matched(self, numbers: Array) -> Array:
        return np.asarray(self._identities[numbers])
