"""Parquet files. `pyarrow.parquet` is slow to import, so the reader and the writer are imported when needed."""

from collections.abc import Callable, Sequence
from typing import Any

from tfrebuild.core.formats.batch import Reader
from tfrebuild.core.formats.files import InputFile, Range, even_ranges
from tfrebuild.core.formats.format import Encoder, Format, Recognised, Rows
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.storage.local import Storage


class Parquet(Format):
    name = "parquet"
    title = "Parquet"
    name_pattern = r"\.parquet"
    columnar = True
    read_by_tensorflow = False

    def recognise(self, head: bytes) -> Recognised | None:
        return Recognised(self.name) if head.startswith(b"PAR1") else None

    def describe(self, file: InputFile) -> str:
        return self.title

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        return even_ranges(file, number, pieces, guess=False)

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        from tfrebuild.core.formats.parquet_reader import ParquetReader

        return ParquetReader(storage, file, span.start, span.stop, conversion)

    def conversion(self, storage: Storage, files: Sequence[InputFile], allowed: Conversion) -> Conversion:
        from tfrebuild.core.formats.parquet_footers import settle_columns

        return settle_columns(storage, files, allowed)

    def rows(
        self,
        storage: Storage,
        files: Sequence[InputFile],
        conversion: Conversion,
        wanted: Callable[[str, list[str]], bool],
        widen: bool,
    ) -> Rows | str | None:
        from tfrebuild.core.formats.parquet_rows import parquet_rows

        return parquet_rows(storage, files, conversion, wanted, widen)

    def suffix(self, codec: str) -> str:
        return ".parquet"

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        from tfrebuild.core.formats.parquet_writer import ParquetEncoder

        return ParquetEncoder(file, fields, codec)


FORMAT = Parquet()
