"""PTransforms for your own Beam pipeline. docs/beam.md describes them."""

from tfrebuild.transforms.public import (
    FilterRecords,
    FromSerialized,
    InferSchema,
    ReadTFRecords,
    Resample,
    ToSerialized,
    WriteShards,
)
from tfrebuild.transforms.records import Records

__all__ = [
    "FilterRecords",
    "FromSerialized",
    "InferSchema",
    "ReadTFRecords",
    "Records",
    "Resample",
    "ToSerialized",
    "WriteShards",
]
