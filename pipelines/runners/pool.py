"""This machine's cores, for one run's tasks: threads, or processes for user functions that hold the GIL."""

import gc
import os
import pickle
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeAlias

import pyarrow as pa

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.progress import Alarm, Progress
from tfrebuild.core.engine.execution.spill import Spill
from tfrebuild.core.engine.execution.tasks import Task, run_task
from tfrebuild.core.errors import RebuildError, from_system
from tfrebuild.core.inputs.source import Unit
from tfrebuild.storage.local import Storage

_GRACE_SECONDS = 0.7
_PROGRESS_SECONDS = 0.1
_Done: TypeAlias = tuple[list[Any], Counter[str]]
# Processes pay once the threads of a user's function have waited as long as one takes to start, and this share of
# their time. A shorter wait may be for an import in the function's first call.
_WAITED_SECONDS = 1.0
_WAITED_SHARE = 0.4
_in_this_process: dict[int, Task] = {}  # only in a worker process


def _start_process(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)  # a batch of records is many objects, and no garbage

    def follow_parent() -> None:
        # A dead parent's children get another at once, while its own id lasts until someone has waited for it.
        while os.getppid() == parent:
            time.sleep(_PROGRESS_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _run_in_process(task: Blob, number: int, element: Any, sides: Sequence[Any], spill: Spill | None) -> _Done:
    if number not in _in_this_process:
        _in_this_process[number] = task.get()
    progress = Progress(_alarm(spill))
    return list(run_task(_in_this_process[number], element, sides, progress, spill)), progress.counters


def _alarm(spill: Spill | None) -> Alarm | None:
    return Alarm(Storage(), f"{spill.folder}/alarm") if spill else None


def _holds_gil(task: Task) -> bool:
    return bool(getattr(getattr(task, "__self__", task), "holds_gil", False))


class Pool:
    """What goes wrong unexpectedly is kept here, so that Beam never wraps or prints it."""

    def __init__(self, workers: int, spill: Spill | None = None, processes: bool = False) -> None:
        self.spill = spill
        self.progress = Progress(_alarm(spill))
        self.result: Any = None
        self.submitted: dict[int, list[Future[_Done]]] = defaultdict(list)  # by task, until Beam takes their outputs
        self._workers = workers
        self._in_processes = processes
        self._tasks: list[Task] = []
        self._error: BaseException | None = None
        self._threads = ThreadPoolExecutor(workers)
        self._processes: Any = None
        self._holds_models = False
        self._pickled: dict[int, Blob | None] = {}
        self._seconds: dict[int, tuple[float, float]] = {}  # for which each task has run, and waited in that time
        self._lock = threading.Lock()
        self._running: set[Future[_Done]] = set()
        self._early: dict[tuple[Task, int], Future[_Done]] = {}

    def add(self, task: Task) -> int:
        self._tasks.append(task)
        return len(self._tasks) - 1

    def start_early(self, task: Task, units: Iterable[Unit]) -> None:
        """Begins work while Beam is still loading. `submit` finds it again."""
        number = self.add(task)
        self._early = {(task, unit.number): self.submit(number, unit) for unit in units}

    def submit(self, task: int, element: Any, sides: Sequence[Any] = ()) -> Future[_Done]:
        if isinstance(element, Unit) and (early := self._early.pop((self._tasks[task], element.number), None)):
            return early
        try:
            future = self._threads.submit(self._run, task, element, sides)
        except RuntimeError as error:  # the pool is closed
            future = Future()
            future.set_exception(error)
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def outputs(self, futures: Iterable[Future[_Done]]) -> Iterator[Any]:
        try:
            for future in futures:
                outputs, counters = future.result()
                for name, amount in counters.items():
                    self.progress.count(name, amount)
                yield from outputs
            self._end_processes()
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

    def _run(self, number: int, element: Any, sides: Sequence[Any]) -> _Done:
        task = self._tasks[number]
        began = time.monotonic()
        worked = time.thread_time()
        ran, waited = self._seconds.get(number, (0, 0))
        slow = self._workers > 1 and _holds_gil(task) and waited > max(_WAITED_SECONDS, _WAITED_SHARE * ran)
        # Trying threads first would load a model once more, in this process.
        if self._workers > 1 and getattr(task, "loads_model", False):
            slow = self._holds_models = True
        if (self._in_processes or slow) and not self.progress.stopped and (pickled := self._for_processes(number)):
            done: _Done = self._processes.submit(_run_in_process, pickled, number, element, sides, self.spill).result()
            return done
        outputs = list(run_task(task, element, sides, self.progress, self.spill))
        took = time.monotonic() - began
        worked = time.thread_time() - worked
        ran, waited = self._seconds.get(number, (0, 0))
        self._seconds[number] = ran + took, waited + took - worked
        return outputs, Counter()

    def _for_processes(self, number: int) -> Blob | None:
        """None if the task holds something that cannot leave this process."""
        import cloudpickle
        import loky  # unlike multiprocessing, it does not run the user's script again in each process

        with self._lock:
            if number not in self._pickled:
                try:
                    data = cloudpickle.dumps(self._tasks[number])
                except (pickle.PicklingError, TypeError):
                    self._pickled[number] = None
                    return None
                self._pickled[number] = blob = Blob("pickle", len(data), data)
                if self.spill:
                    self.spill.take(blob)
            if self._processes is None and not self.progress.stopped:
                # This process only waits from here on, so what the scan has freed goes back to the system.
                pa.default_memory_pool().release_unused()
                pa.system_memory_pool().release_unused()
                self._processes = loky.ProcessPoolExecutor(
                    self._workers, initializer=_start_process, initargs=(os.getpid(),)
                )
            return self._pickled[number] if self._processes else None

    def _end_processes(self) -> None:
        """Once their stage is done, so that the later ones have the memory."""
        with self._lock:
            are_spent = self._holds_models or not self._in_processes
            if are_spent and self._processes and all(future.done() for future in self._running.copy()):
                self._processes.shutdown(kill_workers=True)
                self._processes = None
                self._holds_models = False

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.progress.stopped = True

    def _close(self) -> None:
        """Stops at the next batch. It does not wait long for a user function that is stuck."""
        self.progress.stopped = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            if self._processes:
                self._processes.shutdown(wait=False, kill_workers=True)
        wait(self._running.copy(), _GRACE_SECONDS)
        self._tasks = [lambda *_: ()] * len(self._tasks)  # lets go of mapped inputs and tables
