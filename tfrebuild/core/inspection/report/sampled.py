"""What a rebuild wrote, for its report: small splits whole, and a sample of each large one."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tfrebuild.core.config.input import Input
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.unit_scanner import ScanSettings, UnitScanner
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.formats.registry import format_named, recognise
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.inputs.manifest import Manifest, SplitEntry, shards_of
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.storage.local import Storage

_WHOLE_RECORDS, _WHOLE_FILES = 50_000, 32  # a split within these and its share of _BYTES is read whole
_RECORDS = 8_000  # of any other
_BYTES = 48 << 20
_PLACES = 8


def staged_source(storage: Storage, manifest: Manifest, file_format: str, paths: list[str]) -> Source:
    """`paths` has where each of the manifest's shards is now."""
    compression = recognise(storage.read(paths[0], HEAD_BYTES)).compression
    files = [
        InputFile(path, shard["bytes"], 0, file_format, compression, split=split)
        for (split, shard), path in zip(shards_of(manifest), paths, strict=False)  # then come the rejects
    ]
    most = _BYTES // min(len(split["shards"]) for split in manifest["splits"].values() if split["shards"])
    conversion = Conversion(lossy=True, sample_bytes=most)
    section = Input.model_construct()
    files, conversion = format_named(file_format).settle(storage, files, conversion, section)
    return Source(storage, Dataset(files), conversion)


def sample_splits(source: Source, manifest: Manifest, request: ProfileRequest) -> ScanStats:
    """The same shards always give the same sample."""
    scanner = UnitScanner(ScanSettings(source.read_options, values=True, request=request), Progress(), 0)
    for split in request.charted_splits:
        files = [number for number, file in enumerate(source.dataset.files) if file.split == split]
        most_bytes = _BYTES // max(2, len(request.charted_splits))
        for file, batch in _sample(source, files, manifest["splits"][split], most_bytes):
            scanner.add(file, source.dataset.files[file], batch)
    scanner.end_file(0)  # once, since a profile of many features is slow to take
    return scanner.scan_stats()


def _sample(source: Source, files: list[int], split: SplitEntry, most_bytes: int) -> Iterator[tuple[int, Batch]]:
    whole = [Range(file) for file in files]
    if split["records"] <= _WHOLE_RECORDS and split["record_bytes"] <= most_bytes and len(files) <= _WHOLE_FILES:
        yield from _first(source, whole, split["records"], math.inf)
    elif split["shuffled"]:
        yield from _first(source, whole[:_WHOLE_FILES], _RECORDS, most_bytes)
    else:  # the order may be that of the classes, or of time
        record_bytes = max(1, split["record_bytes"] // split["records"])
        places = _places(source, files, max(1, min(_PLACES, most_bytes // record_bytes)))
        for place in places:
            yield from _first(source, [place], _RECORDS // len(places), most_bytes / len(places))


def spread_batches(source: Source, records: int, size: int) -> Iterator[tuple[int, Batch]]:
    """About so many records or bytes, from a few places in all the files. Each batch follows its file's number."""
    places = _places(source, list(range(len(source.dataset.files))), _PLACES)
    for place in places:
        yield from _first(source, [place], records // len(places), size / len(places))


def _places(source: Source, files: list[int], count: int) -> list[Range]:
    spans = [Range(file) for file in files]
    if len(files) < count:
        spans = []
        for number in files:
            file = source.dataset.files[number]
            spans += format_named(file.format).cut(file, number, count) or [Range(number)]
    return [spans[at] for at in sorted({part * len(spans) // count for part in range(count)})]


def _first(source: Source, spans: list[Range], records: int, size: float) -> Iterator[tuple[int, Batch]]:
    for span in spans:
        expected = [DataError] if span.guess else []  # what looked like a frame lay inside a record
        with suppress(*expected):
            for batch in source.batches(span):
                batch = batch.select(slice(min(records, int(np.searchsorted(np.cumsum(batch.sizes), size)) + 1)))
                yield span.file, batch
                records = records - len(batch)
                size = size - int(batch.sizes.sum())
                if records <= 0 or size <= 0:
                    return
