"""The table of file formats. It lies here, and imports nothing, because the config and `--help` need it.

The row `name` stands for the `FORMAT` of the module `tfrebuild.core.formats.name_format`.
"""

# Each format's codecs, the default first.
CODECS: dict[str, tuple[str, ...]] = {
    "tfrecord": ("none", "gzip", "zlib"),
    "parquet": ("zstd", "snappy", "none"),
    "array_record": ("zstd", "snappy", "none"),
}
DEFAULT_FORMAT = "tfrecord"
