"""`group`: one record for each key in each split, in the order in which the keys first come."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from tfrebuild.core import limits
from tfrebuild.core.config.base import Name, Names, Rules, Section
from tfrebuild.core.engine.edits.columns import column_of, decoded, encoded, take_records, values_of
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.reading import ComputedFeatures, current_batches
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.fold import Fold, Folded, Placed, stored_constant
from tfrebuild.core.engine.passes.key_columns import digest_columns, order_keys, require_order
from tfrebuild.core.engine.passes.step import Round, Setup, names_a_field, names_in
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_digests, within_splits
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.relatives import count_parted
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


class GroupSpec(Section):
    by: Annotated[Names, Field(min_length=1)]
    order: Rules | None = None
    first: Names | None = None
    fill: dict[Name, str | bool | int | float | list[str | int | float]] | None = None


class Group(Fold):
    spec_type = GroupSpec
    spec: GroupSpec
    reads_every_feature = True

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        """`first` only copies a value that it names whole."""
        others = names_in(self.spec.model_copy(update={"first": None}))
        return names_a_field(others, column, kind, or_whole=True) or names_a_field(self.spec.first or (), column, kind)

    def whole_type_after(self, column: str, kind: Any) -> Any:
        return kind if any(fnmatchcase(column, pattern) for pattern in self.spec.first or ()) else pa.list_(kind)

    def prepare(self, setup: Setup, types: Types) -> None:
        self.key = self.spec.by

    def bind(self, types: Types) -> None:
        spec = self.spec
        where = self.where
        self._key = [types.feature_rule(name, f"{where}.by") for name in spec.by]
        self._order = types.rules(spec.order, f"{where}.order", unrounded=True)
        kept = {*spec.by, *types.matching(spec.first or (), f"{where}.first")}
        fill = spec.fill or {}
        labels = types.labels()
        patterns = {label: pattern for pattern in fill for label in types.matching([pattern], f"{where}.fill")}
        self._fill = {label: stored_constant(types, label, fill[it], f"{where}.fill") for label, it in patterns.items()}
        self._features = {label: types.shape(label).candidates[0] for label in labels}
        self.features = list(self._features.values())
        self._in_steps = {label: types.holds_lists(label) for label in labels if label not in kept}
        self._unsure = [name for name in self._in_steps if name not in self._fill and not types.is_always_there(name)]
        # What one pattern fills with nothing stays parallel only if a record lacks all of it, or none.
        scalars = [label for label, in_steps in self._in_steps.items() if not in_steps]
        empty = (pattern for pattern, value in fill.items() if value == [])
        self._parallel = [[label for label in scalars if patterns.get(label) == pattern] for pattern in empty]
        types.read(where, [*self._unsure, *chain(*self._parallel)])
        for label, in_steps in self._in_steps.items():
            if self._features[label].sequence:
                raise ConfigError(
                    f"{where}: {label!r} is a feature list, and records hold no lists of those.\n"
                    "Name it under `first`, or drop it in a `columns` step before."
                )
            types.reshape(label, in_steps, (types.declaration(label).shape if in_steps else None) or (None,), self.id)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        """A fault is only noted here, since a step before this one may still drop the record."""
        view = batch.view
        rows = batch.rows
        columns = digest_columns(self._key, batch)
        lacks = np.zeros(len(rows), np.int64)
        for number, label in enumerate(self._unsure, 1):
            lacks[~self._has_value(label, view.column(label)[0])[rows]] = number
        names = ["", *self._unsure]
        for labels in filter(None, self._parallel):
            has = np.stack([self._has_value(label, view.column(label)[0])[rows] for label in labels])
            lacks = np.where(has.any(axis=0) & ~has.all(axis=0), len(names) + has.argmin(axis=0), lacks)
            names += labels
        columns["lacks"] = arrays.take(arrays.binary_of(name.encode() for name in names), lacks)
        if self._order:
            parts = [order_keys(rule, view, rows) for rule in self._order]
            columns["order"] = arrays.join(*parts)
            columns["has_order"] = ~keys.is_missing(keys.combine(parts))
        return columns

    def _has_value(self, label: str, column: Column) -> Array:
        """An empty list is a list, but no scalar."""
        return column.typed if self._in_steps.get(label, True) else np.diff(column.offsets) > 0

    def rounds(self) -> list[Round]:
        return [_Sizes(self.spec.by, self.where), _Places(), _Followers()]

    def placed(self, ledger: Ledger, bucket_bytes: int) -> Placed:
        rows = ledger.rows_in()
        columns = {name: arrays.take(ledger[name], rows) for name in ("number", "rank", "order") if name in ledger}
        return Placed(rows, ledger["start"][rows] // bucket_bytes, columns)

    def order(self, columns: dict[str, Any]) -> Array:
        order = np.argsort(columns["rank"], kind="stable")
        if "order" in columns:
            order = order[keys.sort_order(arrays.take(columns["order"], order))]
        return order[np.argsort(columns["number"][order], kind="stable")]

    def fold(self, records: Batch, columns: dict[str, Any]) -> Folded:
        firsts = np.flatnonzero(np.diff(columns["number"], prepend=-1))
        bounds = np.append(firsts, len(records)).astype(np.int32)
        ones = np.ones(len(firsts), bool)
        folded = {}
        for (label, feature), column in zip(self._features.items(), decoded(records, self.features), strict=True):
            if label in self._fill:
                column = _filled(column, self._has_value(label, column), self._fill[label])
            if label not in self._in_steps:
                folded[feature] = take_records(column, firsts)
            elif self._in_steps[label]:
                folded[feature._replace(sequence=True)] = replace(column, steps=(ones, bounds))
            else:
                folded[feature] = replace(column, typed=ones, offsets=column.offsets[bounds])
        return Folded(encoded(dict(sorted(folded.items())), len(firsts)), columns["number"][firsts], firsts, 0)


def _filled(column: Column, known: Array, fill: Column) -> Column:
    if known.all() or column.steps:
        return column
    present = column.flat(fill.kind)
    starts = np.where(known, column.offsets[:-1], len(present))
    lengths = np.where(known, np.diff(column.offsets), fill.offsets[1])
    values = arrays.take_spans(arrays.concatenate([present, fill.flat(fill.kind)]), starts, lengths)
    return column_of(values, lengths, np.ones(len(lengths), bool))


def _keyed(ledger: Ledger) -> RankRequest:
    rows = ledger.rows_in()
    return RankRequest(rows, *counted_digests(within_splits(ledger, rows, ledger["digest"][rows])))


@dataclass(frozen=True)
class _Sizes(Ranking):
    """Tells each record its rank in its group, and the group's bytes."""

    decides = False
    by: list[str]
    where: str

    def ask(self, ledger: Ledger) -> RankRequest | None:
        request = _keyed(ledger)
        self._require_features(ledger, request.rows)
        sizes = ledger["size"][request.rows] + ComputedFeatures(ledger, request.rows).sizes
        sums = _native.running_totals(request.codes, sizes, len(request.counts))[1]
        return replace(request, counts=replace(request.counts, columns={"bytes": sums}))

    def _require_features(self, ledger: Ledger, rows: Array) -> None:
        if (keyless := ~ledger["has_digest"][rows]).any():
            raise DataError(
                f"{self.where}.by has no value in this record.\nFilter such records out, or derive a fallback.",
                ledger.place(rows[np.argmax(keyless)]),
            )
        if (lacking := np.diff(arrays.strings_of(ledger["lacks"])[0])[rows] > 0).any():
            row = int(rows[np.argmax(lacking)])
            name = ledger["lacks"][row].as_py().decode()
            raise DataError(
                f"{self.where}: this record lacks {name!r}, so its group's lists would not line up.\n"
                f"Give it a value of its own, as in `fill: {{{name}: VALUE}}`, or `[]` for none. List under "
                "`first` whatever is the same for all of a group, such as an image's width and height.",
                ledger.place(row),
            )

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        return {"bytes": _native.running_totals(codes, counts.columns["bytes"], distinct)[1][codes]}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        sizes = result.by_key["bytes"][result.codes]
        ranks = result.ranks()
        if (too_large := sizes > limits.RECORD_BYTES).any():
            raise self._too_large(ledger, result.rows[too_large][:1], int(sizes[too_large][0]))
        require_order(ledger, result.rows[result.by_key["total"][result.codes] > 1], f"{self.where}.order")
        ledger = ledger.counting("parted", count_parted(ledger, result.rows, result.codes))
        ledger = ledger.changed("lacks", "has_digest", "has_order").counting("merged", (ranks > 0).sum())
        return ledger.with_columns({"bytes": sizes, "rank": ranks}, result.rows)

    def _too_large(self, ledger: Ledger, row: Array, size: int) -> DataError:
        columns = decoded(next(current_batches(ledger, row))[0], [FeatureId(name, False) for name in self.by])
        parts = [keys.encode_column(values_of(column))[0].as_py() for column in columns if column.kind]
        return DataError(
            f"{self.where}: the records with the key {keys.show(keys.plain(b''.join(parts)))} hold {size:,} bytes, "
            f"and a record's limit is {limits.RECORD_BYTES:,}.\n"
            "Group by something finer, or cap each key with `aggregate`'s `rank` and a filter.",
            ledger.place(row[0]),
        )


class _Places(Ranking):
    """Tells the first record of each group how many groups, and how many of their bytes, come before."""

    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        rows = rows[ledger["rank"][rows] == 0]
        totals = KeyCounts(arrays.binary_of([b"groups", b"bytes"]), np.array([len(rows), ledger["bytes"][rows].sum()]))
        return RankRequest(rows, np.zeros(len(rows), np.int32), totals)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        (groups, size) = result.by_key["before"]
        places = np.zeros((2, ledger.rows), np.int64)
        places[0, result.rows] = groups + np.arange(len(result.rows))
        places[1, result.rows] = size + arrays.offsets_of(ledger["bytes"][result.rows])[:-1]
        return ledger.changed("bytes", number=places[0], start=places[1])


class _Followers(Ranking):
    """Gives the other records the place of their group's first. Theirs is 0 so far, so a sum finds it."""

    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        request = _keyed(ledger)
        columns = {name: ledger[name][request.rows] for name in ("number", "start")}
        sums = {name: _native.running_totals(request.codes, columns[name], len(request.counts))[1] for name in columns}
        return replace(request, counts=replace(request.counts, columns=sums))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        return {
            name: _native.running_totals(codes, column, distinct)[1][codes] for name, column in counts.columns.items()
        }

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        places = {name: result.by_key[name][result.codes] for name in ("number", "start")}
        return ledger.changed("digest").with_columns(places, result.rows)


STEP = Group
