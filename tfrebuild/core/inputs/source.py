"""A dataset that is ready to be read: its files cut into units of work, and a reader for any of them."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from tfrebuild.core.config.mentions import mentioned
from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.errors import ConfigError, DamageError, DataError, nearest
from tfrebuild.core.formats.batch import Batch, Damage, Reader
from tfrebuild.core.formats.files import Dataset, InputFile, Partition
from tfrebuild.core.formats.files import Range as Range
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.partition_features import lacking
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.formats.renumbering import RenumberingReader
from tfrebuild.core.formats.tfrecord.ranking_lists import RankingListReader
from tfrebuild.core.inputs.discover import discover
from tfrebuild.core.inputs.doubts import object_of_records, require_no_doubt
from tfrebuild.core.inputs.earlier_runs import Fitted, manifests_of
from tfrebuild.core.inputs.left_out import require_accounted
from tfrebuild.core.inputs.partitions import names_split
from tfrebuild.core.inputs.sidecars import read_sidecars
from tfrebuild.core.records.class_names import Names
from tfrebuild.core.records.fields import Fields, without_disputed_shapes
from tfrebuild.core.records.from_arrow import Conversion, Footers
from tfrebuild.core.records.leaves import is_string
from tfrebuild.storage.local import Storage
from tfrebuild.storage.zips import archive_in

_FILES_PER_UNIT = 512
_FIRST_FILES = 8
_FIRST_BYTES = 4 << 20  # of each
_MANY_FOOTERS = 1000
_OF_MEDIA = re.compile(r"\b(decodes|duration|width|height)\(")
_READ_FROM_THE_START = {"csv", "jsonl", "text", "webdataset"}


@dataclass(frozen=True)
class Unit:
    """One worker's share at a time: part of a large file, or several small files of one split."""

    number: int
    ranges: tuple[Range, ...]
    files: dict[int, InputFile]  # that the ranges name
    first_files: dict[str, int] = field(default_factory=dict)  # the number of each split's first file

    def __reduce__(self) -> tuple[Any, ...]:
        # Every step passes the unit on, and it may name hundreds of files.
        return _unpickled_unit, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.number, self.ranges, self.files, self.first_files), protocol=5)


@lru_cache(128)
def _unpickled_unit(pickled: bytes) -> Unit:
    unit = Unit(*pickle.loads(pickled))
    vars(unit)["_pickled"] = pickled
    return unit


@dataclass(frozen=True)
class ReadOptions:
    """How a dataset's files are read. It is small enough to travel with every unit."""

    storage: Storage
    conversion: Conversion
    recover: bool = False

    def reader(self, file: InputFile, span: Range, reuse: bool = True) -> Reader:
        stored = format_named(file.format).reader(
            self.storage, file, span, self.conversion, recover=self.recover, reuse=reuse
        )
        stored = RankingListReader(stored, file) if file.kind else stored
        return RenumberingReader(stored, file) if file.renumbered else stored

    def batches(self, file: InputFile, span: Range, reuse: bool = True) -> Iterator[Batch]:
        """The intact records. Damage is an error unless it is to be skipped."""
        for item in self.reader(file, span, reuse):
            if not isinstance(item, Damage):
                yield item
            elif not self.recover:
                raise item.error()


@dataclass(frozen=True)
class Source:
    storage: Storage
    dataset: Dataset
    conversion: Conversion
    recover: bool = False
    with_partitions: "Source | None" = None  # the same with every feature of its folders, if this one lacks some
    rows: Rows | None = None  # if they move as Arrow
    stored_rows: Rows | None = None  # how rejects are read, if the output holds rows, whether they move so or not
    arrow_schema: Any = None  # of all files, if the output is to have their types
    categories: dict[str, Any] | None = None  # then: of its dictionary columns
    is_cut_short: bool = False  # it is only the start of the input, and has the types that that shows

    @classmethod
    def open(
        cls,
        config: Config,
        storage: Storage,
        *,
        strict: bool = True,
        lossy: bool = False,
        surveys: bool = True,
        classes: Mapping[str, Names] | None = None,
        reports_gaps: bool = False,
        keeps_values: bool = False,
        only_start: bool = False,
    ) -> "Source":
        """Without `surveys` no raw file is read, and the result only says what the input is.

        `classes` are another dataset's names, by which this one's classes are to be numbered too. With
        `reports_gaps`, the caller tells of missing shards itself. With `keeps_values`, it takes columns as they are.
        With `only_start`, an input that would take long to survey is cut short, and its types are a guess.
        """
        dataset = discover(config.input, storage, strict) if config.input else Dataset()
        named = [value for value in config.step_values() if isinstance(value, str)]
        require_accounted(dataset, [*named, *(str(said.names) for said in config.types.features.values())], strict)
        if dataset.missing_shards and strict and not (config.skips_damage or reports_gaps):
            raise DamageError(
                f"{dataset.missing_shards[0]}.\nRestore them, or choose the shards with a glob, or set "
                "`input.on_damage: skip`."
            )
        dataset.warnings += dataset.missing_shards
        if config.input and config.input.kind:
            dataset.files = [replace(file, kind=config.input.kind) for file in dataset.files]
        formats = list(map(format_named, [*dataset.by_format(), *([config.output.format] if config.output else [])]))
        for each in formats:
            each.require_installed()
        keeps_values = bool(keeps_values or config.output) and all(each.columnar for each in formats)
        looks_into_media = config.calls_functions or config.specs("images") or _OF_MEDIA.search("\n".join(named))
        fitted = Fitted.read(config, storage)
        conversion = Conversion(config.types.features, config.columns, lossy=lossy, keeps_values=keeps_values)
        conversion = replace(
            conversion,
            writes_structs=keeps_values and bool(config.output) and not formats[-1].holds_json,
            keeps_rejects=bool(config.output and config.output.rejects) and not keeps_values,
            checks_media=bool(config.output) and not looks_into_media,
            learnt_types=fitted.input_types,
            learnt_lists=frozenset(label for label, is_list in fitted.input_lists.items() if is_list),
        )
        if is_cut_short := only_start and _takes_long_to_survey(dataset):
            dataset.files = dataset.files[:_FIRST_FILES]
            dataset.named = {}
            conversion = replace(conversion, sample_bytes=_FIRST_BYTES if formats[0].is_raw else None)
        for name, files in dataset.by_format().items():
            assert config.input is not None
            if not surveys and format_named(name).is_raw:
                continue
            files = [*files, *(folder for folder in dataset.unread_folders if folder.format == name)]
            files, conversion = format_named(name).settle(storage, files, conversion, config.input)
            settled = iter(files)
            dataset.files = [next(settled) if file.format == name else file for file in dataset.files]
        conversion = replace(conversion.without_needless_float64(), columns=config.columns.opened(conversion.types))
        _require_records(dataset)
        if conversion.doubts and not lossy and not _are_own_raw_files(dataset, storage):
            require_no_doubt(conversion, config)
        if problem := object_of_records(dataset, config):
            if strict:
                raise DataError(problem)
            dataset.warnings.append(problem.replace(".\n", ". "))
        dataset.warnings += conversion.warnings
        leading = classes or fitted.class_names
        dataset.sidecars = read_sidecars(config, dataset, conversion, leading, storage)
        source = cls(storage, dataset, conversion, config.skips_damage, is_cut_short=is_cut_short)
        if lossy or (config.output and format_named(config.output.format).columnar):
            return source
        # Folders such as `split=train` say nothing new, so records that can be copied byte for byte stay so.
        return source.without_partitions(config, names_split)

    def without_partitions(self, config: Config, is_needless: Callable[[str], bool]) -> "Source":
        """Stored records do not gain these features of their folders, unless the config names them."""
        copied = [file for file in self.dataset.files if file.partition and not format_named(file.format).columnar]
        needless = {name for file in copied for name, _ in file.partition if is_needless(name)}
        needless -= mentioned(needless, config)
        if not needless:
            return self
        kept = {file.path: tuple(pair for pair in file.partition if pair[0] not in needless) for file in copied}
        files = [replace(file, partition=kept.get(file.path, file.partition)) for file in self.dataset.files]
        return replace(self, dataset=replace(self.dataset, files=files), with_partitions=self.with_partitions or self)

    def unstored_partition(self, file: InputFile) -> Partition:
        """The features of its folders that the file's first record lacks."""
        if file.partition:
            for item in self.read_options.reader(replace(file, partition=()), Range(0, 0, 1)):
                if isinstance(item, Batch):
                    return tuple(pair for pair in file.partition if lacking(item, pair[0])[0])
        return file.partition

    def needing(self, features: Iterable[str] | None, unused: frozenset[str] = frozenset()) -> "Source":
        """These columns, or with None all, must convert exactly even if they are dropped afterwards."""
        needed = None if features is None else frozenset(features)
        return replace(self, conversion=replace(self.conversion, needed=needed, unused=unused))

    @cached_property
    def paths(self) -> list[str]:
        return [file.path for file in self.dataset.files] or ["the input"]  # a PCollection has no files

    @cached_property
    def first_files(self) -> dict[str, int]:
        """The number of each split's first file."""
        return {file.split: number for number, file in reversed(list(enumerate(self.dataset.files)))}

    def unpacked_size(self) -> int:
        return sum(file.unpacked_size for file in self.dataset.files)

    def only(self, split: str) -> "Source":
        files = [file for file in self.dataset.files if file.split == split]
        if not files:
            raise ConfigError(f"the input has no split {split!r}. {nearest(split, self.dataset.splits, 'splits')}")
        return replace(self, dataset=replace(self.dataset, files=files))

    @property
    def keeps_types(self) -> bool:
        return all(format_named(name).keeps_types for name in self.dataset.by_format())

    def declarations(self) -> dict[str, Declaration]:
        """What the input says about itself, in a sidecar, a manifest or its files' metadata."""
        said: list[tuple[str, Declaration]] = []
        for manifest in (each for each in self.dataset.manifests.values() if "arrow" not in each["schema"]):
            fields = Fields.from_json(manifest["schema"]).by_label().items()
            said += [(label, field.declaration()) for label, field in fields if self.keeps_types or not field.dtype]
        said += self.conversion.inherited.items()
        return self.dataset.sidecars.declarations | without_disputed_shapes(dict(said), said)

    def texts(self) -> set[str]:
        """The features that the input says are text, whatever characters they hold."""
        said = {label for label, kind in self.conversion.types.items() if is_string(kind.value)}
        for manifest in self.dataset.manifests.values():
            fields = Fields.from_json(manifest["schema"]).by_label()
            said |= {label for label, field in fields.items() if field.content == "text"}
        return said

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.storage, replace(self.conversion, files=Footers()), self.recover)

    def reader(self, span: Range, reuse: bool = True) -> Reader:
        return self.read_options.reader(self.dataset.files[span.file], span, reuse)

    def batches(self, span: Range, reuse: bool = True) -> Iterator[Batch]:
        return self.read_options.batches(self.dataset.files[span.file], span, reuse)

    def unit(self, number: int, ranges: Sequence[Range]) -> Unit:
        files = {span.file: _for_range(self.dataset.files[span.file], span) for span in ranges}
        return Unit(number, tuple(ranges), files, self.first_files)

    def units(self, unit_bytes: int) -> list[Unit]:
        groups: list[list[Range]] = []
        room = 0
        split = None
        for number, file in enumerate(self.dataset.files):
            weight = file.unpacked_size
            # A member of an archive is inflated from its start, where a folder of them is many files.
            is_member = archive_in(file.path) and not (file.contents and file.contents.is_folder)
            large = weight > unit_bytes and not file.problem and not is_member
            if large and (
                cut := format_named(file.format).cut(file, number, min(file.to_read.size, -(-weight // unit_bytes)))
            ):
                groups += [[span] for span in cut]
                room = -1
                continue
            if weight > room or file.split != split or len(groups[-1]) == _FILES_PER_UNIT:
                groups.append([])
                room = unit_bytes
                split = file.split
            groups[-1].append(Range(number))
            room -= weight
        return [self.unit(number, ranges) for number, ranges in enumerate(groups)]


def _are_own_raw_files(dataset: Dataset, storage: Storage) -> bool:
    """Raw files that a run wrote mean what they say, but that does not hold for others beside them."""
    folders = tuple(f"{folder}/data/" for folder in manifests_of(dataset, storage))
    return all(file.path.startswith(folders) and not format_named(file.format).keeps_types for file in dataset.files)


def _for_range(file: InputFile, span: Range) -> InputFile:
    return replace(file, contents=file.contents.within(span.start, span.stop)) if file.contents else file


def _takes_long_to_survey(dataset: Dataset) -> bool:
    formats = dataset.by_format().keys()
    if formats <= _READ_FROM_THE_START:
        return dataset.size > _FIRST_FILES * _FIRST_BYTES
    return formats <= {"parquet", "arrow"} and len(dataset.files) > _MANY_FOOTERS


def _require_records(dataset: Dataset) -> None:
    """A raw input without a row was most likely cut short, or misread. Damage is left for the scan to name."""
    surveyed = ((file.path, file.contents) for file in dataset.files if file.contents)
    empty = {path for path, contents in surveyed if not (contents.rows or contents.has_damage or contents.fault)}
    for pattern, paths in dataset.named.items():
        if empty.issuperset(paths):
            raise DataError(
                f"the input {pattern} gives no record.\nCheck that it was written completely, or leave it out."
            )
