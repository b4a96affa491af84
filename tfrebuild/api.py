"""The functions that `tfrebuild` exports."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from tfrebuild.core.config.base import as_list
from tfrebuild.core.config.input import Input as InputSection
from tfrebuild.core.config.load import ConfigSource, load_config
from tfrebuild.core.errors import RebuildError, from_system
from tfrebuild.core.inputs.memory import Memory
from tfrebuild.core.inspection.checks.difference import Difference
from tfrebuild.core.inspection.report import differences
from tfrebuild.core.inspection.report.schema_view import SchemaView
from tfrebuild.core.why.asking import Position, Question
from tfrebuild.display.progress import progress_bars
from tfrebuild.loaders.arrow import batch_reader, plain_records
from tfrebuild.loaders.filling import Fill
from tfrebuild.loaders.media import Decode
from tfrebuild.loaders.opened import Opened, Request, open_dataset
from tfrebuild.loaders.opened import Splits as Splits
from tfrebuild.pipelines import launch
from tfrebuild.pipelines.diff import diff as diff_datasets
from tfrebuild.pipelines.inspect import Inspected
from tfrebuild.pipelines.inspect import inspect as inspect_dataset
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.pipelines.why import why as find_out


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


_Path: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = _Path | _ArrowStream | Iterable[Any]  # whatever the config's `input` takes, or data in memory


class Inspection:
    """What `inspect` found."""

    def __init__(self, inspected: Inspected) -> None:
        self._inspected = inspected
        self.schema = SchemaView(inspected.scan_stats.schema)
        self.kind = self.schema.kind
        self.records = self.schema.records

    def to_dict(self) -> dict[str, Any]:
        """What `inspect --json` prints."""
        return self._inspected.to_json()

    def __repr__(self) -> str:
        return repr(self.schema)

    def _repr_html_(self) -> str:
        return self.schema._repr_html_()


class Diff:
    """What `diff` found. It is `ok` if nothing is in `failed`."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference
        self.failed: list[dict[str, Any]] = difference.to_json()["failed"]
        self.ok: bool = not self.failed

    def to_dict(self) -> dict[str, Any]:
        """What `diff --json` prints."""
        return self._difference.to_json()

    def __repr__(self) -> str:
        return differences.as_text(self._difference)

    def _repr_html_(self) -> str:
        return differences.as_html(self._difference)


@contextmanager
def _runtime(beam_options: Sequence[str], workers: int | None = None) -> Iterator[Runtime]:
    try:
        with progress_bars() as on_progress:
            yield Runtime(beam_options, workers, on_progress=on_progress)
    except OSError as error:
        raise from_system(error) from error


@contextmanager
def _with_paths(runtime: Runtime, *configs: Any, read_later: bool = False) -> Iterator[list[Any]]:
    """The configs, with temporary files in place of data in memory. With `read_later`, their reader keeps those."""
    memory = Memory(runtime.on_this_machine)
    is_needed = False
    try:
        with_paths = [memory.with_paths(each) if isinstance(each, Mapping) else each for each in configs]
        runtime.held = memory.folder
        yield with_paths
        is_needed = read_later
    finally:
        if memory.folder and not is_needed:
            memory.folder.remove()


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


@contextmanager
def opening(input: Input, request: Request, beam_options: Sequence[str]) -> Iterator[Opened]:
    """How every loader starts."""
    with _runtime(beam_options) as runtime, _with_paths(runtime, {"input": input}, read_later=True) as (given,):
        opened = open_dataset(given["input"], request, runtime)
        for message in opened.source.dataset.warnings:
            warnings.warn(message, stacklevel=4)
        yield opened


def inspect(
    input: Input,
    *,
    count: str | Sequence[str] | None = None,
    sample: int | None = None,
    split: Splits = None,
    filter: str | None = None,
    beam_options: Sequence[str] = (),
) -> Inspection:
    """Reads every record of `split` that passes `filter`, or `sample` of them.

    With `count`, also counts the records that hold each value of those features or expressions.
    """
    with _runtime(beam_options) as runtime, _with_paths(runtime, {"input": input}) as (given,):
        section = given["input"] if split is None else {**InputSection.long_form(given["input"]), "only": split}
        config = load_config({"input": section}, needs=["input"])
        inspected = inspect_dataset(config, runtime, as_list(count or []), sample, filter)
    _warn(inspected.warnings)
    return Inspection(inspected)


def diff(
    old: Input,
    new: Input,
    *,
    key: str | None = None,
    rules: ConfigSource | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> Diff:
    """Compares features, counts and distributions; with `key`, a feature or expression, also the records.

    `rules` is the path of a file for `diff --rules`, or a dict of the same form.
    """
    with _runtime(beam_options, workers) as runtime, _with_paths(runtime, {"input": old}, {"input": new}) as given:
        configs = [load_config(each, needs=["input"]) for each in given]
        difference = diff_datasets(configs[0], configs[1], runtime, key, rules)
    _warn(difference.warnings)
    return Diff(difference)


def plan(config: ConfigSource, *, workers: int | None = None, beam_options: Sequence[str] = ()) -> dict[str, Any]:
    """The manifest that `rebuild` would return, without its shards. Writes nothing."""
    with _runtime(beam_options, workers) as runtime, _with_paths(runtime, config) as (given,):
        manifest = launch.plan(load_config(given, storage=runtime.storage([given])), runtime)
    if manifest is None:
        raise RebuildError("the job left no plan to return.")
    return dict(manifest)


def rebuild(
    config: ConfigSource,
    *,
    overwrite: bool = False,
    if_changed: bool = False,
    clean_cache: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Runs a config file, or a dict in which `filter`, `key` and `weight` may be callables. Returns the manifest."""
    with _runtime(beam_options, workers) as runtime, _with_paths(runtime, config) as (given,):
        loaded = load_config(given, storage=runtime.storage([given]))
        manifest = launch.rebuild(loaded, runtime, overwrite, if_changed, clean_cache).manifest
    if manifest is None:
        raise RebuildError("the job left no manifest to return.")
    return dict(manifest)


def why(
    config: ConfigSource,
    *,
    filter: str | None = None,
    written: str | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """For each record of the input: where `rebuild` writes it, or what drops it. Writes nothing.

    `filter` chooses records by an expression, and `written` by a position in the output, such as `"train:12"`.
    """
    question = Question(filter, None if written is None else Position.parse(written))
    with _runtime(beam_options, workers) as runtime, _with_paths(runtime, config) as (given,):
        findings = find_out(load_config(given, storage=runtime.storage([given])), runtime, question)
    _warn(findings.warnings)
    return list(findings.rows())


def records(
    input: Input,
    *,
    split: Splits = None,
    features: Sequence[str] | None = None,
    filter: Any = None,
    schema: Mapping[str, Any] | None = None,
    decode: Decode = False,
    beam_options: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """Each record as a dict, with values as the input has them. Lists of numbers are NumPy arrays."""
    with opening(input, Request(split, features, filter, schema, decode, "python"), beam_options) as opened:
        return plain_records(opened)


def read_arrow(
    input: Input,
    *,
    split: Splits = None,
    features: Sequence[str] | None = None,
    filter: Any = None,
    schema: Mapping[str, Any] | None = None,
    decode: Decode = False,
    beam_options: Sequence[str] = (),
) -> Any:
    """A `pyarrow.RecordBatchReader`, with the input's columns, or for TFRecords the types of Parquet output."""
    with opening(input, Request(split, features, filter, schema, decode, "arrow"), beam_options) as opened:
        return batch_reader(opened)


def load(
    input: Input,
    *,
    split: Splits = None,
    features: Sequence[str] | None = None,
    filter: str | None = None,
    schema: Mapping[str, Any] | None = None,
    decode: Decode = False,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    ragged: bool = False,
    lengths: bool = False,
    shuffle: bool | int = False,
    seed: int | None = None,
    fill: Fill = None,
    pad: Fill = None,
) -> Any:
    """A `tf.data.Dataset` of dicts. Unless `ragged`, lists are padded with 0, or with what `pad` says.

    What a record lacks is NaN for floats, -1 for a class and an error for other integers, unless `fill` gives a value.
    """
    try:
        from tfrebuild.loaders.tf_dataset import Batching, tf_dataset
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise ImportError("tfrebuild.load needs TensorFlow. Install it, or use tfrebuild.records.") from None
    batching = Batching(batch_size, drop_remainder, ragged, lengths, shuffle, seed, fill, pad)
    with opening(input, Request(split, features, filter, schema, decode, "features"), ()) as opened:
        return tf_dataset(opened, batching)
