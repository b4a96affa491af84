"""Which records the question is about.

The filter reads the input by itself, so that the job stays exactly the one that `run` runs, with the same parts.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import ASKED, EXPLAINED, IGNORED
from tfrebuild.core.engine.passes.feature_types import RECORD_NUMBER
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.errors import ConfigError, RowError
from tfrebuild.core.expressions.rules.probe import Probe, Shape
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.inputs.conversions import for_probe, scanning_only
from tfrebuild.core.inputs.source import ReadOptions, Source
from tfrebuild.core.records.resolve import require_names
from tfrebuild.core.records.stats import Schema
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage


class Position(NamedTuple):
    split: str
    number: int  # from 0, through the split's shards

    @classmethod
    def parse(cls, text: str) -> "Position":
        if not (found := re.fullmatch(r"(.+):([0-9]{1,18})", str(text))):
            raise ConfigError(f"--written {text}: expected a split and a position from 0, as in `train:12`.")
        return cls(found[1], int(found[2]))


@dataclass(frozen=True)
class Question:
    filter: str | None = None
    written: Position | None = None
    to: str | None = None  # a Parquet file for all rows
    most: int | None = None  # rows to return
    explained: int = 0  # how many of the first rows get the values that dropped them
    storage: Storage = field(default_factory=Storage)  # that reaches `to`


@dataclass(frozen=True, eq=False)
class RecordFilter:
    rule: ExpressionRule
    shapes: dict[str, Shape]
    reads_number: bool
    read_options: ReadOptions
    unseen: tuple[str, ...]  # names that the first records lack
    known: frozenset[str]

    @classmethod
    def of(cls, text: str, config: Config, source: Source) -> Self:
        types = types_of_input(config, source, Probe(for_probe(source)), True)
        rule = types.rule(text, "--filter", numeric=True)
        assert isinstance(rule, ExpressionRule)
        rule.open_verdicts(types.empty_view(), np.empty(0, np.int64))  # shows type errors now
        known = frozenset(types.current_names())
        unseen = tuple(name for name in types.shapes if name not in known and name not in types.leaves)
        if types.columns:  # the files list all their features
            require_names(types.schema, unseen, "--filter", known)
        read_options = scanning_only(source, list(types.shapes)).read_options
        return cls(rule, types.shapes, RECORD_NUMBER in types.origins, read_options, unseen, known)

    def require_features(self, schema: Schema) -> None:
        """Only all records can show that none has a feature."""
        require_names(schema, self.unseen, "--filter", self.known)

    def passing(self, origins: Ledger, progress: Progress) -> Iterator[Array]:
        """Rows. A record whose absent value leaves the answer open, as with `!=`, is shown rather than refused."""
        spans = {span.file: span for span in origins.unit.ranges}
        offsets = origins["offset"]
        numbers = origins["record"] + origins.first_record if self.reads_number else None
        for number, share in arrays.runs(origins["file"]):
            file = origins.unit.files[number]
            for batch in self.read_options.batches(file, spans[number]):
                progress.check((Stage.SCAN, origins.unit.number))
                rows = share.start + _nearest(offsets[share], batch.offsets)
                intact = np.flatnonzero(offsets[rows] == batch.offsets)
                try:
                    view = View.decode(batch, file, self.shapes)
                    if numbers is not None:
                        ones = np.ones(len(rows), bool)
                        view = view.with_column(RECORD_NUMBER, column_of(numbers[rows], ones, ones), Shape((), "int64"))
                    passes, known, undecided = self.rule.open_verdicts(view, intact)
                except RowError as error:
                    raise error.located(lambda row, rows=rows: origins.place(rows[row])) from None  # type: ignore[misc]
                yield rows[intact[(passes & known) | undecided]]


def _nearest(offsets: Array, wanted: Array) -> Array:
    """Where each is among the ascending offsets, if anywhere. Without damage they are all in a row."""
    first = int(np.searchsorted(offsets, wanted[0])) if len(wanted) else 0
    if np.array_equal(offsets[first : first + len(wanted)], wanted):
        return np.arange(first, first + len(wanted))
    return np.minimum(np.searchsorted(offsets, wanted), len(offsets) - 1)


def with_interest(wanted: RecordFilter | None, explained: int, ledger: Ledger, progress: Progress) -> Ledger:
    """For a ledger as the scan left it."""
    if ledger.failure or ledger.trail is None or not ledger.trail.first:
        return ledger
    origins = ledger.as_read()
    interest = np.full(origins.rows, IGNORED if wanted else ASKED, np.int8)

    def asked(origins: Ledger) -> Ledger:
        for rows in wanted.passing(origins, progress) if wanted else ():
            interest[rows] = ASKED
        return origins

    if failure := origins.after(asked, (Stage.SCAN, ledger.unit.number)).failure:
        return replace(ledger, failure=failure)
    interest[np.flatnonzero(interest)[:explained]] = EXPLAINED
    trail = replace(ledger.trail, interest=Blob.of(interest))
    return replace(ledger, trail=replace(origins, trail=trail).remembering(None).trail)
