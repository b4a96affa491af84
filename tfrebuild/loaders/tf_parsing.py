"""Parses a batch of serialized records with TensorFlow's ops, given their fields."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrebuild.core.errors import DataError
from tfrebuild.core.records.fields import Carried, Field
from tfrebuild.core.records.stats import FeatureId, file_numbers
from tfrebuild.loaders.filling import fixed_shape
from tfrebuild.loaders.opened import Opened

_DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64, None: tf.string}


class Parser:
    def __init__(self, opened: Opened) -> None:
        # TensorFlow parses a feature as one type, so a widened one is parsed as each file has it.
        self._integer_files: dict[FeatureId, list[bool]] = {}
        for field in opened.typed.fields.fields:
            stats = opened.typed.schema.features.get(field.id)
            if stats and len(stats.first) > 1:
                if field.sequence or stats.files_by_kind["int64"] & stats.files_by_kind["float"]:
                    raise DataError(
                        f"TensorFlow cannot parse {field.name!r}, which mixes int64 and float in one file or "
                        "feature list.\n"
                        "Rewrite the data first: tfrebuild convert INPUT --to PATH --set schema.on_conflict=widen"
                    )
                integers = set(file_numbers(stats.files_by_kind["int64"]))
                self._integer_files[field.id] = [number in integers for number in opened.file_numbers]

    def parse(
        self, serialized: Any, files: Any, fields: Collection[Field], dense: bool, padded: Collection[FeatureId] = ()
    ) -> dict[FeatureId, Any]:
        """RaggedTensors. With `dense`, fields of one shape are Tensors, and so are the plain lists in `padded`."""
        specs: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        parsed = {}
        for field in fields:
            if field.id in self._integer_files:
                parsed[field.id] = self._widened(serialized, files, field)
            elif dense and field.always and field.fixed_length and not field.sequence:
                specs[0][field.name] = tf.io.FixedLenFeature(field.cell_shape(), _DTYPES[field.kind])
            elif field.id in padded and _is_plain_list(field):
                specs[0][field.name] = tf.io.FixedLenSequenceFeature([], _DTYPES[field.kind], allow_missing=True)
            else:
                specs[field.sequence][field.name] = tf.io.RaggedFeature(_DTYPES[field.kind], row_splits_dtype=tf.int64)
        if specs[1]:
            sections = tf.io.parse_sequence_example(serialized, *specs)[:2]
        else:
            sections = (tf.io.parse_example(serialized, specs[0]) if specs[0] else {},)
        for is_list, section in enumerate(sections):
            parsed |= {FeatureId(name, bool(is_list)): value for name, value in section.items()}
        for field in (each for each in fields if each.carried):
            parsed[field.id] = tf.ragged.map_flat_values(partial(_as_float64, field.carried), parsed[field.id])
        return parsed

    def _widened(self, serialized: Any, files: Any, field: Field) -> Any:
        holds_integers = tf.gather(self._integer_files[field.id], files)
        halves = [
            tf.io.parse_example(
                tf.where(mask, serialized, ""), {field.name: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)}
            )
            for mask, dtype in ((holds_integers, tf.int64), (~holds_integers, tf.float32))
        ]
        return tf.concat([tf.cast(half[field.name], tf.float32) for half in halves], axis=1)


def _as_float64(carried: Carried, values: Any) -> Any:
    return tf.strings.to_number(values, tf.float64) if carried == "decimal" else tf.bitcast(values, tf.float64)


def _is_plain_list(field: Field) -> bool:
    """Whether it only needs padding. One of a fixed length is filled where a record lacks it."""
    is_special = field.sequence or field.dtype or field.shape or field.gaps or field.carried
    return field.is_list and not is_special and fixed_shape(field) is None


def shaped(field: Field, value: Any) -> Any:
    """Drops the axes that never vary from what is ragged, and turns declared bytes into numbers."""
    if isinstance(value, tf.RaggedTensor):
        if field.fixed_length and (field.sequence or field.always):
            cells = tf.reshape(value.flat_values, [-1, *field.cell_shape()])
            value = value.with_values(cells) if field.sequence else cells
        elif field.shape and len(field.shape) > 1 and field.dtype is None:
            rows = _grouped(value.values if field.sequence else value, field.shape[1:])
            value = value.with_values(rows) if field.sequence else rows
    return _numbers(field, value) if field.dtype else value


def _grouped(lists: Any, inner: tuple[int | None, ...]) -> Any:
    sizes = [size or 1 for size in inner]
    problem = f"a record's values do not fit the declared shape {[None, *sizes]}"
    with tf.control_dependencies([tf.Assert(tf.reduce_all(lists.row_splits % math.prod(sizes) == 0), [problem])]):
        return tf.RaggedTensor.from_row_splits(
            tf.reshape(lists.values, [-1, *sizes]), lists.row_splits // math.prod(sizes), validate=False
        )


def _numbers(field: Field, value: Any) -> Any:
    if isinstance(value, tf.RaggedTensor):
        return value.with_values(_numbers(field, value.values))
    if value.shape.rank > 1:
        return _numbers(field, tf.RaggedTensor.from_tensor(value))
    dtype = tf.as_dtype(field.dtype)
    width = np.dtype(field.dtype).itemsize
    if field.tensor and -1 in field.tensor[1]:
        sizes = list(field.inner_sizes)
        ragged_rank = max(axis for axis, size in enumerate(sizes) if size is None)

        def parse(one: Any) -> Any:
            tensor = tf.ensure_shape(tf.io.parse_tensor(one, dtype), sizes)
            return tf.RaggedTensor.from_tensor(tensor, ragged_rank=ragged_rank) if ragged_rank else tensor

        spec = tf.RaggedTensorSpec([None] * ragged_rank + sizes[ragged_rank:], dtype, ragged_rank)
        return tf.map_fn(parse, value, fn_output_signature=spec)
    declared = (None,) if field.shape is None else field.shape
    shape = field.tensor[1] if field.tensor else declared
    if field.tensor:  # its numbers are its last bytes
        size = math.prod(field.tensor[1]) * width
        value = tf.strings.substr(value, -size, size)
    stored = tf.io.decode_raw(tf.strings.reduce_join(value), tf.as_dtype(f"int{8 * width}"))
    numbers = stored != 0 if dtype == tf.bool else tf.bitcast(stored, dtype)
    if None not in shape:
        return tf.reshape(numbers, [tf.size(value), *shape])
    lists = tf.RaggedTensor.from_row_lengths(numbers, tf.cast(tf.strings.length(value), tf.int64) // width)
    return _grouped(lists, shape[1:])
