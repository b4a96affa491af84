"""The sizes of a dataset's images, from the headers of some at a few places."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.media.image_files import Size, stored_size
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.report.cards import images_in
from tfrebuild.core.inspection.report.sampled import spread_batches
from tfrebuild.core.inspection.report.samples import Sample
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import meanings
from tfrebuild.native import _native

_RECORDS = 2000
_BYTES = 32 << 20
_MOST_FEATURES = 6
_COMMONEST = 5


@dataclass(frozen=True)
class Resolutions:
    name: str
    images: int
    commonest: list[tuple[Size, int]]
    distinct: int
    widths: tuple[int, int]  # the least and the greatest
    heights: tuple[int, int]


def resolutions(source: Source, samples: list[Sample], request: ProfileRequest | None = None) -> list[Resolutions]:
    """Of the features that hold images in the `samples`."""
    names = list(dict.fromkeys(name for sample in samples for name in images_in(sample)))[:_MOST_FEATURES]
    sizes = {name: Counter[Size]() for name in names}
    with suppress(DataError):  # the scan has reported it
        for number, batch in spread_batches(source, _RECORDS, _BYTES) if names else ():
            starts = batch.starts[request.passing(batch, source.dataset.files[number])] if request else batch.starts
            for name in names:
                for decoded in _native.Scanner(meanings(name)).scan(batch.data, starts)[0]:
                    if (column := Column(*decoded)).kind == "bytes":
                        sizes[name].update(map(stored_size, column.flat("bytes")[:_RECORDS].to_pylist()))
    for counts in sizes.values():
        del counts[0, 0]
    return [_summary(name, counts) for name, counts in sizes.items() if counts]


def _summary(name: str, counts: Counter[Size]) -> Resolutions:
    widths, heights = zip(*counts, strict=True)
    commonest = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:_COMMONEST]
    return Resolutions(
        name, counts.total(), commonest, len(counts), (min(widths), max(widths)), (min(heights), max(heights))
    )
