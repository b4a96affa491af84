"""A Python module that parses the dataset with TensorFlow, to paste into a notebook."""

from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.loaders.filling import fixed_shape

_DTYPES = {"bytes": "tf.string", "float": "tf.float32", "int64": "tf.int64", None: "tf.string"}
_DEFAULTS = {"bytes": 'b""', "float": 'float("nan")', "int64": "-1"}

_DECODE_RAW = '''
def _numbers(buffers, dtype, shape=(None,)):
    """Raw bytes as numbers, on new last axes. The first of those may vary, and is then padded with 0."""
    if isinstance(buffers, tf.RaggedTensor):
        return buffers.with_flat_values(_numbers(buffers.flat_values, dtype, shape))
    flat = tf.reshape(buffers, [-1])
    stored = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype, dtype)
    numbers = tf.io.decode_raw(tf.strings.reduce_join(flat), stored)
    if None in shape:
        numbers = tf.RaggedTensor.from_row_lengths(numbers, tf.strings.length(flat) // dtype.size).to_tensor()
        shape = [tf.shape(numbers)[1] // math.prod(shape[1:]), *shape[1:]]
    numbers = tf.reshape(numbers, [*tf.unstack(tf.shape(buffers)), *shape])
    return numbers if stored == dtype else tf.bitcast(numbers, dtype)

'''


def _quoted(text: str) -> str:
    plain = text.isprintable() and not {'"', "\\"} & set(text)
    return f'"{text}"' if plain else repr(text)


def _feature(field: Field) -> str:
    dtype = _DTYPES[field.kind]
    if field.fixed_length and field.sequence:
        optional = "" if field.always else ", allow_missing=True"
        return f"tf.io.FixedLenSequenceFeature({field.cell_shape()}, {dtype}{optional}),"
    if field.fixed_length and field.always:
        return f"tf.io.FixedLenFeature({field.cell_shape()}, {dtype}),"
    if field.fixed_length and not field.is_list:
        is_buffer = field.dtype and not field.tensor and fixed_shape(field) is not None
        if is_buffer and "float" in str(field.dtype):
            nans = f'tf.fill({list(field.shape or ())}, tf.constant(float("nan"), tf.{field.dtype}))'
            default = f"{nans}.numpy().tobytes()"
            return f"tf.io.FixedLenFeature([], {dtype}, default_value={default}),  # absent from some records"
        if is_buffer or (field.kind == "int64" and not field.names):
            return f"tf.io.FixedLenFeature([], {dtype}),  # absent from some records, which need a default_value"
        default = _DEFAULTS[str(field.kind)]
        return f"tf.io.FixedLenFeature([], {dtype}, default_value={default}),  # absent from some records"
    if field.shape and len(field.shape) > 1 and not field.dtype and not field.sequence:
        axes = ", ".join(f"tf.io.RaggedFeature.UniformRowLength({size})" for size in field.shape[1:])
        return f"tf.io.RaggedFeature({dtype}, partitions=[{axes}]),"
    return f"tf.io.RaggedFeature({dtype})," + ("" if field.kind else "  # no record gives it a type")


def _dictionary(name: str, fields: list[Field]) -> str:
    lines = []
    for field in fields:
        entry = _feature(field)
        hint = {"image": "an image: tf.io.decode_image", "audio": "audio", "tensor": "tf.io.parse_tensor"}.get(
            str(field.content)
        )
        lines.append(f"    {_quoted(field.name)}: {entry}" + (f"  # {hint}" if hint and "#" not in entry else ""))
    return "\n".join([f"{name} = {{", *lines, "}"])


def spec_module(fields: Fields, renames: dict[str, str]) -> str:
    """`fields` have the names that they have in the records."""
    context, lists = ([field for field in fields.fields if field.sequence == sequence] for sequence in (False, True))
    labelled = fields.by_label()
    if fields.kind == "sequence_example":
        tables = [_dictionary("CONTEXT_FEATURES", context), _dictionary("SEQUENCE_FEATURES", lists)]
        body = ["record, lists, _ = tf.io.parse_sequence_example(serialized, CONTEXT_FEATURES, SEQUENCE_FEATURES)"]
        body += [
            f"lists[{_quoted(label)}] = lists.pop({_quoted(f.name)})"
            for label, f in labelled.items()
            if label != f.name
        ]
        body.append("record.update(lists)")
    else:
        tables = [_dictionary("FEATURES", context)]
        body = ["record = tf.io.parse_example(serialized, FEATURES)"]
    raw = {_quoted(label): field for label, field in labelled.items() if field.dtype and not field.tensor}
    for name, field in raw.items():
        shape = "" if field.shape is None else f", {list(field.shape)}"
        body.append(f"record[{name}] = _numbers(record[{name}], tf.{field.dtype}{shape})")
    if renames:
        body += [f"names = {renames!r}", "record = {names.get(name, name): value for name, value in record.items()}"]
    if not fields.fields:
        body = ["record = {}  # no record has a feature"]
    function = [
        "def parse(serialized):",
        '    """Parses one record, or a batch of them."""',
        *(f"    {line}" for line in body),
        "    return record",
    ]
    return (
        "\n\n".join([*(["import math"] if raw else []), "import tensorflow as tf", *tables])
        + "\n\n"
        + (_DECODE_RAW if raw else "")
        + "\n"
        + "\n".join(function)
        + "\n"
    )
