"""TFRecord files: plain, or compressed as a whole with gzip or zlib."""

from collections.abc import Iterator
from typing import Any

from zlib_ng import zlib_ng

from tfrebuild.core.formats.batch import Damage, Reader
from tfrebuild.core.formats.files import InputFile, Range, even_ranges
from tfrebuild.core.formats.format import Encoder, Format, Recognised
from tfrebuild.core.formats.partition_features import PartitionReader
from tfrebuild.core.formats.sniff import tfrecord_compression
from tfrebuild.core.formats.streams import DEFLATE_LEVEL, WINDOW_BITS
from tfrebuild.core.formats.tfrecord.frames import TFRecordReader
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

_SUFFIXES = {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.zz"}


class TFRecordEncoder:
    batch_bytes = 2 << 20
    batch_records = 1 << 30

    def __init__(self, file: Any, codec: str) -> None:
        self._file = file
        # One stream for the whole file, because TensorFlow stops after the first; zlib writes no time stamp.
        self._deflater = None if codec == "none" else zlib_ng.compressobj(DEFLATE_LEVEL, wbits=WINDOW_BITS[codec])

    def write(self, data: Array, starts: Array) -> None:
        self._file.write(self._deflater.compress(data.data) if self._deflater else data.data)

    def close(self) -> None:
        if self._deflater:
            self._file.write(self._deflater.flush())


class TFRecord(Format):
    name = "tfrecord"
    title = "TFRecord"
    name_pattern = r"\.tfr|tfrec|tfexample|\.record"
    columnar = False
    read_by_tensorflow = True

    def recognise(self, head: bytes) -> Recognised | None:
        compression = tfrecord_compression(head)
        return Recognised(self.name, compression) if compression else None

    def describe(self, file: InputFile) -> str:
        return "uncompressed" if file.compression == "none" else file.compression

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        return even_ranges(file.to_read, number, pieces, guess=True) if file.to_read.compression == "none" else None

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        stored = TFRecordReader(
            storage, file.to_read, span.start, span.stop, guess=span.guess, recover=recover, reuse=reuse
        )
        return PartitionReader(stored, file.partition) if file.partition else stored

    def unpacked(self, storage: Storage, file: InputFile) -> Iterator[tuple[Any, int] | None]:
        reader = TFRecordReader(storage, file)
        return (None if isinstance(item, Damage) else (item.data.data, reader.stored_bytes_read) for item in reader)

    def suffix(self, codec: str) -> str:
        return _SUFFIXES[codec]

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        return TFRecordEncoder(file, codec)


FORMAT = TFRecord()
