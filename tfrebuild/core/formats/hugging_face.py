"""A dataset's features in Hugging Face's two notations: a Parquet file's metadata, and a card."""

from collections.abc import Iterator
from typing import Any

from tfrebuild.core.records.column_types import leaf_of
from tfrebuild.core.records.columns import Decoder
from tfrebuild.core.records.fields import Fields

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def columns_of(fields: Fields) -> Iterator[tuple[str, int, str]]:
    schema = Decoder(fields.by_label()).schema
    for label, field in fields.by_label().items():
        depth, leaf = leaf_of(schema.field(label).type)
        yield label, depth, field.content if field.content in ("image", "audio") else _DTYPES.get(str(leaf), str(leaf))


def metadata_features(fields: Fields) -> dict[str, Any]:
    features = {}
    for (label, depth, dtype), field in zip(columns_of(fields), fields.by_label().values(), strict=True):
        feature: Any = {"_type": dtype.title()} if dtype in ("image", "audio") else {"dtype": dtype, "_type": "Value"}
        features[label] = class_label(field.names, depth) if field.names else _in_lists(feature, depth)
    return features


def class_label(names: tuple[str, ...], depth: int) -> Any:
    return _in_lists({"names": list(names), "_type": "ClassLabel"}, depth)


def _in_lists(feature: Any, depth: int) -> Any:
    for _ in range(depth):
        feature = {"feature": feature, "_type": "Sequence"}  # `List` is unknown before datasets 4
    return feature


def card_features(fields: Fields) -> list[dict[str, Any]]:
    named = fields.by_label()
    return [card_feature(*column, named[column[0]].names) for column in columns_of(fields)]


def card_feature(label: str, depth: int, dtype: str, names: tuple[str, ...] | None = None) -> dict[str, Any]:
    leaf: Any = {"class_label": {"names": {str(number): name for number, name in enumerate(names)}}} if names else dtype
    feature = leaf
    for _ in range(depth):
        feature = {"list": feature}
    return {"name": label} | (feature if depth else {"dtype": leaf})
