"""What the readers of Parquet and of Arrow files have in common."""

from bisect import bisect_left
from typing import Any

import pyarrow as pa

from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.partition_features import with_partition
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.leaves import innermost, is_string, leaves
from tfrebuild.native import _native
from tfrebuild.native.arrays import Arrow, strings_of

MOST_ROWS = 16_384  # that become records at once
READ_BYTES = 16 << 20  # of rows that move as Arrow at once
FIRST_ROWS = 256  # that show a row's size


def is_damage(error: Exception) -> bool:
    """Arrow reports a corrupt file as an OSError without a number."""
    return not isinstance(error, MemoryError) and getattr(error, "errno", None) is None


def corruption(title: str, error: Exception) -> str:
    detail = (str(error) or "rows are missing").splitlines()[0].rstrip(".")
    return f"the {title} file is corrupt or truncated ({detail})"


def as_records(
    rows: Any,
    file: InputFile,
    written: dict[str, Field],
    conversion: Conversion,
    record: int,
    row: int,
    int96: Any = None,
) -> Batch:
    """The first of the rows is number `record` in its range, and `row` in its file. `encode` describes the rest."""
    try:
        if conversion.restores_structs:
            _require_text(rows, conversion)
        encoded = encode(with_partition(rows, file), written, conversion, int96)
    except RowError as error:
        raise DataError(error.message, Place(file.path, record + error.row)) from None
    except pa.ArrowException as error:
        if isinstance(error, MemoryError):
            raise
        problem = f"these rows cannot become records ({error}).\nRewrite the file with simpler types."
        raise DataError(problem, Place(file.path, record)) from None
    return Batch.of_encoded(encoded, record, row)


def _require_text(rows: Any, conversion: Conversion) -> None:
    """Nothing checks the strings of these files, and one that is no text would turn its column into bytes."""
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        for label, leaf in () if name in conversion.passengers else leaves(name, column):
            is_text = is_string(innermost(leaf).type) and label not in conversion.declared
            if is_text and conversion.is_wanted(label) and not _is_utf8(leaf):
                row = bisect_left(range(len(leaf)), True, key=lambda row: not _is_utf8(leaf[: row + 1]))
                raise RowError(
                    row, f"a string of {label!r} is not UTF-8.\nMend the file, or declare the feature `as: bytes`."
                )


def _is_utf8(leaf: Arrow) -> bool:
    texts = innermost(leaf).drop_null().cast(pa.binary())
    return bool(_native.is_utf8(strings_of(texts)).all())
