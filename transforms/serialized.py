"""Between `Records` and each record's bytes, for a step of your own."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tfrebuild.transforms.apply import flat_map
from tfrebuild.transforms.boundary import Accepted, require_split_name, to_ledgers, to_records
from tfrebuild.transforms.context import context_of
from tfrebuild.transforms.records import Records


def _with_split(records: Records) -> Iterator[tuple[str, bytes]]:
    split = records.split
    return ((split, payload) for payload in records)


@beam.typehints.with_input_types(Records)
class ToSerialized(beam.PTransform):
    """Each record's bytes, or `with_split` a pair of its split and its bytes, which the other transforms take too."""

    def __init__(self, *, with_split: bool = False) -> None:
        super().__init__()
        self._with_split = with_split

    def expand(self, pcoll: Any) -> Any:
        if self._with_split:
            return flat_map(pcoll, "Pairs", _with_split, tuple[str, bytes])
        return flat_map(pcoll, "Bytes", Records.__iter__, bytes)


@beam.typehints.with_input_types(Accepted)
class FromSerialized(beam.PTransform):
    """Batches serialized records. The other transforms do this themselves; use it to name the split of plain bytes."""

    def __init__(self, split: str | None = None) -> None:
        super().__init__()
        if split is not None:
            require_split_name(split)
        self._split = split

    def expand(self, pcoll: Any) -> Any:
        ledgers = to_ledgers(pcoll, split=self._split)
        return to_records(ledgers, context_of(ledgers))
