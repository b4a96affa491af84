"""`sample`: an exact, uniform share or number of each split."""

from dataclasses import dataclass

import numpy as np

from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.counts import KeyCounts
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.selection.seeds import key_seeds
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Sampled(Ranking):
    stage = Stage.SAMPLE
    amount: int | float  # records, or a share
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        counts = KeyCounts(arrays.binary_of([ledger.splits[0].encode()]), np.array([ledger.rows]))
        return RankRequest(np.arange(ledger.rows), np.zeros(ledger.rows, np.int32), counts)

    def decide(self, totals: KeyCounts, warnings: list[str]) -> dict[str, Array]:
        wanted = np.floor(totals.counts * self.amount + 0.5) if isinstance(self.amount, float) else self.amount
        target = np.minimum(totals.counts, wanted).astype(np.int64)
        for split, records in zip(totals.keys.to_pylist(), totals.counts.tolist(), strict=True):
            if isinstance(self.amount, int) and records < self.amount:
                warnings.append(f"sample: {split.decode()} has only {records:,} records, so all are kept")
        return {"target": target, "seed": key_seeds(self.seed, "sample", totals.keys)}

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        return ledger.without(answer.rows[answer.shuffled_ranks() >= answer.by_key["target"][0]], "sample")
