"""The errors that users are meant to see: a place, a cause and a remedy."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from tfrebuild.core import limits
from tfrebuild.exceptions import ConfigError as ConfigError
from tfrebuild.exceptions import DataError as DataError
from tfrebuild.exceptions import Place as Place
from tfrebuild.exceptions import RebuildError as RebuildError


class DamageError(DataError):
    """A file does not read."""


class RowError(Exception):
    """A fault in one row of a batch. Whoever holds the batch knows the place, and raises a DataError."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = int(row)
        self.message = message

    def renumber(self, rows: Any) -> None:
        self.row = int(rows[self.row]) if len(rows) else 0

    def located(self, place: Callable[[int], Place]) -> DataError:
        return DataError(self.message, place(self.row))


@contextmanager
def rows_of(rows: Any) -> Iterator[None]:
    """For work on a batch that was made of these rows of another: its faults name the other's rows."""
    try:
        yield
    except RowError as error:
        error.renumber(rows)
        raise


def from_system(error: OSError | MemoryError) -> RebuildError:
    if isinstance(error, MemoryError):
        return RebuildError("out of memory.\nUse fewer --workers, or a machine with more memory.")
    where = f"{error.filename}: " if error.filename else ""
    return RebuildError(f"{where}{error.strerror or error}.\nFix that and run again; the inputs are untouched.")


def counted(count: int, noun: str) -> str:
    """`1 key`, or `2,000 keys`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[Any], most: int = 50, show: Callable[[Any], str] = str) -> str:
    """`a, b, c and 4 more`."""
    shown = list(items)
    return ", ".join(map(show, shown[:most])) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def nearest(word: str, known: Iterable[str], what: str = "names") -> str:
    """A sentence that suggests what `word` may have meant."""
    candidates = list(islice(known, 20_000))
    close = [name for name in candidates if name.lower() == word.lower() or name.endswith(f"/{word}")][:3]
    close = close or difflib.get_close_matches(word, candidates, n=3)
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Known {what}: {listed(map(repr, candidates), 200)}." if candidates else f"There are no {what}."


def too_many_splits() -> DataError:
    return DataError(
        f"split.by passes the limit of {limits.SPLITS:,} splits.\nTo keep ids together, use `split.group`."
    )


def require_known_splits(where: str, named: Iterable[str], splits: Sequence[str] | None) -> None:
    """`splits` is None while the data can still add some."""
    for name in named if splits is not None else ():
        if name not in (splits or ()):
            raise ConfigError(f"{where}: there is no split {name!r}. {nearest(name, splits or (), 'splits')}")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
