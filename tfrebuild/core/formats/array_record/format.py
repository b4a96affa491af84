"""ArrayRecord files, through the `array_record` package. That takes local paths, and writes a record a call."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from tfrebuild.core.errors import ConfigError, DamageError
from tfrebuild.core.formats.batch import Batch, Damage, Reader
from tfrebuild.core.formats.files import InputFile, Range, even_ranges
from tfrebuild.core.formats.format import Encoder, Format, Picker, Recognised
from tfrebuild.core.formats.partition_features import PartitionReader
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage, is_on_disk

# Every file of Riegeli's container starts so, and is a whole number of blocks.
_SIGNATURE = bytes.fromhex("83af70d10d884a3f0000000000000000400000000000000091bac23c9287e1a9")
_BLOCK_BYTES = 1 << 16
_CODECS = {"zstd": "zstd:3", "snappy": "snappy", "none": "uncompressed"}
_MOST_RECORDS = 16_384


def _library() -> Any:
    try:
        return import_module("array_record.python.array_record_module")
    except ModuleNotFoundError:
        raise ConfigError(
            "ArrayRecord files need the `array_record` package.\nInstall tfrebuild with its `array_record` extra."
        ) from None


def _open(path: str) -> Any:
    """Raises RuntimeError if the index is damaged."""
    reader = _library().ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        reader.close()  # this raises the cause
    return reader


def _cause(error: Exception) -> str:
    return f"the ArrayRecord file is corrupt or truncated ({str(error).splitlines()[0]})"


@contextmanager
def _local_path(storage: Storage, path: str) -> Iterator[str]:
    if is_on_disk(path):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="tfrebuild-") as copy, closing(storage.open(path)) as remote:
        shutil.copyfileobj(remote, copy, BATCH_BYTES)
        copy.flush()
        yield copy.name


class ArrayRecordReader:
    """See `Reader`. A record belongs to the range in which it would start if all were the same size."""

    def __init__(self, storage: Storage, file: InputFile, span: Range) -> None:
        self._storage = storage
        self._file = file
        self._span = span
        self.start: int | None = span.start
        self.end = span.stop
        self.records = 0
        self.stored_bytes_read = 0

    def __iter__(self) -> Iterator[Batch | Damage]:
        file = self._file
        span = self._span
        with _local_path(self._storage, file.path) as path:
            yield from self._joined_files(path)
            try:
                reader = _open(path)
            except RuntimeError as error:
                if span.start == 0:  # every range meets this, and one report is enough
                    yield Damage(file.path, 0, 0, None, _cause(error), 0, False, file.size)
                return
            try:
                total = reader.num_records()
                row, end = (min(total, -(-place * total // file.size)) for place in (span.start, span.stop))
                count = 1
                while row < end:
                    count = min(count, end - row)
                    largest = 1
                    for item in self._read(reader, row, row + count):
                        largest = max(largest, len(item.data) // len(item) if isinstance(item, Batch) else 0)
                        yield item
                    row += count
                    self.stored_bytes_read += count * file.size // total
                    count = int(np.clip(BATCH_BYTES // largest, 1, min(_MOST_RECORDS, count * 64)))
            finally:
                with suppress(RuntimeError):  # what it says was reported as damage
                    reader.close()

    def _joined_files(self, path: str) -> Iterator[Damage]:
        """Of files that were joined end to end, the library would read one and say nothing."""
        first = max(1, -(-self._span.start // _BLOCK_BYTES)) * _BLOCK_BYTES
        with open(path, "rb", buffering=0) as stored:
            for offset in range(first, min(self._span.stop, self._file.size), _BLOCK_BYTES):
                stored.seek(offset)
                if stored.read(len(_SIGNATURE)) == _SIGNATURE:
                    cause = "another ArrayRecord file starts here, and such files cannot be joined"
                    yield Damage(self._file.path, 0, offset, None, cause, 0, False)

    def _read(self, reader: Any, row: int, end: int) -> Iterator[Batch | Damage]:
        """Halves a stretch that does not read, to keep every intact record."""
        try:
            payloads = reader.read(row, end)
        except RuntimeError as error:
            if end - row > 1:
                yield from self._read(reader, row, (row + end) // 2)
                yield from self._read(reader, (row + end) // 2, end)
            else:
                yield Damage(self._file.path, self.records, row, end, _cause(error), 1, True)
                self.records += 1
            return
        yield replace(Batch.of_payloads(payloads), offsets=np.arange(row, end), first_record=self.records)
        self.records += end - row


class ArrayRecordEncoder:
    batch_bytes = 2 << 20
    batch_records = 1 << 30

    def __init__(self, file: Any, codec: str) -> None:
        self._file = file
        self._cleanup = ExitStack()
        self._path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix='tfrebuild-'))}/shard"
        # Grain wants groups of one record, which it can fetch without unpacking others.
        self._writer = _library().ArrayRecordWriter(self._path, f"group_size:1,{_CODECS[codec]}")

    def write(self, data: Array, starts: Array) -> None:
        with self._as_system_error():
            for payload in Batch.of_frames(data, starts).payloads():
                self._writer.write(payload)

    def close(self) -> None:
        with self._cleanup:
            with self._as_system_error():
                self._writer.close()
            with open(self._path, "rb") as written:
                shutil.copyfileobj(written, self._file, BATCH_BYTES)

    @contextmanager
    def _as_system_error(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise OSError(5, str(error), self._path) from None


class ArrayRecord(Format):
    name = "array_record"
    title = "ArrayRecord"
    name_pattern = r"\.array_?record"
    columnar = False
    read_by_tensorflow = False
    indexed = True

    def require_installed(self) -> None:
        _library()

    def recognise(self, head: bytes) -> Recognised | None:
        return Recognised(self.name) if head.startswith(_SIGNATURE) else None

    def describe(self, file: InputFile) -> str:
        return self.title

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        return None if not is_on_disk(file.path) else even_ranges(file, number, pieces, guess=False)

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        stored = ArrayRecordReader(storage, file, span)
        return PartitionReader(stored, file.partition) if file.partition else stored

    def picker(self, file: InputFile) -> Picker:
        reader = _open(file.path)

        def pick(offsets: list[int]) -> list[bytes]:
            try:
                return list(reader.read(offsets))
            except RuntimeError as error:
                raise DamageError(f"{file.path}: {_cause(error)}.\nRestore the file.") from None

        return pick

    def suffix(self, codec: str) -> str:
        return ".array_record"

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        return ArrayRecordEncoder(file, codec)


FORMAT = ArrayRecord()
