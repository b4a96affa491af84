"""This machine's cores, for steps to run on: threads, or processes for user functions that hold the GIL."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import RESULT, Address, Failure, Message, Step
from tfrebuild.core.workspace import Workspace

_GRACE_SECONDS = 0.7
_in_process: tuple[Job, Workspace] | None = None


def _start_process(job: bytes, spill: str) -> None:
    global _in_process
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _in_process = pickle.loads(job), Workspace(spill)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _run_in_process(step: Step, number: int, inbox: list[Any]) -> tuple[list[Message], Counter[str]]:
    assert _in_process is not None
    job, work = _in_process
    work.counters = Counter()
    messages = list(step.run(job, work, number, inbox))
    work.wait_for_flushes()  # the commit may run in another process
    return messages, work.counters


class Pool:
    """Runs one step's work at a time. What goes wrong is kept here, so that Beam never wraps or prints it."""

    def __init__(self, job: Job, work: Workspace, workers: int, processes: bool = False) -> None:
        self.job, self.work = job, work
        self.result: Any = None
        self.error: BaseException | None = None
        self._futures: list[Future[Any]] = []
        self._early: dict[Address, Future[Any]] = {}
        self._executor: Executor
        if processes:
            import cloudpickle

            context = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(
                workers, context, _start_process, (cloudpickle.dumps(job), str(work.spill))
            )
        else:
            self._executor = ThreadPoolExecutor(workers)

    def start_early(self, step: Step, numbers: Iterable[int]) -> None:
        """Begins work that needs no messages, while the runner is still starting. `run` collects it."""
        with suppress(BrokenExecutor):  # `run` meets it again, and reports it
            self._early = {(step.name, number): self._submit(step, number, []) for number in numbers}
        self._futures = list(self._early.values())

    def run(self, step: Step, bundle: Iterable[tuple[Address, Iterable[Any]]]) -> Iterator[Message]:
        try:
            self._futures = [
                self._early.pop(address) if address in self._early else self._submit(step, address[1], list(inbox))
                for address, inbox in sorted(bundle, key=lambda mail: mail[0])
            ]
            for future in self._futures:
                if future.cancelled():
                    continue
                messages, counters = future.result()
                for name, amount in counters.items():
                    self.work.count(name, amount)
                for address, content in messages:
                    if address == RESULT:
                        self.result = content
                    else:
                        yield address, content
                    if isinstance(content, Failure):  # later work can only fail later, so it is not needed
                        for other in self._futures:
                            other.cancel()
        except BrokenExecutor:
            self._fail(RebuildError("a worker process died.\nIf memory ran out, use fewer --workers."))
        except Exception as error:
            self._fail(error)

    def _submit(self, step: Step, number: int, inbox: list[Any]) -> Future[Any]:
        if isinstance(self._executor, ProcessPoolExecutor):
            return self._executor.submit(_run_in_process, step, number, inbox)
        return self._executor.submit(lambda: (list(step.run(self.job, self.work, number, inbox)), {}))

    def _fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.work.stopped = True

    def close(self) -> None:
        """Stops at the next batch. It does not wait long for a user function that is stuck."""
        self.work.stopped = True
        processes = list((getattr(self._executor, "_processes", None) or {}).values())
        self._executor.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.kill()
        wait([future for future in self._futures if not future.cancelled()], _GRACE_SECONDS)
        self.work.cache.clear()
