"""Fields as a TensorFlow Metadata schema."""

import re
from typing import Any

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tfrebuild.core.records.fields import Field, Fields

_TYPES = {"bytes": schema_pb2.BYTES, "float": schema_pb2.FLOAT, "int64": schema_pb2.INT, None: schema_pb2.BYTES}


def schema_text(fields: Fields) -> str:
    schema = schema_pb2.Schema()
    for field in fields.fields:
        if not field.sequence:
            _describe(schema.feature.add(), field)
    if lists := [field for field in fields.fields if field.sequence]:
        struct = schema.feature.add(name="##SEQUENCE##", type=schema_pb2.STRUCT)
        for field in lists:
            _describe(struct.struct_domain.feature.add(), field)
    return re.sub(r"[^\n -~]", _escaped, text_format.MessageToString(schema, as_utf8=True))


def _escaped(match: re.Match[str]) -> str:
    """Protobuf leaves some control characters in names as they are, and a terminal would obey them."""
    return match[0] if match[0].isprintable() else "".join(f"\\{byte:03o}" for byte in match[0].encode())


def _describe(feature: Any, field: Field) -> None:
    feature.name = field.name
    feature.type = _TYPES[field.kind]
    if field.always and not field.gaps:
        feature.presence.min_fraction = 1
    if field.always and field.fixed_length and not field.sequence:
        feature.shape.SetInParent()
        for size in field.cell_shape():
            feature.shape.dim.add(size=size)
    elif field.sequence:  # one count for the steps, and one for the values in a step
        feature.value_counts.value_count.add()
        values = feature.value_counts.value_count.add()
        if field.length:
            values.min, values.max = field.length
    elif field.length:
        feature.value_count.min, feature.value_count.max = field.length
    if field.content == "image":
        feature.image_domain.SetInParent()
    elif field.names:
        feature.int_domain.is_categorical = True
