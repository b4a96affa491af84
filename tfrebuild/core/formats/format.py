"""What the rest of tfrebuild may ask of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from tfrebuild.core.config.input import Input
from tfrebuild.core.formats.batch import Reader
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.hugging_face import card_features
from tfrebuild.core.formats.streams import open_stream
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

SplitsOf: TypeAlias = Callable[[list[str]], dict[str, str | None]]  # of folders side by side, by their names
Picker: TypeAlias = Callable[[list[int]], list[bytes]]  # from `Batch.offsets` to those records


class Encoder(Protocol):
    """Writes one shard from batches of framed records, none past the two limits unless it is a single record."""

    batch_bytes: int
    batch_records: int

    def write(self, data: Array, starts: Array) -> None: ...
    def close(self) -> None: ...


class TableWriter(Protocol):
    """Writes one shard from Arrow tables."""

    def write_table(self, table: Any, row_group_size: int) -> None: ...
    def close(self) -> None: ...


@runtime_checkable
class NotesColumns(Protocol):
    """A writer whose columns depend on the values, so that only it can say what a card must list."""

    def noted_columns(self) -> set[str]: ...


def columns_noted_by(writer: object) -> set[str]:
    return writer.noted_columns() if isinstance(writer, NotesColumns) else set()


@dataclass(frozen=True)
class Recognised:
    """What a file's first bytes say."""

    format: str
    compression: str = "none"  # of the file as a whole
    reads: bool = True  # whether it starts as its format demands
    problem: str | None = None  # what it is instead, if that is plain


class Rows(ABC):
    """A columnar dataset's rows, which reach a columnar output as Arrow, without becoming records."""

    schema: Any  # one for all files
    row_size: int  # in bytes; an estimate that depends on the data alone
    int96_unit: str | None  # in which Parquet's oldest timestamps are read
    categories: dict[str, Arrow]  # of dictionary columns, in their stored order

    @abstractmethod
    def read(self, storage: Storage, file: InputFile, span: Range, wanted: Array) -> Iterator[tuple[Array, Arrow]]:
        """Struct arrays of plain types, each after its rows' offsets. It may skip rows that are not `wanted`."""

    @abstractmethod
    def stored(self, name: str, column: Arrow) -> Arrow:
        """A field of what `read` gives, with the schema's type again."""

    def unedited(self) -> "Rows":
        """The same, where `stored` changes nothing."""
        return self


class Format(ABC):
    name: str  # in configs and manifests
    title: str  # in messages
    # Regular expressions. A format is known either by its first bytes, and then its files usually have `name_pattern`
    # in their names, or only by its `suffixes`.
    name_pattern = ""
    suffixes = ""
    known_by_name = False  # a file with `name_pattern` that no format recognises is a damaged one of this format
    columnar: bool  # its files hold columns, which it reads and writes as Arrow
    read_by_tensorflow: bool
    keeps_types = True  # its files give back exactly the features that were written, so their manifest describes them
    is_table = True  # if columnar: the columns are its owner's, and not made of files, so loaders give them as they are
    holds_json = False  # a nested value is read and written as its JSON text
    is_last_resort = False  # beside any other kind, its files are taken to describe those
    is_raw = False  # its files are surveyed before any record is read
    group_bytes = 24 << 20  # of the rows that its `table_writer` gets at once
    indexed = False  # its files know where each record is, so it has a `picker`

    def require_installed(self) -> None:  # noqa: B027
        """Raises if it needs a package that is not there."""

    def recognise(self, head: bytes) -> Recognised | None:
        """None unless `head` is the intact start of such a file."""
        return None

    def describe(self, file: InputFile) -> str:
        """How the file is stored, in a word."""
        return self.title

    def owns(self, name: str) -> bool:
        """Whether a file of this name describes the format's files, whatever its suffix says."""
        return False

    def unpacked(self, storage: Storage, file: InputFile) -> Iterator[tuple[Any, int] | None]:
        """The pieces of a compressed file, each with the stored bytes read so far. None stands for damage."""
        with closing(open_stream(storage, file)) as stream:
            while count := stream.fill(piece := bytearray(1 << 20)):
                yield memoryview(piece)[:count], stream.stored_bytes_read
            if stream.fault:
                yield None

    @abstractmethod
    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        """Ranges that together are the file; None if it can only be read from its start."""

    @abstractmethod
    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        """With `recover` it reads on past damage. With `reuse`, a batch is valid only until the next is asked for."""

    def picker(self, file: InputFile) -> Picker:
        """Opens a local file to read records in any order."""
        raise NotImplementedError

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        """The files and `allowed`, with what must be settled before any of them is read."""
        return list(files), allowed

    def tables(
        self, storage: Storage, file: InputFile, span: Range, rows: Rows, wanted: Array
    ) -> Iterator[tuple[Array, Any]]:
        """If it is columnar: record batches, each after its rows' offsets. It may skip rows that are not `wanted`."""
        raise NotImplementedError

    def as_stored(self, files: Sequence[InputFile], rows: Rows, names: dict[str, str | None]) -> Rows | None:
        """Rows that keep their bytes, if its files have any, for its own writer. Features get these names, or go."""
        return None

    def spelt_nulls(self, files: Sequence[InputFile]) -> dict[str, bool] | None:
        """The fields for which these files spell out a null, each with whether no record leaves it out.

        None if the format does not tell a null from an absent field.
        """
        return None

    def first_rows(self, storage: Storage, file: InputFile, names: list[str]) -> Any:
        """A record batch, if it says more of the rows' size and their categories than `settle` did."""
        return None

    def without_nulls(self, storage: Storage, file: InputFile) -> set[str]:
        """The features that hold no null, as far as the file says so without being read."""
        return set()

    # A format that can be written has a row in `CODECS`, and the methods below.

    def suffix(self, codec: str) -> str:
        """Of the shards that are written."""
        raise NotImplementedError

    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        """Writes to `file`, and leaves it open."""
        raise NotImplementedError

    def table_writer(self, file: Any, schema: Any, codec: str) -> TableWriter:
        """Likewise, if it is columnar."""
        raise NotImplementedError

    def card_features(self, fields: Fields, schema: Any, noted: set[str]) -> list[dict[str, Any]] | None:
        """If it is columnar: what a card must tell `datasets`.

        `schema` is that of columns that keep their types, and `noted` what the writers of all shards noted.
        """
        return card_features(fields) if schema is None else None
