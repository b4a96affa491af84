"""What a part says about itself, as Arrow IPC that holds the arrays, with the rest as JSON in its metadata.

Anyone who shares a cache can write these bytes. So reading them builds only plain values, and the classes listed here.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.working_batch import Event
from tfrebuild.core.errors import Place
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.records.common_values import CommonValues
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import FileInfo


@dataclass(frozen=True)
class PartNotes:
    """What a part remembers of its making. It holds nothing that depends on other files or on the number of copies."""

    sources: Array  # for each of its records, the row of the chunk that it comes from
    events: list[Event]
    stats: list[EditStats]


@dataclass(frozen=True)
class PartContents:
    crcs: Array  # of the frames that the file holds before this one
    size: int  # of those frames
    places: dict[str, Array]  # the ledger's columns for its records
    notes: Any  # whatever its maker needs to know again


_CLASSES = (
    PartContents,
    PartNotes,
    Event,
    EditStats,
    Schema,
    FeatureId,
    FeatureStats,
    CommonValues,
    Place,
    Damage,
    FileInfo,
)
_CLASS_NAMED: dict[str, Callable[..., Any]] = {each.__name__: each for each in _CLASSES}
_FIELDS_OF: dict[type, Callable[[Any], Any]] = {each: attrgetter(*each.__match_args__) for each in _CLASSES}
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "dict": lambda halves: dict(zip(*halves, strict=True)),
    "bytes": bytes.fromhex,
    "int": partial(int, base=16),
}
_AS_THEY_ARE = frozenset({type(None), bool, float, str})


def contents_as_bytes(contents: PartContents) -> bytes:
    columns: list[Arrow] = []
    text = json.dumps(_tagged(contents, columns), separators=(",", ":"), check_circular=False)
    return bytes(arrays.as_stream(pa.RecordBatch.from_arrays(columns, [""] * len(columns), metadata={"json": text})))


def contents_of(data: bytes) -> PartContents | None:
    """None unless `contents_as_bytes` made these bytes."""
    try:
        batch = pa.ipc.open_stream(data).read_next_batch()
        batch.validate(full=True)
        found = json.loads(batch.schema.metadata[b"json"], object_pairs_hook=partial(_built, batch))
    except (pa.ArrowException, OSError, StopIteration, ValueError, TypeError, LookupError, AttributeError):
        return None
    return found if isinstance(found, PartContents) else None


def _plain(values: Iterable[Any], columns: list[Arrow]) -> list[Any]:
    """Most values need no call of their own, which matters where there are thousands of features."""
    return [
        value if type(value) in _AS_THEY_ARE or (type(value) is int and value < 2**64) else _tagged(value, columns)
        for value in values
    ]


def _tagged(value: Any, columns: list[Arrow]) -> Any:
    """Whatever JSON lacks becomes an object with one key, which says what it is. Each array or type adds a column."""
    kind = type(value)
    if kind is tuple or kind is set:
        return {kind.__name__: _plain(value, columns)}
    if kind is dict:
        return {"dict": [_plain(value, columns), _plain(value.values(), columns)] if value else [[], []]}
    if kind in _FIELDS_OF:
        return {kind.__name__: _plain(_FIELDS_OF[kind](value), columns)}
    if kind is int:
        return {"int": hex(value)}  # a set of bits has more digits than Python will parse as a decimal
    if kind is list:
        return _plain(value, columns)
    if kind is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        columns.append(arrays.nest(arrays.to_arrow(value), np.array([0, len(value)])))
        return {"array": len(columns) - 1}
    if isinstance(value, pa.DataType):
        columns.append(pa.nulls(1, value))
        return {"type": len(columns) - 1}
    raise TypeError(f"a part cannot hold a {kind.__name__}")


def _built(batch: Any, pairs: list[tuple[str, Any]]) -> Any:
    ((tag, content),) = pairs
    if tag in _BUILDERS:
        return _BUILDERS[tag](content)
    if tag == "array":
        return arrays.to_numpy(batch.column(content).values)
    if tag == "type":
        return batch.column(content).type
    return _CLASS_NAMED[tag](*content)
