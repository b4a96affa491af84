"""The work itself, with no Beam and no TensorFlow. Nothing here is public."""

VERSION = "0.1.0"
FORMAT_VERSION = 1  # of manifests, and of the metadata in Parquet shards
