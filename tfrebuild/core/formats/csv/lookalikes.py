"""Columns that read as floats, though their spelling suggests versions, codes or lists of labels."""

import re
from collections.abc import Sequence

from tfrebuild.core.formats.raw.cells import Cells, Example, Trait

_FRACTION = re.compile(r"[0-9]+[.,][0-9]+")
_ONE_OR_TWO_LABELS = re.compile(r"(0|[1-9][0-9]*)(?:,(?!\1$)(0|[1-9][0-9]*))?")


def needless_zero(cells: Cells) -> Example | None:
    """A number that ends in one, if others have fewer places."""
    if cells.count(Trait.ONE_PLACE):
        return cells.first(Trait.ENDS_IN_ZERO)
    return cells.first(Trait.ENDS_IN_ZERO, Trait.TWO_PLACES) if cells.count(Trait.TWO_PLACES) else None


def like_versions(texts: Sequence[str]) -> list[str] | None:
    """Two spellings of one number, such as `1.1` and `1.10`, or a count that goes from `3.9` to `3.10`."""
    spellings: dict[str, str] = {}
    for text in filter(_FRACTION.fullmatch, texts):
        if (other := spellings.setdefault(text.rstrip("0"), text)) != text:
            return [other, text]
    # Whoever writes a number as 3.10 would write 3.90 too.
    written = set(spellings.values())
    for text in sorted(text for text in written if text.endswith(".10")):
        if shorter := sorted(written.intersection(f"{text[:-2]}{digit}" for digit in range(10))):
            return [shorter[-1], text]
    return None


def like_lists(texts: Sequence[str], is_odd_as_numbers: bool) -> bool:
    """Whether cells such as `8,20` may be two labels each. A single `-1,5`, `0,05` or `3,3` shows that they are not."""
    matches = [_ONE_OR_TWO_LABELS.fullmatch(text) for text in texts if text[-1:].isdigit()]
    pairs = [match.groups() for match in matches if match]
    if not pairs or len(pairs) < len(matches):
        return False
    highest = max(int(first) for first, _ in pairs)
    has_single_labels = any(second is None for _, second in pairs)
    return is_odd_as_numbers or (has_single_labels and all(int(second or 0) <= highest for _, second in pairs))
