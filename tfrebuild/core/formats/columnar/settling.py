"""Settles the types of a dataset's columns from every file's schema, before any is converted."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import listed
from tfrebuild.core.formats.columnar.declared import Layout, layout_of, with_layouts
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.core.records.column_types import ColumnType, settled
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.storage.local import Storage, is_url

_REMOTE_READS_AT_ONCE = 16
_T = TypeVar("_T")


class Survey(ABC):
    """Looks at one format's files. It passes over damage, which reading the records reports."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._layouts: dict[bytes, Layout] = {}
        self.without_bytes: set[str] = set()  # images and sounds that have only a path
        self.int96: set[str] = set()
        self.sizes: list[tuple[int, int]] = []  # rows, and their bytes

    def layout_of(self, schema: Any) -> Layout:
        """Equal schemas share one."""
        key = schema.serialize().to_pybytes()
        return self._layouts.get(key) or self._layouts.setdefault(key, layout_of(schema))

    @abstractmethod
    def layout(self, file: InputFile) -> Layout | None:
        """None if the file does not read. It also adds to the attributes."""

    @abstractmethod
    def with_values(self, file: InputFile, layout: Layout, labels: set[str]) -> list[tuple[str, ColumnType]]:
        """Those of these features that hold a value in the file, with their types."""


def _each(look: Callable[[InputFile], _T], files: Sequence[InputFile]) -> list[_T]:
    with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE if is_url(files[0].path) else 1) as pool:
        return list(pool.map(look, files))


def _layouts(survey: Survey, files: Sequence[InputFile]) -> list[tuple[InputFile, Layout]]:
    """Of the files that read. `survey` learns what the surveys of all shares found."""

    def look(share: Sequence[InputFile]) -> tuple[Survey, list[Layout | None]]:
        fresh = type(survey)(survey.storage)
        return fresh, _each(fresh.layout, share)

    layouts = []
    for found, of_share in in_shares(survey.storage, files, look, reads_through=False):
        survey.without_bytes |= found.without_bytes
        survey.int96 |= found.int96
        survey.sizes += found.sizes
        distinct = {id(layout): layout for layout in of_share if layout}
        shared = {key: survey.layout_of(layout.schema) for key, layout in distinct.items()}
        layouts += [shared.get(id(layout)) for layout in of_share]
    return [(file, layout) for file, layout in zip(files, layouts, strict=True) if layout]


def settle_columns(survey: Survey, files: Sequence[InputFile], allowed: Conversion) -> Conversion:
    read = _layouts(survey, files)
    by_path = {file.path: layout for file, layout in read}
    layouts = list({id(layout): layout for _, layout in read}.values())
    seen: dict[str, set[ColumnType]] = defaultdict(set)
    for label, kind in (leaf for layout in layouts for leaf in layout.types):
        seen[label].add(kind)
    # Where files disagree, one in which the column is all null or empty has no say.
    if disputed := {label for label, kinds in seen.items() if len(kinds) > 1}:

        def look(share: Sequence[InputFile]) -> set[tuple[str, ColumnType]]:
            found = _each(lambda file: survey.with_values(file, by_path[file.path], disputed), share)
            return {leaf for leaves in found for leaf in leaves}

        filled: dict[str, set[ColumnType]] = defaultdict(set)
        for label, kind in chain(*in_shares(survey.storage, [file for file, _ in read], look, reads_through=False)):
            filled[label].add(kind)
        seen |= filled
    types = {label: settled(kinds) for label, kinds in seen.items()}
    warnings = [
        f"column {label!r} {doubt}"
        for label in sorted(seen)
        if allowed.columns.keeps(label)
        for doubt in _doubts(label, seen[label], types, allowed)
    ]
    unembedded = {
        label: f"the column {label!r} has paths without bytes, so its files would be lost.\nEmbed them first, "
        f"as `datasets` does in push_to_hub; or drop it, and `derive` a feature with `file: {label}/path`."
        for label in survey.without_bytes
        if not allowed.keeps_values
    }
    allowed = replace(allowed, doubts=allowed.doubts | unembedded)
    row_size = sum(size for _, size in survey.sizes) // max(1, sum(rows for rows, _ in survey.sizes))
    allowed = with_layouts(allowed, by_path, seen, row_size, warnings, survey.int96)
    return replace(allowed, files=replace(allowed.files, rows=sum(rows for rows, _ in survey.sizes)))


def _doubts(label: str, kinds: set[ColumnType], types: dict[str, ColumnType], allowed: Conversion) -> Iterator[str]:
    kind = types[label]
    said = allowed.declared.get(label, Declaration())
    typed = [each for each in kinds if not pa.types.is_null(each.value)]
    if len({each.unit for each in typed}) > 1 and not said.unit:
        names = listed(sorted({str(each.value) for each in typed}))
        plain = ", and plain numbers stay as they are" if any(each.unit is None for each in typed) else ""
        yield f"is {names} in different files; times are counted in {kind.unit}{plain}. Declare `unit` to choose"
    if len({len(each.sizes) > 1 for each in typed}) > 1 and not said.shape:
        yield (
            f"is a list of lists in some files only, which give 'feature_lists/{label}'. "
            "Declare a `shape` to make it one feature"
        )
    becomes_feature = not allowed.keeps_values
    if becomes_feature and kind.sizes and not typed and not any(other.startswith(f"{label}/") for other in types):
        yield "is a list that has no type in any file, so its empty lists become features with no kind"
