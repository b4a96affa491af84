"""Parquet files. `pyarrow.parquet` is slow to import, so the reader and the writer are imported when needed."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfrebuild.core.config.input import Input
from tfrebuild.core.formats.batch import Reader
from tfrebuild.core.formats.columnar.settling import settle_columns
from tfrebuild.core.formats.files import InputFile, Range, even_ranges
from tfrebuild.core.formats.format import Encoder, Format, Recognised, Rows, TableWriter
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage


class Parquet(Format):
    name = "parquet"
    title = "Parquet"
    name_pattern = r"\.parquet"
    columnar = True
    read_by_tensorflow = False
    known_by_name = True

    def recognise(self, head: bytes) -> Recognised | None:
        return Recognised(self.name) if head.startswith(b"PAR1") else None

    def describe(self, file: InputFile) -> str:
        return self.title

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        return even_ranges(file, number, pieces, guess=False)

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        from tfrebuild.core.formats.parquet.reader import ParquetReader

        return ParquetReader(storage, file, span.start, span.stop, conversion)

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        from tfrebuild.core.formats.parquet.footers import ParquetFooters

        return list(files), allowed if allowed.sample_bytes else settle_columns(ParquetFooters(storage), files, allowed)

    def tables(
        self, storage: Storage, file: InputFile, span: Range, rows: Rows, wanted: Array
    ) -> Iterator[tuple[Array, Any]]:
        from tfrebuild.core.formats.parquet.reader import read_tables

        return read_tables(storage, file, span, rows, wanted)

    def without_nulls(self, storage: Storage, file: InputFile) -> set[str]:
        from tfrebuild.core.formats.parquet.footers import ParquetFooters

        return ParquetFooters(storage).without_nulls(file)

    def first_rows(self, storage: Storage, file: InputFile, names: list[str]) -> Any:
        from tfrebuild.core.formats.parquet.reader import first_rows

        return first_rows(storage, file, names)

    def table_writer(self, file: Any, schema: Any, codec: str) -> TableWriter:
        from tfrebuild.core.formats.parquet.writer import typed_writer

        writer: TableWriter = typed_writer(file, schema, codec)
        return writer

    def suffix(self, codec: str) -> str:
        return ".parquet"

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        from tfrebuild.core.formats.parquet.writer import ParquetEncoder

        return ParquetEncoder(file, fields, codec)


FORMAT = Parquet()
