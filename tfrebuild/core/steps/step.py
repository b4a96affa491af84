"""The shape of every step: take the messages sent to one address, and send new ones.

That needs only GroupByKey and ParDo, which every runner gets right, and no side inputs, tagged
outputs or metrics. Expected failures travel as messages too.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from tfrebuild.core.errors import RebuildError, from_system
from tfrebuild.core.job import Job
from tfrebuild.core.workspace import Cancelled, Workspace

Address: TypeAlias = tuple[str, int]  # a step's name, and a number that the step gives meaning to
Message: TypeAlias = tuple[Address, Any]
Handler: TypeAlias = Callable[[Job, Workspace, int, Iterable[Any]], Iterable[Message]]
_T = TypeVar("_T")

PLAN: Address = ("plan", 0)
FINISH: Address = ("finish", 0)
RESULT: Address = ("result", 0)  # what the last step says, to whoever started the job


@dataclass(frozen=True)
class Failure:
    error: RebuildError
    rank: tuple[int, int]  # the earliest failure is reported, whichever worker finished first


@dataclass(frozen=True)
class Step:
    name: str
    handler: Handler
    failures_to: Address | None = PLAN  # None: raise them
    order: int = 0

    def run(self, job: Job, work: Workspace, number: int, inbox: Iterable[Any]) -> Iterator[Message]:
        try:
            try:
                work.check()
                yield from self.handler(job, work, number, inbox)
            except (OSError, MemoryError) as error:
                if work.spill is None:
                    raise  # a distributed runner tries again, perhaps on another machine
                raise from_system(error) from None
        except Cancelled:
            return
        except RebuildError as error:
            if self.failures_to is None:
                raise
            yield self.failures_to, Failure(error, (self.order, number))


def of_type(kind: type[_T], inbox: Iterable[Any]) -> list[_T]:
    return [message for message in inbox if isinstance(message, kind)]


def first_failure(inbox: Iterable[Any]) -> Failure | None:
    return min(of_type(Failure, inbox), key=lambda failure: failure.rank, default=None)


def raise_first_failure(inbox: Iterable[Any]) -> None:
    if failure := first_failure(inbox):
        raise failure.error


def numbered(steps: list[Step]) -> list[Step]:
    return [replace(step, order=order) for order, step in enumerate(steps)]
