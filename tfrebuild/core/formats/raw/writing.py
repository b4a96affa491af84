"""What the writers of JSON lines and tars share."""

import io
from typing import Any

import pyarrow as pa
from zlib_ng import zlib_ng

from tfrebuild.core.formats.format import TableWriter, columns_noted_by
from tfrebuild.core.formats.streams import DEFLATE_LEVEL, WINDOW_BITS
from tfrebuild.core.records.restoring import OutputDecoder
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}
_SLICE_BYTES = 4 << 20


class StreamWriter:
    """A `TableWriter` that turns each row into bytes, and compresses them as one stream."""

    def __init__(self, file: Any, codec: str) -> None:
        self._file = file
        self._held = bytearray()
        self._deflater = zlib_ng.compressobj(DEFLATE_LEVEL, wbits=WINDOW_BITS[codec]) if codec == "gzip" else None
        self._zstd = pa.CompressedOutputStream(pa.PythonFile(_LeftOpen(file), "w"), codec) if codec == "zstd" else None

    def spelt(self, columns: dict[str, Arrow], rows: int) -> Arrow:
        raise NotImplementedError

    def write_table(self, table: Any, row_group_size: int) -> None:
        for batch in table.to_batches(max(1, min(8192, _SLICE_BYTES * table.num_rows // max(1, table.nbytes)))):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            offsets, data = arrays.strings_of(self.spelt(columns, len(batch)))
            self.write(data[offsets[0] : offsets[-1]].data)

    def write(self, data: Any) -> None:
        if not (self._deflater or self._zstd):
            self._file.write(data)
            return
        # A compressor's output depends on the pieces that it is given, so those all have one size.
        self._held += data
        while len(self._held) >= _SLICE_BYTES:
            self._send(_SLICE_BYTES)

    def _send(self, size: int) -> None:
        piece = self._held[:size]
        del self._held[:size]
        (self._zstd or self._file).write(self._deflater.compress(piece) if self._deflater else piece)

    def close(self) -> None:
        self._send(len(self._held))
        if self._deflater:
            self._file.write(self._deflater.flush())
        if self._zstd:
            self._zstd.close()


class _LeftOpen(io.RawIOBase):
    """Arrow closes the file below its compressor."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return int(self._file.write(data))


class TableEncoder:
    """An `Encoder` that decodes the records, for a `TableWriter`."""

    batch_bytes = 8 << 20

    def __init__(self, decoder: OutputDecoder, writer: TableWriter) -> None:
        self._decoder = decoder
        self._writer = writer
        self.batch_records = decoder.most_rows

    def write(self, data: Array, starts: Array) -> None:
        self._writer.write_table(pa.Table.from_batches([self._decoder.decode(data, starts)]), len(starts))

    def noted_columns(self) -> set[str]:
        return columns_noted_by(self._writer)

    def close(self) -> None:
        self._writer.close()
