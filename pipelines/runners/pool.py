"""This machine's cores, for one run's tasks: threads, or processes for user functions that hold the GIL."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from typing import Any, TypeAlias

from tfrebuild.core.errors import RebuildError, from_system
from tfrebuild.core.inputs.source import Unit
from tfrebuild.core.scan.blob import Spill
from tfrebuild.core.scan.progress import Progress
from tfrebuild.core.scan.tasks import Task, run_task

_GRACE_SECONDS = 0.7
_PROGRESS_SECONDS = 0.1
_Done: TypeAlias = tuple[list[Any], Counter[str]]
_in_this_process: tuple[list[Task], Spill | None]  # only in a worker process


def _start_process(pickled: bytes) -> None:
    global _in_this_process
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _in_this_process = pickle.loads(pickled)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _run_in_process(task: int, element: Any, sides: Sequence[Any]) -> _Done:
    (tasks, spill), progress = _in_this_process, Progress()
    return list(run_task(tasks[task], element, sides, progress, spill)), progress.counters


class Pool:
    """What goes wrong unexpectedly is kept here, so that Beam never wraps or prints it."""

    def __init__(self, workers: int, spill: Spill | None = None, processes: bool = False) -> None:
        self.spill, self.progress = spill, Progress()
        self.result: Any = None
        self._workers, self._in_processes = workers, processes
        self._tasks: list[Task] = []
        self._error: BaseException | None = None
        self._threads = ThreadPoolExecutor(workers)
        self._processes: ProcessPoolExecutor | None = None
        self._running: set[Future[_Done]] = set()
        self._early: dict[tuple[Task, int], Future[_Done]] = {}

    def add(self, task: Task) -> int:
        self._tasks.append(task)
        return len(self._tasks) - 1

    def start_early(self, task: Task, units: Iterable[Unit]) -> None:
        """Begins work while Beam is still loading. `submit` finds it again."""
        self._early = {(task, unit.number): self._on_thread(task, unit, ()) for unit in units}

    def submit(self, task: int, element: Any, sides: Sequence[Any] = ()) -> Future[_Done]:
        if isinstance(element, Unit) and (early := self._early.pop((self._tasks[task], element.number), None)):
            return early
        try:
            if self._in_processes and not self.progress.stopped:
                return self._process_pool().submit(_run_in_process, task, element, sides)
            return self._on_thread(self._tasks[task], element, sides)
        except Exception as error:  # the pool is broken, or closed
            failed: Future[_Done] = Future()
            failed.set_exception(error)
            return failed

    def outputs(self, futures: Iterable[Future[_Done]]) -> Iterator[Any]:
        try:
            for future in futures:
                outputs, counters = future.result()
                for name, amount in counters.items():
                    self.progress.count(name, amount)
                yield from outputs
        except BrokenExecutor:
            self._fail(RebuildError("a worker process died.\nIf memory ran out, use fewer --workers."))
        except (OSError, MemoryError) as error:
            self._fail(from_system(error))
        except Exception as error:
            self._fail(error)

    def map(self, task: Task, elements: Iterable[Any]) -> list[Any]:
        number = self.add(task)
        return list(self.outputs([self.submit(number, element) for element in elements]))

    def attend(self, work: Callable[[], object], on_progress: Callable[[Mapping[str, int]], None]) -> None:
        """Runs `work` on a thread, so that this one is free to show progress and to take Ctrl-C. Closes the pool."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._fail(error)

        thread = threading.Thread(target=guarded, daemon=True)
        try:
            thread.start()
            while thread.is_alive():
                thread.join(_PROGRESS_SECONDS)
                on_progress(self.progress.counters.copy())
        finally:
            self._close()
        if self._error:
            raise self._error

    def _on_thread(self, task: Task, element: Any, sides: Sequence[Any]) -> Future[_Done]:
        future = self._threads.submit(
            lambda: (list(run_task(task, element, sides, self.progress, self.spill)), Counter[str]())
        )
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def _process_pool(self) -> ProcessPoolExecutor:
        if self._processes is None:
            import cloudpickle

            settings = (cloudpickle.dumps((self._tasks, self.spill)),)
            context = multiprocessing.get_context("spawn")
            self._processes = ProcessPoolExecutor(self._workers, context, _start_process, settings)
        return self._processes

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.progress.stopped = True

    def _close(self) -> None:
        """Stops at the next batch. It does not wait long for a user function that is stuck."""
        self.progress.stopped = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._processes:
            processes = list((getattr(self._processes, "_processes", None) or {}).values())
            self._processes.shutdown(wait=False, cancel_futures=True)
            for process in processes:
                process.kill()
        wait(self._running.copy(), _GRACE_SECONDS)
        self._tasks = [lambda *_: ()] * len(self._tasks)  # lets go of mapped inputs and tables
