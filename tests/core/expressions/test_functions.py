"""Each function's values in both back ends, against Python's."""

import itertools
import math
import re
import struct
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from judges import example, write

import tfrebuild
from tfrebuild.core.expressions.arrow_backend import ArrowBackend
from tfrebuild.core.expressions.evaluate import evaluate
from tfrebuild.core.expressions.functions import FUNCTIONS
from tfrebuild.core.expressions.syntax import parse
from tfrebuild.core.expressions.values import Scalars
from tfrebuild.loaders.tf_backend import TensorFlowBackend

TEXTS = ["", " a b\t\n", "größe ﬁn", "aaa", "a\0b a", "\u3000x\u00a0", "IMG_0042.jpg", "line\ntwo", "12345678", "]-^\\"]
INTEGERS = [0, 1, -7, 15, 25, -25, 1234, 2**40, 2**63 - 1, -(2**63)]
FLOATS = np.float32([0, 0.5, 1.5, 2.5, -2.5, 0.15, 2.675, 1e10, 1e-7, -1234.5, 3e38]).tolist()


def values(text, kind, given, backend_type):
    def feature(_):
        stored = [value.encode() if isinstance(value, str) else value for value in given]
        return Scalars(kind, backend.array(stored, kind), backend.full(True, "bool"))

    backend = backend_type(len(given), feature)
    with np.errstate(all="ignore"):
        result = evaluate(parse(text, "filter"), backend)
    data = result.data.to_pylist() if hasattr(result.data, "to_pylist") else np.asarray(result.data).tolist()
    return [value if known else None for value, known in zip(data, np.asarray(result.known), strict=True)]


def by_both(text, kind, given):
    by_arrow = values(text, kind, given, ArrowBackend)
    assert values(text, kind, given, TensorFlowBackend) == by_arrow
    return by_arrow


def by_python(text, x):
    names = {"x": x, "sqrt": math.sqrt, "log": math.log, "matches": lambda s, pattern: bool(re.search(pattern, s))}
    try:
        result = eval(text, names)
    except ValueError:
        return None
    if isinstance(result, int) and not -(2**63) <= result < 2**63:
        return None
    return result.encode() if isinstance(result, str) else result


@pytest.mark.parametrize(
    "text",
    [
        *("x.upper()", "x.strip()", "x.strip('a ]^\\\\')", "x.strip('')", "str(x)", "x + '/' + x", "'a' in x"),
        *("x.replace('a', '')", "x.replace('aa', 'ö\\\\1')", "x.replace('a', '--', 1)", "x.replace('a', 'b', 0)"),
        *(r"matches(x, r'_\d+')", "matches(x, '^a|n.two')", "matches(x, '(?i)JPG$')", "matches(x, '^gr..e')"),
    ],
)
def test_of_text(text):
    assert by_both(text, "text", TEXTS) == [by_python(text, x) for x in TEXTS]


@pytest.mark.parametrize("text", ["str(x)", "str(x > 1)", "round(x)", "round(x, 2)", "round(x, -1)", "sqrt(x)"])
def test_of_integers(text):
    assert by_both(text, "int", INTEGERS) == [by_python(text, x) for x in INTEGERS]


@pytest.mark.parametrize("text", ["round(x)", "round(x, 1)", "round(x, 2)", "round(x, -2)", "sqrt(x)", "log(x)"])
def test_of_floats(text):
    expected = [by_python(text, x) for x in FLOATS]
    assert by_both(text, "float32", FLOATS) == [float(np.float32(x)) if isinstance(x, float) else x for x in expected]


@pytest.mark.parametrize("digits", [1, 2, 3, 7, -1, -3])
def test_round_beside_a_half(digits):
    halves = [float(f"{number}5e{-digits - 1}") for number in (*range(-300, 300), 123456789012, 45035996273704)]
    near = [math.nextafter(half, towards) for half in halves for towards in (half, -math.inf, math.inf)]
    near += [1e308, -1e308, 5e-324, math.inf]
    assert by_both(f"round(x, {digits})", "float64", near) == [round(x, digits) for x in near]


def test_powers_are_pythons_and_unknown_where_it_has_none():
    assert by_both("x ** -0.5", "float64", [4.0, 0.0, -4.0]) == [0.5, None, None]
    assert by_both("x ** -1", "int", [2, 0, -2]) == [0.5, None, -0.5]
    bases = np.random.default_rng(0).random(500).tolist()
    assert values("x ** 2.5", "float64", bases, ArrowBackend) == [x**2.5 for x in bases]


def test_split_at_every_space():
    texts = [f"a{each}b {each}" for each in map(chr, range(0x3100))]
    assert by_both("'|'.join(x.split())", "text", texts) == ["|".join(x.split()).encode() for x in texts]
    assert by_both("len(x.split())", "text", [b"\xffa\xc2\xa0b c"]) == [2]


def test_upper_of_every_long_established_letter():
    letters = [c for c in map(chr, range(0x10000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    letters = [c for c in letters if c.upper() != c]
    assert by_both("x.upper()", "text", letters) == [c.upper().encode() for c in letters]


def test_lower_gives_a_final_sigma_where_python_does():
    texts = ["".join(letters) for letters in itertools.product("\u03a3\u0391 .1\u0301", repeat=5)]
    assert by_both("x.lower()", "text", texts) == [text.lower().encode() for text in texts]


def test_what_is_not_utf8_changes_only_in_its_ascii():
    raw = b" a\xff\xc3\xa9\xc2\xa0 "
    assert by_both("upper(x.strip()).replace(b'\\xff', '?')", "text", [raw]) == [b"A?\xc3\xa9\xc2\xa0"]
    assert by_both("matches(x, 'a')", "text", [raw]) == [None]


def test_str_of_a_float_is_refused_by_load_at_the_call():
    floats = [0.1, 4.0, -0.0, 1e10, 1e16, 1.5e-7, math.inf, math.nan]
    assert values("str(x)", "float32", floats, ArrowBackend) == [str(x).encode() for x in floats]
    write("a", [example(f=0.1)])
    with pytest.raises(tfrebuild.ConfigError, match=r"TensorFlow has no op.*tfrebuild\.records"):
        tfrebuild.load("a", filter="str(f) == '0.1'")


def reference_hash(data, seed):
    state = (seed + (len(data) + 1) * 0x9E3779B97F4A7C15) % 2**64
    for start in range(0, len(data) + 1, 8):
        state ^= int.from_bytes(data[start : start + 8], "little")
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ state >> shift) * factor % 2**64
    return state >> 1


def test_hash_follows_its_definition():
    strings = [bytes(range(200, 200 + size)) for size in range(26)] + [b"\0", b"\0\0"]
    assert by_both("hash(x)", "bytes", strings) == [reference_hash(data, 0) for data in strings]
    assert by_both("hash(x)", "int", INTEGERS) == [reference_hash(struct.pack("<q", n), 1) for n in INTEGERS]
    floats = [0.1, -2.5, 3e38, math.inf]
    assert by_both("hash(x)", "float32", floats) == [reference_hash(struct.pack("<f", x), 2) for x in floats]
    assert by_both("hash(x)", "float32", [1.0, -0.0, -7.0]) == by_both("hash(x)", "int", [1, 0, -7])
    assert len(set(by_both("hash(x)", "float32", [math.nan, -math.nan]))) == 1


@pytest.mark.parametrize(
    ("text", "golden"),
    [
        ("hash('')", 8147104208329303767),
        ("hash('patient-0042')", 4695170328479808385),
        ("hash(42)", 4131980617156755952),
        ("hash(True)", 2194584003700288018),
        ("hash(0.1)", 999942136785183864),
    ],
)
def test_hash_never_changes(text, golden):
    assert by_both(text, "int", [0]) == [golden]


def test_the_new_functions_in_a_graph():
    write("a", [example(id=n, name=f" n{n}" * (n % 7) or None) for n in range(300)])
    text = "hash(name.strip().upper().replace('N', '') + str(id)) % 3 == round(sqrt(id) + log(id)) % 3"
    text += " and matches(name, '1')"
    kept = [record["id"] for record in tfrebuild.records("a", filter=text)]
    assert 20 < len(kept) < 70 and kept == [int(record["id"]) for record in tfrebuild.load("a", filter=text)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matches(x, '(?<=a)b')", "RE2"),
        ("matches(x, 'a)(b')", "RE2"),
        ("matches(x, x)", "literal"),
        ("x.replace('', 'a')", "not empty"),
        ("x.replace('a')", "cannot take 1 arguments"),
        ("sqrt(x)", "needs a number"),
        ("len(x).upper()", "needs a string"),
        ("round(1.5, len(x))", "literal number of digits"),
        ("x.len()", "no method"),
    ],
)
@pytest.mark.parametrize("backend_type", [ArrowBackend, TensorFlowBackend])
def test_refused_arguments(text, message, backend_type):
    with pytest.raises(tfrebuild.ConfigError, match=message):
        values(text, "text", ["a"], backend_type)


def test_a_missing_form_is_an_error(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "sqrt", replace(FUNCTIONS["sqrt"], tensorflow=None))
    assert values("sqrt(x)", "int", [4], ArrowBackend) == [2.0]
    with pytest.raises(tfrebuild.ConfigError, match=r"sqrt\(\) has no form in TensorFlow"):
        values("sqrt(x)", "int", [4], TensorFlowBackend)
    assert all((row.arrow is None) == (row.tensorflow is None) for name, row in FUNCTIONS.items() if name != "sqrt")
