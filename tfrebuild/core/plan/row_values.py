"""Records as dicts, with the nesting and the types that they had as rows, as far as no step has changed them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.selection.given_rows import leaf_types
from tfrebuild.core.engine.selection.serialized import kept_batches
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.formats.columnar.declared import layout_of, with_layouts
from tfrebuild.core.plan.renamed_input import Renaming
from tfrebuild.core.plan.restored_schema import restored_schema
from tfrebuild.core.records.columns import Decoder
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.resolve import require_examples, resolve, with_inherited
from tfrebuild.core.records.restoring import assembled, restored, with_values


class RowDecoder:
    def __init__(self, types: Types, read: Any, rounded: frozenset[str]) -> None:
        """`read` is the schema that the rows came with. The floats of the features `rounded` lost digits on the way."""
        require_examples(types.schema, types.paths, "to make rows of")
        self._types = types
        self._stored = leaf_types(read)
        renaming = Renaming.of(read.names, types.config.specs("columns"))
        read = renaming.schema(read)
        inherited = with_inherited(types.inherited(), self._stored_lists(read))
        self._resolved = resolve(types.schema, types.config_now(), types.paths, inherited, types.weight_name)
        found = self._resolved.fields
        fields = replace(found, fields=tuple(self._plain(label, field) for label, field in found.by_label().items()))
        self._fields = fields.by_label()
        self._require_unrounded(rounded)
        self._decoder = Decoder(self._fields)
        self._typed = {label: self._feature_type(label, field) for label, field in self._fields.items()}
        self._undone = renaming.undone()
        typed = restored_schema(fields, renaming.origins(self._typed), read, self._is_unseen)
        self._schema = typed or self._decoder.schema
        for column in read:
            if pa.types.is_null(column.type) and self._is_unseen(column.name):
                self._schema = self._schema.append(column)

    def rows(self, ledger: Ledger) -> Iterator[dict[str, Any]]:
        for _, batch in kept_batches(ledger, self._resolved):
            for first in range(0, len(batch), self._decoder.most_rows):
                decoded = self._decoder.decode(batch.data, batch.starts[first : first + self._decoder.most_rows])
                yield from self._restored(decoded)

    def _restored(self, decoded: Any) -> list[dict[str, Any]]:
        leaves = {label: self._with_times(label, decoded[label]) for label in self._fields}
        columns = {each.name: assembled(each.name, each.type, leaves, decoded.num_rows) for each in self._schema}
        return list((pa.record_batch(columns) if columns else decoded).to_pylist())

    def _stored_lists(self, read: Any) -> dict[str, Declaration]:
        """A list is one even if no row has two items."""
        seen = {label: {kind} for label, kind in leaf_types(read).items()}
        declared = with_layouts(Conversion(), {"": layout_of(read.remove_metadata())}, seen, 0, ()).inherited
        return {label: said for label, said in declared.items() if self._types.of(label).untouched}

    def _plain(self, label: str, field: Field) -> Field:
        content = "bytes" if field.content in ("image", "audio") else field.content
        return replace(field, content=content, carried=self._types.of(label).carried)

    def _require_unrounded(self, rounded: frozenset[str]) -> None:
        labels = [label for label, field in self._fields.items() if self._types.of(label).origin in rounded]
        if labels := [label for label in labels if not self._fields[label].carried]:
            raise DataError(
                f"ToRows: the floats of {listed(map(repr, labels))} would come out rounded to float32.\n"
                "Drop them with Columns, or accept that by declaring `as: float32` in ReadTFRecords' `schema`."
            )

    def _feature_type(self, label: str, field: Field) -> FeatureType:
        feature_type = self._types.of(label)
        stored = self._stored.get(feature_type.origin or "")
        if stored is None or feature_type.value_type or self._types.given.get(label, Declaration()).content:
            return feature_type
        # Nothing watches whether a function changes a plain number, nor whether the items that a step adds still fit.
        is_one_number = field.kind != "bytes" and not field.is_list
        is_plain = is_one_number and feature_type == FeatureType(origin=label, untouched=True)
        may_not_fit = not feature_type.untouched and field.kind != "bytes" and not stored.unit
        if may_not_fit or (is_plain and self._types.config.specs("map")):
            return feature_type
        return replace(feature_type, value_type=stored.value, names=field.names or ())

    def _is_unseen(self, label: str) -> bool:
        """Whether no row had a value for it, and no step dropped it."""
        types = self._types
        names = {label, self._undone.label(label)}
        return types.has_unseen and names.isdisjoint([*types.seen, *types.dropped, *self._fields])

    def _with_times(self, label: str, counts: Any) -> Any:
        """A record counts them in the feature's unit, which need not be the column's."""
        kind = self._typed[label].value_type
        unit = self._types.unit_of(label)
        if kind is None or not pa.types.is_temporal(kind) or unit in (None, "days"):
            return counts
        if pa.types.is_time(kind):
            counted = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        else:
            counted = pa.duration(unit) if pa.types.is_duration(kind) else pa.timestamp(unit, getattr(kind, "tz", None))
        return restored(counts, with_values(self._fields[label], counts.type, counted))
