"""The PTransforms that `tfrebuild run` is made of. docs/beam.md describes those for your own pipeline."""

from tfrebuild.transforms.infer_schema import InferSchema
from tfrebuild.transforms.read import ReadTFRecords
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.serialized import FromSerialized, ToSerialized
from tfrebuild.transforms.steps import (
    Columns,
    Dedupe,
    Derive,
    EditImages,
    Exclude,
    FilterRecords,
    Join,
    MapRecords,
    Prune,
    Resample,
    Sample,
    Split,
)
from tfrebuild.transforms.write_shards import WriteShards

__all__ = [
    "Columns",
    "Dedupe",
    "Derive",
    "EditImages",
    "Exclude",
    "FilterRecords",
    "FromSerialized",
    "InferSchema",
    "Join",
    "MapRecords",
    "Prune",
    "ReadTFRecords",
    "Records",
    "Resample",
    "Sample",
    "Split",
    "ToSerialized",
    "WriteShards",
]
