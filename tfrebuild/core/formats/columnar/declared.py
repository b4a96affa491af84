"""What the schemas of columnar files say of their features."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.config.model import Declaration, StoredList
from tfrebuild.core.records.column_types import ColumnType, column_types, settled
from tfrebuild.core.records.fields import without_disputed_shapes
from tfrebuild.core.records.from_arrow import Conversion, Footers, own_fields
from tfrebuild.core.records.hub_features import hub_features
from tfrebuild.core.records.leaves import is_string


@dataclass(frozen=True)
class Layout:
    """What files with one schema declare."""

    types: list[tuple[str, ColumnType]]
    said: dict[str, Declaration]
    written: frozenset[str]  # the columns that we wrote
    media: list[str]
    schema: Any
    class_names: dict[str, tuple[str, ...]]


def layout_of(schema: Any) -> Layout:
    types = [leaf for column in schema for leaf in column_types(column.name, column.type)]
    written = own_fields(schema)
    said = {label: field.declaration() for label, field in written.items()}
    shapes = {}
    for label, feature in () if written else hub_features(schema):
        if feature["_type"] in ("Image", "Audio"):
            said[label] = Declaration.model_validate({"as": feature["_type"].lower()})
        elif feature["_type"] in ("Array3D", "Array4D", "Array5D"):
            shapes[label] = tuple(feature.get("shape") or ())
    types = [
        (label, replace(kind, sizes=shapes[label]) if len(shapes.get(label, ())) == len(kind.sizes) > 0 else kind)
        for label, kind in types
    ]
    labels = {label for label, _ in types}
    media = [label for label, kind in types if f"{label}/path" in labels]
    return Layout(types, said, frozenset(written), media, schema, dict(_class_names(schema)))


def _class_names(schema: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    for label, feature in hub_features(schema):
        if feature["_type"] == "ClassLabel" and isinstance(names := feature.get("names"), list) and names:
            yield label, tuple(map(str, names))


def _declarations(layouts: list[Layout], types: dict[str, ColumnType]) -> dict[str, Declaration]:
    said: dict[str, Declaration] = {}
    for label, declaration in (item for layout in layouts for item in layout.said.items()):
        said[label] = max(said.get(label, declaration), declaration, key=lambda it: (bool(it.content), bool(it.shape)))
    said = without_disputed_shapes(said, (item for layout in layouts for item in layout.said.items()))
    foreign = {label for layout in layouts for label, _ in layout.types if label not in layout.written}
    for label, kind in types.items():
        known = said.get(label, Declaration())
        if label in foreign and kind.sizes and not known.shape:
            form = Declaration if kind.shape else StoredList
            said[label] = form.model_validate({"as": known.content, "shape": kind.shape or (None,)})
    return said


def with_layouts(
    allowed: Conversion,
    by_path: Mapping[str, Layout],
    seen: Mapping[str, set[ColumnType]],
    row_size: int,
    warnings: Iterable[str],
    int96: Iterable[str] = (),
) -> Conversion:
    """Adds one format's files to those of others. `seen` has each feature's types in the files that hold values."""
    before = allowed.files
    layouts = list({id(layout): layout for layout in by_path.values()}.values())
    names = before.class_names | {path: layout.class_names for path, layout in by_path.items() if layout.class_names}
    seen = before.types | {label: kinds | before.types.get(label, set()) for label, kinds in seen.items()}
    types = {label: settled(kinds) for label, kinds in seen.items()}
    schemas = [each.schema for each in layouts]
    return replace(
        allowed,
        files=Footers(
            [*before.schemas, *schemas], seen, before.int96.union(int96), max(before.row_size, row_size), names
        ),
        types=types,
        inherited=allowed.inherited | _declarations(layouts, types),
        warnings=(*allowed.warnings, *warnings),
        doubts=allowed.doubts | dict(_uuids_beside_text(seen, allowed)),
    )


def _uuids_beside_text(seen: Mapping[str, set[ColumnType]], allowed: Conversion) -> Iterator[tuple[str, str]]:
    for label, kinds in seen.items():
        is_mixed = any(kind.is_uuid for kind in kinds) and any(is_string(kind.value) for kind in kinds)
        if is_mixed and allowed.declared.get(label, Declaration()).content != "text":
            remedy = f"Declare `schema: {{features: {{{label}: {{as: text}}}}}}`."
            yield label, f"the column {label!r} holds the bytes of UUIDs in some files, and text in others.\n{remedy}"
