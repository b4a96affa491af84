"""`input.kind: elwc`: each ExampleListWithContext is read as a SequenceExample, with a step for each example."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfrebuild.core.formats.batch import Batch, Damage, Reader, not_an_example
from tfrebuild.core.formats.files import InputFile
from tfrebuild.native import _native, arrays


def are_ranking_lists(batch: Batch) -> bool:
    return bool(_native.open_ranking_lists(batch.data, batch.starts)[1].all())


class RankingListReader:
    def __init__(self, stored: Reader, file: InputFile) -> None:
        self._stored = stored
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stored, name)

    def __iter__(self) -> Iterator[Batch | Damage]:
        for item in self._stored:
            if isinstance(item, Damage):
                yield item
                continue
            frames, fits = _native.open_ranking_lists(item.data, item.starts)
            opened = replace(Batch.of_frames(*frames), offsets=item.offsets)
            for is_list, at in arrays.runs(fits):
                if is_list:
                    yield replace(opened.select(at), first_record=item.first_record + at.start).compacted()
                for row in () if is_list else range(at.start, at.stop):
                    damage = not_an_example(item.place(self._file, row), int(item.sizes[row]))
                    yield replace(damage, cause="`input.kind` is elwc, but this is no ExampleListWithContext")
