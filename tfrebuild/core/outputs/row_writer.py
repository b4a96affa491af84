"""Writes one shard of rows that moved as Arrow. Row groups have a fixed number of rows, so the bytes never vary."""

from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Output
from tfrebuild.core.formats.format import columns_noted_by
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.plan.row_layout import OutputColumn, RowLayout
from tfrebuild.core.records.leaves import leaves
from tfrebuild.core.records.restoring import OutputDecoder
from tfrebuild.core.records.row_types import as_type
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow

_MOST_ROWS = 1 << 18


class RowWriter:
    def __init__(self, file: Any, layout: RowLayout, output: Output) -> None:
        self._layout = layout
        written = format_named(output.format)
        self._writer = written.table_writer(file, layout.schema, output.codec)
        self._decoder = OutputDecoder(layout.computed)
        self._group_rows = min(_MOST_ROWS, max(1, written.group_bytes // layout.rows.row_size))
        self._held: list[dict[str, Any]] = []
        self._count = 0

    @property
    def room(self) -> int:
        """How many rows the next `add` may have."""
        return self._group_rows - self._count

    def add(self, columns: dict[str, Any]) -> None:
        self._held.append(columns)
        self._count += len(columns["rows"])
        if not self.room:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        moved = {name: arrays.concatenate([part[name] for part in self._held]) for name in self._held[0]}
        self._held = []
        self._count = 0
        if "computed" in moved:
            offsets, data = arrays.strings_of(moved["computed"])
            moved["computed"] = self._decoder.decode(data, offsets[:-1].astype(np.int64))
        columns = [
            self._column(each, moved, field.type)
            for each, field in zip(self._layout.columns, self._layout.schema, strict=True)
        ]
        self._writer.write_table(
            pa.Table.from_arrays(columns, schema=self._layout.schema), row_group_size=self._group_rows
        )

    def noted_columns(self) -> set[str]:
        return columns_noted_by(self._writer)

    def close(self) -> None:
        self._writer.close()

    def _column(self, column: OutputColumn, moved: dict[str, Any], kind: Any) -> Arrow:
        if column.source == "weight":
            return arrays.to_arrow(moved[column.name])
        if column.source == "computed":
            return moved["computed"].column(column.name)
        name = column.parent or column.name
        whole = self._layout.rows.stored(name, moved["rows"].field(name))
        if column.source == "column":
            return as_type(whole, kind)
        return as_type(dict(leaves(name, whole)).get(column.name, pa.nulls(len(whole), kind)), kind)
