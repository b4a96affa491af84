"""Parquet shards that Hugging Face opens as they are, and that remember the way back to Examples."""

import io
import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.hugging_face import metadata_features
from tfrebuild.core.records.class_names import require_covered
from tfrebuild.core.records.column_types import leaf_of
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import METADATA_KEY
from tfrebuild.core.records.leaves import innermost
from tfrebuild.core.records.restoring import OutputDecoder
from tfrebuild.native.arrays import Array

_TOKEN_BYTES = 8 << 20  # of records with lists of integers, which take several times as much as columns


class ParquetEncoder:
    batch_bytes = 24 << 20  # of records, for one row group; glibc maps every block of 32 MiB afresh

    def __init__(self, file: Any, fields: Fields, codec: str) -> None:
        self._decoder = OutputDecoder(fields)
        self._names = {label: field.names for label, field in fields.by_label().items() if field.names}
        # The footer describes every column of every row group, so the widest data gets larger groups.
        self.batch_records = self._decoder.most_rows * min(4, 1 + len(self._decoder.schema) // 1_000)
        if fields.arrow_schema is not None:
            self._schema = fields.arrow_schema
            self._writer = typed_writer(file, fields.arrow_schema, codec)
            self._names = {label: names for label, names in self._names.items() if label in self._schema.names}
            return
        metadata = {
            b"huggingface": json.dumps({"info": {"features": metadata_features(fields)}}),
            METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION} | fields.to_json()),
        }
        self._schema = self._decoder.schema.with_metadata(metadata)
        codecs = {}
        dictionaries = []
        statistics = []
        for label, field in fields.by_label().items():
            depth, _ = leaf_of(self._schema.field(label).type)
            media = field.content in ("image", "audio")
            path = label + ".list.element" * depth + (".bytes" if media else "")
            codecs[path] = "none" if media else codec
            # Parquet that is made of TFRecords keeps the bytes that it has always had.
            is_token_list = fields.come_from_columns and depth > 0 and field.kind == "int64"
            if is_token_list:
                self.batch_bytes = _TOKEN_BYTES
            if field.content == "text" or is_token_list:
                dictionaries.append(path)
            if field.content == "text" or field.kind != "bytes":
                statistics.append(path)
        self._writer = pq.ParquetWriter(
            file,
            self._schema,
            compression=codecs,
            use_dictionary=dictionaries,
            write_statistics=statistics,
            write_page_checksum=True,
            write_batch_size=1024 if len(statistics) == len(codecs) else 32,  # a page is cut only between batches
        )

    def write(self, data: Array, starts: Array) -> None:
        rows = self._decoder.decode(data, starts)
        for label, names in self._names.items():
            span = pc.min_max(innermost(rows[label])).as_py().values()
            require_covered(label, [value for value in span if value is not None], names)
        self._writer.write_table(pa.Table.from_arrays(rows.columns, schema=self._schema), row_group_size=len(starts))

    def close(self) -> None:
        self._writer.close()


def typed_writer(file: Any, schema: Any, codec: str) -> Any:
    """For columns that have the input's own types."""
    try:
        empty = io.BytesIO()
        pq.ParquetWriter(empty, schema).close()
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"Parquet cannot hold a column ({error}).\nDrop it with `columns.drop`.") from None
    stored = pq.ParquetFile(empty).schema
    leaves = [stored.column(at) for at in range(len(stored))]
    strings = {leaf.path: leaf.logical_type.type != "NONE" for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"}
    integers = {leaf.path: leaf.max_repetition_level > 0 for leaf in leaves if leaf.physical_type in ("INT32", "INT64")}
    return pq.ParquetWriter(
        file,
        schema,
        compression={leaf.path: "none" if leaf.path.endswith(".bytes") else codec for leaf in leaves},
        # Texts repeat, and so do the integers in lists, which are mostly tokens.
        use_dictionary=[path for path, repeats in (strings | integers).items() if repeats],
        # Packed integers leave the codec far less to do, and end up smaller too.
        column_encoding={path: "DELTA_BINARY_PACKED" for path, is_in_list in integers.items() if not is_in_list},
        write_statistics=[leaf.path for leaf in leaves if strings.get(leaf.path, True)],
        write_page_checksum=True,
        write_batch_size=1024 if all(strings.values()) else 32,  # a page is cut only between batches
    )
