"""Folders of images, sounds, videos or arrays. All the files of a split are one input, so that a manifest lists few."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, Place, counted, listed
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.format import SplitsOf
from tfrebuild.core.formats.media.folders import (
    METADATA,
    Folder,
    Listing,
    by_split,
    classes_by_folder,
    layout_of_folders,
    require_no_inner_copy,
    require_no_masks,
    require_no_wrapping_class,
    with_masks,
)
from tfrebuild.core.formats.media.kinds import KINDS, MEDIA, as_media, described, kind_of
from tfrebuild.core.formats.media.metadata import FILE_NAMES, with_metadata
from tfrebuild.core.formats.media.npy_files import array_column, array_type, loaded, with_tensors
from tfrebuild.core.formats.raw.base import Block, RawFormat, no_columns
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.whole_files import read_files
from tfrebuild.core.formats.sniff import HEAD_BYTES, what_else
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.leaves import innermost, is_list, unnest
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_BLOCK_BYTES = 4 << 20
_BLOCK_FILES = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class _Listed(Contents):
    """A folder that is not settled yet."""

    is_folder: ClassVar[bool] = True
    folder: Folder


@dataclass(frozen=True, eq=False, kw_only=True)
class _Files(Contents):
    """It is cut as if its files lay end to end. An offset counts the records from 0."""

    is_folder: ClassVar[bool] = True
    can_pick: ClassVar[bool] = True
    root: str
    paths: Any  # below the root, as bytes
    sizes: Any  # -1 for a file that a table names, and that is not there
    features: Any  # a record batch
    references: dict[str, str]  # its columns that name files, by the feature that each gives
    checks_files: bool

    @property
    def first(self) -> int:
        return int(self.firsts[0])

    def within(self, start: int, stop: int) -> Self:
        part = super().within(start, stop)
        return self._with_rows(np.arange(part.first, part.firsts[-1]), part.starts, part.firsts)

    def picked(self, offsets: Array) -> Self:
        return self._with_rows(offsets, np.array([0, 1]), np.array([0, len(offsets)]))

    def _with_rows(self, offsets: Array, starts: Array, firsts: Array) -> Self:
        rows = offsets - self.first
        paths, sizes, features = (arrays.take(each, rows) for each in (self.paths, self.sizes, self.features))
        return replace(self, starts=starts, firsts=firsts, paths=paths, sizes=sizes, features=features)

    def path(self, offset: int) -> str:
        return f"{self.root}/{self.paths[offset - self.first].as_py().decode(errors='surrogateescape')}"

    def place(self, path: str, record: int, offset: int) -> Place:
        return Place(self.path(offset), record, offset, self.unit)


class Media(RawFormat):
    name = "media"
    is_table = False
    title = "media"
    suffixes = rf"\.({'|'.join(KINDS)}|npy)"

    def owns(self, name: str) -> bool:
        return METADATA.fullmatch(name) is not None

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        folders = [f.contents.folder for f in files if isinstance(f.contents, _Listed)]
        rules = ColumnRules(allowed)
        members = [file for folder in folders for file in folder.files]
        if large := next((file for file in members if file.size > limits.MEMBER_BYTES), None):
            raise DataError(
                f"{large.path} passes the limit of {limits.MEMBER_BYTES:,} bytes.\nCut it into smaller files."
            )
        names: list[str] = []
        layout = layout_of_folders(folders)
        if layout == "metadata":
            if labelled := [each.root for each in folders if not each.tables and any(map(each.classes_of, each.files))]:
                raise DataError(
                    f"{labelled[0]} has class folders, but other inputs have a metadata file, which would leave its "
                    "files without labels.\nGive every folder a metadata file, or rebuild them one by one."
                )
            listings, rules.allowed = with_metadata(storage, folders, allowed, section, rules.warnings)
        elif layout == "masks":
            listings = list(map(with_masks, folders))
        else:
            declared = allowed.declared.get("label", Declaration()).names
            if not declared:
                require_no_masks(folders)
                for folder in folders:
                    require_no_inner_copy(folder)
                    require_no_wrapping_class(folder)
            classes = classes_by_folder(folders)
            names = _class_names(folders, classes, declared, rules.warnings)
            listings = [Listing(folder.files, _labels(folder, classes, names)) for folder in folders]
        references = _references(listings[0].features, _kind(members[0].path if members else ""))
        schema = _schema(storage, listings, references, names)
        settled = [
            replace(file, contents=_contents(folder, listing, references, schema, allowed.checks_media))
            for file, folder, listing in zip(files, folders, listings, strict=True)
        ]
        return settled, with_tensors(rules.conversion(schema, settled), "array")

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        contents = file.surveyed
        assert isinstance(contents, _Files)
        for number in numbers:
            offsets = np.arange(*contents.firsts[number : number + 2])
            is_there = contents.sizes[offsets - contents.first] >= 0
            faults = [
                (offset, "the metadata names this file, which is not there") for offset in offsets[~is_there].tolist()
            ]
            offsets = offsets[is_there]
            columns = [_column(storage, contents, name, offsets) for name in names]
            yield Block(
                pa.RecordBatch.from_arrays(columns, names) if names else no_columns(len(offsets)), offsets, faults
            )


def entries_of(files: list[InputFile], root: str, splits_of: SplitsOf) -> list[tuple[InputFile, str]]:
    """What is read in place of the files, each with its split."""
    entries = []
    for path, (folder, split) in by_split(files, root, splits_of).items():
        size = sum(file.size for file in folder.files)
        modified = max((file.modified for file in folder.files), default=0)
        contents = _Listed(np.zeros(1), np.zeros(1), "file", len(folder.files), folder=folder)
        entry = InputFile(path, size, modified, Media.name, version=folder.digest(), contents=contents)
        entries.append((entry, split or "train"))
    return entries


def _references(features: Any, kind: str) -> dict[str, str]:
    """The columns that name files, by the feature that each gives. `kind` is that of the records' first files."""
    found = ((FILE_NAMES.fullmatch(field.name), is_list(field.type)) for field in features.schema)
    return {match[1] or (f"{kind}s" if holds_lists else kind): match[0] for match, holds_lists in found if match}


def _schema(storage: Storage, listings: list[Listing], references: dict[str, str], classes: list[str]) -> Any:
    paths = [file.path for listing in listings for file in listing.files]
    features = listings[0].features
    kinds = {kind: kind for kind in sorted(set(map(_kind, paths)))}
    if references and listings[0].is_from_table:
        kinds = {}  # the table names every file
    types = dict.fromkeys(kinds, MEDIA)
    if "array" in kinds:
        types["array"] = array_type(storage, [path for path in paths if _kind(path) == "array"])
    for name, column in references.items():
        named = (innermost(listing.features[column]).drop_null() for listing in listings)
        kinds[name] = next((kind_of(each[0].as_py()) for each in named if len(each)), None) or "image"
        types[name] = pa.list_(MEDIA) if is_list(features[column].type) else MEDIA
    others = [(field.name, field.type) for field in features.schema if not FILE_NAMES.fullmatch(field.name)]
    names = {name for name, _ in others}
    if taken := types.keys() & names:
        raise DataError(f"the metadata of {paths[0]} has a column {min(taken)!r}, as the files do.\nRename it.")
    path = [] if "path" in names else [("path", pa.string())]
    return described([*types.items(), *path, *others], kinds, {"label": classes} if classes else {})


def _named_files(storage: Storage, names: Arrow) -> Arrow:
    if is_list(names.type):
        values, lengths, known = unnest(names)
        return arrays.nest(_named_files(storage, values), arrays.offsets_of(lengths), known)
    paths = names.drop_null().to_pylist()
    contents = read_files(storage, paths)
    if None in contents:
        raise DataError(
            f"{paths[contents.index(None)]}: the metadata names this file, which is not there.\nRestore it."
        )
    is_named = arrays.known_of(names)
    return as_media(
        arrays.binary_of(each or b"" for each in contents).take(arrays.to_arrow(np.cumsum(is_named) - 1, is_named))
    )


def _kind(path: str) -> str:
    return "array" if path.lower().endswith(".npy") else kind_of(path) or "image"


def _column(storage: Storage, contents: _Files, name: str, offsets: Any) -> Any:
    rows = offsets - contents.first
    if name in contents.features.schema.names:
        return arrays.take(contents.features.column(name), rows)
    if name in contents.references:
        return _named_files(storage, arrays.take(contents.features.column(contents.references[name]), rows))
    if name == "path":
        return arrays.take(contents.paths, rows).view(pa.string())
    paths = list(map(contents.path, offsets.tolist()))
    is_own = np.array([_kind(path) == name for path in paths], bool)
    paths = [path for path, belongs in zip(paths, is_own, strict=True) if belongs]
    values = read_files(storage, paths)
    for path, value, size in zip(paths, values, contents.sizes[rows[is_own]].tolist(), strict=True):
        if value is None or len(value) != size:
            raise changed(path)
        if contents.checks_files and name in ("image", "audio") and (problem := _no_media(value)):
            raise DataError(
                f"{path} is {problem}.\nRestore it, or leave such files out with `filter: decodes({name})`."
            )
    if name == "array":
        read = array_column(
            [loaded(path, value or b"") for path, value in zip(paths, values, strict=True)],
            contents.schema.field(name).type,
        )
    else:
        read = as_media(arrays.binary_of(value or b"" for value in values))
    return read if is_own.all() else read.take(arrays.to_arrow(np.cumsum(is_own) - 1, is_own))


def _no_media(content: bytes) -> str | None:
    """What a failed download has left in place of the file."""
    head = content[:HEAD_BYTES]
    if not any(head):
        return "empty, or nothing but zero bytes"
    is_text = _native.describe(head)[0] == "text" and not re.match(rb"P[1-7]\s|NIST", head)  # as those formats begin
    return (what_else(head) or "text") if is_text else None


def _class_names(folders: list[Folder], classes: dict[str, str], declared: Any, warnings: list[str]) -> list[str]:
    """Declared names that hold every folder's decide the numbers too."""
    parents = [(file.path, folder.classes_of(file)) for folder in folders for file in folder.files]
    names = sorted(set(classes.values()))
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    if isinstance(declared, list | tuple) and set(names) <= set(declared):
        names = list(declared) if names else names
    if moved := [(name, at) for at, name in enumerate(names) if name.isdecimal() and int(name) != at]:
        warnings.append(
            f"the class folder {moved[0][0]!r} has the `label` {moved[0][1]}, and a number in a rule, a weight or a "
            "table means the label; for the folder's own number, derive `int(path.split('/')[-2])`"
        )
    if names and (loose := [path for path, above in parents if not above or above[0] not in classes]):
        warnings.append(
            f"no class folder holds {counted(len(loose), 'file')}, so `label` is absent: {listed(loose, 3)}"
        )
    if nested := [path for path, above in parents if len(above) > 1 and above[0] in classes]:
        warnings.append(
            f"the outermost folder gives the label of {counted(len(nested), 'nested file')}: {listed(nested, 3)}"
        )
    return names


def _labels(folder: Folder, classes: dict[str, str], names: list[str]) -> Any:
    if not names:
        return no_columns(len(folder.files))
    numbers = {name: number for number, name in enumerate(names)}
    by_folder = {top: numbers[name] for top, name in classes.items()}
    labels = np.array([by_folder.get("".join(folder.classes_of(file)[:1]), -1) for file in folder.files], np.int64)
    return pa.RecordBatch.from_arrays([arrays.to_arrow(labels, labels >= 0)], ["label"])


def _shared_files(listing: Listing, references: dict[str, str]) -> list[str]:
    """A metadata table may have a row for each label, box or question."""
    named = {name: innermost(listing.features[column]).drop_null() for name, column in references.items()}
    shared = {name for name, paths in named.items() if len(paths.unique()) < len(paths)}
    if not (references and listing.is_from_table):
        shared |= {_kind(path) for path, times in Counter(file.path for file in listing.files).items() if times > 1}
    return sorted(shared)


def _contents(folder: Folder, listing: Listing, references: dict[str, str], schema: Any, checks_files: bool) -> _Files:
    files = listing.files
    sizes = np.array([file.size for file in files], np.int64)
    try:
        paths = arrays.binary_of(folder.below(file.path).encode() for file in files)
    except UnicodeEncodeError as error:
        raise DataError(f"the name {error.object!r} in {folder.root} is not UTF-8 text.\nRename that file.") from None
    weights = np.maximum(sizes, _BLOCK_BYTES // _BLOCK_FILES)  # opening a file costs as much as reading some of it
    firsts = np.array([*(at.start for at in arrays.slices(weights, _BLOCK_BYTES)), len(files)])
    return _Files(
        arrays.offsets_of(np.maximum(sizes, 1))[firsts],
        firsts,
        "file",
        int((sizes >= 0).sum()),
        None,
        bool((sizes < 0).any()),
        schema,
        shared_files=_shared_files(listing, references),
        root=folder.root,
        paths=paths,
        sizes=sizes,
        features=listing.features,
        references=references,
        checks_files=checks_files,
    )


FORMAT = Media()
