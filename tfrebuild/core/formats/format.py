"""What the rest of tfrebuild may ask of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tfrebuild.core.formats.batch import Reader
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

Picker: TypeAlias = Callable[[list[int]], list[bytes]]  # from `Batch.offsets` to those records


class Encoder(Protocol):
    """Writes one shard from batches of framed records, none past the two limits unless it is a single record."""

    batch_bytes: int
    batch_records: int

    def write(self, data: Array, starts: Array) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Recognised:
    """What a file's first bytes say."""

    format: str
    compression: str = "none"  # of the file as a whole
    reads: bool = True  # whether it starts as its format demands
    problem: str | None = None  # what it is instead, if that is plain


class Rows(ABC):
    """A columnar dataset's rows, which reach an output of the same format as Arrow, without becoming records."""

    schema: Any  # one for all files
    row_size: int  # in bytes; an estimate that depends on the data alone

    @abstractmethod
    def read(self, storage: Storage, file: InputFile, span: Range, wanted: Array) -> Iterator[tuple[int, Arrow]]:
        """Struct arrays of plain types, each after its first row's number. It may skip rows that are not `wanted`."""

    @abstractmethod
    def stored(self, name: str, column: Arrow) -> Arrow:
        """A field of what `read` gives, with the schema's type again."""

    @abstractmethod
    def writer(self, file: Any, schema: Any, codec: str) -> Any:
        """It has `write_table` and `close`."""


class Format(ABC):
    name: str  # in configs and manifests
    title: str  # in messages
    name_pattern: str  # a regular expression, found in the names that its files usually have
    columnar: bool  # it needs features, at least one column, and compresses
    read_by_tensorflow: bool
    indexed = False  # its files know where each record is, so it has a `picker`

    def require_installed(self) -> None:  # noqa: B027
        """Raises if it needs a package that is not there."""

    @abstractmethod
    def recognise(self, head: bytes) -> Recognised | None:
        """None unless `head` is the intact start of such a file."""

    @abstractmethod
    def describe(self, file: InputFile) -> str:
        """How the file is stored, in a word."""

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

    def conversion(self, storage: Storage, files: Sequence[InputFile], allowed: Conversion) -> Conversion:
        """`allowed`, with what must be settled before any of these files is read."""
        return allowed

    def rows(
        self,
        storage: Storage,
        files: Sequence[InputFile],
        conversion: Conversion,
        wanted: Callable[[str, list[str]], bool],
        widen: bool,
    ) -> Rows | str | None:
        """Of the columns that are `wanted`, by their name and their features'. A text says why there are none."""
        return None

    @abstractmethod
    def suffix(self, codec: str) -> str:
        """Of the shards that are written."""

    @abstractmethod
    def encoder(self, file: Any, fields: Fields, codec: str) -> Encoder:
        """Writes to `file`, and leaves it open."""
