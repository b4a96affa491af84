"""The images that a layout found, each with its annotation file. Many of them are read as one input."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import Place
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import InputFile
from tfrebuild.native import arrays
from tfrebuild.storage.local import FileInfo

Classes = dict[int, str]  # by the number that the annotations use


class Sample(NamedTuple):
    image: FileInfo  # its size is -1 if it is not there
    annotation: FileInfo | None
    name: str  # as the annotations give it
    source_id: str
    mask_files: tuple[FileInfo | None, FileInfo | None] = None, None  # VOC's pictures of objects, and of classes


@dataclass(frozen=True, eq=False, kw_only=True)
class Listed(Contents):
    """An entry that is not settled yet."""

    is_folder: ClassVar[bool] = True
    samples: Sequence[Sample]
    classes: Classes = field(default_factory=dict)  # where a file lists them
    description: Any = None  # whatever else the layout has read for the format


def entry_of(
    path: str, format: str, samples: Sequence[Sample], descriptions: Sequence[FileInfo] = (), **known: Any
) -> InputFile:
    """`descriptions` are the other files that decide what it gives, and `known` further fields of `Listed`."""
    of_samples = (file for sample in samples for file in (sample.image, sample.annotation, *sample.mask_files))
    files = {file.path: file for file in (*of_samples, *descriptions) if file}.values()
    digest = hashlib.sha256(ascii([(file.path, file.stamp) for file in files]).encode()).hexdigest()
    size = sum(max(0, file.size) for file in files)
    modified = max((file.modified for file in files), default=0)
    contents = Listed(np.zeros(1), np.zeros(1), "file", len(samples), samples=samples, **known)
    return InputFile(path, size, modified, format, version=digest, contents=contents)


@dataclass(frozen=True, eq=False, kw_only=True)
class Images(Contents):
    """It is cut as if its images lay end to end. An offset counts them from 0."""

    is_folder: ClassVar[bool] = True
    # A compressed record batch for each block, with a row for each image. Every element of a job has a copy of these.
    tables: Sequence[bytes]
    labels: dict[int | str, int]  # of each class, by what the annotations call it; empty if classes have no names
    names: tuple[str, ...]  # of the classes, by label
    keypoints: tuple[int, int]  # how many an object has, and how many numbers each has in the annotations
    needs_images: bool

    def within(self, start: int, stop: int) -> Self:
        blocks = self.blocks(start, stop)
        return replace(super().within(start, stop), tables=self.tables[blocks.start : blocks.stop])

    def rows_of(self, block: int) -> Any:
        stream = pa.CompressedInputStream(pa.BufferReader(self.tables[block]), "zstd")
        return pa.ipc.open_stream(stream.read_buffer()).read_next_batch()

    def place(self, path: str, record: int, offset: int) -> Place:
        block = int(np.searchsorted(self.firsts, offset, "right")) - 1
        rows = self.rows_of(block)
        row = offset - int(self.firsts[block])
        file = rows["annotation"][row].as_py() or rows["path"][row].as_py()
        return Place(file.decode(errors="surrogateescape"), record, offset, self.unit)


def compressed(rows: Any) -> bytes:
    """As a whole, since Arrow's own option would set zstd up anew for each of the many small buffers."""
    return bytes(pa.compress(arrays.as_stream(rows), "zstd"))


def path_column(files: Sequence[FileInfo | None]) -> Any:
    return arrays.binary_of(file.path.encode(errors="surrogateescape") if file else b"" for file in files)


def paths_in(column: Any) -> list[str]:
    """Empty where there is no file."""
    return [path.decode(errors="surrogateescape") for path in column.to_pylist()]
