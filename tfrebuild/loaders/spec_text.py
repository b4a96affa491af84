"""A Python module that parses the dataset with TensorFlow, to paste into a notebook."""

from tfrebuild.core.records.fields import Field, Fields

_DTYPES = {"bytes": "tf.string", "float": "tf.float32", "int64": "tf.int64", None: "tf.string"}
_DEFAULTS = {"bytes": 'b""', "float": 'float("nan")', "int64": "-1"}

_DECODE_RAW = '''
def _numbers(buffers, dtype):
    """Raw bytes as numbers, on a new last axis, padded with 0."""
    if isinstance(buffers, tf.RaggedTensor):
        return buffers.with_flat_values(_numbers(buffers.flat_values, dtype))
    flat = tf.reshape(buffers, [-1])
    numbers = tf.io.decode_raw(tf.strings.reduce_join(flat), dtype)
    rows = tf.RaggedTensor.from_row_lengths(numbers, tf.strings.length(flat) // dtype.size).to_tensor()
    return tf.reshape(rows, tf.concat([tf.shape(buffers), tf.shape(rows)[1:]], 0))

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
        if field.kind == "int64" and not field.names:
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
    raw = {_quoted(label): field.dtype for label, field in labelled.items() if field.dtype and not field.tensor}
    body += [f"record[{name}] = _numbers(record[{name}], tf.{dtype})" for name, dtype in raw.items()]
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
        "\n\n".join(["import tensorflow as tf", *tables])
        + "\n\n"
        + (_DECODE_RAW if raw else "")
        + "\n"
        + "\n".join(function)
        + "\n"
    )
