"""`load`: read, filter whole batches, regroup into batches of the size asked for, and only then parse and pad."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from tfrebuild.core.errors import ConfigError, DataError, RowError
from tfrebuild.core.expressions.evaluate import evaluate, refuse_undecided
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.unknown import unknown_warning
from tfrebuild.core.expressions.rules.view import View, expression_kind, origin_of
from tfrebuild.core.expressions.syntax import ORIGINS
from tfrebuild.core.expressions.values import Lists, Scalars, Value
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.partition_features import serialized_features
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.loaders.filling import (
    IGNORED_LABEL,
    SEQUENCE_LENGTHS,
    Fill,
    fixed_shape,
    given_for,
    no_fill,
    number_for,
    require_usable,
    text_for,
)
from tfrebuild.loaders.media import MediaDecoder
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.tf_backend import TensorFlowBackend
from tfrebuild.loaders.tf_media import as_ragged, decoded
from tfrebuild.loaders.tf_parsing import Parser, shaped
from tfrebuild.storage.local import is_url
from tfrebuild.storage.zips import archive_in

_COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
_CHUNK_BYTES = 2 << 20
_SHUFFLE_BYTES = 256 << 20
_FILES_MIXED = 8
_SERIALIZED = tf.TensorSpec([None], tf.string)
# No Python control flow here depends on a tensor, and AutoGraph would only slow tracing down.
_as_written = tf.autograph.experimental.do_not_convert


@dataclass(frozen=True)
class Batching:
    size: int | None
    drop_remainder: bool
    ragged: bool
    lengths: bool
    shuffle: bool | int
    seed: int | None
    fill: Fill
    pad: Fill

    def __post_init__(self) -> None:
        if self.size is not None and (not isinstance(self.size, Integral) or self.size < 1):
            raise ConfigError("batch_size must be at least 1, and whole.")
        if self.shuffle and (not isinstance(self.shuffle, Integral) or self.shuffle < 0):
            raise ConfigError("shuffle takes True, or the size of the buffer in records.")


def tf_dataset(opened: Opened, batching: Batching) -> Any:
    _require_readable(opened, batching)
    require_usable(batching.fill, list(opened.wanted))
    require_usable(batching.pad, list(opened.wanted), "pad")
    if batching.pad is None or isinstance(batching.pad, Mapping):
        batching = replace(batching, pad={**opened.padding, **(batching.pad or {})})
    parser = Parser(opened)
    files = opened.source.dataset.files
    records = sum(opened.typed.records[file.path] for file in files)
    record_bytes = max(1, opened.source.unpacked_size() // max(1, records))
    chunk = min(1024, max(1, _CHUNK_BYTES // record_bytes))
    dataset = _chunks(opened, batching, chunk)
    if opened.rules.filter:
        _warn_of_unknown(opened)
        dataset = dataset.map(_as_written(lambda *chunk: _passing(opened, parser, *chunk)), tf.data.AUTOTUNE)
    size = batching.size or chunk
    exact = bool(batching.size and batching.drop_remainder)
    if batching.shuffle:
        usual = min(50_000, max(100, _SHUFFLE_BYTES // record_bytes))
        dataset = (
            dataset.unbatch()
            .shuffle(usual if batching.shuffle is True else batching.shuffle, batching.seed)
            .batch(size, exact)
        )
    else:
        dataset = dataset.rebatch(size, exact)

    padded = _padded_while_parsing(opened, batching)

    @_as_written
    def parse(serialized: Any, files: Any) -> dict[str, Any]:
        parsed = parser.parse(serialized, files, opened.wanted.values(), dense=True, padded=padded)
        record: dict[str, Any] = {}
        for name, field in opened.wanted.items():
            value = shaped(field, parsed[field.id])
            if name in opened.media and batching.size:
                record |= _decoded_columns(opened.media[name], field, value, batching)
            else:
                record |= _columns(name, field, value, batching)
            if name in SEQUENCE_LENGTHS and _counts_positions(opened, field):
                positions = _position_ids(value)
                record["position_ids"] = positions if batching.ragged or not batching.size else positions.to_tensor()
        return {name: _with_rows(value, size if exact else None) for name, value in record.items()}

    dataset = dataset.map(parse, tf.data.AUTOTUNE)
    if batching.size is None:
        dataset = dataset.unbatch()
        if not batching.ragged and any(isinstance(spec, tf.RaggedTensorSpec) for spec in dataset.element_spec.values()):
            dataset = dataset.map(_as_written(lambda record: _padded_record(opened, batching, record)))
        if opened.media:  # one at a time, since the images of a chunk would be padded to one size
            dataset = dataset.map(
                _as_written(lambda record: _decoded_record(opened, batching, record)), tf.data.AUTOTUNE
            )
    if not opened.rules.filter:
        batches = records // size if exact else -(-records // size)
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches if batching.size else records))
    return dataset.prefetch(tf.data.AUTOTUNE)


def _padded_while_parsing(opened: Opened, batching: Batching) -> set[FeatureId]:
    """It is faster, but TensorFlow does it only for Examples. Here it is for the lists that need nothing but zeros."""
    if not batching.size or batching.ragged or batching.lengths or opened.typed.fields.kind != "example":
        return set()
    special = {"labels", *SEQUENCE_LENGTHS, *opened.media}
    return {
        field.id
        for name, field in opened.wanted.items()
        if name not in special and given_for(name, batching.pad) is None
    }


def _counts_positions(opened: Opened, field: Field) -> bool:
    is_plain_list = field.kind == "int64" and field.is_list and len(field.shape or ()) < 2
    return is_plain_list and not (field.sequence or field.carried) and "position_ids" not in opened.wanted


def _position_ids(lengths: Any) -> Any:
    """They count from 0 in each of the records that were packed into a row."""
    if not isinstance(lengths, tf.RaggedTensor):
        lengths = tf.RaggedTensor.from_tensor(lengths)
    return lengths.with_values(tf.ragged.range(lengths.values)).merge_dims(1, 2)


def _padded_record(opened: Opened, batching: Batching, record: dict[str, Any]) -> dict[str, Any]:
    return {name: _padded(name, opened.wanted.get(name), value, batching.pad) for name, value in record.items()}


def _decoded_record(opened: Opened, batching: Batching, record: dict[str, Any]) -> dict[str, Any]:
    for name, decoder in opened.media.items():
        padded, shapes = decoded(decoder, record[name], batching.fill, batching.pad)
        is_ragged = batching.ragged and record[name].shape.rank
        record = record | {name: as_ragged(decoder, record[name], padded, shapes) if is_ragged else padded}
    return record


def _require_readable(opened: Opened, batching: Batching) -> None:
    if opened.rules.filter and not isinstance(opened.rules.filter, ExpressionRule):
        raise ConfigError(
            "load takes its filter as an expression, since it runs no Python.\nUse tfrebuild.records for a function."
        )
    if opened.source.recover:
        raise ConfigError(
            "TensorFlow cannot skip damage.\n"
            "Rewrite the data first: tfrebuild convert INPUT --to PATH --set input.on_damage=skip"
        )
    if not opened.wanted:
        raise DataError("the records have no features to load.")
    if batching.lengths and (
        taken := [
            name for name in opened.wanted if f"{name}_length" in opened.wanted and _is_padded(opened.wanted[name])
        ]
    ):
        raise ConfigError(
            f"lengths=True would replace the feature '{taken[0]}_length'.\nLeave one of the two out with features=."
        )


def _warn_of_unknown(opened: Opened) -> None:
    """A graph cannot warn, so the first records are tried here, also without each feature that some lack."""
    rule = opened.rules.filter
    shapes = opened.rules.shapes
    missing = opened.typed.fields.sometimes_missing()
    assert rule is not None
    for number, file in enumerate(opened.source.dataset.files):
        for batch in opened.source.batches(Range(number)):
            trials = [shapes] + [shapes | {name: _absent(shapes[name])} for name in missing & shapes.keys()]
            rows = np.arange(len(batch))
            try:
                verdicts = [rule.open_verdicts(View.decode(batch, file, each), rows) for each in trials]
            except RowError:
                return  # the graph stops at that record too
            if any((~known & ~undecided).any() for _, known, undecided in verdicts):
                warnings.warn(unknown_warning(rule, missing), stacklevel=4)
            return


def _absent(shape: Shape) -> Shape:
    """The same feature, looked for under a name that records do not have."""
    return replace(shape, candidates=tuple(feature._replace(name="\0absent") for feature in shape.candidates))


def _is_padded(field: Field) -> bool:
    return field.sequence or not (field.always and field.fixed_length) or field.dtype is not None


def _tensorflow_reads(file: InputFile) -> bool:
    reaches = not is_url(file.path) or file.path.partition("://")[0] in tf.io.gfile.get_registered_schemes()
    return (
        reaches
        and not (file.kind or file.renumbered or archive_in(file.path))
        and format_named(file.format).read_by_tensorflow
    )


def _chunks(opened: Opened, batching: Batching, chunk: int) -> Any:
    """Batches of serialized records, with each one's file number."""
    files = opened.source.dataset.files
    by_tensorflow = all(map(_tensorflow_reads, files))
    columns = (
        [file.path.encode(errors="surrogateescape") for file in files],
        [_COMPRESSIONS[file.compression] if by_tensorflow else "" for file in files],
        tf.constant([opened.typed.records[file.path] for file in files], tf.int64),
        list(range(len(files))),
        [serialized_features(opened.source.unstored_partition(file) if by_tensorflow else ()) for file in files],
    )

    def payloads(number: Any) -> Iterator[Any]:
        for batch in opened.source.batches(Range(int(number))):
            for first in range(0, len(batch), chunk):
                yield np.array(list(batch.select(slice(first, first + chunk)).payloads()), object)

    @_as_written
    def read(path: Any, compression: Any, count: Any, number: Any, partition: Any) -> Any:
        if by_tensorflow:
            batches = tf.data.TFRecordDataset(path, compression, buffer_size=8 << 20).batch(chunk)
        else:
            batches = tf.data.Dataset.from_generator(payloads, args=[number], output_signature=_SERIALIZED)
        batches = _counted(batches, path, count)
        if any(columns[-1]):
            batches = batches.map(_as_written(lambda batch: partition + batch))
        return batches.map(_as_written(lambda batch: (batch, tf.fill(tf.shape(batch), number))))

    listed = tf.data.Dataset.from_tensor_slices(columns).filter(_as_written(lambda *file: file[2] > 0))
    if not batching.shuffle:
        return listed.flat_map(read)
    return listed.shuffle(len(files), batching.seed).interleave(read, _FILES_MIXED, num_parallel_calls=tf.data.AUTOTUNE)


def _counted(batches: Any, path: Any, count: Any) -> Any:
    """Fails at the file's end unless it gave `count` records. TensorFlow takes some ends of streams for the file's."""

    @_as_written
    def add(total: Any, batch: Any) -> tuple[Any, Any]:
        size = tf.size(batch, tf.int64)
        remedy = (
            "TensorFlow stops early in compressed files that were joined, and the file may have changed. "
            "Rewrite it with `tfrebuild convert`, or use tfrebuild.records."
        )
        message = [path, ": TensorFlow read ", tf.as_string(total), " of ", tf.as_string(count), " records. ", remedy]
        with tf.control_dependencies([tf.Assert((size > 0) | (total == count), [tf.strings.join(message)])]):
            return total + size, tf.identity(batch)

    end = tf.data.Dataset.from_tensors(tf.constant([], tf.string))
    checked = batches.concatenate(end).scan(tf.constant(0, tf.int64), add)
    return checked.filter(_as_written(lambda batch: tf.size(batch) > 0))


def _passing(opened: Opened, parser: Parser, serialized: Any, files: Any) -> tuple[Any, Any]:
    rule = opened.rules.filter
    shapes = opened.rules.shapes
    assert isinstance(rule, ExpressionRule)
    parsed = parser.parse(serialized, files, [opened.field(name) for name in shapes], dense=False)

    def feature(name: str) -> Value:
        if name in ORIGINS and name not in shapes:
            origins = [origin_of(file, name) for file in opened.source.dataset.files]
            known = tf.gather([origin is not None for origin in origins], files)
            return Scalars("text", tf.gather([origin or b"" for origin in origins], files), known)
        field = opened.field(name)
        kind = "float64" if field.carried else expression_kind(field.kind, shapes[name])
        value = parsed[field.id]
        cells = value.values if field.sequence else value
        lists = Lists(
            cells.values, kind, cells.row_starts(), cells.row_lengths(), None if shapes[name].is_list else name
        )
        return Lists(lists, kind, value.row_starts(), value.row_lengths()) if field.sequence else lists

    backend = TensorFlowBackend(tf.size(serialized), feature)
    truth = evaluate(rule.expression, backend, "truth")
    refuse_undecided(rule.expression, backend, truth)
    keep = tf.ensure_shape(truth.data & truth.known, [None])
    return tf.boolean_mask(serialized, keep), tf.boolean_mask(files, keep)


def _padded(name: str, field: Field | None, value: Any, pad: Fill) -> Any:
    """An axis of fixed size keeps it, also below one that is empty."""
    if not isinstance(value, tf.RaggedTensor):
        return value
    sizes = field.inner_sizes if field and field.tensor else ()
    return value.to_tensor(_padding(name, value, pad), shape=[None] * (value.shape.rank - len(sizes)) + list(sizes))


def _padding(name: str, value: Any, pad: Fill) -> Any:
    if value.dtype == tf.string:
        return text_for(name, pad, "pad")
    given = given_for(name, pad)
    if given is None and name == "labels" and value.dtype == tf.int64:
        return tf.cast(tf.reduce_any(value.flat_values == IGNORED_LABEL), tf.int64) * IGNORED_LABEL
    return tf.constant(number_for(name, given or 0, np.dtype(value.dtype.as_numpy_dtype), False, "pad"), value.dtype)


def _filled(name: str, field: Field, value: Any, shape: tuple[int, ...], fill: Fill) -> Any:
    """A Tensor of a feature that has one shape, and that some records lack."""
    present = value.row_lengths() > 0
    stand_in: Any
    if value.dtype == tf.string:
        stand_in = text_for(name, fill)
    else:
        stand_in = number_for(name, given_for(name, fill), np.dtype(value.dtype.as_numpy_dtype), bool(field.names))
    # A buffer that some records lack has an axis for how many there are, as a list of buffers has.
    cell = [1, *shape] if field.dtype else list(shape)
    values = tf.reshape(value.flat_values, [-1, *cell])
    if stand_in is None:
        with tf.control_dependencies([tf.Assert(tf.reduce_all(present), [no_fill(name)])]):
            return tf.identity(values)
    # Row 0 is for the records that lack it, and the others count from 1.
    choices = tf.concat([tf.constant(stand_in, value.dtype, [1, *cell]), values], axis=0)
    numbers = tf.cast(present, tf.int64)
    return tf.gather(choices, tf.cumsum(numbers) * numbers)


def _columns(name: str, field: Field, value: Any, batching: Batching) -> dict[str, Any]:
    columns = {name: value}
    if isinstance(value, tf.RaggedTensor):
        if batching.lengths:
            columns[f"{name}_length"] = value.row_lengths()
        shape = fixed_shape(field)
        # Without batches, a list that a record lacks is simply empty.
        if not batching.ragged and shape is not None and (batching.size or not (shape or field.dtype)):
            columns[name] = _filled(name, field, value, shape, batching.fill)
        elif not batching.ragged and batching.size:
            columns[name] = _padded(name, field, value, batching.pad)
    return columns


def _decoded_columns(decoder: MediaDecoder, field: Field, value: Any, batching: Batching) -> dict[str, Any]:
    """The length of one image is its height, and that of a sound its samples."""
    if isinstance(value, tf.RaggedTensor):
        lengths = value.row_lengths()
        if fixed_shape(field) == ():
            value = value.to_tensor(shape=[None, 1])[:, 0]
    else:
        lengths = tf.fill(tf.shape(value)[:1], tf.shape(value, tf.int64)[-1])
    padded, shapes = decoded(decoder, value, batching.fill, batching.pad)
    if value.shape.rank == 1:
        lengths = shapes[:, 0]
    columns = {decoder.name: as_ragged(decoder, value, padded, shapes) if batching.ragged else padded}
    return columns | ({f"{decoder.name}_length": lengths} if batching.lengths else {})


def _with_rows(column: Any, rows: int | None) -> Any:
    return tf.ensure_shape(column, [rows, *column.shape[1:]]) if isinstance(column, tf.Tensor) else column
