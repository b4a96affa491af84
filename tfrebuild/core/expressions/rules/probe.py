"""Looks at the first records to learn which features are scalars, before any worker evaluates an expression."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tfrebuild.core.config.model import Declaration, StoredList
from tfrebuild.core.errors import DataError
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.records.fields import Carried
from tfrebuild.core.records.stats import FeatureId, Schema, meanings, merge_schemas, take_files_schema
from tfrebuild.native import _native

FIRST_RECORDS = 10_000
_FIRST_BYTES = 16 << 20
_FURTHER_FILES = 200
_FURTHER_RECORDS = 200


@dataclass(frozen=True)
class Shape:
    candidates: tuple[FeatureId, ...]  # several, if the first records lack the name
    kind: str | None = None
    is_list: bool = False
    as_bytes: bool = False  # declared to be something other than text
    may_be_single: bool = False  # a list by its file's word alone
    carried: Carried = None
    levels: int = 0  # of lists in its column, if it is one as the input has it
    inside: str | None = None  # the feature that holds it, if it is a field of a nested value that is stored whole
    value_type: Any = None  # of booleans and times, which records hold as integers
    is_float32: bool = False  # it is carried as float64, but every value turned out to be a float32


def shape_of(name: str, schema: Schema, declarations: dict[str, Declaration]) -> Shape:
    said = declarations.get(name, Declaration())
    as_bytes = said.content not in (None, "text")
    stored = isinstance(said, StoredList)
    feature = schema.find(name)
    if feature is None:
        return Shape(tuple(meanings(name)), None, bool(said.shape), as_bytes, stored)
    stats = schema.features[feature]
    widened = stats.kinds == ["float", "int64"] or (stats.kinds == ["int64"] and said.content == "float32")
    kind = stats.kinds[0] if len(stats.kinds) == 1 else None
    if widened:
        kind = "float"
    return Shape((feature,), kind, stats.max_length > 1 or bool(said.shape), as_bytes, stored and stats.max_length <= 1)


class Probe:
    """What it reads depends on the data alone, never on workers or batch sizes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._unread = list(reversed(range(len(source.dataset.files))))
        self.schema = Schema()
        self.bytes = 0
        self._further_files = _FURTHER_FILES
        records = 0
        with self._reading() as read:
            while self._unread and records < FIRST_RECORDS and self.bytes < _FIRST_BYTES:
                records += read(FIRST_RECORDS - records, _FIRST_BYTES - self.bytes)

    def look_for(self, names: Iterable[str], everywhere: bool) -> None:
        """Reads the start of further files while a name has no kind yet, or to find conflicts `everywhere`."""
        files = min(len(self._unread), self._further_files)
        for together in [files] if everywhere and files else [1] * files:
            if not any(everywhere or shape_of(name, self.schema, {}).kind is None for name in names):
                return
            with self._reading() as read:
                self._further_files -= together
                for _ in range(together):
                    read(_FURTHER_RECORDS, 1 << 20)

    def has_few_values(self, name: str) -> bool:
        feature = self.schema.find(name)
        return (
            feature is not None
            and self.schema.features[feature].common_is_exact
            and not self.schema.features[feature].floats
        )

    def estimated_records(self) -> int:
        return self._source.unpacked_size() * self.schema.records // max(1, self.bytes)

    @contextmanager
    def _reading(self) -> Iterator[Callable[[int, int], int]]:
        """Adds to the schema once for all the files that are read, since that takes time for each feature."""
        scanner = _native.Scanner([], profile=True, values=True)
        counts = dict[int, int]()
        yield partial(self._read, scanner, counts)
        self.schema = merge_schemas(self.schema, take_files_schema(scanner, counts))

    def _read(self, scanner: _native.Scanner, counts: dict[int, int], most_records: int, most_bytes: int) -> int:
        file = self._unread.pop()
        records = 0
        # The scan reports whatever is wrong, in its turn.
        with suppress(DataError, _native.LimitError):
            for batch in self._source.batches(Range(file)):
                fitting = int(np.searchsorted(np.cumsum(batch.sizes), most_bytes)) + 1
                batch = batch.select(slice(min(fitting, most_records - records)))
                scanner.scan(batch.data, batch.starts, records)
                size = int(batch.sizes.sum())
                records = records + len(batch)
                most_bytes = most_bytes - size
                self.bytes = self.bytes + size
                if records >= most_records or most_bytes <= 0:
                    break
        scanner.end_file(file)
        counts[file] = records
        return records


def features_at_start(source: Source) -> int:
    scanner = _native.Scanner([], profile=True)
    with suppress(DataError, _native.LimitError):
        for batch in islice(source.batches(Range(0, 0, 64 << 10)), 1):
            scanner.scan(batch.data, batch.starts[:1000])
    return len(scanner.names())
