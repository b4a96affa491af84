"""The columns of Parquet, Arrow, JSON and CSV files, which loaders give as the files have them.

Only a column that a declaration changes, or whose classes are renumbered, passes through records.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.errors import ConfigError, DataError, Place, nearest
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.columnar.rows import NoCommonSchema, rows_of_files
from tfrebuild.core.formats.raw.base import no_columns
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.nesting import nested_columns
from tfrebuild.core.plan.row_layout import fields_of
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.columns import Decoder, arrow_of
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.from_arrow import own_fields
from tfrebuild.core.records.leaves import is_list, is_string, leaves
from tfrebuild.core.records.row_types import as_type, plain_type
from tfrebuild.core.records.whole_values import holds_objects, is_nested, stored_type, whole_column
from tfrebuild.core.warnings import types_of_features
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

# What the caller makes of the records: flat features for TensorFlow, Arrow columns, or Python values.
Form: TypeAlias = Literal["features", "arrow", "python"]


@dataclass(frozen=True)
class Origin:
    """Where the values of one name come from."""

    column: Any  # the Arrow field, as it is settled for all files
    is_leaf: bool  # it is the feature of that name inside the column
    is_converted: bool = False


def settled_schema(source: Source, config: Config, names: Sequence[str] | None) -> Any:
    """Of the columns that have these names or features. It is None unless all files have columns of common types."""
    if not all(each.columnar and each.is_table for each in map(format_named, source.dataset.by_format())):
        return None
    conversion = replace(source.conversion, declared={})
    widens = config.types.on_conflict == "widen"

    def is_wanted(name: str, labels: list[str]) -> bool:
        return not names or not {name, *labels}.isdisjoint(names)

    if names is not None:
        require_known(names, names_in(source), "features")
    try:
        return rows_of_files(source.storage, source.dataset.files, conversion, is_wanted, widens).schema
    except NoCommonSchema as reason:
        if conversion.files.schemas:
            source.dataset.warnings.append(types_of_features(reason))
        return None


def names_in(source: Source) -> list[str]:
    """Of the columns, of their features, and of those that folders give."""
    columns = [name for schema in source.conversion.files.schemas for name in schema.names]
    folders = [name for file in source.dataset.files for name, _ in file.partition]
    return list(dict.fromkeys([*columns, *source.conversion.types, *folders]))


def require_known(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}: no record has a feature {name!r}.\n{nearest(name, known, 'features')}")


def converted_labels(source: Source, config: Config) -> set[str]:
    """The features whose values are not those of their columns."""
    conversion = source.conversion
    labels = {each.label for file in source.dataset.files for each in file.renumbered}
    inherited = source.declarations()
    for label, kind in conversion.types.items():
        said = conversion.declared.get(label, Declaration()) if label in config.types.features else Declaration()
        is_text_already = is_string(kind.value) and said.content == "text"
        if said.given("shape", "unit") or (said.content and not is_text_already):
            labels.add(label)
        described = inherited.get(label, Declaration())
        holds_numbers = _is_binary(kind.value) and described.content not in (None, "bytes", "image", "audio")
        if holds_numbers or len(described.shape or ()) > max(1, len(kind.sizes)):
            labels.add(label)
    return labels


def whole_columns(source: Source, converted: set[str], form: Form, calls_function: bool) -> dict[str, Any]:
    """The nested columns that are read as their text: for a filter function, or because JSON says more than types."""
    if not (calls_function or (form == "python" and _is_json(source))):
        return {}
    nested = nested_columns(source, is_columnar=False).items()
    return {name: kind for name, kind in nested if has_dicts(kind) and converted.isdisjoint(_labels(name, kind))}


def _labels(name: str, kind: Any) -> list[str]:
    return [label for label, _ in column_types(name, kind)]


def _is_json(source: Source) -> bool:
    return all(format_named(name).holds_json for name in source.dataset.by_format())


def origins_of(schema: Any, names: Sequence[str] | None, converted: set[str], form: Form) -> dict[str, Origin]:
    """Python gets an image as its bytes, beside its path. A nested value is opened only if a field is converted."""
    given: dict[str, dict[str, Origin]] = {}
    fields: dict[str, dict[str, Origin]] = {}
    for column in schema:
        inside = {label: Origin(column, True, label in converted) for label in _labels(column.name, column.type)}
        is_whole = converted.isdisjoint(inside) and (form == "arrow" or has_dicts(column.type))
        given[column.name] = {column.name: Origin(column, False)} if is_whole else inside
        fields |= {label: {label: origin} for label, origin in inside.items()}
    chosen = given.values() if names is None else [_named(name, given, fields) for name in names]
    origins: dict[str, Origin] = {}
    for name, origin in (pair for each in chosen for pair in each.items()):
        if origins.setdefault(name, origin).column.name != origin.column.name:
            raise DataError(f"two columns would both be the feature {name!r}.\nRename one of them in the file.")
    return origins


def _named(name: str, given: dict[str, dict[str, Origin]], fields: dict[str, dict[str, Origin]]) -> dict[str, Origin]:
    found = given[name] if name in given else fields[name]
    return {name: found[name]} if name in found else found


def has_dicts(kind: Any) -> bool:
    return holds_objects(kind) and is_nested(kind)


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(kind))


def labels_to_scan(source: Source, origins: dict[str, Origin], form: Form, decodes: bool) -> Iterator[str]:
    """The features of which the types alone do not say enough."""
    types = source.conversion.files.types
    schemas = source.conversion.files.schemas
    packed = {label for schema in schemas for label, field in own_fields(schema).items() if field.dtype}
    for label, origin in origins.items():
        if origin.is_converted:
            yield label
        elif label in types and len(types[label]) == 1:
            (kind,) = types[label]
            is_number_list = len(kind.sizes) == 1 and is_number(kind.value) and kind.value != pa.uint64()
            shapes_values = form == "python" and (is_number_list or label in packed or _is_path(label, origins))
            if shapes_values or (decodes and _is_binary(kind.value)):
                yield label


def _is_path(label: str, origins: dict[str, Origin]) -> bool:
    """Of an image or a sound."""
    media = origins.get(label.removesuffix("/path"))
    return label.endswith("/path") and media is not None and media.column.name == origins[label].column.name


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


class StoredColumns:
    """Makes record batches of one schema from what the readers give."""

    def __init__(self, origins: dict[str, Origin], scanned: dict[str, Field], source: Source, form: Form) -> None:
        """`scanned` are the features of `labels_to_scan` that some record has."""
        self._origins = {
            name: origin for name, origin in origins.items() if name in scanned or not _is_path(name, origins)
        }
        self._form = form
        self._as_written = set(source.conversion.whole if form == "python" and _is_json(source) else ())
        columns = pa.schema({origin.column.name: origin.column for origin in origins.values()}.values())
        names = source.dataset.sidecars.names.after()
        by_type = {field.name: replace(field, names=names.get(field.name)) for field in fields_of(columns).fields}
        self.fields = {name: scanned.get(name) or by_type.get(name) or Field(name) for name in self._origins}
        self._converted = {name: self.fields[name] for name, origin in self._origins.items() if origin.is_converted}
        if form == "python":
            media = {name: field for name, field in self._converted.items() if field.content in ("image", "audio")}
            self._converted |= {name: replace(field, content="bytes") for name, field in media.items()}
        converted = Decoder(self._converted).schema
        fields = [converted.field(name) if name in self._converted else self._field(name) for name in self._origins]
        is_unchanged = form == "arrow" and fields == list(source.conversion.files.schemas[0])
        self.schema = pa.schema(fields, source.conversion.files.schemas[0].metadata if is_unchanged else None)

    @cached_property
    def plain_schema(self) -> Any:
        """Arrow can take and join rows only of these types."""
        return pa.schema((field.name, plain_type(field.type)) for field in self.schema)

    def _field(self, name: str) -> Any:
        column = self._origins[name].column
        if self._origins[name].is_leaf:
            kind = dict(column_types(column.name, column.type))[name]
            nested = plain_type(kind.value)
            if self._form == "python" and not self.fields[name].dtype:
                nested = _usual_type(nested)
            for _ in kind.sizes:
                nested = pa.list_(nested)
            return pa.field(name, nested)
        if name in self._as_written:  # only the text tells a key that is null from one that is absent
            return pa.field(name, pa.list_(pa.json_()) if is_list(column.type) else pa.json_())
        return column

    def plain_rows(self, batch: Batch, rows: Array, place: Place) -> Any:
        """These rows, in `plain_schema`. `place` is that of the batch."""
        converted = Decoder(self._converted).decode(batch.data, batch.starts[rows])
        columns = []
        for field in self.plain_schema:
            try:
                if field.name in self._converted:
                    columns.append(converted[field.name])
                    continue
                column = as_type(self._stored(field.name, batch.columns), field.type)
            except pa.ArrowException as error:
                problem = f"column {field.name!r} does not fit {field.type}, which other files have ({error})"
                raise DataError(f"{problem}.\nRewrite the files with one type, or leave it out.", place) from None
            columns.append(column if len(rows) == len(batch) else arrays.take(column, rows))
        return pa.RecordBatch.from_arrays(columns, schema=self.plain_schema) if columns else no_columns(len(rows))

    def _stored(self, name: str, stored: Any) -> Arrow:
        origin = self._origins[name]
        if origin.column.name not in stored.schema.names:
            return pa.nulls(stored.num_rows)
        array = stored[origin.column.name]
        if array.type == self.schema.field(name).type:
            return array
        kind = origin.column.type
        if has_dicts(kind) and isinstance(stored_type(array.type), pa.JsonType):
            length = (0, 2) if is_list(kind) else (1, 1)
            texts = Field(name, kind="bytes", length=length, carried=Whole(stored_type(kind)))
            array = arrow_of(texts, whole_column(array))
        if not origin.is_leaf:
            return array
        if array.type.num_fields or isinstance(kind, pa.BaseExtensionType):
            array = as_type(array, kind)
        return dict(leaves(origin.column.name, array)).get(name, pa.nulls(len(array)))

    def typed(self, plain: Any) -> Any:
        """The same rows in `schema`."""
        columns = [as_type(column, field.type) for column, field in zip(plain.columns, self.schema, strict=True)]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else plain


def _usual_type(kind: Any) -> Any:
    """PyTorch's losses and embeddings take int64, and few of its functions take float16."""
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if _is_binary(kind):
        return pa.binary()
    return {pa.float16(): pa.float32(), pa.large_string(): pa.string()}.get(kind, kind)
