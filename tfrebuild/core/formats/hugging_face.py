"""A dataset's features in Hugging Face's two notations: a Parquet file's metadata, and a card."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.fields import Fields

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def leaf_of(kind: Any) -> tuple[int, Any]:
    """How many lists deep an Arrow type is, and what is inside."""
    depth = 0
    while pa.types.is_list(kind):
        depth, kind = depth + 1, kind.value_type
    return depth, kind


def columns_of(fields: Fields) -> Iterator[tuple[str, int, str]]:
    schema = Decoder(fields.by_label()).schema
    for label, field in fields.by_label().items():
        depth, leaf = leaf_of(schema.field(label).type)
        yield label, depth, field.content if field.content in ("image", "audio") else _DTYPES.get(str(leaf), str(leaf))


def metadata_features(fields: Fields) -> dict[str, Any]:
    features = {}
    for (label, depth, dtype), field in zip(columns_of(fields), fields.by_label().values(), strict=True):
        feature: Any = {"_type": dtype.title()} if dtype in ("image", "audio") else {"dtype": dtype, "_type": "Value"}
        if field.names:
            feature = {"names": list(field.names), "_type": "ClassLabel"}
        for _ in range(depth):
            feature = {"feature": feature, "_type": "Sequence"}  # `List` is unknown before datasets 4
        features[label] = feature
    return features


def card_feature(label: str, depth: int, dtype: str, names: tuple[str, ...] | None = None) -> dict[str, Any]:
    leaf: Any = {"class_label": {"names": {str(number): name for number, name in enumerate(names)}}} if names else dtype
    feature = leaf
    for _ in range(depth):
        feature = {"list": feature}
    return {"name": label} | (feature if depth else {"dtype": leaf})
