"""Between a user's PCollections, of `Records` or of serialized records, and the ledgers that steps work on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.typehints import is_consistent_with

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import DROPPED, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.selection import serialized
from tfrebuild.core.errors import ConfigError, listed, require_known_splits
from tfrebuild.core.formats.batch import FRAME_OVERHEAD, Batch
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.inputs.manifest import DROP_REASONS
from tfrebuild.core.plan.output_types import rounding_float64
from tfrebuild.core.plan.preparing import require_rounding_harmless
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.storage.local import Storage
from tfrebuild.transforms.apply import Composite, apply_task, flat_map
from tfrebuild.transforms.coders import declare
from tfrebuild.transforms.context import (
    BuildContext,
    context_of,
    has_context,
    has_foreign_source,
    nearest_contexts,
    with_context,
)
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.schema import stats_of
from tfrebuild.transforms.upstream import after_functions, dataset_after, left_behind

AnyRecords = bytes | tuple[str, bytes] | Records  # what the public transforms take


def require_split_name(split: str) -> None:
    if not re.fullmatch(r"\w+", split):
        raise ConfigError(f"a split's name holds only letters, digits and _, unlike {split!r}.")


class _Batched(beam.DoFn):
    def __init__(self, lost: tuple[str, ...], storage: Storage) -> None:
        self._lost = lost
        self._storage = storage

    def start_bundle(self) -> None:
        self._held: dict[str, list[bytes]] = defaultdict(list)
        self._size = 0

    def process(self, element: Any, splits: list[str]) -> Iterator[Any]:
        """Plain bytes came from `splits`."""
        if isinstance(element, Records):
            for ledger in serialized.detached(element._ledger, element._finishing):
                yield replace(ledger, warnings=ledger.warnings + self._lost)
            return
        split, payload = element if isinstance(element, tuple) and len(element) == 2 else (None, element)
        if not isinstance(payload, bytes):
            raise TypeError(f"expected serialized records or Records, not {type(payload).__name__}")
        self._held[only_split(splits) if split is None else split].append(payload)
        self._size += len(payload) + FRAME_OVERHEAD
        if self._size >= BATCH_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        held = self._held
        self.start_bundle()
        for split, payloads in held.items():
            require_split_name(split)
            ledger = serialized.ledger_of(
                Batch.of_payloads(payloads), replace(serialized.NO_FILE, split=split), self._storage
            )
            yield GlobalWindows.windowed_value(replace(ledger, warnings=ledger.warnings + self._lost))


def only_split(splits: Collection[str]) -> str:
    """The split of plain bytes or rows that came from these."""
    if len(splits) > 1:
        raise ConfigError(
            f"records from the splits {listed(sorted(splits, key=split_order))} would be mixed into one.\n"
            "Keep the splits with ToSerialized(with_split=True) or ToRows(with_split=True), or say which one these "
            "are in: FromSerialized(split=...) or FromRows(split=...)."
        )
    return next(iter(splits), "train")


def _splits_in(also: list[str], ledger: Ledger) -> list[str]:
    numbers = np.unique(ledger.split_numbers()).tolist()
    return [*also, *(ledger.splits[number] for number in numbers if number != DROPPED)]


def origins(pcoll: PCollection[Any], upstream: list[BuildContext]) -> list[str] | beam.pvalue.AsList:
    """The splits that its elements may have come from. Only the records show those of `split.by`, or of pairs."""
    sources = [each.ledgers for each in upstream if each.ledgers is not None]
    if not sources:
        return []
    foreign = ["train"] if has_foreign_source(pcoll) else []  # records that come from no split are in train
    if pcoll.element_type is bytes:  # What is sure to be refused is refused before the pipeline runs.
        only_split({*foreign, *(split for each in upstream for split in each.known_splits)})
    splits_in = partial(_splits_in, foreign)
    names = [flat_map(ledgers, f"Splits{number}", splits_in, str) for number, ledgers in enumerate(sources)]
    return beam.pvalue.AsList(names | "AllSplits" >> beam.Flatten() | "EachSplit" >> beam.Distinct())


def require_splits(ledgers: PCollection[Ledger], where: str, named: list[str]) -> None:
    """For records that come from no file, of which only the running pipeline shows the splits."""
    names = flat_map(ledgers, "Splits", partial(_splits_in, context_of(ledgers).known_splits), str)
    check = partial(require_known_splits, where, named)
    _ = names | "AllSplits" >> beam.combiners.ToSet() | "RequireSplits" >> beam.Map(lambda found: check(sorted(found)))


def require_exact_enough(upstream: list[BuildContext]) -> None:
    """Where records leave our transforms, as Examples."""
    for context in upstream:
        program = context.program if context.compiled else None
        require_rounding_harmless(context.source, context.config, program, is_columnar=False)


def _profiled(ledger: Ledger, progress: Progress, *row_schemas: Any) -> Ledger:
    """Only the schema of the rows shows a list that has one item in every record."""
    columns = (column for schema in row_schemas for column in schema)
    lists = {label for each in columns for label, kind in column_types(each.name, each.type) if len(kind.sizes) == 1}
    profiled = Scan(ledger.read_options, widening=True).profile(ledger, progress)
    return profiled.with_stats(ScanStats(lists=lists)) if lists else profiled


def to_ledgers(
    pcoll: PCollection[AnyRecords], needs_order: bool, split: str | None = None, row_schema: Any = None
) -> PCollection[Ledger]:
    """Records keep their identity from one of our transforms to the next, and lose it in any other."""
    if has_context(pcoll) and (context_of(pcoll).placed or not needs_order):
        return context_of(pcoll).ledgers
    upstream = nearest_contexts(pcoll)
    context = BuildContext.of_serialized(pcoll.pipeline)
    require_exact_enough(upstream)
    are_records = pcoll.element_type is Records
    context = replace(context, source=replace(context.source, dataset=dataset_after(upstream, are_records)))
    may_be_plain = is_consistent_with(bytes, pcoll.element_type or Any)
    known = [split] if split else []
    if not split and may_be_plain:
        known = origins(pcoll, upstream)
    batching = _Batched(left_behind(upstream, context.source.dataset), context.source.storage)
    ledgers = pcoll | "Batch" >> beam.ParDo(batching, known).with_output_types(declare(Ledger))
    alike = upstream if are_records else []
    splits = tuple(split for each in alike for split in each.known_splits)
    cache = next((each.config.cache for each in upstream if each.config.cache), None)
    types = context_of(pcoll).config.types if has_context(pcoll) else context.config.types
    config = context.config.model_copy(update={"cache": cache, "types": types})
    row_schema = context_of(pcoll).row_schema if has_context(pcoll) else row_schema
    sides = [beam.pvalue.AsSingleton(each) for each in (row_schema, *(each.row_schema for each in alike)) if each]
    ledgers = apply_task(ledgers | OrderByDigest() if needs_order else ledgers, "Profile", _profiled, Ledger, *sides)
    context = replace(context, config=config, named_splits=splits, placed=needs_order, row_schema=row_schema)
    return with_context(ledgers, replace(context, mapped=after_functions(upstream)))


def _size(ledger: Ledger) -> list[tuple[int, int]]:
    return [serialized.size_by_origin(ledger)]


def _cut(ledger: Ledger, progress: Progress, sizes: dict[int, int]) -> Iterator[tuple[int, Ledger]]:
    return serialized.by_digest(ledger, sizes)


def _sorted(unit: tuple[int, Iterable[Ledger]], progress: Progress) -> Ledger:
    return serialized.in_digest_order(unit[0], list(unit[1]))


class OrderByDigest(Composite):
    """Puts records that come from no file in an order that depends on their content alone."""

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        summing = beam.CombinePerKey(sum).with_output_types(tuple[int, int])
        sizes = beam.pvalue.AsDict(flat_map(ledgers, "Sizes", _size, tuple[int, int]) | summing)
        pieces = apply_task(ledgers, "Cut", _cut, tuple[int, Ledger], sizes)
        return apply_task(pieces | beam.GroupByKey(), "Sort", _sorted, Ledger)


def _published(
    program: Program | None, step: int | None, ledger: Ledger, progress: Progress, *stats: list[ScanStats]
) -> Iterator[Records]:
    """`step` is the number of the one that has just run, or None after the reader."""
    if ledger.failure:
        raise ledger.failure.error
    if step is None and (damaged := ledger.merged_stats().damaged):
        progress.count("dropped_damaged", damaged)
    for (number, what, _), count in ledger.counts.items():
        if number == step and count:
            progress.count(f"dropped_{what}" if what in DROP_REASONS else what, count)
    finishing = Resolved(Fields("example"), weight_name=program.weight_name if program else None)
    if program and stats:
        finishing = rounding_float64(finishing, program.last(stats[0][0]))
    return (Records(each, finishing) for each in serialized.one_split_each(ledger))


def to_records(ledgers: PCollection[Ledger], step: int | None = None) -> PCollection[Records]:
    """In a user's pipeline a failure is raised at once, and what was dropped shows in Beam's counters."""
    context = context_of(ledgers)
    program = context.program if context.compiled else None
    sides = [stats_of(ledgers)] if program and any(each.carries_float64 for each in program.steps) else []
    records = apply_task(ledgers, "Records", partial(_published, program, step), Records, *sides)
    return with_context(records, replace(context, ledgers=ledgers))
