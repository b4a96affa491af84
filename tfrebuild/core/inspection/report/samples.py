"""A few records as plain values, to look at. They need no schema, so nothing but they is read."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.errors import shortened
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.inspection.report.phrases import describe_bytes, printable
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.leaves import is_list
from tfrebuild.core.records.stats import LIST_PREFIX
from tfrebuild.native import _native

# Each feature's values (None if it has no kind), or each step's. A record that is no Example is its bytes.
Sample: TypeAlias = dict[str, Any] | bytes

SHOWN = 6
_FEATURES_SHOWN = 200
_MOST_REPEATS = 50_000  # A dataset of a few distinct records is not read to its end for more.


@dataclass(frozen=True)
class Items(Sequence[Any]):
    """A list's steps, or its strings. There may be millions, so each is made when it is asked for."""

    unit: str  # steps or values
    numbers: range
    make: Callable[[int], Any]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self.make, self.numbers[at])) if isinstance(at, slice) else self.make(self.numbers[at])


@dataclass(frozen=True)
class Stored:
    """A value of a column that no feature holds as it is: nested lists of plain values."""

    value: Any


def first_records(
    source: Source, request: ProfileRequest | None = None, most_features: int | None = None, repeats: bool = True
) -> Iterator[tuple[str, int, Sample]]:
    """Each with its file and its number there. Without `repeats`, records with one checksum count once."""
    seen = set[int]()
    passed_over = 0
    # A page shows only some features, and draws boxes from their float32.
    in_full = source.conversion.moved if most_features else source.conversion.rounded
    for number, file in enumerate(source.dataset.files):
        for batch in source.batches(Range(number)):
            unconverted = {
                label: leaf for label, (column, leaf) in batch.stored.items() if column.problems or label in in_full
            }
            for row in request.passing(batch, file).tolist() if request else range(len(batch)):
                if not repeats:
                    if (checksum := int(batch.crcs[row])) in seen:
                        if (passed_over := passed_over + 1) > _MOST_REPEATS:
                            return
                        continue
                    seen.add(checksum)
                sample = _plain(batch.select(slice(row, row + 1)), most_features)
                if isinstance(sample, dict):
                    sample |= {
                        label: Stored(_stored(leaf[row])) for label, leaf in unconverted.items() if label in sample
                    }
                yield file.path, batch.first_record + row, sample


def _stored(scalar: Any) -> Any:
    if not scalar.is_valid:
        return None
    if is_list(scalar.type):
        return [_stored(item) for item in scalar.values]
    value = scalar.cast(pa.string()).as_py() if pa.types.is_temporal(scalar.type) else scalar.as_py()
    if isinstance(value, Decimal):  # JSON's readers would round a number with a fraction
        return int(value) if scalar.type.scale <= 0 else f"{value:f}"
    if isinstance(value, bytes | str):
        return describe_bytes(value if isinstance(value, bytes) else value.encode(), 120)
    return value if isinstance(value, int) or (isinstance(value, float) and np.isfinite(value)) else str(value)


def samples_for_a_page(source: Source, request: ProfileRequest | None = None) -> list[Sample]:
    return [sample for _, _, sample in islice(first_records(source, request, _FEATURES_SHOWN, repeats=False), SHOWN)]


def _plain(record: Batch, most_features: int | None) -> Sample:
    scanner = _native.Scanner([], profile=True)
    if len(scanner.scan(record.data, record.starts)[1]):
        return next(record.payloads())
    known = set(scanner.names())
    features = sorted(known, key=lambda feature: feature[::-1])[:most_features]
    columns = _native.Scanner(features).scan(record.data, record.starts)[0]
    return {
        (LIST_PREFIX + name if sequence and (name, False) in known else name): _cells(Column(*decoded))
        for (name, sequence), decoded in zip(features, columns, strict=True)
    }


def _cells(column: Column) -> Any:
    def string(number: int) -> bytes:
        offsets, data = column.values
        return bytes(data[offsets[number] : offsets[number + 1]])

    def cell(number: int) -> Any:
        start, end = column.offsets[number : number + 2]
        if not column.typed[number]:
            return None
        if isinstance(column.values, np.ndarray):
            return column.values[start:end]
        return Items("values", range(start, end), string)

    return Items("steps", range(len(column.typed)), cell) if column.steps else cell(0)


def has_steps(value: Any) -> bool:
    return isinstance(value, Items) and value.unit == "steps"


def as_json(value: Any, longest: int = 1000) -> Any:
    """A single value stands for itself, and long or binary bytes are summarised."""
    if isinstance(value, Stored):
        return value.value
    if isinstance(value, dict):
        return {name: as_json(item, longest) for name, item in value.items()}
    if isinstance(value, Items | np.ndarray):
        items = [as_json(item, longest) for item in value]
        return items[0] if len(items) == 1 and not has_steps(value) else items
    if isinstance(value, np.floating):
        return float(str(value)) if np.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return describe_bytes(value, longest)
    return None if value is None else int(value)


def as_text(value: Any, most: int = 8) -> str:
    if isinstance(value, Stored):
        return printable(shortened(json.dumps(value.value, ensure_ascii=False), 200))
    if value is None:
        return "(no kind)"
    if isinstance(value, bytes):
        text = describe_bytes(value, 120)
        return printable(f'"{text}"' if _native.describe(value)[0] in ("text", "empty") else text)
    if not isinstance(value, Items | np.ndarray):
        return str(value)
    if len(value) == 1 and not has_steps(value):
        return as_text(value[0])
    shown, unit = (value[:3], value.unit) if isinstance(value, Items) else (value[:most], "values")
    rest = f", … {len(value):,} {unit}" if len(value) > len(shown) else ""
    return f"[{', '.join(as_text(item, 4) for item in shown)}{rest}]"
