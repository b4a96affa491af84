"""Of records with the same digest the first stays, a held-out one before one in train."""

import numpy as np

from tfrebuild.core.job import Job
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.steps.keyed import Keyed
from tfrebuild.core.steps.rounds import Answer, Question, Round
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import arrays


class Dedupe(Round):
    name = "dedupe"
    decides = False
    per_record = True

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        rows = np.flatnonzero(ledger["has_digest"]) if "has_digest" in ledger else np.arange(ledger.rows)
        if not len(rows):
            return None
        codes, digests = arrays.distinct(arrays.rows_as_binary(ledger["digest"].reshape(-1, 16)[rows]))
        return Question(rows, codes, Keyed(digests, np.bincount(codes)), priority=ledger.splits == ("train",))

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        return ledger.changed(work, "digest", "has_digest").without(work, answer.rows[answer.ranks() > 0], "duplicate")
