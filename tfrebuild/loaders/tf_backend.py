"""Expressions as TensorFlow ops, for `load`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrebuild.core.expressions import tensorflow_forms, times
from tfrebuild.core.expressions.tensorflow_forms import is_utf8
from tfrebuild.core.expressions.values import Data, Form, Lists, Value, at_rows

DTYPES = {
    "bool": tf.bool,
    "int": tf.int64,
    "float32": tf.float32,
    "float64": tf.float64,
    "text": tf.string,
    "bytes": tf.string,
}
_REDUCERS = {
    "sum": tf.math.unsorted_segment_sum,
    "min": tf.math.unsorted_segment_min,
    "max": tf.math.unsorted_segment_max,
}


class TensorFlowBackend:
    name = "TensorFlow"

    def __init__(self, rows: Any, feature: Callable[[str], Value]) -> None:
        self._rows = rows
        self._feature = feature

    def run(self, form: Form, *operands: Any) -> Data:
        return form(tf, *operands)

    def feature(self, name: str) -> Value:
        return self._feature(name)

    def for_items(self, records: Data) -> "TensorFlowBackend":
        return TensorFlowBackend(tf.size(records), lambda name: at_rows(self, self.feature(name), records))

    def require_single(self, lists: Lists) -> None:
        """Nothing to check: every record was seen before the graph was built."""

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        value = [] if shown is None else [tf.boolean_mask(shown, faulty)[:1]]
        tf.Assert(~tf.reduce_any(faulty), [problem, *value, remedy])

    def full(self, value: Any, kind: str) -> Data:
        return tf.fill([self._rows], self.array([value], kind)[0])

    def array(self, values: list[Any], kind: str) -> Data:
        plain = {"bool": bool, "int": int, "float32": float, "float64": float}.get(kind, bytes)
        return tf.constant(list(map(plain, values)), DTYPES[kind])

    def cast(self, data: Data, kind: str) -> Data:
        return tf.cast(data, DTYPES[kind])

    def where(self, condition: Data, a: Data, b: Data) -> Data:
        return tf.where(condition, a, b)

    def floor(self, data: Data) -> Data:
        return tf.floor(data)

    def power(self, bases: Data, exponents: Data) -> Data:
        return tf.pow(bases, exponents)

    def is_in(self, data: Data, choices: Data) -> Data:
        return tf.reduce_any(tf.equal(data[:, None], choices[None, :]), axis=1)

    def take(self, data: Data, indexes: Data) -> Data:
        padded = tf.concat([data, tf.zeros([1], data.dtype)], axis=0)
        return tf.gather(padded, tf.clip_by_value(indexes, 0, tf.size(data, tf.int64)))

    def first_with_list(self, starts: Data, lengths: Data) -> None:
        return None

    def spread(self, starts: Data, lengths: Data) -> tuple[Data, Data]:
        indexes = tf.ragged.range(starts, starts + lengths)
        return indexes.flat_values, indexes.value_rowids()

    def starts_of(self, lengths: Data) -> Data:
        return tf.cumsum(lengths, exclusive=True)

    def reduce(self, how: str, data: Data, records: Data) -> Data:
        reduced = _REDUCERS[how](data, records, self._rows)
        if how == "sum" or not data.dtype.is_floating:
            return reduced
        # TensorFlow starts from the largest finite number, and so never gives an infinity of that sign.
        extreme = float("inf") if how == "min" else float("-inf")
        others = tf.math.unsorted_segment_sum(tf.cast(data != extreme, tf.int64), records, self._rows)
        return tf.where(others == 0, tf.constant(extreme, data.dtype), reduced)

    def compare_strings(self, how: str, a: Data, b: Data) -> Data:
        if how == "eq":
            return tf.equal(a, b)
        # There is no op for order, so the first byte that differs decides, and failing that the length.
        a_length = tf.strings.length(a)
        b_length = tf.strings.length(b)
        width = tf.reduce_max(tf.concat([tf.minimum(a_length, b_length), [1]], axis=0))
        x, y = (tf.cast(tf.io.decode_raw(side, tf.uint8, fixed_length=width), tf.int32) for side in (a, b))
        first = tf.gather(x - y, tf.argmax(tf.cast(x != y, tf.int32), axis=1), batch_dims=1)
        return tf.where(first == 0, a_length < b_length, first < 0)

    def in_time_order(self, data: Data) -> Data:
        has_times = tf.reduce_any(self.matches(data, times.STARTS_AS_ISO + "(?s:.*)"))
        return tf.cond(has_times, lambda: tensorflow_forms.in_time_order(tf, data), lambda: data)

    def string_length(self, data: Data, kind: str) -> Data:
        lengths = tf.strings.length(data)
        if kind == "text":
            lengths = tf.where(is_utf8(tf, data), tf.strings.length(data, unit="UTF8_CHAR"), lengths)
        return tf.cast(lengths, tf.int64)

    def substring(self, data: Data, kind: str, starts: Data, lengths: Data) -> Data:
        by_bytes = tf.strings.substr(data, starts, lengths)
        if kind != "text":
            return by_bytes
        # Counting characters fails at the very end of a string, so one more is put there.
        valid = is_utf8(tf, data)
        by_letters = tf.strings.substr(
            tf.where(valid, data, "") + " ", starts * tf.cast(valid, tf.int64), lengths, unit="UTF8_CHAR"
        )
        return tf.where(valid, by_letters, by_bytes)

    def concatenate(self, a: Data, b: Data) -> Data:
        return a + b

    def matches(self, data: Data, pattern: str) -> Data:
        return tf.strings.regex_full_match(data, pattern)

    def parse_number(self, data: Data, kind: str) -> Data:
        return tf.strings.to_number(tf.strings.regex_replace(data, r"^[ +]+| +$", ""), DTYPES[kind])

    def split(self, data: Data, separator: bytes | None, most: int) -> tuple[Data, Data, Data]:
        pieces = tf.strings.split(data, separator, most) if most else tf.RaggedTensor.from_uniform_row_length(data, 1)
        return pieces.flat_values, tf.cast(pieces.row_starts(), tf.int64), tf.cast(pieces.row_lengths(), tf.int64)
