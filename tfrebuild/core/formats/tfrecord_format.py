"""TFRecord files: plain, or compressed as a whole with gzip or zlib."""

from typing import Any

from zlib_ng import zlib_ng

from tfrebuild.core.formats.batch import Reader
from tfrebuild.core.formats.files import InputFile, Range, even_ranges
from tfrebuild.core.formats.format import Encoder, Format, Recognised
from tfrebuild.core.formats.partition_features import PartitionReader
from tfrebuild.core.formats.sniff import WINDOW_BITS, tfrecord_compression
from tfrebuild.core.formats.tfrecord import TFRecordReader
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

_SUFFIXES = {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.zz"}
# The fastest level whose files stay within a tenth of zlib's default.
_DEFLATE_LEVEL = 4


class TFRecordEncoder:
    batch_bytes = 2 << 20
    batch_records = 1 << 30

    def __init__(self, file: Any, codec: str) -> None:
        self._file = file
        # One stream for the whole file, because TensorFlow stops after the first; zlib writes no time stamp.
        self._deflater = None if codec == "none" else zlib_ng.compressobj(_DEFLATE_LEVEL, wbits=WINDOW_BITS[codec])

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

    def suffix(self, codec: str) -> str:
        return _SUFFIXES[codec]

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        return TFRecordEncoder(file, codec)


FORMAT = TFRecord()
