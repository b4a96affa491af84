"""What is known about input files before any is read through."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfrebuild.core.config.formats import DEFAULT_FORMAT
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import ConfigError, DataError, Place
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.records.class_names import ClassNames, Renumbering
from tfrebuild.storage.local import FileInfo, Storage
from tfrebuild.storage.zips import archive_in

Partition: TypeAlias = tuple[tuple[str, str | int], ...]  # features that are stored in the names of folders

HELD_OUT = ("validation", "eval", "test")  # the splits that are so by their names
END_OF_FILE = 2**62
_SPLIT_ORDER = {"train": 0, "validation": 1, "eval": 2, "test": 3}


@dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    modified: int
    format: str = DEFAULT_FORMAT
    compression: str = "none"
    problem: str | None = None  # what it is, if it is plainly no file of records
    version: str = ""  # of an object in a store, which tells it from another better than its time
    status: str = ""  # as in `FileInfo`
    split: str = "train"
    source: str | None = None
    partition: Partition = ()
    kind: str | None = None  # of its records, if they are converted as they are read
    renumbered: tuple[Renumbering, ...] = ()  # its class numbers, where other files name them differently
    inflated: "InputFile | None" = None  # a temporary copy of a compressed file, which is read in its place
    contents: Contents | None = field(default=None, compare=False, repr=False)  # of a raw file, once it is surveyed

    @property
    def stamp(self) -> tuple[int, str | int, str]:
        return FileInfo(self.path, self.size, self.modified, self.version, self.status).stamp

    @property
    def surveyed(self) -> Contents:
        assert self.contents is not None
        return self.contents

    def place(self, record: int, offset: int) -> Place:
        return self.contents.place(self.path, record, offset) if self.contents else Place(self.path, record, offset)

    @property
    def to_read(self) -> "InputFile":
        return self.inflated or self

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes are the framed records themselves."""
        return (
            self.format == "tfrecord"
            and self.compression == "none"
            and not (self.partition or self.kind or self.renumbered or archive_in(self.path))
        )

    @property
    def unpacked_size(self) -> int:
        """A guess, good enough to share out work."""
        if self.contents:
            return self.contents.record_bytes
        file = self.to_read
        return file.size * (1 if (file.format, file.compression) == ("tfrecord", "none") else 4)

    def require_unchanged(self, storage: Storage) -> None:
        if self.contents and self.contents.is_folder:
            return  # its files are checked as they are read
        now = storage.stat(self.path)
        if now is None or (now.size, now.version or now.modified) != (self.size, self.version or self.modified):
            raise changed(self.path)


@dataclass(frozen=True)
class Range:
    """The records of one file that start in [start, stop)."""

    file: int
    start: int = 0
    stop: int = END_OF_FILE
    guess: bool = False  # `start` is only where to look for the first frame


def even_ranges(file: InputFile, number: int, pieces: int, guess: bool) -> list[Range]:
    cuts = [file.size * piece // pieces for piece in range(pieces)] + [END_OF_FILE]
    return [Range(number, cuts[i], cuts[i + 1], guess and i > 0) for i in range(pieces)]


def changed(path: str) -> DataError:
    return DataError(f"{path} changed while it was being read.\nRun again when nothing is writing to it.")


@dataclass(frozen=True)
class Sidecars:
    """What is said about a dataset's features outside its records."""

    names: ClassNames = field(default_factory=ClassNames)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    tfds_features: dict[str, Any] | None = None  # if all that have one agree
    tfds_info: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, str | None] = field(default_factory=dict)  # of the files that were used
    padding: dict[str, int] = field(default_factory=dict)  # as the manifests have it
    units: dict[str, set[str]] = field(default_factory=dict)  # of times, likewise
    vocabularies: dict[str, str] = field(default_factory=dict)  # their digests, likewise


@dataclass
class Dataset:
    files: list[InputFile] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # path: reason
    warnings: list[str] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)  # that were recognised, each once
    unread_folders: list[InputFile] = field(default_factory=list)  # of other splits; their classes count too
    manifests: dict[str, Any] = field(default_factory=dict)  # of the rebuilt datasets, by folder
    card_configs: dict[str, str] = field(default_factory=dict)  # the one that is read, by the path of its card
    sidecars: Sidecars = field(default_factory=Sidecars)
    unaccounted: dict[str, str] = field(default_factory=dict)  # what each ignored file is that may hold records
    hidden_records: set[str] = field(default_factory=set)  # files and folders that only their names keep out
    missing_shards: list[str] = field(default_factory=list)  # a line for each series in a folder that has gaps
    named: dict[str, list[str]] = field(default_factory=dict)  # the raw files that each pattern gave
    holds_copies: bool = False  # of one record, as a manifest says
    holds_pieces: bool = False  # likewise
    holds_figures: bool = False  # likewise
    splits_unclear: bool = False  # and so all is train, which only commands that look may assume
    unchosen_config: ConfigError | None = None  # of a dataset card, so all its files are taken; likewise

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(file.split for file in self.files))

    @property
    def shared_files(self) -> list[str]:
        """The features for which several records of train have one and the same file."""
        surveyed = (file.contents for file in self.files if file.contents and file.split == "train")
        return sorted({name for contents in surveyed for name in contents.shared_files})

    def by_format(self) -> dict[str, list[InputFile]]:
        groups: dict[str, list[InputFile]] = {}
        for file in self.files:
            groups.setdefault(file.format, []).append(file)
        return groups

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def split_order(name: str) -> tuple[int, int, str]:
    return _SPLIT_ORDER.get(name, len(_SPLIT_ORDER)), len(name), name
