"""Where a step's work happens: wherever the runner calls it, or on a pool of this machine's cores."""

import base64
import functools
import json
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from tfrebuild.core.errors import ConfigError, DataError, RebuildError
from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import RESULT, Address, Message, Step
from tfrebuild.core.workspace import Workspace
from tfrebuild.storage.local import Storage

NAMESPACE = "tfrebuild"
Mail: TypeAlias = tuple[Address, Iterable[Any]]

# The pools of the jobs running in this process. A DoFn is pickled, so it carries only the key.
POOLS: dict[str, Callable[[Step, list[Mail]], Iterable[Message]]] = {}


@dataclass(frozen=True)
class StoredJob:
    """A job in a file, because its table and its list of inputs would not fit in a Dataflow graph."""

    storage: Storage
    path: str

    @property
    def result_path(self) -> str:
        return f"{self.path}.result"

    def load(self) -> Job:
        return _load(self)

    def __hash__(self) -> int:
        return hash(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredJob) and other.path == self.path


@functools.lru_cache(maxsize=2)
def _load(stored: StoredJob) -> Job:
    job: Job = pickle.loads(stored.storage.read(stored.path))
    return job


class OnWorker(beam.DoFn):
    """Bulk data stays inside the messages, and so goes through the runner's own GroupByKey."""

    def __init__(self, job: Job | StoredJob, step: Step) -> None:
        self._job, self._step = job, step

    def process(self, mail: Mail) -> Iterator[Message]:
        address, inbox = mail
        if address[0] != self._step.name:
            yield from ((address, message) for message in inbox)
            return
        stored = self._job if isinstance(self._job, StoredJob) else None
        job, work = self._job.load() if isinstance(self._job, StoredJob) else self._job, Workspace()
        try:
            for message in self._step.run(job, work, address[1], inbox):
                if stored and message[0] == RESULT:
                    stored.storage.write(stored.result_path, pickle.dumps(message[1]))
                else:
                    yield message
        except RebuildError as error:
            if not stored:
                raise
            packed = base64.b64encode(json.dumps([type(error).__name__, str(error)]).encode()).decode()
            raise RuntimeError(f"{error}\n[tfrebuild-error {packed}]") from None
        for name, amount in work.counters.items():
            Metrics.counter(NAMESPACE, name).inc(amount)


def carried_error(text: str) -> RebuildError | None:
    """Recovers our error from whatever a runner has wrapped around it."""
    if not (found := re.search(r"\[tfrebuild-error ([A-Za-z0-9+/=]+)\]", text)):
        return None
    kind, message = json.loads(base64.b64decode(found[1]))
    return {"ConfigError": ConfigError, "RebuildError": RebuildError}.get(kind, DataError)(message)


class OnPool(beam.DoFn):
    """Hands a whole bundle to a pool.

    Beam's own local workers would listen on every interface, and share work unevenly.
    """

    def __init__(self, pool: str, step: Step) -> None:
        self._pool, self._step = pool, step

    def start_bundle(self) -> None:
        self._bundle: list[Mail] = []

    def process(self, mail: Mail) -> Iterator[Message]:
        address, inbox = mail
        if address[0] == self._step.name:
            self._bundle.append((address, list(inbox)))
        else:
            yield from ((address, message) for message in inbox)

    def finish_bundle(self) -> Iterator[Any]:
        if self._bundle and self._pool in POOLS:
            yield from map(GlobalWindows.windowed_value, POOLS[self._pool](self._step, self._bundle))
