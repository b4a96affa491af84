import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import counts, labelled

import tfrebuild
from tfrebuild.core.config.load import load_config

CLEAN = "input: in\noutput: out\nresample:\n  key: k\n  balance: {repeat_factor: 0.001}\n"


def loaded(text):
    Path("c.yaml").write_bytes(text.encode())
    return load_config("c.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        f"---\n# note\n{CLEAN}dedupe: no\nsplit:\nfilter: null\n",
    ],
)
def test_configs_as_people_save_them(text):
    assert loaded(text) == loaded(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("  ", "\t"), "line 4: there is a tab"),
        (CLEAN + "dedupe:  # id\n", "'dedupe' has no value"),
        (CLEAN + "input: other", "line 6: the key 'input' is given twice"),
        (CLEAN + "filter: `a/b` > 1", "put the value in quotes"),
        (CLEAN + "  wieght: 2", "Did you mean 'weight'"),
        (CLEAN + "  weight: 2", "exactly one of balance, weight"),
        (CLEAN + "  size: 5", "takes no size"),
        (CLEAN + "seed: true", "should be a number"),
        (CLEAN + "split: {fractions: {train: 0.8, test: 0.1}}", "sum to 0.9"),
        (CLEAN + "split: {folds: 3, holdout: 3}", "holdout"),
        (CLEAN.replace("{repeat_factor: 0.001}", "equl"), "Did you mean 'equal'"),
        (CLEAN.replace("out\n", "{path: o, name: '{split.__class__}'}\n"), "is not one of"),
        (CLEAN.replace("out\n", "{path: o, name: '../{shard}'}\n"), "should not hold /"),
        (CLEAN.replace("out\n", "{path: o, compression: zstd}\n"), "compression of tfrecord"),
        ("input: in", "`output` is missing"),
        ("", "is no config"),
        ("a: !!python/object/apply:os.getcwd []", "tags"),
        ("a: " + "[" * 5000, "limit of 32 levels"),
        ("a: &a [*a]", "limit"),
        (
            "a0: &a0 [1, 1, 1, 1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)),
            "1,000,000 values",
        ),
    ],
    ids=lambda text: text[-30:],
)
def test_config_mistakes_are_named(text, message):
    with pytest.raises(tfrebuild.ConfigError, match=message):
        loaded(text)


def weigh(content, name="t.csv", labels=("007", "7", "b c"), **options):
    labelled("in", dict.fromkeys(labels, 1))
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    resample = {"key": "label", "weight": {"table": name} | options, "write_weight": "w"}
    manifest = tfrebuild.rebuild({"input": "in", "resample": resample, "output": "out"}, overwrite=True)
    return {record["label"]: record["w"] for record in tfrebuild.records("out")}, manifest


EXPECTED = {"007": 2.5, "7": 1, "b c": 3}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,weight\n007,2.5\nb c,3\n", {}),
        ("007,2.5\nb c,3", {}),
        ("\ufeffid;weight\r\n007;2,5\r\nb c;3\r\n", {}),
        ("id\tweight\r007\t2.5\rb c\t3e0\r", {}),
        ("sep=;\nid;weight\n007;2,5\nb c;3\n", {}),
        ('Repeats for March\n\nid,weight\n\n 007 , 2.5 \n,\n"b c", "3"\n\n', {}),
        ("Repeats, by whale\n\nid,weight,,\n007,2.5,,\nb c,3,,\n", {}),
        ('id,weight\n007,"2,5"\nb c,3\n007,"2,5"\n', {}),
        ("Exported,today\nn,weight,id\n1,2.5,007\n2,3,b c\n", {"key_column": "id", "weight_column": "weight"}),
        ("id;weight\n007;2,500\nb c;3\n", {"decimal": ","}),
        ('{"007": 2.5, "b c": 3}', {}),
        ('[["007", 2.5], ["b c", 3]]', {}),
        ('[{"id": "007", "w": 2.5}, {"w": 3, "id": "b c"}]', {}),
    ],
)
def test_tables_as_people_save_them(content, options):
    weights, manifest = weigh(content, **options)
    assert weights == EXPECTED
    assert manifest["weights"] == {"rows": 2, "unmatched_rows": 0, "unmatched_records": 1}


def test_a_parquet_table_and_keys_that_are_numbers():
    pq.write_table(pa.table({"id": ["007", "b c"], "w": [2.5, 3]}), "t.parquet")
    assert weigh(None, "t.parquet")[0] == EXPECTED
    weights, manifest = weigh(
        "id,w\n007,2\n8.0,3\n9007199254740993,4\nx,5", labels=(7, 8, 2**53, 2**53 + 1), default=0.5
    )
    assert weights == {7: 2, 8: 3, 2**53: 0.5, 2**53 + 1: 4}
    assert manifest["weights"] == {"rows": 4, "unmatched_rows": 1, "unmatched_records": 1}


def test_a_composite_key_in_a_table():
    labelled("in", {"a": 2})
    Path("t.json").write_text(json.dumps([{"w": 3, "name": "a", "n": 1}]))
    weight = {"table": "t.json", "key_column": ["name", "n"], "weight_column": "w"}
    tfrebuild.rebuild({"input": "in", "resample": {"key": ["label", "id"], "weight": weight}, "output": "out"})
    assert counts("out", "id") == {0: 1, 1: 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,w\n7,1\nb c,2\n7,3", r"listed twice \(lines 2 and 4\)"),
        ('{"7": 1, "7": 2}', "listed twice"),
        ("id,w\nx,1\ny,2", "matches no record"),
        ("id,w\n7,n/a\n007,2", "line 2: the weight 'n/a'"),
        ("id,w\n7,1\n007,", "line 3: the weight ''"),
        ("7,two\n007,2", "line 1: this may be a header"),
        ("b c,N/A\n007,2", "line 1: this may be a header"),
        ("id,w\n7,-1", "negative"),
        ("id,w\n7,1,5", "line 2: this row has more"),
        ("7,1,5\n007,2,5", "line 1: this row has more"),
        ("id;w\n7;1,234", "thousands separator"),
        ("id;w\n7;1.5\n007;1,5", "decimal mark"),
        (",id,w\n0,7,2", "which columns"),
        ("id,w\n", "no rows"),
        ("7\n007\n", "both a key and a weight"),
        ("id,w\n7,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_table_mistakes_are_named(content, message):
    with pytest.raises(tfrebuild.ConfigError, match=message):
        weigh(content)
