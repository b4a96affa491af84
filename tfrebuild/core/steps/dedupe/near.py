"""Near-duplicates by MinHash. A text has a key for each band, and goes if a better record shares any of them."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.stats import MATCHES_KEPT, EditStats
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.selection.ranking import RankResult
from tfrebuild.core.expressions.rules.words import alphabet
from tfrebuild.core.inputs.manifest import NearPair
from tfrebuild.core.steps.dedupe.best import BestOfEach
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_MOST_BANDS = 32
_MOST_ROWS = 256
_EXCERPT_BYTES = 200
PAIRS_SHOWN = 8


@dataclass(frozen=True)
class Bands:
    """Two texts with the Jaccard index J share a key with probability 1 - (1 - J^rows)^count."""

    count: int
    rows: int
    ngram: int

    @classmethod
    def for_threshold(cls, threshold: float, ngram: int) -> "Bands":
        """The curve is steepest where `count` times J^rows is 1, so that point is put at the threshold."""
        rows = min(_MOST_ROWS, round(math.log(_MOST_BANDS) / max(-math.log(threshold), 1e-9)))
        return cls(min(_MOST_BANDS, round(threshold**-rows)), rows, ngram)

    def columns(self, texts: Arrow, owners: Array, records: int) -> dict[str, Any]:
        bands = np.zeros((records, self.count), np.uint64)
        has_text = np.zeros(records, bool)
        offsets, data = arrays.strings_of(texts)
        found = _native.band_keys(alphabet(), (offsets, data), self.ngram, self.count, self.rows)
        bands[owners] = found.reshape(-1, self.count)
        has_text[owners] = np.diff(offsets) > 0
        excerpts = arrays.concatenate([pc.binary_slice(texts, 0, _EXCERPT_BYTES), arrays.binary_of([b""])])
        return {"bands": bands, "has_text": has_text, "excerpt": arrays.scattered(excerpts, owners, records)[:records]}


def band_keys(ledger: Ledger, rows: Array) -> tuple[Array, Array]:
    """Those of the rows that have a text, once for each band, and their keys."""
    rows = rows[ledger["has_text"][rows]]
    bands = ledger["bands"][rows]
    return np.repeat(rows.astype(np.int32), bands.shape[1]), bands.reshape(-1, 1)


@dataclass(frozen=True)
class BestOfBands(BestOfEach):
    step: int  # its id

    def keys(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        return band_keys(ledger, rows)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        lost = self.losses(ledger, result)
        ledger = ledger.with_stats(ScanStats(steps={self.step: self._pairs(ledger, result, lost)}))
        return self.without(ledger, result, lost, "near_duplicate")

    def _pairs(self, ledger: Ledger, result: RankResult, lost: Array) -> EditStats:
        """Every ledger reports its smallest shared keys. The smallest of all then have both their texts reported."""
        shared = np.flatnonzero(result.by_key["total"][result.codes] > 1)
        shared_keys = self.keys(ledger, ledger.rows_in())[1][shared, 0]
        stats = EditStats()
        excerpts = ledger["excerpt"]
        for key in np.unique(shared_keys)[:MATCHES_KEPT].tolist():
            positions = shared[shared_keys == key]
            for is_lost in np.unique(lost[positions]).tolist():
                text = pc.min(arrays.take(excerpts, result.rows[positions[lost[positions] == is_lost]])).as_py()
                stats.matches[key, is_lost] = text
        return stats


def shown_pairs(stats: EditStats) -> list[NearPair]:
    texts = {key: text.decode(errors="ignore") for key, text in sorted(stats.matches.items()) if key[0] >= 0}
    pairs = {text: texts[key, False] for (key, is_lost), text in texts.items() if is_lost and (key, False) in texts}
    return [{"dropped": dropped, "matched": matched} for dropped, matched in islice(pairs.items(), PAIRS_SHOWN)]
