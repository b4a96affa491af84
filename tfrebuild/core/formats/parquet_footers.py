"""Settles the types of a dataset's Parquet columns from every file's footer, before any is converted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.layouts import Layout, layout_of, with_layouts
from tfrebuild.core.formats.parquet_reader import int96_columns, opened
from tfrebuild.core.schema.column_types import ColumnType, settled
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.core.schema.leaves import innermost, leaves
from tfrebuild.native.arrays import known_of
from tfrebuild.storage.local import Storage, is_url

_REMOTE_READS_AT_ONCE = 16
_UNREADABLE = pa.ArrowException, OSError, ValueError  # reading the records reports the damage


def _values_in(group: Any, column: int) -> int | None:
    """How many are not null, if the writer counted."""
    chunk = group.column(column)
    counted = chunk.statistics is not None and chunk.statistics.has_null_count
    return int(chunk.num_values - chunk.statistics.null_count) if counted else None if group.num_rows else 0


def _groups(parquet: Any) -> list[Any]:
    return [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]


def _lacks_bytes(parquet: Any, layout: Layout, label: str) -> bool:
    """Whether some image or sound has a path and no bytes. Only where the counts leave it open is a column read."""
    labels = [name for name, _ in layout.types]
    at, path_at = labels.index(label), labels.index(f"{label}/path")
    for number, group in enumerate(_groups(parquet)):
        embedded, paths = _values_in(group, at), _values_in(group, path_at)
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


class _Footers:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._layouts: dict[bytes, Layout] = {}
        self.without_bytes: set[str] = set()
        self.int96: set[str] = set()
        self.sizes: list[tuple[int, int]] = []  # rows, and their bytes

    def layout(self, file: InputFile) -> Layout | None:
        try:
            with opened(self._storage, file) as parquet:
                schema = parquet.schema_arrow
                key = schema.serialize().to_pybytes()
                layout = self._layouts.get(key) or self._layouts.setdefault(key, layout_of(schema))
                self.int96.update(int96_columns(parquet))
                self.sizes.extend((group.num_rows, group.total_byte_size) for group in _groups(parquet))
                unchecked = [label for label in layout.media if label not in self.without_bytes]
                self.without_bytes.update([label for label in unchecked if _lacks_bytes(parquet, layout, label)])
                return layout
        except _UNREADABLE:
            return None

    def with_values(self, file: InputFile, layout: Layout, labels: set[str]) -> list[tuple[str, ColumnType]]:
        try:
            with opened(self._storage, file) as parquet:
                groups = _groups(parquet)
                return [
                    (label, kind)
                    for at, (label, kind) in enumerate(layout.types)
                    if label in labels
                    and not pa.types.is_null(kind.value)
                    and any(_values_in(group, at) != 0 for group in groups)
                ]
        except _UNREADABLE:
            return []


def settle_columns(storage: Storage, files: Sequence[InputFile], allowed: Conversion) -> Conversion:
    footers = _Footers(storage)
    with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE if is_url(files[0].path) else 1) as pool:
        read = [(file, layout) for file, layout in zip(files, pool.map(footers.layout, files), strict=True) if layout]
        layouts = list({id(layout): layout for _, layout in read}.values())
        seen: dict[str, set[ColumnType]] = defaultdict(set)
        for label, kind in (leaf for layout in layouts for leaf in layout.types):
            seen[label].add(kind)
        # Where files disagree, one in which the column is all null or empty has no say.
        if disputed := {label for label, kinds in seen.items() if len(kinds) > 1}:
            filled: dict[str, set[ColumnType]] = defaultdict(set)
            for found in pool.map(lambda pair: footers.with_values(pair[0], pair[1], disputed), read):
                for label, kind in found:
                    filled[label].add(kind)
            seen |= filled
    types = {label: settled(kinds) for label, kinds in seen.items()}
    warnings = [
        f"column {label!r} {doubt}"
        for label in sorted(seen)
        if allowed.columns.keeps(label)
        for doubt in _doubts(label, seen[label], types, allowed, label in footers.without_bytes)
    ]
    row_size = sum(size for _, size in footers.sizes) // max(1, sum(rows for rows, _ in footers.sizes))
    return with_layouts(allowed, {file.path: layout for file, layout in read}, seen, row_size, warnings, footers.int96)


def _doubts(
    label: str, kinds: set[ColumnType], types: dict[str, ColumnType], allowed: Conversion, lacks_bytes: bool
) -> Iterator[str]:
    kind, said = types[label], allowed.declared.get(label, Declaration())
    typed = [each for each in kinds if not pa.types.is_null(each.value)]
    if lacks_bytes:
        yield (
            f"has paths without bytes, and the files they name are not embedded; only '{label}/path' is kept. "
            "Embed them first, as `datasets` does in push_to_hub, or with datasets.table.embed_table_storage"
        )
    if len({each.unit for each in typed}) > 1 and not said.unit:
        names = listed(sorted({str(each.value) for each in typed}))
        plain = ", and plain numbers stay as they are" * any(each.unit is None for each in typed)
        yield f"is {names} in different files; times are counted in {kind.unit}{plain}. Declare `unit` to choose"
    if len({len(each.sizes) > 1 for each in typed}) > 1 and not said.shape:
        yield (
            f"is a list of lists in some files only, which give 'feature_lists/{label}'. "
            "Declare a `shape` to make it one feature"
        )
    if kind.sizes and not typed and not any(other.startswith(f"{label}/") for other in types):
        yield "is a list that has no type in any file, so its empty lists become features with no kind"
