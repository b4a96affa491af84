"""What the values of a pipeline's PCollections have in common, and the one that stands for an expected error."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, TypeAlias, TypeVar

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.errors import RebuildError

_T = TypeVar("_T")


class Element:
    """A frozen dataclass of small fields. Its bulk is in blobs: as fields, or in a dict or a tuple."""


def blobs_in(value: Any) -> Iterator[Blob]:
    if isinstance(value, Blob):
        yield value
    elif isinstance(value, Element | dict | tuple):
        parts = vars(value) if isinstance(value, Element) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from blobs_in(part)


def of_type(kind: type[_T], elements: Iterable[object]) -> list[_T]:
    return [element for element in elements if isinstance(element, kind)]


class Stage(IntEnum):
    """In the pipeline's order."""

    SCAN = auto()
    STEPS = auto()
    PLAN = auto()
    ROUTE = auto()
    WRITE = auto()
    COMMIT = auto()


Rank: TypeAlias = tuple[float, ...]  # a Stage, among the steps a step's place, and then a unit's or a shard's number


@dataclass(frozen=True)
class Failure(Element):
    """It travels in a ledger, or in place of any other element. The earliest is reported, whichever came first."""

    error: RebuildError
    rank: Rank

    def __post_init__(self) -> None:
        # Where tblib is active, as it is with Dask, these would be pickled too, and not every exception can be.
        self.error.__cause__ = self.error.__context__ = self.error.__traceback__ = None


def earliest(failures: Iterable[Failure | None]) -> Failure | None:
    return min(filter(None, failures), key=lambda failure: failure.rank, default=None)
