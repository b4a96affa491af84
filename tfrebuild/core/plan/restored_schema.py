"""The Arrow schema that gives features back the types, the structs and the descriptions that they came with."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.engine.passes.feature_types import FeatureType
from tfrebuild.core.formats.hugging_face import class_label
from tfrebuild.core.records.column_types import ColumnType, column_types, media_columns
from tfrebuild.core.records.columns import Decoder
from tfrebuild.core.records.fields import Fields, Whole
from tfrebuild.core.records.from_arrow import METADATA_KEY
from tfrebuild.core.records.hub_features import hub_columns
from tfrebuild.core.records.leaves import depth_of, is_list, is_media
from tfrebuild.core.records.pandas_metadata import pandas_metadata
from tfrebuild.core.records.restoring import is_path_of, with_values
from tfrebuild.core.records.row_types import plain_type, with_optional_fields, without_order

_HUB_DTYPES = {"halffloat": "float16", "date32[day]": "date32", "date64[ms]": "date64"}


def restored_schema(fields: Fields, types: dict[str, FeatureType], read: Any, is_unseen: Callable[[str], bool]) -> Any:
    """`read` is the input's schema, or None. Returns None if the features' own types say it all."""
    builder = _Builder(fields, types, is_unseen)
    plain = Decoder(fields.by_label()).schema
    columns = {each.name: kind for each in read or () if (kind := builder.column(each.name, each.type)) is not None}
    covered = {
        *columns,
        *(
            label
            for name, kind in columns.items()
            if not builder.is_whole(name)
            for label, _ in column_types(name, kind)
        ),
    }
    for name in media_columns(read or ()):
        if {name, f"{name}/path"} <= builder.leaves.keys() and is_path_of(
            builder.leaves[f"{name}/path"], builder.leaves[name]
        ):
            covered.add(f"{name}/path")
    columns |= {label: kind for label, kind in builder.leaves.items() if label not in covered}
    for label, feature in types.items():  # records hold a renamed map as a list of its entries
        is_renamed = feature.untouched and feature.origin != label
        if is_renamed and builder.is_whole(label) and read and feature.origin in read.names:
            columns[label] = without_order(read.field(feature.origin).type)
    as_read = [name for name in (read.names if read else ()) if name in columns]
    columns = {name: columns[name] for name in (*as_read, *columns)}
    # Our own Parquet from Examples keeps its columns by name, with the metadata that leads back to those.
    is_ours = read is not None and METADATA_KEY in (read.metadata or {})
    is_in_order = as_read == sorted(as_read) and (is_ours or as_read == plain.names[: len(as_read)])
    is_plain = columns == dict(zip(plain.names, plain.types, strict=True)) and is_in_order
    for_pandas = pandas_metadata(read, ((name, pa.field(name, kind)) for name, kind in columns.items())) if read else {}
    if is_plain and not (for_pandas or any(feature.hub or feature.carried for feature in types.values())):
        return None
    said = hub_columns(read) if read else {}
    described = {}
    for name, kind in columns.items():
        is_same = (
            name in said
            and read.get_field_index(name) >= 0
            and read.field(name).type == kind
            and builder.is_as_read(name, kind)
        )
        if found := said[name] if is_same else builder.description(name, kind):
            described[name] = found
    # A field's metadata may describe its values, as that of a Polars Enum does.
    notes = {
        each.name: each.metadata
        for each in read or ()
        if columns.get(each.name) == each.type and builder.is_as_read(each.name, each.type)
    }
    metadata = {b"huggingface": json.dumps({"info": {"features": described}})} | for_pandas
    # Other lists of lists would be read back as feature lists.
    is_reshaped = any(builder.is_reshaped(*leaf) for each in read or () for leaf in column_types(each.name, each.type))
    if read is None or is_ours or is_reshaped:
        metadata |= _way_back(fields, {each.name for each in plain if columns.get(each.name) == each.type})
    typed = (pa.field(name, kind, metadata=notes.get(name)) for name, kind in columns.items())
    return pa.schema(map(with_optional_fields, typed), metadata)


def _way_back(fields: Fields, as_decoded: set[str]) -> dict[bytes, str]:
    """Beside a float64, the other features still become the Examples that they were, such as raw buffers."""
    own = tuple(field for label, field in fields.by_label().items() if label in as_decoded and not field.carried)
    described = {"format_version": FORMAT_VERSION} | Fields(fields.kind, own).to_json()
    return {METADATA_KEY: json.dumps(described)} if own else {}


class _Builder:
    def __init__(self, fields: Fields, types: dict[str, FeatureType], is_unseen: Callable[[str], bool]) -> None:
        self._fields = fields.by_label()
        self._types = types
        self._is_unseen = is_unseen
        decoded = Decoder(self._fields).schema
        self.leaves = {
            label: without_order(with_values(field, decoded.field(label).type, types[label].value_type))
            for label, field in self._fields.items()
        }

    def is_whole(self, name: str) -> bool:
        return name in self._fields and isinstance(self._fields[name].carried, Whole)

    def is_as_read(self, name: str, kind: Any) -> bool:
        """Whether every leaf of the column has the values and the names that it had in the input."""
        if self.is_whole(name):
            return self._is_untouched(name)
        return all(
            self._is_untouched(label) and not self.is_reshaped(label, leaf) for label, leaf in column_types(name, kind)
        )

    def is_reshaped(self, label: str, read: ColumnType) -> bool:
        field = self._fields.get(label)
        return bool(field and not field.dtype and read.is_divided_by(field.shape))

    def _is_untouched(self, label: str) -> bool:
        if (feature := self._types.get(label)) is None:
            return self._is_unseen(label)
        is_named_alike = (self._fields[label].names or ()) == feature.names
        return feature.untouched and feature.origin == label and feature.value_type is not None and is_named_alike

    def column(self, name: str, kind: Any, depth: int = 0) -> Any:
        """The type for one of the input's columns, inside `depth` lists. None leaves its features each by itself."""
        labels = [label for label, _ in column_types(name, kind)]
        # Its fields keep types such as `json` and `uuid`.
        plain = plain_type(getattr(kind, "storage_type", kind), keeps_extensions=True)
        if self.is_whole(name) and not depth:
            return kind if self.is_as_read(name, kind) else self.leaves[name]
        if name in self.leaves and name not in labels:  # a feature has taken the name of the struct
            return None
        if not any(label in self.leaves for label in labels):
            return kind if all(map(self._is_unseen, labels)) else None
        if self.is_as_read(name, kind):
            return kind
        if pa.types.is_struct(plain) and not is_media(plain):
            children = [(each.name, self.column(f"{name}/{each.name}", each.type, depth)) for each in plain]
            kept = [child for child in children if child[1] is not None]
            return pa.struct(kept) if kept else None
        if is_list(plain) and not pa.types.is_map(plain) and labels != [name]:
            inner = self.column(name, plain.value_type, depth + 1)
            return None if inner is None else pa.list_(inner)
        if name not in self.leaves:
            return None
        leaf_type = self.leaves[name]
        if depth and depth_of(leaf_type) != depth + depth_of(plain):
            return None
        for _ in range(depth):
            leaf_type = leaf_type.value_type
        return leaf_type

    def description(self, name: str, kind: Any, is_whole: bool = True) -> Any:
        """In Hugging Face's notation. A column that its Arrow type describes as well gets none."""
        labels = [label for label, _ in column_types(name, kind) if label in self._fields]
        if is_whole and not any(
            self._fields[each].names or self._fields[each].content in ("image", "audio") for each in labels
        ):
            return None
        field = self._fields.get(name)
        if is_list(kind):
            inner = self.description(name, kind.value_type, False)
            return {"feature": inner, "_type": "Sequence"} if "_type" in inner else [inner]
        if is_media(kind) and field:
            return self._types[name].hub or {"_type": (field.content or "image").title()}
        if pa.types.is_struct(kind):
            return {each.name: self.description(f"{name}/{each.name}", each.type, False) for each in kind}
        if field and field.names:
            return class_label(field.names, 0)
        return {"dtype": _HUB_DTYPES.get(str(kind), str(kind)), "_type": "Value"}
