"""Between `Records` and each record's bytes, for a step of your own."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.transforms.apply import Composite, flat_map
from tfrebuild.transforms.boundary import AnyRecords, require_exact_enough, require_split_name, to_ledgers, to_records
from tfrebuild.transforms.context import nearest_contexts
from tfrebuild.transforms.records import Records


def _with_split(records: Records) -> Iterator[tuple[str, bytes]]:
    split = records.split
    return ((split, payload) for payload in records)


@beam.typehints.with_input_types(Records)
class ToSerialized(Composite):
    """Each record's bytes, or `with_split` a pair of its split and its bytes, which the other transforms take too."""

    def __init__(self, label: str | None = None, *, with_split: bool = False) -> None:
        super().__init__(label)
        self._with_split = with_split

    def expand(self, pcoll: PCollection[Records]) -> PCollection[bytes | tuple[str, bytes]]:
        require_exact_enough(nearest_contexts(pcoll))
        if self._with_split:
            return flat_map(pcoll, "Pairs", _with_split, tuple[str, bytes])
        return flat_map(pcoll, "Bytes", Records.__iter__, bytes)


@beam.typehints.with_input_types(AnyRecords)
class FromSerialized(Composite):
    """Batches serialized records. The other transforms do this themselves; use it to name the split of plain bytes."""

    def __init__(self, split: str | None = None) -> None:
        super().__init__()
        if split is not None:
            require_split_name(split)
        self._split = split

    def expand(self, pcoll: PCollection[AnyRecords]) -> PCollection[Records]:
        return to_records(to_ledgers(pcoll, needs_order=False, split=self._split), step=-1)
