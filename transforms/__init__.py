"""The PTransforms that `tfrebuild run` is made of. docs/beam.md describes those for your own pipeline."""

from tfrebuild.transforms.dedupe import Dedupe
from tfrebuild.transforms.filter import FilterRecords
from tfrebuild.transforms.read import ReadTFRecords
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.resample import Resample
from tfrebuild.transforms.schema import InferSchema
from tfrebuild.transforms.serialized import FromSerialized, ToSerialized
from tfrebuild.transforms.split import Split
from tfrebuild.transforms.write_shards import WriteShards

__all__ = [
    "Dedupe",
    "FilterRecords",
    "FromSerialized",
    "InferSchema",
    "ReadTFRecords",
    "Records",
    "Resample",
    "Split",
    "ToSerialized",
    "WriteShards",
]
