"""The verdicts in CASES are those of TensorFlow Data Validation 1.16.1."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from judges import KINDLESS, example, sequence_example, write

import tfrebuild

EMPTY = tf.train.Feature(int64_list={})
NAN, INF = float("nan"), float("inf")
ALWAYS = "presence { min_fraction: 1 min_count: 1 }"
COLOURS = 'type: BYTES string_domain { value: ["red", "blue"] }'

# What the schema says of x, each record's x, and the records that offend, or None if it is no anomaly.
CASES = {
    "all is well": (f"type: INT {ALWAYS} shape {{ dim {{ size: 1 }} }}", [1, 2, 3], None),
    "missing once": (f"type: INT {ALWAYS}", [1, None, 3], [1]),
    "missing everywhere": (f"type: INT {ALWAYS}", [None, None], [0, 1]),
    "without a kind": (f"type: INT {ALWAYS}", [1, KINDLESS], [1]),
    "an empty list is present": (f"type: INT {ALWAYS}", [1, EMPTY], None),
    "optional": ("type: INT", [1, None], None),
    "optional and nowhere": ("type: INT", [None, None], None),
    "wanted once and nowhere": ("type: INT presence { min_count: 1 }", [None, None], [0, 1]),
    "wanted once and never a kind": ("type: INT presence { min_count: 1 }", [KINDLESS], [0]),
    "too few": ("type: INT presence { min_count: 3 }", [1, None, 2], [1]),
    "share met": ("type: INT presence { min_fraction: 0.5 }", [1, None], None),
    "share missed": ("type: INT presence { min_fraction: 0.6 }", [1, None], [1]),
    "only a share and nowhere": ("type: INT presence { min_fraction: 0.6 }", [None, None], [0, 1]),
    "a shape wants every record": ("type: INT shape { dim { size: 1 } }", [1, None], [1]),
    "deprecated": (f"type: INT {ALWAYS} deprecated: true", ["a", None], None),
    "planned": (f"type: INT {ALWAYS} lifecycle_stage: PLANNED", [None], None),
    "float for int": ("type: INT", [1.5, 2.5], [0, 1]),
    "int for float": ("type: FLOAT", [1, 2], [0, 1]),
    "bytes for int": ("type: INT", ["1", "a"], [0, 1]),
    "int for bytes": ("type: BYTES", [1], [0]),
    "too long": ("type: INT value_count { min: 1 max: 2 }", [[1], [1, 2, 3], [1, 2]], [1]),
    "too short": ("type: INT value_count { min: 2 }", [[1, 2], [1]], [1]),
    "empty": ("type: INT value_count { min: 1 max: 1 }", [1, EMPTY], [1]),
    "no length where missing": ("type: INT value_count { min: 1 max: 1 }", [1, None, KINDLESS], None),
    "shape met": (f"type: INT {ALWAYS} shape {{ dim {{ size: 2 }} dim {{ size: 2 }} }}", [[1, 2, 3, 4]], None),
    "shape missed": (f"type: INT {ALWAYS} shape {{ dim {{ size: 2 }} }}", [[1, 2], [1, 2, 3]], [1]),
    "scalar shape": (f"type: INT {ALWAYS} shape {{}}", [1, [1, 2]], [1]),
    "in the domain": (COLOURS, ["red", ["blue", "red"]], None),
    "outside the domain": (COLOURS, ["red", ["blue", "green", "pink"], "Red"], [1, 2]),
    "a named domain": ('type: BYTES domain: "named"', ["a", "c"], [1]),
    "enough in the domain": (
        f"{COLOURS} distribution_constraints {{ min_domain_mass: 0.6 }}",
        ["red", "red", "x"],
        None,
    ),
    "too little in it": (f"{COLOURS} distribution_constraints {{ min_domain_mass: 0.7 }}", ["red", "red", "x"], [2]),
    "int in range": ("type: INT int_domain { min: 0 max: 9 }", [0, 9], None),
    "int too low": ("type: INT int_domain { min: 0 }", [0, -1], [1]),
    "int too high": ("type: INT int_domain { max: 9 }", [[1, 10], 9], [0]),
    "float in range": ("type: FLOAT float_domain { min: 0.1 max: 0.7 }", [0.1, 0.7], None),
    "float too high": ("type: FLOAT float_domain { max: 1 }", [0.5, 1.5], [1]),
    "NaN allowed": ("type: FLOAT float_domain { min: 0 }", [0.5, NAN], None),
    "NaN refused": ("type: FLOAT float_domain { disallow_nan: true }", [0.5, NAN], [1]),
    "infinity refused": ("type: FLOAT float_domain { disallow_inf: true }", [INF, 0.5], [0]),
    "digits": ("type: BYTES int_domain {}", ["12", "-3"], None),
    "no digits": ("type: BYTES int_domain {}", ["12", "twelve"], [1]),
    "spelt floats": ("type: BYTES float_domain { max: 2 }", ["1.5", "2.5"], [1]),
    "booleans": ("type: INT bool_domain {}", [0, 1], None),
    "no boolean": ("type: INT bool_domain {}", [0, 2], [1]),
    "spelt booleans": ('type: BYTES bool_domain { true_value: "y" false_value: "n" }', ["y", "n", "?"], [2]),
    "not in the schema": (None, [None, 1], [1]),
}


def write_case(folder, said, values):
    write(f"{folder}/data", [example(x=value, other=1) for value in values])
    lines = ['feature { name: "other" type: INT }', 'string_domain { name: "named" value: ["a", "b"] }']
    Path(folder, "schema.pbtxt").write_text("\n".join(lines + [f'feature {{ name: "x" {said} }}'] * bool(said)))


@pytest.mark.parametrize("name", CASES)
def test_verdicts(cli, name):
    said, values, offenders = CASES[name]
    write_case("c", said, values)
    found = cli("verify", "c/data", "--schema", "c/schema.pbtxt", "--json", status=int(offenders is not None)).json
    problems = [(p["check"], p["feature"], p["records"], [f["record"] for f in p["first"]]) for p in found["problems"]]
    assert problems == ([] if offenders is None else [("schema", "x", len(offenders), offenders)])


@pytest.mark.skipif(
    "TFREBUILD_TFDV" not in os.environ,
    reason="TFREBUILD_TFDV names no environment with tensorflow-data-validation, which needs one of its own",
)
def test_the_verdicts_are_tfdvs():
    for name, (said, values, _) in CASES.items():
        write_case(name, said, values)
    judge = [f"{os.environ['TFREBUILD_TFDV']}/bin/python", Path(__file__).parents[2] / "tfdv_judge.py", *CASES]
    verdicts = json.loads(subprocess.run(judge, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    assert verdicts == {name: [] if offenders is None else ["x"] for name, (_, _, offenders) in CASES.items()}


def test_offenders_are_found_however_files_are_cut(cli, tune):
    values = [1.5 if n in (700, 2100) else "a" if n == 2101 else -1 if n % 1000 == 999 else n for n in range(3000)]
    write_case("c", "type: INT int_domain { min: 0 }", values)
    whole = cli("verify", "c/data", "--schema", "c/schema.pbtxt", "--json", status=1).json
    found = {p.get("rule"): [(f["record"], f["found"]) for f in p["first"]] for p in whole["problems"]}
    assert found["kind"] == [(700, "float"), (2100, "float"), (2101, "bytes")]
    assert found["domain"] == [(999, "-1"), (1999, "-1"), (2999, "-1")]
    tune(unit_bytes=5000)
    assert cli("verify", "c/data", "--schema", "c/schema.pbtxt", "--json", status=1).json == whole


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
def test_a_rebuilt_dataset_fits_its_own_schema(cli, file_format):
    def records(step):
        context = [{"n": n, "tags": ["a"] * n or None, "none": KINDLESS} for n in range(3)]
        return [sequence_example(each, {"frames": [[1.0, 2.0], step]}) for each in context]

    write("in", records([3.0, 4.0]))
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "format": file_format}})
    cli("verify", "out", "--schema", "out/schema.pbtxt")
    write("other", records([3.0]))
    (problem,) = cli("verify", "other", "--schema", "out/schema.pbtxt", "--json", status=1).json["problems"]
    assert (problem["feature"], problem["rule"], problem["records"]) == ("frames", "length", 3)


@pytest.mark.parametrize(
    ("of_feature", "of_schema", "rule"),
    [
        ("unique_constraints { min: 9 }", "", "unique_constraints"),
        ("image_domain { max_image_byte_size: 1 }", "", "image_domain"),
        ("", "dataset_constraints { min_examples_count: 9 }", "min_examples_count"),
        ("unique_constraints { min: 9 } deprecated: true", "", None),
        ("natural_language_domain {} drift_comparator { infinity_norm { threshold: 0.1 } }", "", None),
    ],
)
def test_a_constraint_that_is_not_checked_does_not_pass(cli, of_feature, of_schema, rule):
    write("data", [example(x="a")])
    Path("s").write_text(f'feature {{ name: "x" type: BYTES {of_feature} }} {of_schema}')
    found = cli("verify", "data", "--schema", "s", "--json", status=1 if rule else 0).json
    assert [(each["check"], each["rule"]) for each in found["problems"]] == ([("unchecked", rule)] if rule else [])


def test_records_that_are_no_examples_do_not_pass_a_schema(cli):
    write("data", [b"\xff\xff"] * 3)
    Path("s").write_text('feature { name: "x" type: BYTES }')
    (problem,) = cli("verify", "data", "--schema", "s", "--json", status=1).json["problems"]
    assert (problem["check"], problem["records"]) == ("unchecked", 3)


def test_environments(cli):
    write("data", [example(x=1)])
    Path("s").write_text(
        'default_environment: ["TRAINING", "SERVING"] feature { name: "x" type: INT }'
        f'feature {{ name: "label" type: INT {ALWAYS} not_in_environment: "SERVING" }}'
    )
    cli("verify", "data", "--schema", "s", status=1)
    cli("verify", "data", "--schema", "s", "--environment", "TRAINING", status=1)
    cli("verify", "data", "--schema", "s", "--environment", "SERVING")
    assert "SERVING" in cli("verify", "data", "--schema", "s", "--environment", "serving", status=2).err


@pytest.mark.parametrize("text", [b"", b"item { id: 1 }", b"\xff\x00", b'feature { name: "x" domain: "gone" }', None])
def test_a_file_that_is_no_schema(cli, text):
    write("data", [example(x=1)])
    if text is not None:
        Path("bad.pbtxt").write_bytes(text)
    assert "bad.pbtxt" in cli("verify", "data", "--schema", "bad.pbtxt", status=2).err
