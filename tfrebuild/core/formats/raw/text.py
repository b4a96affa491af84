"""Cuts text files into blocks of whole rows, and surveys the blocks on all cores."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.cells import BlockSurvey, Survey
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.core.formats.sniff import what_else
from tfrebuild.core.formats.streams import Stream, compression_of, open_stream
from tfrebuild.storage.local import Storage, is_url

BLOCK_BYTES = 2 << 20
HEAD_BYTES = 1 << 20
HOLE = bytes(256)  # as in native/csv.cc; no text has so many zero bytes in a row
_REMOTE_FILES_AT_ONCE = 16
_PACKED = re.compile(r"\.(t?gz|zstd?)$", re.IGNORECASE)
_T = TypeVar("_T")


def each_file(
    storage: Storage, files: Sequence[InputFile], survey: Callable[[InputFile, int], _T]
) -> list[tuple[InputFile, _T]]:
    """`survey` gets each file, which then knows its compression, and the number of threads that it may use."""
    shares = in_shares(storage, files, partial(_each_here, storage, survey), reads_through=True)
    return [pair for share in shares for pair in share]


def _each_here(
    storage: Storage, survey: Callable[[InputFile, int], _T], files: Sequence[InputFile]
) -> list[tuple[InputFile, _T]]:
    cores = pa.cpu_count()

    def one(file: InputFile) -> tuple[InputFile, _T]:
        head = storage.read(file.path, 4) if file.size else b""
        is_unfinished = not any(head) and _PACKED.search(file.path)  # so it must not pass for a file without rows
        file = replace(file, compression="gzip" if is_unfinished else compression_of(head))
        return file, survey(file, -(-cores * file.size // max(1, total)))

    total = sum(file.size for file in files)
    pool = ThreadPoolExecutor(max(cores, _REMOTE_FILES_AT_ONCE) if is_url(files[0].path) else cores)
    try:
        return list(pool.map(one, files))
    finally:
        pool.shutdown(cancel_futures=True)


def head_of(storage: Storage, file: InputFile) -> bytes:
    """The first bytes inside, which must look like text."""
    with closing(open_stream(storage, file)) as stream:
        data = bytearray(HEAD_BYTES if file.compression != "none" else min(HEAD_BYTES, file.size))
        head = bytes(data[: stream.fill(data)])
    if head and not any(head[: len(HOLE)]):
        raise DataError(f"{file.path} starts with nothing but zero bytes, as a failed download may.\nRestore it.")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:4]:
        raise not_text(file.path)
    if (other := what_else(head[:1024])) not in (None, "text"):
        raise DataError(f"{file.path} is not UTF-8 text, but {other}.")
    return head


def not_text(where: str) -> DataError:
    return DataError(f'{where}: the file is not UTF-8 text.\nSave it as UTF-8, which a spreadsheet calls "CSV UTF-8".')


def survey_text(
    storage: Storage,
    file: InputFile,
    survey: Survey,
    whole_rows: Callable[[bytearray, bool], int],
    look_at: Callable[[bytearray], BlockSurvey],
    *,
    by_path: bool,
    threads: int,
    most_bytes: int | None,
) -> None:
    """Fills `survey` from its first start on.

    `whole_rows` says how many bytes are whole rows. It is told whether the file ends with them.
    """
    pending: deque[tuple[int, Future[BlockSurvey]]] = deque()

    def finish(keep: int) -> None:
        while len(pending) > keep:
            size, block = pending.popleft()
            survey.add(size, block.result(), by_path)

    with closing(open_stream(storage, file)) as stream, ThreadPoolExecutor(max(1, threads)) as pool:
        stream.seek(survey.starts[0])
        for data in _blocks(stream, whole_rows, BLOCK_BYTES if file.compression != "none" else file.size + 1):
            if data is None:
                finish(0)
                raise DataError(
                    f"{file.path}, {survey.unit} {survey.firsts[-1]}: it passes the limit of {limits.ROW_BYTES:,} "
                    "bytes in a row.\nCheck the format and the line ends, and keep such large values in files."
                )
            survey.has_holes |= HOLE in data
            pending.append((len(data), pool.submit(look_at, data)))
            finish(threads + 1)
            if most_bytes is not None and stream.position >= most_bytes:
                finish(0)
                survey.fault = None
                return
        finish(0)
        survey.fault = stream.fault or survey.fault


def _blocks(stream: Stream, whole_rows: Callable[[bytearray, bool], int], size: int) -> Iterator[bytearray | None]:
    """None stands for a row that is too long."""
    rest = bytearray()
    ended = False
    while not ended:
        data = bytearray(min(max(min(BLOCK_BYTES, size) + len(rest), 2 * len(rest)), limits.ROW_BYTES + 2))
        data[: len(rest)] = rest
        filled = len(rest) + stream.fill(memoryview(data)[len(rest) :])
        ended = filled < len(data)
        del data[filled:]
        used = whole_rows(data, ended and not stream.fault)
        if not used and filled > limits.ROW_BYTES + 1 and not (used := data.find(b"\n") + 1):
            yield None  # a quote that is never closed costs only its line, so that was tried first
        rest = data[used:]
        del data[used:]
        if used:
            yield data
