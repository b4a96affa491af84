"""`tfrebuild why`: the plan's pipeline, with ledgers that keep trails. It writes no dataset."""

import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.compiler import fingerprints
from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.manifest import MANIFEST, identity, read_manifest
from tfrebuild.core.inputs.patterns import would_read
from tfrebuild.core.outputs.staleness import what_changed
from tfrebuild.core.plan.plan import Plan
from tfrebuild.core.plan.preparing import compile_config
from tfrebuild.core.why.answering import Answer
from tfrebuild.core.why.asking import Question, RecordFilter
from tfrebuild.core.why.rows import SCHEMA, Speller
from tfrebuild.pipelines import launch
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.storage.local import Storage, absolute, is_url, is_within, real


@dataclass(frozen=True)
class Findings:
    config: Config
    answer: Answer
    files: list[InputFile]  # that a row may name
    is_written: bool  # there is an output
    warnings: list[str]

    def rows(self) -> Iterator[dict[str, Any]]:
        speller = Speller([file.path for file in self.files], self.answer.layout)
        for table in self.answer.tables:
            for batch in speller.batches(table):
                yield from batch.to_pylist()


@launch.no_quiet_exit()
def why(config: Config, runtime: Runtime, question: Question) -> Findings:
    assert config.output is not None
    if question.to is not None:
        path = absolute(question.to, ".")
        question = replace(question, to=path, storage=runtime.storage([path]))
        runtime.schemes.update([path.partition("://")[0]] if is_url(path) else [])
        _require_writable(path, config, question.storage, runtime)
    source = open_source(config, runtime)
    wanted = None if question.filter is None else RecordFilter.of(question.filter, config, source)
    compiled = compile_config(config, source, traced=True)
    others = [file for other in compiled.other_inputs.values() for file in other.source.dataset.files]
    files = [*source.dataset.files, *others, *compiled.compared]

    def graph(pipeline: Any, context: Any) -> Any:
        from tfrebuild.transforms.why import why_graph

        return why_graph(pipeline, context, question, wanted, [file.path for file in files])

    job = launch.job_of(config, compiled, runtime, None, graph, reads_twice=wanted is not None)
    answer: Answer = launch.execute_job(job, config.cache, runtime)
    notes = []
    if isinstance(answer.plan, Failure):
        notes.append(warnings.run_would_stop(answer.plan.error.message))
    elif answer.plan:
        launch.tell_of_parts(answer.plan.parts, runtime)
    output = config.output.path
    is_written = source.storage.stat(f"{output}/{MANIFEST}") is not None
    changes = []
    if is_written:
        now = identity(config, source.dataset, fingerprints(config, source.storage))
        changes = what_changed(source.storage, output, now, config) or _other_counts(source.storage, output, answer)
    notes += [warnings.other_output(output, changes)] if changes else []
    return Findings(config, answer, files, is_written and not changes, notes)


def _other_counts(storage: Storage, output: str, answer: Answer) -> list[str]:
    """As they are if a function draws at random."""
    then = read_manifest(storage, output)
    assert then is not None
    is_same = isinstance(answer.plan, Plan) and then.get("steps") == answer.plan.manifest["steps"]
    return [] if is_same else ["its steps kept other numbers of records"]


def _require_writable(path: str, config: Config, storage: Storage, runtime: Runtime) -> None:
    assert config.input is not None and config.output is not None
    folder, name = posixpath.split(path)
    if not name.lower().endswith(".parquet") or storage.is_folder(path):
        raise ConfigError(f"--to {path}: name a file that ends in .parquet.")
    if runtime.runner == "dataflow" and not is_url(path):
        raise ConfigError(f"--to {path} is a local path, which the workers cannot reach.\nUse gs://.")
    if is_within(real(path), real(config.output.path)):
        raise ConfigError(f"--to {path} is inside the output, which holds only the dataset.\nName a file outside it.")
    for pattern in config.input.patterns:
        if would_read(pattern.partition("/**")[0], folder, [name], storage):
            raise ConfigError(
                f"--to {path} is inside the input, so a later run would read it.\nName a file outside it."
            )
    if (file := storage.stat(path)) and file.size and not _holds_fates(path, storage):
        raise ConfigError(f"--to would replace {path}, which `why` did not write.\nRemove it, or name another file.")


def _holds_fates(path: str, storage: Storage) -> bool:
    import pyarrow.parquet as pq  # slow to import

    with suppress(pa.ArrowException), closing(storage.open(path)) as file:
        return bool(pq.read_schema(file).names == SCHEMA.names)
    return False
