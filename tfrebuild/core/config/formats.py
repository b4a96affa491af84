"""The table of file formats. It lies here, and imports nothing, because the config and `--help` need it.

The row `NAME` stands for the `FORMAT` of the module `tfrebuild.core.formats.NAME.format`.
"""

# The codecs of each format that can be written, the default first.
CODECS: dict[str, tuple[str, ...]] = {
    "tfrecord": ("none", "gzip", "zlib"),
    "parquet": ("zstd", "snappy", "none"),
    "array_record": ("zstd", "snappy", "none"),
    "jsonl": ("none", "gzip", "zstd"),
    "webdataset": ("none", "gzip"),
}
FORMATS = (*CODECS, "arrow", "csv", "media", "text", "coco", "voc", "yolo")  # with those that are only read
DEFAULT_FORMAT = "tfrecord"
