"""Divides train. This comes before resampling, so that no copy of a record lands in two splits."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.job import Job, require_new_splits
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.dividing import divide, parts_of
from tfrebuild.core.selection.seeds import key_seeds, step_seed
from tfrebuild.core.steps.keyed import Keyed, compacted
from tfrebuild.core.steps.rounds import Answer, Onward, Question, Round
from tfrebuild.core.steps.step import Message
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_TRAIN = frozenset({"train"})
_UNEVEN = 0.1


def _parts(job: Job) -> tuple[list[str], Array]:
    assert job.config.split is not None
    return parts_of(job.config.split)


def _assigned(work: Workspace, ledger: Ledger, rows: Array, parts: Array, names: list[str]) -> Ledger:
    splits = tuple(dict.fromkeys(names))
    numbers = ledger.split_numbers()
    numbers[rows] = np.array([splits.index(name) for name in names], np.int16)[parts]
    return replace(ledger.changed(work, "group", "group_values", "by", "by_values", split=numbers), splits=splits)


def _required(job: Job, ledger: Ledger, rows: Array, column: str) -> tuple[Array, Keyed]:
    codes, values = ledger.keys(column)
    if (missing := keys.is_missing(values)[codes[rows]]).any():
        raise DataError(
            f"split.{column} has no value here, so the record's split is unknown.\n"
            "Filter such records out, as in `filter: NAME is not None`, or give a fallback, as in `NAME or 0`.",
            ledger.place(rows[np.argmax(missing)], job.source.paths),
        )
    return compacted(codes[rows], values)


class Stratified(Round):
    """Each stratum's records are permuted, and each split takes an interval.

    Without `stratify` there is one stratum.
    """

    name = "split"

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        rows = ledger.rows_in(_TRAIN)
        codes, values = ledger.keys("stratum")
        return Question(rows, *compacted(codes[rows], values)) if len(rows) else None

    def decide(self, job: Job, totals: Keyed, warnings: list[str]) -> dict[str, Array]:
        table = divide(totals.counts, _parts(job)[1], key_seeds(job.config.seed, "split-rounding", totals.keys))
        return {"ends": np.cumsum(table, axis=1), "seed": key_seeds(job.config.seed, "split", totals.keys)}

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        ranks, parts = answer.shuffled_ranks(), np.zeros(len(answer.rows), np.int16)
        for ends in answer.by_key["ends"].T[:-1]:
            parts += ranks >= ends[answer.codes]
        return _assigned(work, ledger, answer.rows, parts, _parts(job)[0])


class Grouped(Round):
    """Whole groups are dealt out, as evenly as they allow."""

    name = "split"

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        rows = ledger.rows_in(_TRAIN)
        if not len(rows):
            return None
        group_codes, groups = _required(job, ledger, rows, "group")
        stratum_codes, strata = ledger.keys("stratum")
        codes, pairs = arrays.distinct(
            arrays.to_arrow(group_codes.astype(np.int64) * len(strata) + stratum_codes[rows])
        )
        group, stratum = np.divmod(arrays.to_numpy(pairs), len(strata))
        columns = {"group": arrays.take(groups.keys, group), "stratum": arrays.take(strata, stratum)}
        return Question(
            rows, codes, Keyed(arrays.join(columns["group"], b"\0", columns["stratum"]), np.bincount(codes), columns)
        )

    def decide(self, job: Job, totals: Keyed, warnings: list[str]) -> dict[str, Array]:
        names, shares = _parts(job)
        groups, strata = arrays.distinct(totals.columns["group"])[0], arrays.distinct(totals.columns["stratum"])[0]
        offsets = arrays.offsets_of(np.bincount(groups))
        if len(offsets) - 1 < len(names):
            raise DataError(
                f"split.group has {len(offsets) - 1} group(s), {len(names) + 1 - len(offsets)} too few for "
                f"{len(names)} splits.\nGroup by something finer, or ask for fewer splits."
            )
        parts = _native.deal_groups(
            offsets, strata, totals.counts, shares.tolist(), step_seed(job.config.seed, "groups")
        )[groups]
        reached = np.bincount(parts, totals.counts) / totals.counts.sum()
        for name, got, asked in zip(names, reached, shares, strict=True):
            if abs(got - asked) > _UNEVEN * asked:
                warnings.append(f"groups stay whole, so {name} gets {got:.1%} of the records instead of {asked:.1%}")
        return {"part": parts}

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        return _assigned(work, ledger, answer.rows, answer.by_key["part"][answer.codes], _parts(job)[0])


class ByName:
    """`split.by`: each record names its own split, so there is nothing to ask anyone."""

    def __init__(self, onward: Onward) -> None:
        self.onward = onward

    def begin(self, job: Job, work: Workspace, ledger: Ledger) -> Iterable[Message]:
        rows = ledger.rows_in(_TRAIN)
        if len(rows):
            codes, named = _required(job, ledger, rows, "by")
            if len(named) > limits.SPLITS:
                raise too_many_splits()
            names = [keys.show(keys.plain(key)) for key in named.keys.to_pylist()]
            for code, name in enumerate(names):
                if not re.fullmatch(r"\w{1,100}", name):
                    raise DataError(
                        f"split.by gives {name!r:.100}, but a split's name holds only letters, digits and _.\n"
                        "Map the value to a name, as in `'test' if year > 2020 else 'train'`.",
                        ledger.place(rows[np.argmax(codes == code)], job.source.paths),
                    )
            require_new_splits(names, job.source.dataset.splits)
            ledger = _assigned(work, ledger, rows, codes, names)
        return self.onward(job, work, ledger)


def too_many_splits() -> DataError:
    return DataError(
        f"split.by passes the limit of {limits.SPLITS:,} splits.\nTo keep ids together, use `split.group`."
    )
