"""What `split` needs beside its own rounds, so that nothing of a held-out record is left in train."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.engine.ledger.ledger import CountOf, Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import RecordDigests, compare_records
from tfrebuild.core.engine.passes.step import Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted, counted_digests
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.relatives import originals, varies
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.expressions import keys
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class MarkCopies(Select):
    """Notes what each record was as it was read, which is all that tells the copies in an input."""

    keeps_types = compares_records = True

    def prepare(self, setup: Setup, types: Types) -> None:
        self._not_compared = compare_records(setup, types)

    def bind(self, types: Types) -> None:
        self._digests = RecordDigests(types, self.where, self._not_compared)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return {"original": self._digests.of(batch)}

    def rounds(self) -> list[Round]:
        return [_unchanged]


def _unchanged(ledger: Ledger) -> Ledger:
    return ledger


class FindCopies(Ranking):
    """Leaves the column `is_copied`. Unlike pieces, the copies of a record may be in any ledger."""

    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in({"train"})
        return RankRequest(rows, *counted_digests(originals(ledger, rows))) if len(rows) else None

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        copied = result.rows[result.by_key["total"][result.codes] > 1]
        return ledger.changed(is_copied=arrays.marked(copied, ledger.rows))


@dataclass(frozen=True)
class GroupRelatives(Ranking):
    """If any record in train has a relative, all get the column `group`. Otherwise they are divided one by one."""

    decides = False
    makers: tuple[int, ...]  # the numbers of the steps that may have made pieces

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in({"train"})
        if not len(rows):
            return None
        # Results of a batched `map` that could not be traced look like pieces too, though none may have been made.
        made = sum(ledger.counts[CountOf(number, "made")] for number in self.makers)
        related = len(rows) - len(counted_digests(originals(ledger, rows))[1]) if made else 0
        related += int(ledger["is_copied"].sum()) if "is_copied" in ledger else 0
        counts = KeyCounts(arrays.binary_of([b"related"]), np.array([related]))
        return RankRequest(rows, np.zeros(len(rows), np.int32), counts)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        if not result.by_key["total"][0]:
            return ledger
        groups = arrays.rows_as_binary(originals(ledger, result.rows).astype(">u8").view(np.uint8))
        in_train = arrays.marked(result.rows, ledger.rows)
        return ledger.with_columns({"group": keys.merged(in_train, keys.encode_column(groups), None)})


class FindVarying(Ranking):
    """Gives each key `varies`: whether its records, in all ledgers, have more than one value."""

    decides = False

    def request(self, rows: Array, digests: Array, values: Array) -> RankRequest | None:
        if not len(rows):
            return None
        codes, counts = counted_digests(digests[:, None])
        columns = {"value": values[arrays.first_rows(codes, len(counts))], "varies": varies(values, codes, len(counts))}
        return RankRequest(rows, codes, replace(counts, columns=columns))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        within_a_ledger = arrays.marked(codes[counts.columns["varies"]], distinct)
        return {"varies": (within_a_ledger | varies(counts.columns["value"], codes, distinct))[codes]}


def split_digests(ledger: Ledger, rows: Array) -> Array:
    """A number for each row's split, which is the same in all ledgers."""
    return np.asarray(np.array([step_seed(0, name) for name in ledger.splits], np.uint64)[ledger.split_numbers()[rows]])


@dataclass(frozen=True)
class CountParted(FindVarying):
    """Counts the records whose key, in a step that learnt by it, the split has put into several splits."""

    step: int  # its id

    def ask(self, ledger: Ledger) -> RankRequest | None:
        if "divided" not in ledger:
            return None
        learnt = ledger[f"learnt_{self.step}"]
        rows = np.flatnonzero(ledger["divided"] & (learnt != 0))
        return self.request(rows, learnt[rows], split_digests(ledger, rows))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.counting("parted", result.by_key["varies"][result.codes].sum(), str(self.step))


class CountSharedKeys(Ranking):
    """Counts the records whose key in `split.hash` is both in train and in a split that was already there.

    A key that train has once is no sign of a group: files often number their own rows.
    """

    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        (codes, values) = ledger.keys("hash")
        rows = ledger.rows_in()
        rows = rows[~keys.is_missing(values)[codes[rows]]]
        if not len(rows):
            return None
        codes, counts = compacted(codes[rows], values)
        in_train = np.isin(rows, ledger.rows_in({"train"}), assume_unique=True)
        columns = {"held_out": arrays.marked(codes[~in_train], len(counts))}
        return RankRequest(
            rows, codes, KeyCounts(counts.keys, np.bincount(codes[in_train], minlength=len(counts)), columns)
        )

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        return {"held_out": arrays.marked(codes[counts.columns["held_out"]], distinct)[codes]}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        is_shared = result.by_key["held_out"] & (result.by_key["total"] > 1)
        return ledger.counting("shared", is_shared[result.codes].sum())
