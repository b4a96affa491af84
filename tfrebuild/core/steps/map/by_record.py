"""A `map` whose function takes one record, as a dict."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.edits.columns import decoded, encoded
from tfrebuild.core.engine.edits.results import (
    ResultType,
    decimal_types,
    gives_lists,
    gives_text,
    is_nested,
    is_several,
    loses_empty_lists,
)
from tfrebuild.core.engine.edits.shapes import shapes_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.counted_results import counted_results, python_types
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import RowError, rows_of
from tfrebuild.core.expressions.python.watching import watching
from tfrebuild.core.expressions.rules.rule import own_copy
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import packed
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Carried, Fields, Whole
from tfrebuild.core.records.plain import PlainDecoder
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.map.call import MapCall
from tfrebuild.core.steps.map.nulls import note_dicts
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array

_CHECK_SECONDS = 0.05


def map_records(call: MapCall, batch: WorkingBatch) -> WorkingBatch:
    rows = batch.rows
    before = batch.records()
    function = call.loaded()
    with rows_of(rows), call.function.watched():
        results, counts = _results(call, function, before, batch)
    batch.count("made", rows[counts > 1], counts[counts > 1] - 1)
    batch.drop(counts == 0, "map")
    given = before.select(np.repeat(np.arange(len(rows)), counts))
    sources = np.repeat(rows, counts)
    with rows_of(sources):
        columns = _columns(call, results, given, batch.stats)
    batch.stats.note_kinds(
        {feature: column for feature, (column, _) in columns.items()}, lambda row: batch.place(sources[row])
    )
    after = encoded({feature: packed(*both) for feature, both in sorted(columns.items())}, len(sources))
    batch.stats.changed |= call.changed_features(given, after)
    return batch.rewritten(after, sources)


def _results(
    call: MapCall, function: Callable[..., Any], records: Batch, batch: WorkingBatch
) -> tuple[dict[Any, Any], Array]:
    """The values of all results by name, and how many results each record gave."""
    results = _native.DictColumns(own_copy)
    layouts = Counter[tuple[str, ...]]()

    def add_counting(result: dict[str, Any]) -> None:
        layouts[tuple(result)] += 1
        results.add(result)

    counts = _call_all(call, function, records, batch.check, add_counting if call.follows_nulls else results.add)
    by_name = results.take()
    if call.follows_nulls:
        note_dicts(call, layouts, by_name, records.select(np.repeat(np.arange(len(records)), counts)), batch.stats)
    return by_name, counts


def _call_all(
    call: MapCall, function: Callable[..., Any], records: Batch, check: Callable[[], None], add: Callable[[Any], None]
) -> Array:
    counts = np.ones(len(records), np.int64)
    next_check = 0.0
    fields = {label: call.fields.by_label()[label] for label in call.order if label not in call.unseen}
    given = iter(PlainDecoder(fields, call.counted).records(records.data, records.starts))
    if call.unseen:
        given = map(dict.fromkeys(call.order).__or__, given)
    if call.batch_size:  # the function is a handler, which takes lists of records
        for at in call.batches(slice(0, len(records))):
            with watching(None):
                check()
            for result in _inferred(call, function, list(islice(given, at.stop - at.start)), at.start):
                add(result)
        return counts
    for row, record in enumerate(given):
        if (now := time.monotonic()) > next_check:
            with watching(None):
                check()
            next_check = now + _CHECK_SECONDS
        try:
            result = function(record)
            if type(result) is dict:
                add(result)
                continue
            counts[row] = 0
            for each in result if isinstance(result, list | tuple | Iterator) else [result]:
                if not isinstance(each, Mapping):
                    raise _unusable(call, row, each)
                add(dict(each))
                counts[row] += 1
        except RowError:
            raise
        except (Exception, SystemExit) as error:
            raise call.raised(row, error) from None
    return counts


def _inferred(call: MapCall, function: Callable[..., Any], records: list[Any], first: int) -> Any:
    try:
        return function(records)
    except (Exception, SystemExit) as error:
        raise call.raised(first, error) from None


def _unusable(call: MapCall, row: int, result: Any) -> RowError:
    return RowError(
        row,
        f"{call.where}: {call.function.name} returned {result!r:.80}.\n"
        "Return the record as a dict by feature name, or a list of such records. An empty list drops it.",
    )


def _columns(
    call: MapCall, results: dict[Any, Any], given: Batch, stats: EditStats
) -> dict[FeatureId, tuple[Column, Carried]]:
    known = call.fields.by_label()
    columns: dict[FeatureId, tuple[Column, Carried]] = {}
    for name, returned in results.items():
        # Of plain numbers, one stands for all.
        values = returned[:1].tolist() if isinstance(returned, np.ndarray) else returned
        if not isinstance(name, str) or not name:
            row = next((row for row, value in enumerate(values) if value is not None), 0)
            raise _unusable(call, row, {name: values[row]})
        if call.carries and all(value is None for value in values):
            stats.valueless.add(name)
            if name in call.unseen:
                continue
        field = known.get(name)
        said = call.declared.get(name, Declaration())
        if (nested := call.nested(name)).takes(values):
            before = decoded(given, [field.id])[0] if field else None
            every = returned.tolist() if isinstance(returned, np.ndarray) else returned
            columns[FeatureId(name, False)] = nested.column(every, stats, before), None
            continue
        if field and isinstance(field.carried, Whole):
            field = None
        kinds = python_types(values)
        was_boolean = call.counted.get(name) == pa.bool_()
        if field and kinds & ({int} if was_boolean else {bool, np.bool_}):
            stats.changed.add(name)  # though records hold both as 0 and 1
        if not (field and field.dtype):
            values = counted_results(call.where, name, values, call.counted.get(name), stats)
            returned = returned if isinstance(returned, np.ndarray) else values
        sequence = field.sequence if field else not said.shape and _has_steps(values, call.fields)
        if call.carries and sequence and not any(map(is_several, values)):
            sequence = all(value is None for value in values)  # a table has single values as they are
        is_packed = bool(field and field.dtype)
        floats = (said.content == "float32" or name in call.float64) and not is_packed
        carried = field.carried if field else None
        if not field or field.kind != "float" or said.content == "float64":
            carried = carried or call.new_floats(name)
        # Nothing says that new floats come from the float32 beside them, so they are kept until all have been seen.
        was_float = bool(field and field.kind == "float")
        may_be_float32 = call.carries and not (carried or said.content or is_packed or was_float)
        carried = "float64" if may_be_float32 else carried
        has_own_type = was_float or (field and field.carried) or said.content or is_packed or name in call.float64
        if Decimal in kinds and call.carries and not has_own_type:
            carried = "decimal"
            stats.value_types.add((name, pa.decimal256(1, 0)))  # even beside floats, which then stop the run
        stored = ResultType(
            call.where,
            field.name if field else name,
            sequence,
            field,
            floats,
            carried,
            keeps_empty=call.carries,
            is_shaped=call.is_shaped(name),
        )
        column = stored.column(returned)
        columns[FeatureId(stored.name, sequence)] = column, carried
        if not (field and field.carried) and carried == "float64" and column.kind == "float":
            is_float32 = may_be_float32 and _fits_float32(column.values)
            stats.value_types.add((name, pa.float32() if is_float32 else pa.float64()))
        if field and not is_packed and (field.is_list or sequence) != gives_lists(values, False):
            stats.changed.update([name] if column.offsets[-1] else [])  # one item is stored as one value is
        if column.offsets[-1]:
            stats.flat.add(name)
        if not is_packed and gives_lists(values, sequence):
            stats.lists.add(name)
        if carried == "decimal":
            stats.value_types.update((name, kind) for kind in decimal_types(values))
        if loses_empty_lists(values, column):
            stats.lost_empty_lists.add(name)
        if gives_text(values):
            stats.texts.add(name)
        shape = (field and field.shape) or said.shape or ()
        if any(shape) and not (is_packed or sequence or said.packs_numbers):
            shapes = shapes_of(values, shape)
            stats.shapes |= {(name, each) for each in shapes}
            stats.changed.update([name] if field and shapes - {shape} else [])  # though the numbers may be as they were
    return columns


def _fits_float32(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.array_equal(values.astype(np.float32), values, equal_nan=True))


def _has_steps(values: list[Any], fields: Fields) -> bool:
    """Among Examples an array of several dimensions is flattened, as TensorFlow has it."""
    if not gives_lists(values, sequence=True):
        return False
    return any(
        is_nested(each) and (fields.kind == "sequence_example" or not isinstance(each, np.ndarray)) for each in values
    )
