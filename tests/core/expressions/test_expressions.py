"""Both back ends, against what Python gives or the documented rule for the unknown."""

import numpy as np
import pytest
from judges import KINDLESS, column, example, sequence_example, write

import tfrebuild

ROWS = [
    {"n": 3, "f": 0.1, "s": "Cat_12.JPG", "t": [1, 2, 3], "w": ["a", "b"], "g": [0.5, 1.5]},
    {"n": -7, "f": 0.9, "s": "größe maß", "t": [5], "w": ["b"], "g": [-2.0]},
    {"n": 0, "f": -2.5, "s": "", "t": [9, -1], "w": ["cc", "a", ""], "g": [float("inf")]},
    {"n": 12, "f": 4.0, "s": " 42 ", "t": [0, 0, 0, 7], "w": ["Ä"], "g": [3.0, 0.25]},
    {"n": 2**40, "f": 1e10, "s": "a\0B", "t": [2, 4], "w": ["a"], "g": [1.0]},
]
LIKE_PYTHON = [
    *(
        "n > 2",
        "-7 <= n < 3",
        "n != 0 and f > 0",
        "not n or f < 0.5",
        "n",
        "s",
        "n in (3, 12)",
        "n not in [0]",
        "n in []",
    ),
    *(
        "n // 2 == -4",
        "n % 5 == 3",
        "n / 2 == 1.5",
        "n * 2 + 1 > 7",
        "-n > 0",
        "abs(n) == 7",
        "2 ** -1 < f",
        "f ** 2 > 6",
    ),
    *("f // 2 == -2", "f % 2 == 1.5", "int(f) == -2", "floor(f) == -3", "float(n) == 12", "(n > 0) + (f > 0) == 2"),
    *(
        "(1 if n > 0 else 2) == 2",
        "min(n, 4) == 4",
        "max(n, f, 1) == 1",
        "(n or 5) == 5",
        "n == 3.0",
        "True",
        "f in (4, -2.5)",
    ),
    *(
        "len(t) > 2",
        "t[0] == 5",
        "t[-1] == 7",
        "sum(t) == 6",
        "min(t) < 0",
        "max(t) == 4",
        "2 in t",
        "n in t",
        "sum(t[1:]) == 5",
    ),
    *("len(t[:-1]) == 1", "t[len(t) - 1] > 3", "max(g) > 2", "min(g) > 1e30", "sum(g) == 2", "[10, 20][n > 0] == 20"),
    *(
        "'a' in w",
        "w[0] == 'b'",
        "len(w[0]) == 1",
        "s == ''",
        "s < 'b'",
        "s >= 'a'",
        "len(s) == 9",
        "s[2:4] == 'öß'",
        "s[-3:] == 'JPG'",
    ),
    *(
        "s.startswith('Cat')",
        "s.endswith(('ß', 'G'))",
        "s.lower().endswith('.jpg')",
        "w[0].lower() == 'ä'",
        "s.lower() == 'a\\0b'",
    ),
    *("'_1' in s", "s.split('_')[0] == 'Cat'", "len(s.split()) == 1", "s.split('.')[-1] == 'JPG'", "s + '!' == '!'"),
    *("s in ['', ' 42 ']", "len(s.split(' ', 1)) == 2", "s[:1] == 'g'", "s.startswith(w[0])", "s[9:] == ''"),
]


def kept_by_both(source, expression, **options):
    by_arrow = [record["id"] for record in tfrebuild.records(source, filter=expression, **options)]
    batches = tfrebuild.load(source, filter=expression, features=["id"], batch_size=100, **options)
    assert [number for batch in batches for number in batch["id"].numpy().tolist()] == by_arrow
    return by_arrow


@pytest.mark.parametrize("expression", LIKE_PYTHON)
def test_like_python(expression):
    write("a", [example(row, id=number) for number, row in enumerate(ROWS)])
    expected = [number for number, row in enumerate(ROWS) if eval(expression, {"floor": np.floor}, row)]
    assert kept_by_both("a", expression) == expected


@pytest.mark.parametrize(
    ("expression", "kept"),
    [
        ("x is None", [1, 2, 3]),
        ("len(x) == 0", [1, 2, 3]),
        ("x is not None and x != 5", [4]),
        ("5 not in x", [1, 2, 3, 4]),
        ("not 5 in x[:1] and 5 not in never", [1, 2, 3, 4]),
        ("text is None or '7' not in text", [1, 2, 3]),
        ("text is not None and 'x' not in text.split()", [0, 1, 4]),
        ("x is None or not x == 5", [1, 2, 3, 4]),
        ("x == 5 or id == 1", [0, 1]),
        ("not (x == 5 and id == 0)", [1, 2, 3, 4]),
        ("(x or 9) == 9", [1, 2, 3, 4]),
        ("10 / x > 0 or 10 // x > 0 or 10 % x > 0", [0]),
        ("x * 9223372036854775807 < 1", [4]),
        ("never is None and not len(never)", [0, 1, 2, 3, 4]),
        ("never > 1 or never.lower() == 'a' or never[0] == 1", []),
        ("int(text, default=None) == 17", [0]),
        ("float(text, default=None) < 1", [1]),
        ("int(text, default=None) is None", [1, 2, 3, 4]),
        ("text[5] is None", [0, 2, 3]),
        ("f == 0.1", [0]),
        ("f in [0.1]", [0]),
        ("f <= 1 / 10", [0]),
        ("f is not None and f != f", [1]),
        ("`odd/name.x` == 1 and '`' != 'x'", [0]),
        ("odd/name.x", [0]),
        ("_split == 'train' and _file.endswith('/a') and _source is None and id < 1", [0]),
        ("len(blob) == 3 and blob[1:] == b'\\xc3\\xa9'", [0]),
    ],
)
def test_the_unknown_and_other_rules(expression, kept):
    records = [
        example({"odd/name.x": 1}, id=0, x=5, text="17", f=0.1, blob=b"\xff\xc3\xa9", never=KINDLESS),
        example(id=1, text="-1.5e-3", f=float("nan")),
        example(id=2, x=KINDLESS, text="x"),
        example(id=3, x=[]),
        example(id=4, x=0, text="9223372036854775808"),
    ]
    write("a", records)
    assert kept_by_both("a", expression) == kept


@pytest.mark.parametrize(
    ("expression", "kept"),
    [
        ("len(steps) == 2", [0]),
        ("sum(steps) == 6", [0]),
        ("steps[0][1] == 2", [0]),
        ("9 in steps", [1]),
        ("9 not in steps", [0, 2]),
        ("len(steps) > 1 and 9 not in steps[1]", [0]),
        ("steps is None", [2]),
        ("one[-1] == 'b'", [0]),
        ("'c' in one", [1]),
        ("`feature_lists/id`[0] == 7", [1]),
        ("max(steps[1:]) == 3", [0]),
    ],
)
def test_feature_lists(expression, kept):
    lists = [{"steps": [[1, 2], [3]], "one": ["a", "b"]}, {"steps": [[9]], "one": ["c"], "id": [7]}, {}]
    write("a", [sequence_example({"id": number}, steps) for number, steps in enumerate(lists)])
    assert kept_by_both("a", expression) == kept


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("lable == 1", "Did you mean 'label'"),
        ("label = 1", "syntax"),
        ("label == 'a'", "number and a string"),
        ("label == None", "is None"),
        ("tokens > 1", "a list stands"),
        ("__import__('os').system('true')", "no method 'system'"),
        ("label.__class__", "no record has a feature"),
        ("{x for x in tokens}", "syntax"),
        ("lenn(tokens)", "Did you mean 'len'"),
        ("(label > 1) & (label < 3)", "`and`"),
        ("-" * 200 + "label", "100 levels"),
        ("(" * 5000 + "1" + ")" * 5000, "100 levels"),
        ("label or " * 20_000 + "1", "100,000 characters"),
        ("label > 99999999999999999999", "too large"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(expression, message):
    write("a", [example(label=1, tokens=[1, 2])])
    with pytest.raises(tfrebuild.ConfigError, match=message):
        tfrebuild.rebuild({"input": "a", "filter": expression, "output": "out"})


def test_unknown_is_counted_apart():
    write("a", [example(id=0, x=1), example(id=1, x=2), example(id=2)])
    dropped = tfrebuild.rebuild({"input": "a", "filter": "x < 2", "output": "out"})["dropped"]
    assert (dropped["filter"], dropped["filter_unknown"], column("out", "id")) == (1, 1, [0])


def test_a_scalar_that_turns_out_a_list_says_what_to_declare():
    write("a", [example(tag="a")] * 10_000 + [example(tag=["b", "a"])])
    config = {"input": "a", "filter": "'a' in tag", "output": "out"}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 10000 .*shape: \[null\]"):
        tfrebuild.rebuild(config)
    assert (
        tfrebuild.rebuild(config | {"schema": {"features": {"tag": {"shape": [None]}}}})["splits"]["train"]["records"]
        == 10_001
    )


def test_a_feature_that_appears_late():
    write("a", [example(id=number, late=5 if number == 10_500 else None) for number in range(10_600)])
    assert kept_by_both("a", "late > 1") == [10_500]
