"""A raw format surveys its files once, and then reads any block of them as Arrow. The rest follows from that."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.batch import Batch, Damage, Reader, remedy_for
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import END_OF_FILE, InputFile, Range, changed
from tfrebuild.core.formats.format import Encoder, Format, Rows
from tfrebuild.core.formats.partition_features import with_partition
from tfrebuild.core.formats.raw.writing import TableEncoder
from tfrebuild.core.formats.streams import open_stream
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.restoring import OutputDecoder
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

COMPRESSED = r"(\.gz|\.zstd?)?"
_SMALL_BYTES = 256 << 10


class Block(NamedTuple):
    rows: Any  # a record batch of the sound ones
    offsets: Array  # of each
    faults: Sequence[tuple[int, str]] = ()  # the offset and the cause of each of the others


def no_columns(rows: int) -> Any:
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


class RawFormat(Format):
    columnar = is_raw = True
    read_by_tensorflow = keeps_types = False

    @abstractmethod
    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        """These columns of these blocks."""

    def keeping_whole(self, file: InputFile, columns: Collection[str]) -> InputFile:
        """The file, set to give these nested columns as the JSON that it stores, if it stores any."""
        return file

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        starts = file.surveyed.starts[:-1]
        if file.to_read.compression != "none" or len(starts) < 2:
            return None
        chosen = starts[np.unique(np.arange(pieces) * len(starts) // pieces)].tolist()
        return [Range(number, start, stop) for start, stop in pairwise([0, *chosen[1:], END_OF_FILE])]

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        if conversion.whole:
            file = self.keeping_whole(file, conversion.whole)
        return _RawReader(self, storage, file, span, conversion)

    def tables(
        self, storage: Storage, file: InputFile, span: Range, rows: Rows, wanted: Array
    ) -> Iterator[tuple[Array, Any]]:
        contents = file.surveyed
        numbers = wanted_blocks(contents, span, wanted)
        names = [name for name in contents.schema.names if name in rows.schema.names]
        for block in self.blocks(storage, file, numbers, names):
            if len(block.offsets):  # the scan has reported the faults
                yield block.offsets, block.rows

    def whole(self, storage: Storage, file: InputFile, schema: Any) -> tuple[Any, Array]:
        """These columns of a table as one record batch, with its rows' offsets. Any damage is an error."""
        contents = file.surveyed
        batches = []
        offsets = [np.empty(0, np.int64)]
        for block in self.blocks(storage, file, range(len(contents.starts) - 1), schema.names):
            for offset, cause in block.faults:
                raise DataError(f"{cause}.\n{remedy_for(cause)}.", file.place(0, offset))
            present = dict(zip(block.rows.schema.names, block.rows.columns, strict=True))
            batches.append([present.get(each.name, pa.nulls(len(block.offsets), each.type)) for each in schema])
            offsets.append(block.offsets)
        if contents.fault:
            raise DataError(f"{contents.fault}.\nRestore the file.", file.place(0, int(contents.firsts[-1])))
        columns = [
            pa.concat_arrays([pa.nulls(0, each.type), *(batch[at] for batch in batches)])
            for at, each in enumerate(schema)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema), np.concatenate(offsets)

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        decoder = OutputDecoder(fields)
        return TableEncoder(decoder, self.table_writer(file, decoder.schema, codec))


def wanted_blocks(contents: Contents, span: Range, wanted: Array) -> list[int]:
    """Those that hold any of these rows."""
    is_wanted = np.diff(np.searchsorted(wanted, contents.firsts)) > 0
    return [number for number in contents.blocks(span.start, span.stop) if is_wanted[number]]


def stored_blocks(storage: Storage, file: InputFile, numbers: Sequence[int]) -> Iterator[tuple[int, bytearray]]:
    with closing(open_stream(storage, file.to_read)) as stream:
        for number in numbers:
            start, end = file.surveyed.starts[number : number + 2].tolist()
            stream.seek(start)
            data = bytearray(end - start)
            if stream.fill(data) < len(data):
                raise changed(file.path)
            yield number, data


def _joined_while_small(blocks: Iterable[Block]) -> Iterator[Block]:
    """A few columns of long rows make small blocks, and each batch costs the steps some time of its own."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        if held and (size >= _SMALL_BYTES or block.rows.schema != held[0].rows.schema):
            yield _joined(held)
            held = []
            size = 0
        held.append(block)
        size += block.rows.nbytes + block.offsets.nbytes
    if held:
        yield _joined(held)


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    rows = pa.concat_batches([block.rows for block in blocks])
    faults = [fault for block in blocks for fault in block.faults]
    return Block(rows, np.concatenate([block.offsets for block in blocks]), faults)


class _RawReader:
    """See `Reader`."""

    def __init__(
        self, raw_format: RawFormat, storage: Storage, file: InputFile, span: Range, conversion: Conversion
    ) -> None:
        self._format = raw_format
        self._storage = storage
        self._file = file
        self._conversion = conversion
        self.start: int | None = span.start
        self.end = span.stop
        self.records = self.stored_bytes_read = 0

    def __iter__(self) -> Iterator[Batch | Damage]:
        file = self._file
        contents = self._file.surveyed
        scanned = self._conversion.scanned_columns
        if file.modified:  # a staged shard has no time
            file.require_unchanged(self._storage)
        numbers = contents.blocks(self.start or 0, self.end)
        names = [name for name in contents.schema.names if scanned is None or name in scanned]
        blocks = self._blocks(numbers, names)
        for block in blocks if scanned is None else _joined_while_small(blocks):
            done = 0
            for offset, cause in block.faults:
                before_fault = int(np.searchsorted(block.offsets, offset))
                yield from self._batch(block, done, before_fault)
                done = before_fault
                place = file.place(self.records, offset)
                is_exact = not contents.has_holes
                yield Damage(place.path, self.records, offset, offset + 1, cause, 1, is_exact, unit=place.unit)
                self.records += 1
            yield from self._batch(block, done, len(block.offsets))
            if len(block.offsets):
                done = contents.starts[np.searchsorted(contents.firsts, block.offsets[-1], "right")]
                packing = 1 if file.to_read.compression == "none" else file.size / max(1, contents.size)
                self.stored_bytes_read = int((done - contents.starts[numbers.start]) * packing)
        if contents.fault and self.end == END_OF_FILE:
            offset = int(contents.firsts[-1])
            cause = contents.fault
            yield Damage(file.path, self.records, offset, None, cause, 1, False, open_ended=True, unit=contents.unit)

    def _blocks(self, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        """Where no column is wanted and every line is a sound row, the survey has said all that there is to know."""
        contents = self._file.surveyed
        if names or not contents.tidy or not all(contents.tidy[number] for number in numbers):
            return self._format.blocks(self._storage, self._file, numbers, names)
        offsets = (np.arange(*contents.firsts[number : number + 2]) for number in numbers)
        return (Block(no_columns(len(each)), each) for each in offsets)

    def _batch(self, block: Block, first: int, end: int) -> Iterator[Batch]:
        if first == end:
            return
        offsets = block.offsets[first:end]
        try:
            encoded = encode(with_partition(block.rows.slice(first, end - first), self._file), {}, self._conversion)
        except RowError as error:
            raise error.located(lambda row: self._file.place(self.records + row, int(offsets[row]))) from None
        batch = Batch.of_encoded(encoded, self.records)
        self.records += len(offsets)
        yield replace(batch, offsets=offsets)
