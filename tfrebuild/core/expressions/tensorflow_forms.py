"""The TensorFlow forms of the rows in functions.py. Each is handed the module, which the core never imports."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrebuild.core.expressions import arrow_forms, times
from tfrebuild.core.expressions.values import HASH_SEEDS, Data, Unfit, anywhere
from tfrebuild.native import arrays

# Of `hash_bytes` in native/hash.h, as int64, whose products wrap around as uint64's do.
_GOLDEN, _MIX_1, _MIX_2 = (n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def is_utf8(tf: Any, data: Data) -> Data:
    return tf.equal(tf.strings.unicode_transcode(data, "UTF-8", "UTF-8", errors="ignore"), data)


def _joined(tf: Any, pieces: Any, separator: bytes) -> Data:
    """TensorFlow's own separator is left out after empty pieces at the start."""
    joined = tf.strings.reduce_join(pieces.with_flat_values(pieces.flat_values + tf.constant(separator)), axis=1)
    lengths = tf.strings.length(joined)
    return tf.strings.substr(joined, tf.zeros_like(lengths), lengths - len(separator))


def joined(tf: Any, texts: Data, lengths: Data, separator: bytes) -> Data:
    return _joined(tf, tf.RaggedTensor.from_row_lengths(texts, lengths, validate=False), separator)


def _shifted(tf: Any, words: Data, bits: int) -> Data:
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(words, bits), (1 << (64 - bits)) - 1)


def _absorbed(tf: Any, state: Data, words: Data) -> Data:
    xor = tf.bitwise.bitwise_xor
    x = xor(state, words)
    x = xor(x, _shifted(tf, x, 30)) * _MIX_1
    x = xor(x, _shifted(tf, x, 27)) * _MIX_2
    return xor(x, _shifted(tf, x, 31))


def hashed(tf: Any, data: Data) -> Data:
    def first_state(size: Data) -> Data:
        return (tf.cast(size, tf.int64) + 1) * _GOLDEN + HASH_SEEDS[data.dtype.name]

    if data.dtype == tf.int64:
        return _shifted(tf, _absorbed(tf, _absorbed(tf, first_state(8), data), tf.zeros_like(data)), 1)
    if data.dtype == tf.float32:
        bits = tf.bitcast(tf.where(tf.math.is_nan(data), 0.0, data), tf.uint32)
        return _shifted(tf, _absorbed(tf, first_state(4), tf.cast(bits, tf.int64)), 1)
    sizes = tf.strings.length(data)
    counts = sizes // 8 + 1  # the last word is filled with zeros, and may hold nothing else
    padded = tf.strings.substr(data + tf.constant(bytes(8)), tf.zeros_like(sizes), counts * 8)
    words = tf.io.decode_raw(tf.strings.reduce_join(padded), tf.int64)
    starts = tf.cumsum(counts, exclusive=True)

    def step(at: Data, state: Data) -> tuple[Data, Data]:
        absorbed = _absorbed(tf, state, tf.gather(words, starts + tf.minimum(at, counts - 1)))
        return at + 1, tf.reshape(tf.where(at < counts, absorbed, state), [-1])

    longest = tf.reduce_max(counts)
    start = tf.reshape(first_state(sizes), [-1])
    shapes = tf.TensorShape([]), tf.TensorShape([None])
    return _shifted(tf, tf.while_loop(lambda at, _: at < longest, step, (tf.constant(0), start), shapes)[1], 1)


def spelt(tf: Any, numbers: Data) -> Data:
    if numbers.dtype.is_floating:
        raise Unfit("TensorFlow has no op that writes a float as str() does. Use str(round(x)), or tfrebuild.records")
    return tf.strings.as_string(numbers)


def _recased(tf: Any, op: Any, text: Data, data: Data) -> Data:
    # The op stops at a zero byte, so the pieces between those are changed apart.
    pieces = tf.ragged.map_flat_values(op, tf.strings.split(text, "\0"), encoding="utf-8")
    return tf.where(is_utf8(tf, data), _joined(tf, pieces, b"\0"), op(data))


def lower(tf: Any, data: Data) -> Data:
    # ICU has rules of its own for a sigma and a dotted I, so those are settled first, as the Arrow form settles them.
    simple = data
    for pattern, replacement in (arrow_forms.FINAL_SIGMA, (arrow_forms.SIGMA, "\u03c3"), ("\u0130", "i")):
        simple = tf.strings.regex_replace(simple, pattern, replacement)
    return _recased(tf, tf.strings.lower, simple, data)


def upper(tf: Any, data: Data) -> Data:
    return _recased(tf, tf.strings.upper, data, data)


def blanked(tf: Any, data: Data, pattern: str) -> Data:
    return tf.where(is_utf8(tf, data), tf.strings.regex_replace(data, pattern, " "), data)


def strip(tf: Any, data: Data, letters: str) -> Data:
    def stripped(of: str) -> Data:
        run = "[" + "".join(f"\\x{{{ord(letter):x}}}" for letter in of) + "]+"
        return tf.strings.regex_replace(data, f"^{run}|{run}$", "") if of else data

    return tf.where(is_utf8(tf, data), stripped(letters), stripped("".join(filter(str.isascii, letters))))


def replace(tf: Any, data: Data, old: bytes, new: bytes, most: int) -> Data:
    return _joined(tf, tf.strings.split(data, old, most), new)


def matches(tf: Any, data: Data, pattern: str) -> tuple[Data, Data]:
    return tf.strings.regex_full_match(data, anywhere(pattern)), is_utf8(tf, data)


def _through_python(tf: Any, form: Callable[[Data], Data], images: Data, dtype: Any) -> Data:
    """TensorFlow's decoders stop the whole pipeline at a bad image, and know fewer formats than Pillow."""
    result = tf.numpy_function(lambda values: form(arrays.binary_of(values)), [images], dtype, stateful=False)
    return tf.reshape(result, tf.shape(images))


def seconds(tf: Any, texts: Data, pattern: str) -> Data:
    return _through_python(tf, lambda values: arrow_forms.seconds(values, pattern), texts, tf.int64)


def in_time_order(tf: Any, texts: Data) -> Data:
    return _through_python(
        tf, lambda values: np.array(times.in_time_order(values).to_pylist(), object), texts, tf.string
    )


def side(tf: Any, images: Data, axis: int) -> Data:
    return _through_python(tf, lambda values: arrow_forms.side(values, axis), images, tf.int64)


def duration(tf: Any, sounds: Data) -> Data:
    return _through_python(tf, arrow_forms.duration, sounds, tf.float64)


def decodes(tf: Any, images: Data) -> Data:
    return _through_python(tf, arrow_forms.decodes, images, tf.bool)
