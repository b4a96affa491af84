"""`exclude` with another input: drops the records whose key is among that input's."""

from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.counts import KeyCounts
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.native import arrays

_OTHER_INPUT = -1  # as a ledger's part, so that its id is its own


def of_other_input(ledger: Ledger) -> Ledger:
    return replace(ledger, part=_OTHER_INPUT, scan_stats=None)


def is_wanted(ledger: Ledger) -> bool:
    """Of the other input, only a failure goes on."""
    return ledger.part != _OTHER_INPUT or ledger.failure is not None


@dataclass(frozen=True)
class NotInOther(Ranking):
    """Only the other input's records are counted, so a key's total says whether it is there."""

    stage = Stage.EXCLUDE
    decides = False
    column: str
    spared: frozenset[str]  # held-out files that are themselves in the other input

    def ask(self, ledger: Ledger) -> RankRequest | None:
        is_other, rows = ledger.part == _OTHER_INPUT, ledger.rows_in()
        column = "digest" if is_other else self.column
        rows = rows[ledger[f"has_{column}"][rows]]
        if not is_other and (spared := [n for n, file in ledger.unit.files.items() if file.path in self.spared]):
            rows = rows[~np.isin(ledger["file"][rows], spared)]
        if not len(rows):
            return None
        codes, digests = arrays.distinct(arrays.rows_as_binary(ledger[column].reshape(-1, 16)[rows]))
        return RankRequest(rows, codes, KeyCounts(digests, np.full(len(digests), int(is_other))))

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        if ledger.part == _OTHER_INPUT:
            return ledger
        found = answer.rows[answer.by_key["total"][answer.codes] > 0]
        return ledger.changed(self.column, f"has_{self.column}").without(found, "excluded")
