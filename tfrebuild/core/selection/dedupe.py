"""Of records with the same digest the first stays, a held-out one before one in train."""

import numpy as np

from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.counts import KeyCounts
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.native import arrays


class FirstOfEach(Ranking):
    stage = Stage.DEDUPE
    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        rows = rows[ledger["has_digest"][rows]] if "has_digest" in ledger else rows
        if not len(rows):
            return None
        codes, digests = arrays.distinct(arrays.rows_as_binary(ledger["digest"].reshape(-1, 16)[rows]))
        return RankRequest(rows, codes, KeyCounts(digests, np.bincount(codes)), priority=ledger.splits == ("train",))

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        return ledger.changed("digest", "has_digest").without(answer.rows[answer.ranks() > 0], "duplicate")
