"""Runs steps on this machine, on the engine behind DirectRunner, with no socket and no download."""

import itertools
import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from tfrebuild.core.config.model import Function
from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import Address, Message, Step
from tfrebuild.core.steps.surveying import FINDINGS
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native
from tfrebuild.pipelines.importing import quietly, without_optional_modules, yielding_often
from tfrebuild.pipelines.pools import Pool
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage

_PROGRESS_SECONDS = 0.1


def run_direct(job: Job, steps: list[Step], runtime: Runtime, spill: str) -> Any:
    os.makedirs(spill, exist_ok=True)
    processes = runtime.given.get("direct_running_mode") == "multi_processing"
    pool = Pool(job, Workspace(spill), runtime.local_workers, processes)
    if runtime.owns_process:
        _native.keep_freed_memory()
    calls_user = any(isinstance(rule, Function) for _, rule in job.config.rules())
    lean = runtime.owns_process and type(job.source.storage) is Storage and not calls_user

    def run() -> None:
        with quietly(), yielding_often(), without_optional_modules() if lean else nullcontext():
            if not calls_user:  # a function may import what Beam is importing, or see its warnings silenced
                pool.start_early(steps[0], range(len(job.units)))
            from tfrebuild.transforms import sites

            key = uuid.uuid4().hex
            pipeline = _pipeline(len(job.units), steps, partial(sites.OnPool, key))
        sites.POOLS[key] = _Cloakroom(pool).run
        try:
            pipeline.run()
        finally:
            del sites.POOLS[key]

    return attend(pool, run, runtime)


def _pipeline(units: int, steps: list[Step], do_fn: Callable[[Step], Any]) -> Any:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from tfrebuild.transforms import graph

    # The name DirectRunner would first try Prism, which downloads a binary.
    options = PipelineOptions([], direct_running_mode="in_memory", pipeline_type_check=False)
    pipeline = beam.Pipeline(FnApiRunner(), options)
    graph.run_steps(graph.start(pipeline, units), steps, do_fn, bypass=False)
    return pipeline


class _Cloakroom:
    """Keeps messages here and gives Beam a ticket for each address, since it would pickle them at every step."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._kept: dict[int, list[Any]] = {}
        self._tickets = itertools.count()

    def run(self, step: Step, bundle: list[tuple[Address, Iterable[Any]]]) -> Iterator[Message]:
        outgoing: dict[Address, list[Any]] = defaultdict(list)
        for address, content in self._pool.run(step, [(address, self._redeemed(inbox)) for address, inbox in bundle]):
            if address[0] == FINDINGS:  # Beam itself merges these
                yield address, content
            else:
                outgoing[address].append(content)
        for address, contents in outgoing.items():
            ticket = next(self._tickets)
            self._kept[ticket] = contents
            yield address, ticket

    def _redeemed(self, inbox: Iterable[Any]) -> list[Any]:
        return [message for item in inbox for message in (self._kept.pop(item) if isinstance(item, int) else [item])]


def attend(pool: Pool, task: Callable[[], object], runtime: Runtime) -> Any:
    """Runs `task` on a thread, so that this one is free to show progress and to take Ctrl-C."""

    def guarded() -> None:
        try:
            task()
        except BaseException as error:
            pool.error = pool.error or error

    thread = threading.Thread(target=guarded, daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(_PROGRESS_SECONDS)
            runtime.on_progress({"bytes_to_survey": pool.job.source.dataset.size, **pool.work.counters.copy()})
    finally:
        pool.close()
    if pool.error:
        raise pool.error
    return pool.result
