"""Text files, of which each line that is not blank is a record."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import warnings
from tfrebuild.core.config.input import Input
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.base import COMPRESSED, Block, RawFormat, no_columns, stored_blocks
from tfrebuild.core.formats.raw.cells import BlockSurvey, Survey
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.text import HOLE, each_file, head_of, survey_text
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.text import start_of_text
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow
from tfrebuild.storage.local import Storage

_SCHEMA = pa.schema([("text", pa.string())])


def _lines(data: Any) -> tuple[Arrow, BlockSurvey]:
    """The records of a block, without their line ends, and which of its lines they are."""
    values = np.frombuffer(data, np.uint8)
    is_feed = values == ord("\n")
    is_end = is_feed | ((values == ord("\r")) & ~np.append(is_feed[1:], False))
    ends = np.unique(np.append(np.flatnonzero(is_end) + 1, [0, len(values)]))
    lines = arrays.to_binary((ends, values))
    is_text = _native.is_utf8(arrays.strings_of(lines))
    if HOLE in data:
        is_text &= ~arrays.to_numpy(pc.match_substring(lines, HOLE))
    lines = pc.if_else(arrays.to_arrow(is_text), lines, arrays.binary_scalar(b""))
    lines = pc.ascii_rtrim(lines.view(pa.string()), "\r\n")
    is_blank = arrays.to_numpy(pc.or_(pc.utf8_is_space(lines), pc.equal(pc.binary_length(lines), 0)))
    rows = np.flatnonzero(~is_blank)
    faults = [
        (line, b"this line is not UTF-8 text, or runs into zero bytes") for line in np.flatnonzero(~is_text).tolist()
    ]
    return arrays.take(lines, rows), BlockSurvey(len(lines), rows, faults, 0, False, [], values[:0])


def _whole_lines(data: bytearray, ended: bool) -> int:
    return len(data) if ended else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


class Text(RawFormat):
    name = "text"
    title = "text"
    suffixes = rf"\.txt{COMPRESSED}"
    is_last_resort = True

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        def surveyed(file: InputFile, threads: int) -> Contents:
            survey = Survey(file.path, "line", [start_of_text(head_of(storage, file))], [1])
            options: dict[str, Any] = {"by_path": False, "threads": threads, "most_bytes": allowed.sample_bytes}
            survey_text(storage, file, survey, _whole_lines, lambda data: _lines(data)[1], **options)
            return Contents(**survey.contents(), schema=_SCHEMA)

        settled = [replace(file, contents=contents) for file, contents in each_file(storage, files, surveyed)]
        rules = ColumnRules(allowed)
        folders = {
            (file.split, posixpath.dirname(file.path)) for file in files if not file.partition and not file.source
        }
        if len(folders) > len({split for split, _ in folders}):
            rules.warnings.append(warnings.text_in_folders())
        return settled, rules.conversion(_SCHEMA, settled)

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        for number, stored in stored_blocks(storage, file, numbers):
            first = int(file.surveyed.firsts[number])
            lines, found = _lines(stored)
            rows = pa.RecordBatch.from_arrays([lines], schema=_SCHEMA) if names else no_columns(len(lines))
            yield Block(rows, found.row_lines + first, found.faults_from(first))


FORMAT = Text()
