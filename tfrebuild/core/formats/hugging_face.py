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
    for label, depth, dtype in columns_of(fields):
        feature: Any = {"_type": dtype.title()} if dtype in ("image", "audio") else {"dtype": dtype, "_type": "Value"}
        for _ in range(depth):
            feature = {"feature": feature, "_type": "Sequence"}  # `List` is unknown before datasets 4
        features[label] = feature
    return features


def card_feature(label: str, depth: int, dtype: str) -> dict[str, Any]:
    feature: Any = dtype
    for _ in range(depth):
        feature = {"list": feature}
    return {"name": label} | (feature if depth else {"dtype": dtype})
