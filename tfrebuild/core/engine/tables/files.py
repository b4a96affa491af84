"""The files that a `table` names: one file, a glob, a folder or a rebuilt dataset."""

import hashlib
import re
from contextlib import closing
from dataclasses import replace

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import ConfigError, RebuildError, listed
from tfrebuild.core.expressions.python.side_files import file_digest
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.formats.raw.text import head_of
from tfrebuild.core.formats.registry import format_by_suffix, recognise
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.formats.streams import compression_of, open_stream
from tfrebuild.core.inputs.discover import discover
from tfrebuild.core.text import without_mark
from tfrebuild.storage.local import Storage

_JSON_START = rb'\s*(\{\s*"|\[\s*[\[{])'


def table_files(path: str, storage: Storage) -> Dataset:
    """All have one format."""
    try:
        dataset = _found(path, storage)
        dataset.files = [_by_content(file, storage) for file in dataset.files]
    except (RebuildError, OSError) as error:
        raise ConfigError(f"cannot read the table {path}: {str(error).removeprefix(f'{path}: ')}") from None
    if dataset.missing_shards:
        raise ConfigError(f"{path}: {dataset.missing_shards[0]}.\nRestore them, or choose the files with a glob.")
    formats = dataset.by_format()
    if len(formats) > 1:
        raise ConfigError(f"{path} has files of several formats: {listed(formats)}.\nChoose some with a glob.")
    return dataset


def _found(path: str, storage: Storage) -> Dataset:
    """A list of keys may be called anything, so what no format knows is taken for CSV."""
    file = None if format_by_suffix(path) else storage.stat(path)
    if file and not (file.size and recognise(storage.read(path, HEAD_BYTES)).reads):
        return Dataset([InputFile(path, file.size, file.modified, "csv", version=file.version)])
    section = Input.model_construct(files=[path], splits="merge", format="csv" if path.endswith(".txt") else None)
    return discover(section, storage)


def _by_content(file: InputFile, storage: Storage) -> InputFile:
    if file.format not in ("csv", "jsonl"):
        return file
    file = replace(file, compression=compression_of(storage.read(file.path, 4) if file.size else b""))
    return replace(file, format="jsonl") if re.match(_JSON_START, without_mark(head_of(storage, file))) else file


def whole_text(file: InputFile, storage: Storage) -> bytes:
    pieces = []
    with closing(open_stream(storage, file)) as stream:
        while count := stream.fill(piece := bytearray(1 << 20)):
            pieces.append(piece[:count])
        if stream.fault:
            raise ConfigError(f"{file.path}: {stream.fault}.\nRestore the file.")
    return without_mark(b"".join(pieces))


def table_digest(path: str, storage: Storage) -> str:
    """One file is known by its content, and a dataset by its files' stamps, as an input is."""
    if storage.stat(path):
        return file_digest(path, storage)
    stamps = [(file.path, file.stamp) for file in table_files(path, storage).files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
