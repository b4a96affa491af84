"""The public PTransforms. Each is wiring around the functions and steps that a rebuild uses."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from tfrebuild.core.config.load import load_config
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.tfrecord import BATCH_BYTES
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.job import Job, Tuning, prepare
from tfrebuild.core.outputs.commit import staging_folder
from tfrebuild.core.outputs.destination import require_replaceable, work_folder
from tfrebuild.core.report.schema_view import SchemaView
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.scan.scan import Findings
from tfrebuild.core.steps.chain import ledger_steps, output_steps
from tfrebuild.core.steps.rounds import Onward
from tfrebuild.core.steps.step import PLAN, RESULT, Failure, Message, Step, numbered
from tfrebuild.core.steps.surveying import FINDINGS, Surveying
from tfrebuild.core.steps.tally import tally
from tfrebuild.core.workspace import Workspace
from tfrebuild.storage.local import is_url
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms import records as batches
from tfrebuild.transforms.combiners import MergeFindings
from tfrebuild.transforms.graph import is_dask, run_steps, start
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.sites import NAMESPACE, OnWorker

_TAKE = "take"
# Nothing is known of the size of a user's PCollection, so keys are spread as for this many records.
_ASSUMED_RECORDS = 16_000_000


def _job(pvalue: Any, **sections: Any) -> Job:
    config = load_config(sections, needs=())
    job = prepare(config, Source.open(config, BeamStorage(pvalue.pipeline.options)), Tuning())
    return job if config.input else replace(job, estimated_records=_ASSUMED_RECORDS, few_keys=False)


class _Batched(beam.DoFn):
    def __init__(self, split: str) -> None:
        self._split = split

    def start_bundle(self) -> None:
        self._held: list[bytes] = []
        self._size = 0

    def process(self, element: Any) -> Iterator[Any]:
        if isinstance(element, Records):
            yield element
            return
        if not isinstance(element, bytes):
            raise TypeError(f"expected serialized records or Records, not {type(element).__name__}")
        self._held.append(element)
        self._size += len(element) + 16
        if self._size >= BATCH_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        held = self._held
        self.start_bundle()
        if held:
            yield GlobalWindows.windowed_value(batches.from_serialized(held, self._split))


@beam.typehints.with_input_types(bytes | Records)
@beam.typehints.with_output_types(Records)
class FromSerialized(beam.PTransform):
    """Batches serialized records. The other transforms do this themselves; use it to name the split."""

    def __init__(self, split: str = "train") -> None:
        if not split.replace("_", "a").isalnum():
            raise ConfigError(f"a split's name holds only letters, digits and _, unlike {split!r}.")
        self._split = split

    def expand(self, pcoll: Any) -> Any:
        return pcoll | beam.ParDo(_Batched(self._split)).with_output_types(Records)


def _serialized(records: Records) -> Iterator[bytes]:
    return iter(records)


@beam.typehints.with_input_types(Records)
@beam.typehints.with_output_types(bytes)
class ToSerialized(beam.PTransform):
    """Each record's bytes."""

    def expand(self, pcoll: Any) -> Any:
        return pcoll | beam.FlatMap(_serialized)


def _results(message: Message) -> Iterator[Any]:
    address, content = message
    if isinstance(content, Failure):
        raise content.error
    if address == RESULT:
        yield content
    elif isinstance(content, Findings) and content.dropped["damaged"]:
        Metrics.counter(NAMESPACE, "dropped_damaged").inc(content.dropped["damaged"])


def _run(messages: Any, job: Job, steps: list[Step], result: type) -> Any:
    done = run_steps(messages, numbered(steps), partial(OnWorker, job), bypass=not is_dask(messages.pipeline))
    return done | "Results" >> beam.FlatMap(_results).with_output_types(result)


@beam.typehints.with_output_types(Records)
class ReadTFRecords(beam.PTransform):
    """Reads a dataset, checking every checksum. `input` is what the config's `input` takes."""

    def __init__(self, input: Any, *, split: str | None = None, schema: dict[str, Any] | None = None) -> None:
        self._input, self._split, self._schema = input, split, schema

    def expand(self, begin: Any) -> Any:
        job = _job(begin, input=self._input, schema=self._schema)
        if self._split is not None:
            source = job.source.only(self._split)
            job = replace(job, survey=replace(job.survey, source=source), units=source.units(job.tuning.unit_bytes))
        first = Probe(job.source).schema
        lists = {first.label(feature) for feature, stats in first.features.items() if stats.max_length > 1}
        lists |= {name for name, said in job.config.types.features.items() if said.shape}
        steps = Surveying(partial(batches.read_unit, frozenset(lists))).steps(job)
        return _run(start(begin, len(job.units)), job, steps, Records)


def _findings(records: Records, job: Job) -> Findings:
    return batches.survey_records(job, Workspace(), 0, records)[0]


def _viewed(findings: Findings) -> SchemaView:
    return SchemaView(findings.schema)


@beam.typehints.with_input_types(bytes | Records)
@beam.typehints.with_output_types(SchemaView)
class InferSchema(beam.PTransform):
    """The merged schema, as `tfrebuild.inspect(...).schema` gives it. An empty PCollection gives no element."""

    def expand(self, pcoll: Any) -> Any:
        job = _job(pcoll)
        found = pcoll | FromSerialized() | beam.Map(_findings, replace(job, survey=replace(job.survey, values=True)))
        return found | beam.CombineGlobally(MergeFindings()).without_defaults() | beam.Map(_viewed)


def _filtered(records: Records, job: Job) -> Iterator[Records]:
    kept, dropped = batches.filter_records(job, records)
    for reason, count in dropped.items():
        Metrics.counter(NAMESPACE, f"dropped_{reason}").inc(count)
    if len(kept):
        yield kept


@beam.typehints.with_input_types(bytes | Records)
@beam.typehints.with_output_types(Records)
class FilterRecords(beam.PTransform):
    """Keeps the records for which `filter` holds: an expression, or a function as in the config."""

    def __init__(self, filter: Any, *, schema: dict[str, Any] | None = None) -> None:
        self._sections = {"filter": filter, "schema": schema}

    def expand(self, pcoll: Any) -> Any:
        return pcoll | FromSerialized() | beam.FlatMap(_filtered, _job(pcoll, **self._sections))


def _numbered(records: Records) -> Message:
    return (_TAKE, uuid.uuid4().int >> 66), records


def _take(onward: Onward, job: Job, work: Workspace, unit: int, inbox: Any) -> Iterator[Message]:
    (records,) = inbox
    findings, ledger = batches.survey_records(job, work, unit, records)
    del work.counters["records_read"]  # the reader has counted them
    yield (FINDINGS, 0), findings
    yield from onward(job, work, ledger)


def _through_steps(pcoll: Any, job: Job, first: Onward, steps: list[Step], result: type) -> Any:
    # The GroupByKey of the first step fixes each batch's random number, whatever is retried later.
    messages = pcoll | FromSerialized() | "Number" >> beam.Map(_numbered).with_output_types(tuple[tuple[str, int], Any])
    return _run(messages, job, [Step(_TAKE, partial(_take, first), PLAN), *steps], result)


@beam.typehints.with_input_types(bytes | Records)
@beam.typehints.with_output_types(Records)
class Resample(beam.PTransform):
    """Takes the keys of the config's `resample` as arguments. Counts are exact; order is not promised."""

    def __init__(self, *, seed: int = 0, schema: dict[str, Any] | None = None, **resample: Any) -> None:
        if "write_weight" in resample:
            raise ConfigError("Resample does not edit records, so it has no write_weight.\nUse `tfrebuild.rebuild`.")
        self._sections = {"resample": resample, "seed": seed, "schema": schema}

    def expand(self, pcoll: Any) -> Any:
        job = _job(pcoll, **self._sections)
        return _through_steps(pcoll, job, *ledger_steps(job, batches.repeat_records), Records)


def _tidied(manifest: dict[str, Any], job: Job) -> dict[str, Any]:
    if not is_url(job.output.path):
        job.source.storage.remove(staging_folder(job))
        with suppress(OSError):
            os.rmdir(work_folder(job.output.path))
    return manifest


@beam.typehints.with_input_types(bytes | Records)
@beam.typehints.with_output_types(dict[str, Any])
class WriteShards(beam.PTransform):
    """Writes a rebuilt dataset, and gives its manifest. Takes the keys of the config's `output` as arguments."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        seed: int = 0,
        schema: dict[str, Any] | None = None,
        columns: dict[str, Any] | None = None,
        **output: Any,
    ) -> None:
        self._overwrite = overwrite
        self._sections = {"output": {"path": path, **output}, "seed": seed, "schema": schema, "columns": columns}

    def expand(self, pcoll: Any) -> Any:
        job = replace(_job(pcoll, **self._sections), run_id=uuid.uuid4().hex, overwrite=self._overwrite)
        require_replaceable(job.source.storage, job.output.path, job.overwrite)
        return _through_steps(pcoll, job, tally, output_steps(job), dict) | beam.Map(_tidied, job)
