"""Strategies for records, and an encoder that writes them in odd but legal ways."""

import struct

import tensorflow as tf
from hypothesis import strategies as st

NAMES = ["a", "A", "b/c.d", "with space", "ü", "tokens"]
VALUES = {
    "int64_list": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    "float_list": st.floats(width=32, allow_nan=False) | st.just(float("nan")),
    "bytes_list": st.binary(max_size=6) | st.text(max_size=4).map(str.encode),
}


def features(kind, most):
    typed = st.lists(VALUES[kind], min_size=most == 1, max_size=most).map(
        lambda v: tf.train.Feature(**{kind: {"value": v}})
    )
    return st.one_of(typed, typed, typed, st.just(tf.train.Feature()))


@st.composite
def datasets(draw, sequences=True):
    """SequenceExamples in which each name keeps one kind."""
    types = st.dictionaries(
        st.sampled_from(NAMES), st.tuples(st.sampled_from(list(VALUES)), st.sampled_from([1, 12])), max_size=4
    )
    context = {name: features(*shape) for name, shape in draw(types).items()}
    lists = {name: st.lists(features(*shape), max_size=3) for name, shape in draw(types).items()} if sequences else {}
    records = []
    for _ in range(draw(st.integers(1, 6))):
        record = tf.train.SequenceExample()
        for name, value in draw(st.fixed_dictionaries({}, optional=context)).items():
            record.context.feature[name].CopyFrom(value)
        for name, steps in draw(st.fixed_dictionaries({}, optional=lists)).items():
            record.feature_lists.feature_list[name].CopyFrom(tf.train.FeatureList(feature=steps))
        records.append(record)
    return records


def varint(number, padding=0):
    number %= 2**64
    groups = [number >> shift & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


class OddEncoder:
    def __init__(self, rng):
        self.rng = rng

    def maybe(self, data, chance=0.2):
        return data if self.rng.random() < chance else b""

    def unknown(self):
        group = varint(9 << 3 | 3) + field(1, b"x") + varint(9 << 3 | 4)
        return self.maybe(
            self.rng.choice([field(7, b"\xff"), b"\x40\x05", b"\x49" + bytes(8), b"\x55" + bytes(4), group])
        )

    def runs(self, items):
        cuts = sorted(self.rng.randint(0, len(items)) for _ in range(self.rng.randint(0, 2)))
        return [items[start:end] for start, end in zip([0, *cuts], [*cuts, len(items)], strict=True)]

    def values(self, kind, values):
        if kind == "bytes_list":
            return b"".join(field(1, item) + self.unknown() for item in values)
        tag = b"\x0d" if kind == "float_list" else b"\x08"
        items = [
            struct.pack("<f", v) if kind == "float_list" else varint(v, self.rng.choice([0, 0, 1, 9])) for v in values
        ]
        parts = (
            field(1, b"".join(run)) if self.rng.random() < 0.5 else b"".join(tag + i for i in run)
            for run in self.runs(items)
        )
        return b"".join(parts) + self.unknown()

    def feature_parts(self, feature):
        """Feature messages that merge into this one."""
        kind = feature.WhichOneof("kind")
        if kind is None:
            return [b""]
        number = ["bytes_list", "float_list", "int64_list"].index(kind) + 1
        replaced = self.maybe(field(number % 3 + 1, b""))
        runs = self.runs(list(getattr(feature, kind).value))
        return [replaced, *(field(number, self.values(kind, run)) + self.unknown() for run in runs)]

    def entry(self, name, parts):
        fields = [field(2, part) for part in parts] if self.rng.random() < 0.5 else [field(2, b"".join(parts))]
        fields.insert(self.rng.randint(0, len(fields)), field(1, name.encode()))
        return self.maybe(field(1, field(1, name.encode()))) + field(1, b"".join(fields))

    def record(self, record):
        context = [self.entry(name, self.feature_parts(f)) for name, f in record.context.feature.items()]
        lists = [
            self.entry(name, [field(1, b"".join(self.feature_parts(step))) for step in steps.feature])
            for name, steps in record.feature_lists.feature_list.items()
        ]
        parts = [
            field(number, b"".join(run))
            for number, entries in ((1, context), (2, lists))
            for run in self.runs(entries)
            if run
        ]
        self.rng.shuffle(parts)
        # Unknown fields without any typed feature would make it a lookalike.
        return b"".join(parts) + self.unknown() * any(f.WhichOneof("kind") for f in record.context.feature.values())
