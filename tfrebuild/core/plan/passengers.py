"""Which of the input's columns may be passengers, and where they stand in the output. See records/passengers.py."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import Columns, StoredList
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.formats.batch import FRAME_OVERHEAD
from tfrebuild.core.formats.columnar.rows import ColumnRows
from tfrebuild.core.formats.hugging_face import metadata_features
from tfrebuild.core.inputs.source import ReadOptions, Source
from tfrebuild.core.plan.row_layout import OutputColumn, RowLayout, require_distinct, require_kept
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import METADATA_KEY
from tfrebuild.core.records.hub_features import hub_columns
from tfrebuild.core.records.leaves import is_within
from tfrebuild.core.records.pandas_metadata import pandas_metadata
from tfrebuild.core.records.passengers import is_plain
from tfrebuild.core.records.resolve import require_names
from tfrebuild.core.records.restoring import OutputDecoder


def possible_passengers(source: Source, types: Types) -> dict[str, Any]:
    """The columns that have one plain type in all files, which says all that is known of them."""
    output = types.config.output
    conversion = source.conversion
    # Rejects are written from records, and Parquet's oldest timestamps are checked as they become features.
    if source.rows or source.arrow_schema is None or output is None or output.rejects or conversion.files.int96:
        return {}
    kinds = defaultdict(set)
    for column in (column for schema in conversion.files.schemas for column in schema):
        kinds[column.name].add(column.type)
    taken = {*types.config.types.features, *conversion.whole, *types.class_names(), *conversion.mixed}
    taken.update(name for file in source.dataset.files for name, _ in file.partition)
    taken.update(
        name for schema in conversion.files.schemas for name, times in Counter(schema.names).items() if times > 1
    )
    found = {}
    for name, (kind, *others) in kinds.items():
        said = types.of(name).declaration
        is_described = said and (said.content or (said.shape and not isinstance(said, StoredList)))
        if is_plain(kind) and not (others or name in taken or is_described or types.of(name).hub):
            found[name] = kind
    return found


def reading_without_passengers(source: Source) -> ReadOptions | None:
    """None if there are none, or if damage in any column is to drop its rows."""
    conversion = source.conversion
    if not conversion.passengers or source.recover:
        return None
    names = {name for schema in conversion.files.schemas for name in schema.names} - conversion.passengers.keys()
    return replace(source, conversion=replace(conversion, scanned_columns=sorted(names))).read_options


def columns_of_features(types: Types) -> Columns:
    """The config's last `columns`, without the passengers and the columns of only nulls that it names."""
    columns = types.config.columns
    unseen = {*types.unseen_columns(), *(name for name in columns.named if _has_no_values(name, types))}
    require_kept(unseen & columns.rename.keys(), set(filter(columns.keeps, unseen)))
    if columns.rename and types.unseen_columns():
        kept_names = filter(columns.keeps, {*types.labels(), *types.unseen_columns()})
        require_distinct(columns.rename.get(name, name) for name in sorted(kept_names))
    others = {*types.passengers, *unseen}
    if not others:
        return columns
    named = [name for name in columns.opened(types.labels()).named if name not in others]
    require_names(types.schema, named, "columns", [*types.passengers, *unseen])
    rename = {old: new for old, new in columns.rename.items() if old not in others}
    kept = [name for name in columns.keep or () if name not in others]
    if kept:
        return Columns(keep=kept, rename=rename)
    dropped = types.labels() if columns.keep else [name for name in columns.drop or () if name not in others]
    return Columns(drop=dropped, rename=rename) if dropped else Columns(rename=rename)


def _has_no_values(name: str, types: Types) -> bool:
    is_listed = any(is_within(label, name) for label in types.columns) and name not in types.seen
    is_listed = is_listed or ("/" in name and name in types.dropped)  # see `dropped_from_whole_values`
    return is_listed and not any(is_within(label, name) for label in types.labels())


def kept_passengers(types: Types) -> dict[str, str]:
    """The output's name for each."""
    columns = types.config.columns
    kept = {name: columns.rename.get(name, name) for name in types.passengers if columns.keeps(name)}
    require_kept((name for name in types.passengers if name in columns.rename), kept)
    return kept


def with_passengers(fields: Fields, types: Types, read: Any, record_size: int) -> RowLayout:
    """The features and the passengers, in the order of the input's schema `read`. New columns come last."""
    names = kept_passengers(types)
    rows = pa.schema((name, types.passengers[name]) for name in names)
    found = [(OutputColumn("column", each.name), each.with_name(names[each.name])) for each in rows]
    found += [(OutputColumn("computed", each.name), each) for each in OutputDecoder(fields).schema]
    require_distinct(field.name for _, field in found)
    positions = {name: position for position, name in enumerate(read.names)}
    found.sort(key=lambda pair: positions.get(pair[0].name, len(positions)))
    described = hub_columns(read)
    unchanged = [name for name in names if name in described and read.field(name).type == types.passengers[name]]
    metadata = _metadata(fields, {names[name]: described[name] for name in unchanged})
    size = FRAME_OVERHEAD + record_size + sum(types.sizes[name] for name in names)
    for_pandas = pandas_metadata(read, ((column.name, field) for column, field in found))
    schema = pa.schema([field for _, field in found], metadata | for_pandas)
    return RowLayout(ColumnRows(rows, size), tuple(column for column, _ in found), schema, fields)


def _metadata(fields: Fields, described: dict[str, Any]) -> dict[bytes, str]:
    """Features that keep no type of the input remember their way back to Examples."""
    if fields.arrow_schema is not None:
        ours = {key: value for key, value in fields.arrow_schema.metadata.items() if key == METADATA_KEY}
        return {b"huggingface": json.dumps({"info": {"features": hub_columns(fields.arrow_schema) | described}})} | ours
    return {
        b"huggingface": json.dumps({"info": {"features": metadata_features(fields) | described}}),
        METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION} | fields.to_json()),
    }


def without_passengers(read: Any, types: Types) -> Any:
    """The input's schema, as far as it describes features. `types` are those of the input."""
    if read is None or not types.passengers:
        return read
    return pa.schema([column for column in read if column.name not in types.passengers], read.metadata)
