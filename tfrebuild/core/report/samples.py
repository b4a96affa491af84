"""A few records as plain values, to look at. They need no schema, so nothing but they is read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Output
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.formats.table import recognise
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.report.phrases import describe_bytes, printable, shortened
from tfrebuild.core.scan.questions import Questions
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.core.schema.leaves import is_list
from tfrebuild.core.schema.stats import take_schema
from tfrebuild.native import _native
from tfrebuild.storage.local import Storage

# Each feature's values (None if it has no kind), or each step's. A record that is no Example is its bytes.
Sample: TypeAlias = dict[str, Any] | bytes

SHOWN = 6


@dataclass(frozen=True)
class Stored:
    """A value of a column that no feature holds as it is: nested lists of plain values."""

    value: Any


def first_records(source: Source, questions: Questions | None = None) -> Iterator[tuple[str, int, Sample]]:
    """Each with its file and its number there."""
    for number, file in enumerate(source.dataset.files):
        for batch in source.batches(Range(number)):
            unconverted = {label: leaf for label, (column, leaf) in batch.stored.items() if column.problems}
            for row in questions.passing(batch, file).tolist() if questions else range(len(batch)):
                sample = _plain(batch.select(slice(row, row + 1)))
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


def samples_of_shard(storage: Storage, path: str, output: Output) -> list[Sample]:
    info = storage.stat(path)
    stored = recognise(storage.read(path, HEAD_BYTES))
    file = InputFile(path, info.size if info else 0, 0, output.format, stored.compression)
    return [
        sample
        for _, _, sample in islice(first_records(Source(storage, Dataset([file]), Conversion(lossy=True))), SHOWN)
    ]


def _plain(record: Batch) -> Sample:
    scanner = _native.Scanner([], profile=True)
    if len(scanner.scan(record.data, record.starts)[1]):
        return next(record.payloads())
    schema = take_schema(scanner, 0, 1, [])
    features = sorted(schema.features, key=lambda feature: (feature.sequence, feature.name))
    sample = {}
    for feature, decoded in zip(features, _native.Scanner(features).scan(record.data, record.starts)[0], strict=True):
        column = Column(*decoded)
        flat = column.flat(
            "bytes"
            if isinstance(column.values, tuple)
            else str(getattr(column.values, "dtype", "int64")).removesuffix("32")
        )
        values = flat if isinstance(flat, np.ndarray) else flat.to_pylist()
        cells = [
            values[start:end] if typed else None
            for typed, (start, end) in zip(column.typed, pairwise(column.offsets), strict=True)
        ]
        sample[schema.label(feature)] = tuple(cells) if feature.sequence else cells[0]
    return sample


def as_json(value: Any, longest: int = 1000) -> Any:
    """A single value stands for itself, and long or binary bytes are summarised."""
    if isinstance(value, Stored):
        return value.value
    if isinstance(value, dict):
        return {name: as_json(item, longest) for name, item in value.items()}
    if isinstance(value, tuple):
        return [as_json(step, longest) for step in value]
    if isinstance(value, list | np.ndarray):
        items = [as_json(item, longest) for item in value]
        return items[0] if len(items) == 1 else items
    if isinstance(value, np.floating):
        return float(str(value)) if np.isfinite(value) else str(value)
    return describe_bytes(value, longest) if isinstance(value, bytes) else value if value is None else int(value)


def as_text(value: Any, most: int = 8) -> str:
    if isinstance(value, Stored):
        return printable(shortened(json.dumps(value.value, ensure_ascii=False), 200))
    if value is None:
        return "(no kind)"
    if isinstance(value, bytes):
        text = describe_bytes(value, 120)
        return printable(f'"{text}"' if _native.describe(value)[0] in ("text", "empty") else text)
    if not isinstance(value, tuple | list | np.ndarray):
        return str(value)
    if len(value) == 1 and not isinstance(value, tuple):
        return as_text(value[0])
    shown = value[: 3 if isinstance(value, tuple) or (len(value) and isinstance(value[0], bytes)) else most]
    rest = f", … {len(value):,} {'steps' if isinstance(value, tuple) else 'values'}" if len(value) > len(shown) else ""
    return f"[{', '.join(as_text(item, 4) for item in shown)}{rest}]"
