"""What the footers of Parquet files say of their columns."""

from typing import Any

import pyarrow as pa

from tfrebuild.core.formats.columnar.declared import Layout
from tfrebuild.core.formats.columnar.settling import Survey
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.parquet.range_index import schema_of
from tfrebuild.core.formats.parquet.reader import int96_columns, opened
from tfrebuild.core.records.column_types import ColumnType
from tfrebuild.core.records.leaves import innermost, leaves
from tfrebuild.native.arrays import known_of

_UNREADABLE = pa.ArrowException, OSError, ValueError  # reading the records reports the damage


def _values_in(group: Any, column: int) -> int | None:
    """How many are not null, if the writer counted."""
    chunk = group.column(column)
    counted = chunk.statistics is not None and chunk.statistics.has_null_count
    if counted:
        return int(chunk.num_values - chunk.statistics.null_count)
    return None if group.num_rows else 0


def _groups(parquet: Any) -> list[Any]:
    return [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]


def _lacks_bytes(parquet: Any, layout: Layout, label: str) -> bool:
    """Whether some image or sound has a path and no bytes. Only where the counts leave it open is a column read."""
    labels = [name for name, _ in layout.types]
    at = labels.index(label)
    path_at = labels.index(f"{label}/path")
    for number, group in enumerate(_groups(parquet)):
        embedded = _values_in(group, at)
        paths = _values_in(group, path_at)
        if paths == 0 or embedded == group.column(at).num_values:
            continue
        if paths is not None and embedded is not None and paths > embedded:
            return True
        columns = [parquet.schema.column(position).path for position in (at, path_at)]
        for rows in parquet.iter_batches(64, [number], columns, use_threads=False):
            found = {name: innermost(leaf) for name, leaf in leaves(rows.schema.names[0], rows.column(0))}
            if f"{label}/path" in found and (known_of(found[f"{label}/path"]) & ~known_of(found[label])).any():
                return True
    return False


class ParquetFooters(Survey):
    def layout(self, file: InputFile) -> Layout | None:
        try:
            with opened(self.storage, file) as parquet:
                layout = self.layout_of(schema_of(parquet))
                self.int96.update(int96_columns(parquet))
                self.sizes.extend((group.num_rows, group.total_byte_size) for group in _groups(parquet))
                unchecked = [label for label in layout.media if label not in self.without_bytes]
                self.without_bytes.update([label for label in unchecked if _lacks_bytes(parquet, layout, label)])
                return layout
        except _UNREADABLE:
            return None

    def without_nulls(self, file: InputFile) -> set[str]:
        """Parquet counts an empty list as a null."""
        try:
            with opened(self.storage, file) as parquet:
                groups = _groups(parquet)
                return {
                    label
                    for at, (label, _) in enumerate(self.layout_of(parquet.schema_arrow).types)
                    if all(_values_in(group, at) == group.column(at).num_values for group in groups)
                }
        except _UNREADABLE:
            return set()

    def with_values(self, file: InputFile, layout: Layout, labels: set[str]) -> list[tuple[str, ColumnType]]:
        try:
            with opened(self.storage, file) as parquet:
                groups = _groups(parquet)
                return [
                    (label, kind)
                    for at, (label, kind) in enumerate(layout.types)
                    if label in labels
                    and not pa.types.is_null(kind.value)
                    # A range index follows the stored columns, and always has values.
                    and any(at == group.num_columns or _values_in(group, at) != 0 for group in groups)
                ]
        except _UNREADABLE:
            return []
