"""The element type of the public transforms."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.serialized import kept_batches
from tfrebuild.core.records.resolve import Resolved


@dataclass(frozen=True, repr=False)
class Records(Element):
    """Records of one split. It has a length, and iterating gives each record's bytes, from its file if it has one."""

    _ledger: Ledger
    _finishing: Resolved  # the edits that a writer would still make

    @property
    def split(self) -> str:
        return self._ledger.splits[0]

    def __len__(self) -> int:
        return int(self._ledger.copies_of(self._ledger.rows_in()).sum())

    def __iter__(self) -> Iterator[bytes]:
        for _, batch in kept_batches(self._ledger, self._finishing):
            yield from batch.payloads()

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {self.split}>"
