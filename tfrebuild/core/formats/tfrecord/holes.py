"""Judges the frames that lie between two wiped spans of a file, by the sizes of the file's undoubted records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrebuild.core import limits
from tfrebuild.core.formats.batch import FRAME_OVERHEAD, Batch, Damage

SAMPLE_BYTES = 8 << 20  # from each end of the file
# A run of frames could be the inside of one record, unless it is this many times longer than any that was seen.
_MARGIN = 4


@dataclass
class RecordSizes:
    records: int = 0
    total: int = 0
    largest: int = 0

    def add_run(self, items: Iterable[Batch | Damage]) -> None:
        for item in items:
            if isinstance(item, Batch):
                self.records += len(item)
                self.total += int(item.sizes.sum())
                self.largest = max(self.largest, int(item.sizes.max()))

    def records_in(self, size: int) -> int | None:
        return round(size * self.records / self.total) if self.records else None

    def first_real(self, runs: Sequence[tuple[int, int, int]], trusted_start: int) -> int | None:
        """Which of these runs (start, end, frames) is the first that no record could hold."""
        longest_nested = _MARGIN * self.largest if self.records else limits.RECORD_BYTES
        following = [*(start for start, _, _ in runs[1:]), trusted_start]
        for number, ((start, end, _), after) in enumerate(zip(runs, following, strict=False)):
            # No record fits in so small a gap, but the end of an enclosing one does.
            enclosed = 4 <= after - end < FRAME_OVERHEAD
            if end - start > longest_nested and not enclosed:
                return number
        return None


def is_wiped(header: bytes) -> bool:
    """Whether more than a stray byte hit this frame's header, and so very likely its payload too."""
    return not any(header) or sum(map(bool, header[4:8])) >= 2
