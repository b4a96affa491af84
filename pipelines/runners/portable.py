"""Flink, Spark and any other runner behind a job server: starting it, following the job, and saying why it failed."""

import logging
import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    JobServerOptions,
    PortableOptions,
    SparkRunnerOptions,
)
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer, FlinkRunner
from apache_beam.runners.portability.spark_runner import SparkJarJobServer

from tfrebuild.core import warnings
from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.pipelines.machine import available_memory
from tfrebuild.pipelines.runners.engine_options import TfrebuildEngineOptions
from tfrebuild.pipelines.runners.worker_package import send_package
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage, is_url

_TESTED_FLINK = "1.20"
_RETRIES = _SUBMISSIONS = 3
_POLL_SECONDS = 2
_NOTICE_SECONDS = 60
_LINES_KEPT = 15
_IDLE_WORKER_MILLISECONDS = 10_000
# Java 17 closes these. Without the last, Spark cannot report a failed task, and waits for it for ever.
_OPENED = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.util", "java.lang", "sun.security.action")]
_LOST_WORKER = re.compile(r"CANCELLED: client cancelled|UNAVAILABLE|FnApiControlClient|ExecutorLostFailure")


def _is_embedded(runtime: Runtime) -> bool:
    """Whether the engine runs inside the job server, in which case Beam runs the workers inside this process."""
    if runtime.runner == "flink":
        return runtime.given.get("flink_master", "[auto]") in ("[auto]", "[local]")
    return runtime.runner == "spark" and runtime.given.get("spark_master_url", "local").startswith("local")


def _starts_server(runtime: Runtime) -> bool:
    elsewhere = runtime.given.keys() & {"job_endpoint", "flink_submit_uber_jar", "spark_submit_uber_jar"}
    return runtime.runner in ("flink", "spark") and not elsewhere


def adapt_options(options: Any, runtime: Runtime, folder: str) -> None:
    """Refuses what cannot work, and adds what the job needs, with its package in `folder`."""
    given = runtime.given
    engine = options.view_as(TfrebuildEngineOptions)
    if runtime.runner == "portable" and not given.get("job_endpoint"):
        raise ConfigError("PortableRunner needs a job server.\nPass --job_endpoint HOST:PORT.")
    if _starts_server(runtime):
        flag = f"{runtime.runner}_job_server_jar"
        java = given.get("job_server_java_launcher", "java")
        if not shutil.which(java):
            raise ConfigError(
                f"the job server needs Java, and there is no {java!r}.\n"
                "Install Java, or name a running job server with --job_endpoint."
            )
        if flag in given and not is_url(given[flag]) and not os.path.isfile(given[flag]):
            raise ConfigError(f"--{flag}: there is no file {given[flag]}.\nName the job server's jar.")
        server = options.view_as(JobServerOptions)
        server.job_server_jvm_properties = [*server.job_server_jvm_properties, *_OPENED]
    if runtime.runner == "flink":
        # `given` lacks an option that has Beam's default, which is the latest version.
        if not any(option.partition("=")[0] == "--flink_version" for option in runtime.beam_options):
            options.view_as(FlinkRunnerOptions).flink_version = _TESTED_FLINK
        if runtime.workers and "parallelism" not in given:
            options.view_as(FlinkRunnerOptions).parallelism = runtime.workers
        # By Flink's own defaults, one lost worker fails the job, and every stage holds its memory at once.
        engine.number_of_execution_retries = given.get("number_of_execution_retries", _RETRIES)
        # Beam keeps even a dead Python process for as long as an idle one, so a retry must come after that.
        engine.execution_retry_delay = given.get("execution_retry_delay", 2 * _IDLE_WORKER_MILLISECONDS)
        engine.execution_mode_for_batch = given.get("execution_mode_for_batch", "BATCH_FORCED")
        if _starts_server(runtime) and _is_embedded(runtime) and "flink_conf_dir" not in given:
            # An embedded Flink has 128 MB for all its sorting, in which not even one block of records may fit.
            megabytes = min(2048, available_memory() >> 22)
            settings = (
                f"taskmanager.memory.managed.size: {megabytes}m\ntaskmanager.runtime.large-record-handler: true\n"
            )
            Storage().write(f"{folder}/flink/config.yaml", settings.encode())
            engine.flink_conf_dir = f"{folder}/flink"
    if runtime.runner == "spark" and "spark_master_url" not in given:
        options.view_as(SparkRunnerOptions).spark_master_url = f"local[{runtime.local_workers}]"
    if "environment_cache_millis" not in given:  # Or every stage would start Python again.
        options.view_as(PortableOptions).environment_cache_millis = _IDLE_WORKER_MILLISECONDS
    in_container = given.get("environment_type", "LOOPBACK" if _is_embedded(runtime) else "DOCKER") == "DOCKER"
    if in_container and not given.keys() & {"sdk_container_image", "environment_config", "environment_options"}:
        send_package(options, runtime, folder)


@contextmanager
def _hushed() -> Iterator[deque[str]]:
    """Keeps Beam's account of its servers off the terminal. Gives the job server's last lines, to explain a failure."""
    lines = deque[str](maxlen=_LINES_KEPT)
    root = logging.getLogger()
    hook = threading.excepthook
    is_wanted = root.isEnabledFor(logging.INFO)

    def passes(record: logging.LogRecord) -> bool:
        if record.name.endswith("JarJobServer") and not record.getMessage().startswith(("\tat ", "\t... ", "Really ")):
            lines.append(record.getMessage())
        return is_wanted or not re.search(r"/(apache_beam|grpc)/", record.pathname)

    logging.basicConfig()  # as Beam is about to do
    with ExitStack() as stack:
        for handler in root.handlers:
            handler.addFilter(passes)
            stack.callback(handler.removeFilter, passes)
        for logger in (logging.getLogger(kind.__name__) for kind in (FlinkJarJobServer, SparkJarJobServer)):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)
        # The threads of a worker in this process end with an exception when the engine hangs up on them.
        threading.excepthook = lambda raised: None if isinstance(raised.exc_value, grpc.RpcError) else hook(raised)
        stack.callback(setattr, threading, "excepthook", hook)
        yield lines


@contextmanager
def session(options: Any, runtime: Runtime) -> Iterator[None]:
    """Around building and running the pipeline. Beam would keep its job server until the process ends."""
    with _hushed() as server_lines:
        if not _starts_server(runtime):
            yield
            return
        if runtime.runner == "flink":
            flink = options.view_as(FlinkRunnerOptions)
            flink.flink_master = FlinkRunner.add_http_scheme(flink.flink_master)
        server = (FlinkJarJobServer if runtime.runner == "flink" else SparkJarJobServer)(options)
        command = server.subprocess_cmd_and_endpoint

        def noting_endpoint() -> tuple[list[str], str]:
            arguments, endpoint = command()
            options.view_as(PortableOptions).job_endpoint = endpoint
            return arguments, endpoint

        server.subprocess_cmd_and_endpoint = noting_endpoint
        runtime.on_notice(f"Starting the job server for {runtime.runner.title()}.")
        try:
            try:
                server.start()
            except Exception as error:
                said = "\n".join(dict.fromkeys([str(error), *server_lines]))
                raise RebuildError(
                    f"the job server did not start: {said}\n"
                    f"Check Java, and name a jar on this machine with --{runtime.runner}_job_server_jar."
                ) from None
            yield
        finally:
            with suppress(Exception):  # It may never have started.
                server.stop()


def run(pipeline: Any, runtime: Runtime, has_failed: Callable[[], bool]) -> None:
    """Waits for the job. Once it `has_failed` by its own account, the engine's retries would only fail again."""
    if not runtime.wait:
        runtime.on_notice(f"warning: {warnings.no_effect(['--no-wait'], runtime.runner)}")
    for attempt in range(1, _SUBMISSIONS + 1):
        if (problem := _run_once(pipeline, runtime, has_failed)) is None:
            return
        # Spark retries a task on the very Python process that died. Only a new job gets a new one.
        if attempt == _SUBMISSIONS or has_failed() or not _LOST_WORKER.search(problem):
            raise RebuildError(_cause(problem))
        runtime.on_notice("The job lost a worker. It starts again, and keeps its finished parts.")


def _run_once(pipeline: Any, runtime: Runtime, has_failed: Callable[[], bool]) -> str | None:
    """Returns what the engine said, if the job failed."""
    try:
        result = pipeline.run()
    except grpc.FutureTimeoutError:
        raise RebuildError(
            f"no job server answers at {runtime.given.get('job_endpoint')}.\nCheck --job_endpoint."
        ) from None
    runtime.on_notice(
        f"The job is running on {runtime.runner.title()}, which reports no progress until it ends. Ctrl-C cancels it."
    )
    errors: list[Exception] = []

    def wait() -> None:
        try:
            result.wait_until_finish()
        except Exception as error:
            errors.append(error)

    waiter = threading.Thread(target=wait, daemon=True)
    began = time.monotonic()
    told = 0
    waiter.start()
    try:
        while waiter.is_alive() and not has_failed():
            waiter.join(_POLL_SECONDS)
            if (minutes := int(time.monotonic() - began) // _NOTICE_SECONDS) > told:
                told = minutes
                runtime.on_notice(f"Still running after {minutes:,} min.")
    finally:
        if waiter.is_alive():
            with suppress(grpc.RpcError):
                result.cancel()
            waiter.join(30)  # Its tasks may write until they have stopped.
    return str(errors[0]) if errors else None


def _cause(text: str) -> str:
    """Without Java's stack, and of a Python traceback only its end."""
    lines = [line for line in text.strip().splitlines() if not re.match(r"\s+(at |\.\.\. \d+ more|\^+$)", line)]
    cause = "\n".join(lines if len(lines) <= 8 else [lines[0][:300], "...", *lines[-6:]])
    if "No module named 'tfrebuild'" in cause:
        cause += "\nInstall this version of tfrebuild on the workers."
    elif _LOST_WORKER.search(cause):
        cause += "\nWorkers keep dying. If their memory ran out, write smaller shards; their own logs say more."
    return cause
