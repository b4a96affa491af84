"""`sample`: an exact, uniform share or number of each split."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Discriminator, Tag

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Section, Seed, check
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.step import Round, Select
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.seeds import key_seeds
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


def _share_or_count(value: Any) -> Any:
    is_share = isinstance(value, float) and 0 < value <= 1
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < 2**62 and value % 1 == 0
    check(is_share or is_count, "should be a share such as 0.01, or a whole number of records")
    return value if is_share else int(value)


_Size = Annotated[int | float, BeforeValidator(_share_or_count)]


class SeededSample(Section):
    size: _Size
    seed: Seed | None = None


class Sample(Select):
    spec_type = Annotated[
        Annotated[_Size, Tag("<number>")] | Annotated[SeededSample, Tag("<section>")],
        Discriminator(lambda value: "<section>" if isinstance(value, dict | Section) else "<number>"),
    ]
    reasons = ("sample",)
    keeps_types = each_copy = True
    records_per_key = 1 << 60
    ends_pass = True  # so that later functions run on the sample alone

    def rounds(self) -> list[Round]:
        return [_Sampling(self.spec.size if isinstance(self.spec, SeededSample) else self.spec, self.seed)]


@dataclass(frozen=True)
class _Sampling(Ranking):
    size: int | float  # records, or a share
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        names = arrays.binary_of(split.encode() for split in ledger.splits)
        return RankRequest(rows, *compacted(ledger.split_numbers()[rows].astype(np.int32), names))

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        wanted = np.floor(totals.counts * self.size + 0.5) if isinstance(self.size, float) else self.size
        for split, records in zip(totals.keys.to_pylist(), totals.counts.tolist(), strict=True):
            if isinstance(self.size, int) and records < self.size:
                notes.warnings.append(warnings.small_sample(split.decode(), records))
        target = np.minimum(totals.counts, wanted).astype(np.int64)
        return {"target": target, "seed": key_seeds(self.seed, "sample", totals.keys)}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.without(result.rows[result.shuffled_ranks() >= result.by_key["target"][result.codes]], "sample")


STEP = Sample
