"""Gives every record of the resampled splits its number of copies."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.config.model import Resample, Table, Values
from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.job import Job
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.balance import targets
from tfrebuild.core.selection.seeds import key_seeds, step_seed
from tfrebuild.core.steps.keyed import Keyed, counted_by_split
from tfrebuild.core.steps.rounds import Answer, Onward, Question, Round
from tfrebuild.core.steps.step import Message
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


def _spec(job: Job) -> Resample:
    assert job.config.resample is not None
    return job.config.resample


def _handle_missing(job: Job, work: Workspace, ledger: Ledger, rows: Array, what: str) -> Ledger:
    if not len(rows) or _spec(job).missing == "keep":
        return ledger
    if _spec(job).missing == "drop":
        return ledger.without(work, rows, "key_missing")
    raise DataError(
        f"resample.{what} has no value in this record.\nSet `resample.missing` to `drop` or `keep`.",
        ledger.place(rows[0], job.source.paths),
    )


def _with_copies(job: Job, work: Workspace, ledger: Ledger, rows: Array, amounts: Array) -> Ledger:
    """Stores `amounts` as copies, or under `write_weight` as the weight of a single copy."""
    name, dtype = ("written_weight", np.float32) if _spec(job).write_weight else ("copies", np.int32)
    column = np.ones(ledger.rows, dtype)
    column[rows] = amounts
    return ledger.changed(work, "weight", "has_weight", **{name: column})


class RarestLabel(Round):
    """For repeat_factor: a record's key is the rarest of its labels, in a tie the smaller."""

    name = "labels"
    decides = False

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        labels, values = ledger.keys("label")
        present = np.zeros(ledger.rows, bool)
        present[ledger.rows_in()] = True
        rows = np.repeat(np.arange(ledger.rows), ledger["labels"])
        # Sorted by record, then by label, with each label once a record.
        order = arrays.sort_order(values)
        pairs = np.unique((rows * len(values) + np.argsort(order)[labels])[present[rows]])
        if not len(pairs):
            return None
        rows, ranks = np.divmod(pairs, len(values))
        return Question(rows, *counted_by_split(ledger, rows, order[ranks].astype(np.int32), values))

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        question = self.ask(job, ledger)
        assert question is not None
        records = answer.by_key["total"][answer.codes]
        order = np.lexsort((records, answer.rows))
        rarest = order[np.flatnonzero(np.diff(answer.rows[order], prepend=-1))]
        pieces = keys.by_split(question.keyed.keys)
        labels = arrays.concatenate([*(labels for _, _, labels in pieces), arrays.binary_of([keys.MISSING])])
        renumbered, values = arrays.distinct(labels)
        codes, frequency = np.full(ledger.rows, renumbered[-1]), np.zeros(ledger.rows, np.int64)
        codes[answer.rows[rarest]], frequency[answer.rows[rarest]] = renumbered[answer.codes[rarest]], records[rarest]
        return ledger.changed(
            work, "label", "label_values", "labels", key=codes, key_values=values, label_records=frequency
        )


class Balanced(Round):
    """With target `t`, the record of permuted rank `p` among `n` fills the slots p, p + n, ... below `t`."""

    name = "resample"

    def prepare(self, job: Job, work: Workspace, ledger: Ledger) -> Ledger:
        if job.rules.multi_label:
            return ledger  # a record without labels stays once
        rows = ledger.rows_in(job.resampled)
        codes, values = ledger.keys("key")
        missing = keys.is_missing(values)
        return _handle_missing(job, work, ledger, rows[missing[codes[rows]]], "key") if missing.any() else ledger

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        rows = ledger.rows_in(job.resampled)
        if not len(rows):
            return None
        codes, values = ledger.keys("key")
        codes, keyed = counted_by_split(ledger, rows, codes[rows], values)
        if job.rules.multi_label:
            records = ledger["label_records"] if "label_records" in ledger else np.zeros(ledger.rows, np.int64)
            keyed = replace(keyed, columns={"label_records": records[rows[arrays.first_rows(codes, len(keyed))]]})
        return Question(rows, codes, keyed)

    def decide(self, job: Job, totals: Keyed, warnings: list[str]) -> dict[str, Array]:
        target, exact = totals.counts.copy(), totals.counts.astype(np.float64)
        for split, rows, values in keys.by_split(totals.keys):
            records, keyed = int(totals.counts[rows].sum()), np.flatnonzero(~keys.is_missing(values))
            rows = rows[keyed]
            if not len(rows):
                continue
            counts = totals.counts[rows]
            frequencies = totals.columns["label_records"][rows] / records if totals.columns else None
            try:
                shares = _shares(job, arrays.take(values, keyed), split)
                decided = targets(counts, _spec(job), shares, frequencies, records - int(counts.sum()))
            except DataError as error:
                raise DataError(f"resample, in {split}: {error}") from None
            target[rows], exact[rows] = decided.counts, decided.exact
            warnings += [f"in {split}, {warning}" for warning in decided.warnings]
        return {"target": target, "exact": exact, "seed": key_seeds(job.config.seed, "resample", totals.keys)}

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        by_key, codes = answer.by_key, answer.codes
        if _spec(job).write_weight:
            return _with_copies(job, work, ledger, answer.rows, (by_key["exact"] / by_key["total"])[codes])
        each, extra = np.divmod(by_key["target"], by_key["total"])
        return _with_copies(job, work, ledger, answer.rows, each[codes] + (answer.shuffled_ranks() < extra[codes]))


def _shares(job: Job, values: Arrow, split: str) -> Array | None:
    if job.lookup is None:
        return None
    rows = job.lookup.find(values)
    for row in np.setdiff1d(np.arange(len(job.lookup)), rows).tolist():
        error = job.lookup.unmatched_error(row, [keys.plain(key) for key in values[:20_000].to_pylist()])
        raise type(error)(error.message.replace("no record", f"no record in {split}", 1))
    return np.where(rows >= 0, job.lookup.numbers[rows], 0)


class Weighed:
    """`resample.weight`: each record is rounded by its own seeded draw, so there is nothing to ask anyone."""

    def __init__(self, onward: Onward) -> None:
        self.onward = onward

    def begin(self, job: Job, work: Workspace, ledger: Ledger) -> Iterable[Message]:
        rows = ledger.rows_in(job.resampled)
        return self.onward(job, work, self._weighed(job, work, ledger, rows) if len(rows) else ledger)

    def _weighed(self, job: Job, work: Workspace, ledger: Ledger, rows: Array) -> Ledger:
        spec = _spec(job)
        codes, values = ledger.keys("key")
        has_key = ~keys.is_missing(values)[codes[rows]] if spec.key else np.ones(len(rows), bool)
        ledger, rows = _handle_missing(job, work, ledger, rows[~has_key], "key"), rows[has_key]
        if isinstance(spec.weight, Values | Table) and job.lookup:
            found = job.lookup.find(values)[codes[rows]]
            weights = np.where(
                found >= 0, job.lookup.numbers[found], 1 if spec.weight.default is None else spec.weight.default
            )
            ledger = replace(ledger, unmatched=int((found < 0).sum()))
        else:
            known = ledger["has_weight"][rows]
            ledger, rows = _handle_missing(job, work, ledger, rows[~known], "weight"), rows[known]
            weights = ledger["weight"][rows]
        bounded = np.minimum(weights, spec.max_copies or np.inf)
        most = np.finfo(np.float32).max if spec.write_weight else limits.COPIES
        if (bad := ~np.isfinite(weights) | (weights < 0) | (bounded > most)).any():
            raise DataError(
                f"resample.weight is {weights[np.argmax(bad)]:g} here.\n"
                f"A weight is a number of copies, from 0 to the limit of {limits.COPIES:,}.",
                ledger.place(rows[np.argmax(bad)], job.source.paths),
            )
        if not spec.write_weight:
            bounded = np.floor(bounded) + (self._draws(job, ledger, rows) < bounded % 1)
        return _with_copies(job, work, ledger, rows, bounded)

    @staticmethod
    def _draws(job: Job, ledger: Ledger, rows: Array) -> Array:
        """A record is known by its split, its file's number in that split, and its number in the file."""
        if not ledger.ranges:
            seeds = np.full(len(rows), step_seed(job.config.seed, "weight", ledger.unit), np.uint64)
            return _native.uniform(seeds, rows)
        files, first = job.source.dataset.files, ledger.ranges[0].file
        split = files[first].split
        base = job.source.first_files[split]
        by_file = np.array(
            [step_seed(job.config.seed, "weight", split, span.file - base) for span in ledger.ranges], np.uint64
        )
        return _native.uniform(by_file[ledger["file"][rows] - first], ledger["record"][rows] + ledger.first_record)
