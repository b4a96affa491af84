"""The rows of `why`, one for each record of the input. They travel as numbers, and are spelt out at the end."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import NOBODY, identities_of, path_hash
from tfrebuild.core.errors import DataError, RebuildError
from tfrebuild.core.plan.layout import Layout
from tfrebuild.core.why.fates import Fates, Table, drops, gathered, is_untraced, joined, rows_about, taken
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "record": pa.int64(),
        "written": pa.list_(pa.struct({"split": pa.string(), "position": pa.int64()})),
        "step": pa.int64(),
        "reason": pa.string(),
        "rule": pa.string(),
        "matched": pa.struct({"file": pa.string(), "record": pa.int64()}),
    }
)
_ROWS_AT_A_TIME = 1 << 17
_NO_FATE = -2  # in place of a step, where none dropped the record


@dataclass(frozen=True)
class Rows(Element):
    """Those of one unit. The table has `identity`, `positions`, and the columns of `Fates.dropped`."""

    unit: int
    count: int  # of the records that were asked about; the table may have only the first
    table: Blob


def rows_of_unit(fates: Iterable[Fates], position: int | None, has_filter: bool, most: int | None) -> Rows:
    """With a `position`, only the records that are written there."""
    ledger, written, dropped = gathered(fates)
    assert ledger.trail is not None
    origins = np.flatnonzero(ledger.trail.interest_in(np.arange(ledger.as_read().rows)))
    if position is not None:
        origins = np.intersect1d(origins, written["origin"][written["position"] == position])
    table = _rows(ledger, origins, written, dropped)
    lost = _lost(ledger)
    if len(lost["identity"]):
        table = _with_lost(ledger, table, lost, keeps=position is None and not has_filter)
    unknown = np.flatnonzero((table["step"] == _NO_FATE) & (arrays.lengths_of(table["positions"]) == 0))
    if len(unknown):
        place = ledger.as_read().place(table["origin"][unknown[0]])
        raise RebuildError("this record is neither written nor dropped, which is a fault in tfrebuild.", place)
    count = len(table.pop("origin"))
    return Rows(
        ledger.unit.number, count, Blob.of(table if most is None else taken(table, np.arange(min(most, count))))
    )


def _rows(ledger: Ledger, origins: Array, written: Table, dropped: Table) -> Table:
    places, counts = rows_about(written, origins)
    positions = arrays.to_arrow(written["position"][places])
    dropped = joined([dropped, drops(np.array([np.iinfo(np.int64).max]), _NO_FATE, "")])
    rows = np.searchsorted(dropped["origin"], origins)
    is_noted = dropped["origin"][rows] == origins
    untraced = np.flatnonzero(is_noted & is_untraced(dropped)[rows])
    if len(untraced):
        raise DataError(
            f"step {dropped['step'][rows[untraced[0]]]} may drop, repeat or move records of this one's batch, and "
            "nothing says which results come from which.\nLet the function return a feature that tells the records "
            "apart, such as an id, or leave out `batched`.",
            ledger.as_read().place(origins[untraced[0]]),
        )
    return taken(dropped, np.where(is_noted & (counts == 0), rows, len(dropped["origin"]) - 1)) | {
        "origin": origins,
        "identity": ledger.origin_identities(origins),
        "positions": arrays.nest(positions, arrays.offsets_of(counts)),
    }


def _lost(ledger: Ledger) -> Table:
    """The records that the scan skipped as damaged."""
    found = ledger.stats[0].get().damage
    paths = [ledger.unit.files[number].path for number, _ in found]
    damage = [span for _, span in found]
    counts = np.array([span.lost for span in damage], np.int64)
    spans = np.repeat(np.arange(len(damage)), counts)
    records = arrays.spans(np.array([span.record for span in damage], np.int64), counts)
    offsets = np.array([span.offset for span in damage], np.int64)[spans]
    return drops(spans, -1, "damaged") | {
        "identity": identities_of(paths, spans, records, offsets),
        "positions": arrays.nest(arrays.to_arrow(np.empty(0, np.int64)), np.zeros(len(spans) + 1)),
    }


def _with_lost(ledger: Ledger, table: Table, lost: Table, keeps: bool) -> Table:
    """In their places. One that is no Example is in both tables, and there it has no fate."""
    has_fate = (table["step"] != _NO_FATE) | (arrays.lengths_of(table["positions"]) > 0)
    pairs = (arrays.rows_as_binary(each["identity"][:, :2].copy().view(np.uint8)) for each in (table, lost))
    table = taken(table, np.flatnonzero(has_fate | ~arrays.to_numpy(pc.is_in(*pairs))))
    if not keeps:
        return table
    table = joined([table, lost])
    hashes = _hashes(file.path for _, file in sorted(ledger.unit.files.items()))
    files = arrays.to_numpy(pc.index_in(arrays.to_arrow(table["identity"][:, 0]), hashes))
    return taken(table, np.lexsort((table["identity"][:, 1], files)))


def _hashes(paths: Iterable[str]) -> Arrow:
    return arrays.to_arrow(np.array([path_hash(path) for path in paths], np.int64))


class Speller:
    """`paths` are all the files that an identity may name."""

    def __init__(self, paths: list[str], layout: Layout) -> None:
        self._hashes = _hashes(paths)
        self._paths = _strings(os.fsencode(path).decode(errors="backslashreplace") for path in paths)
        self._splits = _strings(split.name for split in layout.splits)
        self._starts = arrays.offsets_of([split.records for split in layout.splits])

    def batches(self, table: Table) -> Iterator[Any]:
        for start in range(0, len(table["step"]), _ROWS_AT_A_TIME):
            yield self._batch({name: column[start : start + _ROWS_AT_A_TIME] for name, column in table.items()})

    def _batch(self, table: Table) -> Any:
        positions = arrays.to_numpy(table["positions"].flatten())
        splits = np.searchsorted(self._starts, positions, "right") - 1
        places = [arrays.take(self._splits, splits), arrays.to_arrow(positions - self._starts[splits])]
        is_unmatched = arrays.to_arrow(table["matched"][:, 0] == NOBODY)
        columns = [
            *self._records(table["identity"]),
            arrays.nest(
                pa.StructArray.from_arrays(places, ["split", "position"]),
                arrays.offsets_of(arrays.lengths_of(table["positions"])),
            ),
            arrays.to_arrow(table["step"].astype(np.int64), table["step"] >= 0),
            *(_unless_empty(table[name]) for name in ("reason", "rule")),
            pa.StructArray.from_arrays(self._records(table["matched"]), ["file", "record"], mask=is_unmatched),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)

    def _records(self, identities: Array) -> list[Arrow]:
        files = pc.index_in(arrays.to_arrow(identities[:, 0]), self._hashes)
        return [self._paths.take(files), arrays.to_arrow(identities[:, 1])]


def _strings(texts: Iterable[str]) -> Arrow:
    return arrays.binary_of(text.encode() for text in texts).view(pa.string())


def _unless_empty(texts: Arrow) -> Arrow:
    is_there = np.diff(arrays.strings_of(texts)[0]) > 0
    return texts.take(arrays.to_arrow(np.arange(len(texts)), is_there)).view(pa.string())


def write_rows(storage: Storage, path: str, speller: Speller, units: Iterable[Rows]) -> None:
    """It holds one unit at a time. The file gets its name only once it is whole."""
    import pyarrow.parquet as pq  # slow to import

    folder, _, name = path.rpartition("/")
    unfinished = f"{folder}/.{name}.{uuid.uuid4().hex}"
    try:
        with storage.create(unfinished) as file, pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
            for unit in units:
                for batch in speller.batches(unit.table.get()):
                    writer.write_batch(batch)
        storage.rename(unfinished, path)
    finally:
        storage.remove(unfinished)
