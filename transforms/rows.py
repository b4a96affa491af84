"""Between `Records` and rows of Python values."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.selection import serialized
from tfrebuild.core.engine.selection.given_rows import merge_row_schemas, records_of_rows, refusal
from tfrebuild.core.errors import RowError
from tfrebuild.core.formats.arrow.reader import slices
from tfrebuild.core.formats.columnar.rows import NoCommonSchema, rows_of_files
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.inputs.python_rows import batch_of, is_row
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.row_values import RowDecoder
from tfrebuild.transforms.apply import Composite, RunTask
from tfrebuild.transforms.boundary import AnyRecords, only_split, origins, require_split_name, to_ledgers, to_records
from tfrebuild.transforms.context import context_of, nearest_contexts, with_context
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.schema import stats_of
from tfrebuild.transforms.steps import with_steps

_ROWS_AT_ONCE = 512


class _AsArrow(beam.DoFn):
    """Gives pairs of a split and a record batch."""

    def start_bundle(self) -> None:
        self._held: dict[str, list[Any]] = defaultdict(list)

    def process(self, element: Any, splits: list[str]) -> Iterator[Any]:
        """Rows that name no split came from `splits`."""
        is_pair = type(element) is tuple and len(element) == 2 and isinstance(element[0], str)
        split, row = element if is_pair else (only_split(splits), element)
        if isinstance(row, pa.RecordBatch | pa.Table):
            for batch in row.to_batches() if isinstance(row, pa.Table) else [row]:
                yield from ((split, rows) for rows in slices(batch, BATCH_BYTES))
        elif is_row(row):
            self._held[split].append(row)
            if len(self._held[split]) == _ROWS_AT_ONCE:
                yield split, _batch(self._held.pop(split))
        else:
            raise TypeError(f"expected dicts, beam.Rows, named tuples or RecordBatches, not {element!r:.100}")

    def finish_bundle(self) -> Iterator[Any]:
        for split, rows in self._held.items():
            yield GlobalWindows.windowed_value((split, _batch(rows)))


def _batch(rows: list[Any]) -> Any:
    try:
        return batch_of(rows)
    except RowError as error:
        raise refusal(error, rows[error.row]) from None


def _schema(pair: tuple[str, Any]) -> Any:
    return pair[1].schema


def _payloads(pair: tuple[str, Any], schema: Any, declared: dict[str, Declaration]) -> Iterator[tuple[str, bytes]]:
    split, rows = pair
    return ((split, payload) for payload in records_of_rows(rows, schema, declared).payloads())


class FromRows(Composite):
    """Makes records of dicts, `beam.Row`s, named tuples or `RecordBatch`es, or of pairs of a split and one of those.

    Without `split`, rows stay in the split that they were read from, and are `train` if they come from none.
    """

    def __init__(self, split: str | None = None, schema: dict[str, Any] | None = None) -> None:
        super().__init__()
        if split is not None:
            require_split_name(split)
        self._split = split
        self._schema = schema

    def expand(self, pcoll: PCollection[Any]) -> PCollection[Records]:
        types = load_config({"schema": self._schema}, needs=()).types
        splits = [self._split] if self._split else origins(pcoll, nearest_contexts(pcoll))
        batches = pcoll | "Arrow" >> beam.ParDo(_AsArrow(), splits).with_output_types(Any)
        merged = batches | "Schemas" >> beam.Map(_schema) | "Merge" >> beam.CombineGlobally(merge_row_schemas)
        encode = beam.FlatMap(_payloads, beam.pvalue.AsSingleton(merged), types.features)
        encoded = batches | "Encode" >> encode.with_output_types(tuple[str, bytes])
        ledgers = to_ledgers(encoded, needs_order=False, row_schema=merged)
        context = context_of(ledgers)
        config = context.config.model_copy(update={"types": types})
        return to_records(with_context(ledgers, replace(context, config=config)), step=-1)


def _rows(
    program: Program,
    rounded: frozenset[str],
    with_split: bool,
    ledger: Ledger,
    progress: Progress,
    stats: list[ScanStats],
    schema: Any,
) -> Iterator[Any]:
    if ledger.failure:
        raise ledger.failure.error
    if not len(ledger.rows_in()):
        return
    decoder = RowDecoder(program.last(stats[0]), schema, rounded)
    for each in serialized.one_split_each(ledger):
        rows = decoder.rows(each)
        yield from ((each.splits[0], row) for row in rows) if with_split else rows


def _schema_of_files(source: Source) -> Any:
    """It has no columns unless all files have."""
    files = source.dataset.files
    if not files or not all(format_named(file.format).columnar for file in files):
        return pa.schema([])
    try:
        return rows_of_files(source.storage, files, source.conversion, lambda name, labels: True, widen=True).schema
    except NoCommonSchema:
        return pa.schema([])


def _rounded(source: Source, declared: dict[str, Declaration]) -> frozenset[str]:
    """The floats that were written as digits, and that records round to float32 though nothing declares it."""
    conversion = source.conversion
    floats = (label for label in conversion.rounded if conversion.types[label].value == pa.float64())
    return frozenset(label for label in floats if not declared.get(label, Declaration()).content)


@beam.typehints.with_input_types(AnyRecords)
class ToRows(Composite):
    """Each record as a dict, or `with_split` a pair of its split and that dict, which `FromRows` takes too."""

    def __init__(self, with_split: bool = False) -> None:
        super().__init__()
        self._with_split = with_split

    def expand(self, pcoll: PCollection[AnyRecords]) -> PCollection[Any]:
        given = to_ledgers(pcoll, needs_order=False)
        context = context_of(given)
        ledgers = with_steps(given, context.config, context.source)
        with_context(ledgers, replace(context_of(ledgers), ledgers=ledgers))  # A later `FromRows` looks up its splits.
        if context.row_schema is None:
            schema = _schema_of_files(context.source)
        else:
            schema = beam.pvalue.AsSingleton(context.row_schema)
        rounded = _rounded(context.source, context.config.types.features)
        task = partial(_rows, context_of(ledgers).program, rounded, self._with_split)
        return ledgers | "Rows" >> beam.ParDo(RunTask(task), stats_of(ledgers), schema).with_output_types(Any)
