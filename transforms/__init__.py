"""The PTransforms that `tfrebuild run` is made of. docs/beam.md describes those for your own pipeline."""

from tfrebuild.transforms.infer_schema import InferSchema
from tfrebuild.transforms.read import ReadTFRecords
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.rows import FromRows, ToRows
from tfrebuild.transforms.serialized import FromSerialized, ToSerialized
from tfrebuild.transforms.steps import (
    Aggregate,
    Chat,
    Columns,
    Dedupe,
    Derive,
    EditImages,
    Exclude,
    Explode,
    FilterRecords,
    Group,
    Join,
    MapRecords,
    Pack,
    Prune,
    Resample,
    Sample,
    Split,
    Vocabulary,
    Window,
)
from tfrebuild.transforms.write_shards import WriteShards

__all__ = [
    "Aggregate",
    "Chat",
    "Columns",
    "Dedupe",
    "Derive",
    "EditImages",
    "Exclude",
    "Explode",
    "FilterRecords",
    "FromRows",
    "FromSerialized",
    "Group",
    "InferSchema",
    "Join",
    "MapRecords",
    "Pack",
    "Prune",
    "ReadTFRecords",
    "Records",
    "Resample",
    "Sample",
    "Split",
    "ToRows",
    "ToSerialized",
    "Vocabulary",
    "Window",
    "WriteShards",
]
