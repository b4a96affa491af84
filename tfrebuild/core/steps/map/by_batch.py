"""A `map` whose function takes and returns a `pyarrow.RecordBatch`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.edits.columns import all_columns, decoded, empty_lists, encoded, spliced, take_cells
from tfrebuild.core.engine.edits.nested_results import outline_of_type
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import rows_of
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import carrier_of, unpacked
from tfrebuild.core.records.column_types import column_types, leaf_of
from tfrebuild.core.records.columns import Column, Decoder, arrow_of
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.leaves import depth_of, is_list, is_media, is_string, item_type, unnest
from tfrebuild.core.records.passengers import as_types
from tfrebuild.core.records.restoring import assembled, restored, with_values
from tfrebuild.core.records.row_types import as_type, plain_type, ranked_in, row_bytes
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.records.whole_values import has_untyped_inner_lists, holds_objects, is_nested, whole_column
from tfrebuild.core.steps.map.call import MapCall
from tfrebuild.core.steps.map.nulls import has_nulls_inside, note_columns
from tfrebuild.core.steps.map.picked import picked_rows, traced_classes
from tfrebuild.core.steps.map.returned import as_batch
from tfrebuild.core.steps.map.sources import Sources, comparable, count_results, note_sources, traced
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


def map_batches(call: MapCall, batch: WorkingBatch) -> WorkingBatch:
    """One call gets records of one split that have one number of copies, since its results inherit both."""
    rows = batch.rows
    before = batch.records()
    sources = batch.sources[rows]
    assert batch.split_numbers is not None and batch.copies is not None
    kinds = batch.copies[sources] * len(batch.splits) + batch.split_numbers[sources]
    order, groups = arrays.group_rows(np.unique(kinds, return_inverse=True)[1])
    results = []
    origins = []
    for at in (each for _, group in groups for each in call.batches(group)):
        batch.check()
        given_rows = rows[order[at]]
        given = before.select(order[at])
        result, same = _called(call, given, batch, given_rows)
        results.append(result)
        if len(result) == len(given_rows):
            batch.stats.changed |= call.changed_features(given, result, same)
            origins.append(given_rows)
            continue
        # Nothing is sure to say which record a result comes from, so for seeds all count as pieces of the first.
        batch.stats.changed |= call.fields.by_label().keys() - (same & call.described)
        batch.stats.lacking |= call.fields.by_label().keys() - (same & call.described)
        origins.append(np.full(len(result), given_rows[0]))
    origin_rows = np.concatenate(origins)
    in_order = np.argsort(origin_rows, kind="stable")
    return batch.rewritten(Batch.joined(results).select(in_order), origin_rows[in_order])


def _called(call: MapCall, records: Batch, batch: WorkingBatch, rows: Array) -> tuple[Batch, set[str]]:
    """The function's records, and the features whose values it left as they were, though perhaps in other rows."""
    fields = call.fields.by_label()
    given = Decoder(fields).decode(records.data, records.starts)
    passed = {
        label: restored(given[label], with_values(field, given[label].type, call.value_types[label]))
        for label, field in fields.items()
    }
    passed |= as_types(records.passengers, call.passengers | call.unseen, len(records))
    for label in call.with_paths:
        if is_media(leaf_of(passed[label].type)[1]):
            passed[label] = assembled(label, passed[label].type, passed, len(records))
            del passed[f"{label}/path"]
    names = [name for name in call.order if name in passed]
    try:
        function = call.loaded()
        with call.function.watched():
            result = function(pa.RecordBatch.from_arrays([passed[name] for name in names], names) if names else given)
    except (Exception, SystemExit) as error:
        raise call.raised(rows[0], error) from None
    result = as_batch(result, passed, f"{call.where}: {call.function.name}", rows[0])
    for at, label in enumerate(result.schema.names):
        if label in fields and fields[label].sequence and _has_only_empty_lists(result[label]):
            result = result.set_column(at, label, result[label].cast(passed[label].type))
    batch.stats.ranked |= ranked_in(result)
    returned = dict(zip(result.schema.names, result.columns, strict=True))
    if call.follows_nulls:
        note_columns(passed, returned, batch.stats)
    if still_null := [name for name in call.unseen if _is_still_null(returned.get(name), call.unseen[name])]:
        batch.stats.valueless.update(still_null)
        result = result.drop_columns(still_null)
    returned = {name: column for name, column in returned.items() if name not in still_null}
    passed = {name: column for name, column in passed.items() if name not in call.unseen}
    same = {label for label, old in passed.items() if label in returned and old.equals(returned[label])}
    # A list of one item is stored as that item is, so only the types show such a change.
    batch.stats.changed.update(
        label for label in passed.keys() & returned.keys() if _differ_in_depth(passed[label], returned[label])
    )
    before, after = comparable(passed, returned)
    sources = traced(before, after, len(rows), result.num_rows)
    if sources and sources.has_moved and not sources.is_exact and same <= call.named:
        batch.stats.changed |= same  # classes that are renumbered and then sorted can look as they did
        batch.stats.lacking |= same
    if sources:
        note_sources(batch, rows, sources)
        count_results(batch, rows, sources)
    features = {label: array for label, array in returned.items() if label not in call.passengers}
    picked = picked_rows(passed, returned, call.described - same, call.named)
    picked |= traced_classes(before, after, call.named - same - picked.keys(), call.named)
    kept = dict.fromkeys(same, np.arange(len(records))) | picked
    if sources and sources.is_exact:
        kept |= _traced_values(call, passed, kept, sources.of_results)
    nested = _nested_columns(call, records, features, kept, batch.stats)
    if call.follows_nulls:
        in_place = same if sources is None or sources.is_exact else set()
        whole = (feature.name for feature in nested if feature.name not in in_place)
        batch.stats.respelt.update(
            name for name in whole if _may_lose_nulls(call, records, name, passed, returned, kept, sources)
        )
    passengers = {name: returned[name] for name in call.passengers if name in returned}
    result = result.drop_columns([*passengers, *(feature.name for feature in nested)])
    fields = {label: field for label, field in fields.items() if not isinstance(field.carried, Whole)}
    types = {label: kind for column in result.schema for label, kind in column_types(column.name, column.type)}
    carried = {label: call.carrier(label, kind.value) for label, kind in types.items()}
    rounded = {
        label: Declaration.model_validate({"as": "float32"})
        for label, kind in types.items()
        if carrier_of(kind.value) and not carried[label]
    }
    shaped = {label: kind for label, kind in types.items() if kind.shape}
    conversion = Conversion(rounded | call.declared, needed=None, types=shaped, carried=carried)
    with rows_of(rows if len(rows) == result.num_rows else np.full(max(1, result.num_rows), rows[0])):
        frames = encode(result.select(np.argsort(result.schema.names).tolist()), fields, conversion)
    made = Batch.of_frames(frames.data, frames.starts)
    stats = batch.stats
    for label, kind in types.items() if len(made) else ():
        field = fields.get(label)
        if not (field and field.dtype) and not pa.types.is_null(kind.value):
            stats.value_types.add((label, kind.restored))
            stats.texts.update([label] if is_string(kind.value) else [])
            has_steps = bool(field and field.sequence and (len(kind.sizes) > 1 or not field.is_list))
            if len(kind.sizes) > has_steps:
                stats.lists.add(label)
        if field and field.inner_sizes[1:] and len(kind.sizes) == len(field.inner_sizes):
            stats.shapes.add((label, field.inner_sizes))
    if call.carries and len(made):
        stats.valueless.update(
            name for name in result.schema.names if name in types and result[name].null_count == len(made)
        )
    first = {
        feature: unpacked(column, "float64") if carried.get(feature.name) == "float64" else column
        for feature, column in all_columns(made.select(slice(1))).items()
    }
    stats.note_kinds(first, lambda _: batch.place(rows[0]))
    made = spliced(made, (), encoded(nested, len(made))) if nested else made
    stats.changed |= call.passengers.keys() - same
    return _with_passengers(made, passengers, stats), {
        *kept,
        *(f"{label}/path" for label in call.with_paths & {*kept}),
    }


def _differ_in_depth(before: Arrow, after: Arrow) -> bool:
    return after.null_count < len(after) and depth_of(plain_type(before.type)) != depth_of(plain_type(after.type))


def _traced_values(call: MapCall, passed: dict[str, Arrow], kept: dict[str, Array], sources: Array) -> dict[str, Array]:
    """Nested values that are equal as Arrow may be spelt differently, so each takes the text of its own record."""
    whole = (label for label, field in call.fields.by_label().items() if isinstance(field.carried, Whole))
    values = {label: row_bytes(passed[label]) for label in whole if label in kept}
    return {
        label: sources
        for label, each in values.items()
        if arrays.take(each, sources).equals(arrays.take(each, kept[label]))
    }


def _may_lose_nulls(
    call: MapCall,
    given: Batch,
    name: str,
    passed: dict[str, Arrow],
    returned: dict[str, Arrow],
    kept: dict[str, Array],
    sources: Sources | None,
) -> bool:
    """A picked value gets the text of a row that is equal as Arrow, where a null and an absent field are the same."""
    if not has_nulls_inside(returned[name]):
        return False
    if name not in kept:
        return True
    if sources and sources.is_exact and np.array_equal(sources.of_results, kept[name]):
        return False
    field = replace(call.fields.by_label()[name], carried=None, content="bytes", length=(0, 2))
    texts = arrow_of(field, decoded(given, [field.id])[0])
    return len(row_bytes(texts).unique()) > len(row_bytes(passed[name]).unique())


def _is_still_null(column: Arrow | None, kind: Any) -> bool:
    return column is not None and column.type == kind and column.null_count == len(column)


def _with_passengers(records: Batch, returned: dict[str, Arrow], stats: EditStats) -> Batch:
    passengers = {name: as_type(column, plain_type(column.type)) for name, column in returned.items()}
    if not (passengers and len(records)):
        return records
    for name, column in passengers.items():
        stats.note_passenger((name, column.type), column.nbytes)
    return replace(records, passengers=passengers)


def _nested_columns(
    call: MapCall, given: Batch, returned: dict[str, Arrow], kept: dict[str, Array], stats: EditStats
) -> dict[FeatureId, Column]:
    """Those that stay whole, and empty lists of no type. `kept` has the given rows that a column's values are from.

    On their way to Examples, new nested values are opened into features as the input's are.
    """
    columns = {}
    for label, array in sorted(returned.items()):
        field = call.fields.by_label().get(label)
        was_whole = field is not None and isinstance(field.carried, Whole)
        stays_whole = was_whole and (is_nested(array.type) or array.type == pa.uint64())
        stays_whole = stays_whole or (is_list(array.type) and call.nested(label).had_gaps)
        stays_whole = stays_whole or (call.carries and has_untyped_inner_lists(array.type))
        levels = call.nested(label).levels
        stays_whole = stays_whole or (levels == 1 and _has_null_items(array))
        stays_whole = stays_whole or (is_nested(array.type) and call.carries and (levels or holds_objects(array.type)))
        if field and (was_whole != bool(stays_whole) or (was_whole and field.sequence)):
            stats.changed.add(label)  # it is stored in another way now
        if stays_whole:
            if field and label in kept and not field.sequence:
                columns[FeatureId(label, False)] = take_cells(decoded(given, [field.id])[0], kept[label])
            else:
                columns[FeatureId(label, False)] = whole_column(array)
            stats.note_outline(label, outline_of_type(array.type))
        elif call.carries and _has_only_empty_lists(array):
            columns[FeatureId(label, False)] = empty_lists(arrays.known_of(array))
            stats.lists.add(label)
        elif array.null_count < len(array):
            stats.flat.add(label)
    return columns


def _has_null_items(array: Arrow) -> bool:
    """Those of no type would not show what the column is."""
    return is_list(array.type) and item_type(array.type) != pa.null() and bool(unnest(array)[0].null_count)


def _has_only_empty_lists(array: Arrow) -> bool:
    return is_list(array.type) and item_type(array.type) == pa.null() and not len(array.flatten())
