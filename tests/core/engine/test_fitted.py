"""What a run learnt is kept beside its shards, and applied by `fitted`."""

import copy
import json
import uuid
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import rows_by_split, run, values, write_rows
from judges import example, write

import tfrebuild
from tfrebuild import ConfigError
from tfrebuild.core import limits

OLD = [
    {"shop": "ab"[n % 2], "floor": n % 3, "price": float(n), "label": n % 4 == 0, "site": "xxyz"[n % 4]}
    for n in range(12)
]
NEW = [{"shop": "b", "floor": 1, "price": 200, "site": "z"}, {"shop": "c", "floor": 1, "price": 8, "site": "new"}]
STEPS = [
    {"derive": {"price": "price * 2"}},
    {"aggregate": {"fit": "train", "features": {"m": "mean(price)", "top": "max(price)", "b": "bucket(price, 4)"}}},
    {"aggregate": {"per": ["shop", "floor"], "fit": "train", "features": {"rate": "mean(label)", "n": "count()"}}},
    {"vocabulary": {"site": {"start": 1}}},
]
AGAIN = {"path": "again", "format": "jsonl", "shuffle": False}


def applied(rows, steps, **sections):
    config = {"input": write_rows("new.jsonl", rows), "steps": steps, "fitted": "out", "output": AGAIN} | sections
    manifest = tfrebuild.rebuild(config, overwrite=True)
    return rows_by_split("again")["train"], manifest


@pytest.mark.filterwarnings("error:left out")
def test_figures_are_kept_and_applied_to_records_without_the_label():
    assert values(run(OLD, *STEPS)["train"], "site")[:4] == [1, 1, 2, 3]
    assert pq.read_table("out/fitted/step-1.parquet").to_pylist() == [{"m": 11.0, "top": 22.0, "b": [4.0, 10.0, 16.0]}]
    assert pq.read_table("out/fitted/step-2.parquet").drop_columns("_key").to_pylist() == [
        {"shop": shop, "floor": floor, "rate": 0.5 * (shop == "a"), "n": 2} for shop in "ab" for floor in range(3)
    ]
    written, manifest = applied(NEW, STEPS)
    names = ("m", "top", "b", "rate", "n", "site")
    assert [[row.get(name) for name in names] for row in written] == [
        [11.0, 22.0, 3, 0.0, 2, 3],
        [11.0, 22.0, 2, None, None, -1],
    ]
    assert "lacks the key" in manifest["warnings"][0]
    assert not Path("again/fitted").exists()
    assert tfrebuild.inspect("out").records == tfrebuild.inspect("out/**/*.jsonl").records == len(OLD)

    def refused(problem, change=None, rows=NEW, **sections):
        steps = copy.deepcopy(STEPS)
        if change:
            change(steps)
        with pytest.raises(ConfigError, match=problem):
            applied(rows, steps, **sections)

    refused(
        r"is quantile\(price, 0.5\) here, and was mean\(price\)",
        lambda it: it[1]["aggregate"]["features"].update(m="median(price)"),
    )
    refused(r"learnt nothing for 's'", lambda it: it[1]["aggregate"]["features"].update(s="std(price)"))
    refused(r"`fit` is not set here, and was train", lambda it: it[1]["aggregate"].pop("fit"))
    refused(r"`per` is shop here, and was shop, floor", lambda it: it[2]["aggregate"].update(per="shop"))
    refused(r"`start` is 0 here, and was 1", lambda it: it[3]["vocabulary"].update(site={}))
    refused(r"'price' is price as given here, and was price = price \* 2", lambda it: it.pop(0))
    refused(r"part 2 of `per` is text here, and was a number", rows=[NEW[0] | {"floor": "first"}])
    refused(r"no step takes what", lambda it: it.clear())
    refused(r"keeps nothing that was learnt", fitted="again", output="third")
    refused(r"overlaps the input", output="out")

    config = {"input": "new.jsonl", "steps": STEPS[:2], "fitted": "out", "output": AGAIN}
    with pytest.raises(ConfigError, match="'site' would be written as text, and is integers"):
        tfrebuild.rebuild(config, overwrite=True)
    config["columns"] = {"drop": ["site"]}
    tfrebuild.rebuild(config, overwrite=True)
    run([row | {"price": 1.0} for row in OLD], *STEPS[:2])
    assert not Path("out/fitted/step-2.parquet").exists()
    tfrebuild.rebuild(config, if_changed=True)
    assert values(rows_by_split("again")["train"], "m") == [2.0, 2.0]


def test_new_data_may_leave_a_column_empty():
    steps = [
        {"aggregate": {"fit": "train", "features": {"usual": "median(price)"}}},
        {"aggregate": {"per": "shop", "fit": "train", "features": {"n": "count()"}}},
        {"derive": {"price": "price if price is not None else usual"}},
        {"vocabulary": {"site": {}}},
    ]
    run(OLD, *steps)
    (row,), _ = applied([{"shop": None, "price": None, "site": "x"}], steps, columns={"drop": ["shop"]})
    assert [row.get(name) for name in ("price", "n", "site")] == [5.0, None, 0]
    Path("new.csv").write_text("shop,price,site\n,NA,\n")
    output = {"path": "table", "format": "parquet"}
    tfrebuild.rebuild({"input": "new.csv", "steps": steps, "fitted": "out", "output": output})
    table = pq.read_table("table/data", columns=["shop", "price", "site"])
    assert table.schema.types == [pa.string(), pa.float64(), pa.int64()]
    assert table.to_pylist() == [{"shop": None, "price": 5.0, "site": None}]
    with pytest.raises(ConfigError, match="no record has a feature 'price'"):
        applied([{"shop": "a", "site": "x"}], steps)


def test_mostly_new_values_are_pointed_out():
    run(OLD, {"vocabulary": {"site": {}}})
    rows, manifest = applied([{"site": site} for site in ("x", "new", "new")], [{"vocabulary": {"site": {}}}])
    assert values(rows, "site") == [0, -1, -1]
    assert any("2 of 3 values of 'site'" in warning for warning in manifest["warnings"])


@pytest.mark.parametrize(("sites", "ids"), [(("x", "X", "X"), [0, -1, -1]), (("x", "x", "Y "), [0, 0, -1])])
def test_values_that_miss_what_was_learnt_only_by_their_spelling_stop(sites, ids):
    run(OLD, {"vocabulary": {"site": {}}})
    rows = [{"site": site} for site in sites]
    with pytest.raises(ConfigError, match="only by case"):
        applied(rows, [{"vocabulary": {"site": {}}}])
    assert values(applied(rows, [{"vocabulary": {"site": {"exact": True}}}])[0], "site") == ids
    with pytest.raises(ConfigError, match="`exact` goes with `from`"):
        run(OLD, {"vocabulary": {"site": {"exact": True}}})


def test_new_data_may_rename_a_column_to_what_it_was():
    run(OLD, *STEPS)
    renamed = [{"cost" if name == "price" else name: value for name, value in row.items()} for row in NEW]
    assert applied(renamed, [{"columns": {"rename": {"cost": "price"}}}, *STEPS])[0] == applied(NEW, STEPS)[0]
    with pytest.raises(ConfigError, match="from floor as given here"):
        applied(NEW, [{"columns": {"rename": {"floor": "price", "price": "floor"}}}, *STEPS[:2]])


def test_a_vocabulary_from_an_output_does_not_lose_its_start():
    run(OLD, STEPS[3])
    site = {"from": "out/vocabularies/site.txt"}
    config = {"input": write_rows("new.jsonl", NEW), "steps": [{"vocabulary": {"site": site}}], "output": AGAIN}
    with pytest.raises(ConfigError, match="started at 1"):
        tfrebuild.rebuild(config)
    site["start"] = 1
    tfrebuild.rebuild(config)
    assert values(rows_by_split("again")["train"], "site") == [3, -1]


def test_dropped_values_are_not_kept():
    rows = [{"email": f"person{n % 2}@example.org", "pay": 777_000 + n % 2, "team": n % 2, "x": n} for n in range(6)]
    steps = [
        {"derive": {"x": "x + hash('pepper' + email) % 2"}},
        {"aggregate": {"per": "email", "fit": "all", "features": {"visits": "count()"}}},
        {"aggregate": {"fit": "all", "features": {"first": "min(email)", "m": "mean(x)"}}},
        {"aggregate": {"per": "team", "fit": "all", "features": {"usual": "median(pay)"}}},
        {"columns": {"keep": ["team", "x", "visits", "m"]}},
    ]
    run(rows, *steps)
    assert [path.name for path in Path("out/fitted").iterdir()] == ["step-2.parquet"]
    assert pq.read_table("out/fitted/step-2.parquet").column_names == ["m"]
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert not any(secret in path.read_bytes() for secret in (b"example.org", b"pepper", b"777000")), path
    with pytest.raises(ConfigError, match="did not keep what it learnt for 'visits'"):
        applied(rows, steps)
    mean = {"aggregate": {"fit": "all", "features": {"m": "mean(x)"}}}
    assert applied(rows[:1], [steps[0], mean])[0][0]["m"] == rows_by_split()["train"][0]["m"]
    with pytest.raises(ConfigError, match="and was another there"):
        applied(rows[:1], [{"derive": {"x": "x + hash('salt' + email) % 2"}}, mean])


def test_too_many_keys_are_not_kept(monkeypatch):
    monkeypatch.setattr(limits, "DISTINCT_KEYS", 5)
    assert values(run(OLD, STEPS[2])["train"], "n") == [2] * 12
    assert "not kept" in json.loads(Path("out/manifest.json").read_text())["warnings"][0]
    assert not Path("out/fitted").exists()


def test_classes_must_be_numbered_alike():
    steps = [{"aggregate": {"per": "floor", "fit": "train", "features": {"n": "count()"}}}]
    run(OLD, *steps, schema={"features": {"floor": {"names": ["low", "mid", "top"]}}})
    with pytest.raises(ConfigError, match="class names of 'floor'"):
        applied(NEW, steps, schema={"features": {"floor": {"names": ["mid", "low", "top"]}}})


@pytest.mark.parametrize(
    ("old", "new", "ids"),
    [
        ("1.1 1.1 1.10 w1 w2 w3", "1.10 1.10", [1, 1]),
        ("False False True maybe", "True False", [1, 0]),
        ("01234 01234 10001", "10001 10001", [1, 1]),
        ("1 1 2", "2.0 1.0", [1, 0]),
        ("1.0 1.0 2.0 2.5", "2 1", [1, 0]),
    ],
)
def test_a_csv_column_keeps_the_type_that_it_was_learnt_with(old, new, ids):
    steps = [{"derive": {"code": "str(code)"}}, {"vocabulary": {"code": {}}}]
    for name, cells in (("old.csv", old), ("new.csv", new)):
        Path(name).write_text("\n".join(["code", *cells.split()]))
    run("old.csv", *steps)
    assert values(applied([], steps, input="new.csv")[0], "code") == ids


@pytest.mark.parametrize(("old", "new", "rule"), [(1, 1.0, "str(k)"), ("True", True, "k")])
def test_a_typed_column_that_would_be_spelt_otherwise_stops(old, new, rule):
    steps = [{"derive": {"code": rule}}, {"vocabulary": {"code": {}}}]
    run([{"k": old}], *steps)
    pq.write_table(pa.table({"k": [new]}), "new.parquet")
    with pytest.raises(ConfigError, match=r"'k' is \w+ here, and was \w+ there"):
        applied([], steps, input="new.parquet")


@pytest.mark.parametrize(("rule", "is_same"), [("ts / 3600", False), ("hour(ts)", True)])
def test_a_time_in_another_unit_stops_where_that_changes_a_derived_value(rule, is_same):
    steps = [{"derive": {"h": rule}}, {"aggregate": {"fit": "train", "features": {"m": "mean(h)"}}}]
    for unit in ("ns", "us"):
        pq.write_table(pa.table({"ts": pa.array([datetime(1970, 1, 1, 5)], pa.timestamp(unit))}), f"{unit}.parquet")
    run("ns.parquet", *steps)
    if is_same:
        assert values(applied([], steps, input="us.parquet", columns={"drop": ["ts"]})[0], "m") == [5]
    else:
        with pytest.raises(ConfigError, match="'ts' is a time in us here"):
            applied([], steps, input="us.parquet")


@pytest.mark.parametrize(
    ("old", "new", "step"),
    [
        (pa.array([date(2031, 3, 1)]), ["2031-03-01"], {"vocabulary": {"k": {}}}),
        ([0.1], pa.array([0.1], "float32"), {"aggregate": {"per": "k", "fit": "train", "features": {"n": "count()"}}}),
    ],
)
def test_keys_that_could_no_longer_be_found_stop(old, new, step):
    for name, column in (("old", old), ("new", new)):
        pq.write_table(pa.table({"k": column}), f"{name}.parquet")
    run("old.parquet", step)
    with pytest.raises(ConfigError, match="does not match what"):
        applied([], [step], input="new.parquet")


def test_a_written_column_that_no_figure_reads_keeps_its_type_or_stops():
    learning = {"vocabulary": {"site": {}}}
    old = {"site": ["x"], "zip": ["A1"], "size": [2.5], "seen": [datetime(2031, 3, 1)]}
    pq.write_table(pa.table(old), "old.parquet")
    Path("new.csv").write_text("site,zip,size,seen\nx,12,3,2031-03-02T00:00:00\n")
    run("old.parquet", learning)
    with pytest.raises(ConfigError, match="'seen' would be written as text, and is a time"):
        applied([], [learning], input="new.csv")
    steps = [{"derive": {"seen": "timestamp(seen)"}}, learning]
    tfrebuild.rebuild({"input": "old.parquet", "steps": steps, "output": "out"}, overwrite=True)
    (row,), _ = applied([], steps, input="new.csv")
    assert json.dumps([row["zip"], row["size"]]) == '["12", 3.0]'
    assert row["seen"] == next(iter(tfrebuild.records("out")))["seen"] + 86400


MEAN = {"aggregate": {"fit": "train", "features": {"m": "mean(v)"}}}


def in_both_runs(old, new, *steps, format="parquet", **sections):
    """Returns the second output's folder."""
    for name, columns, more in (("old", old, {}), ("new", new, {"fitted": "old"} | sections)):
        pq.write_table(pa.table(columns), f"{name}.parquet")
        output = {"path": name, "format": format}
        tfrebuild.rebuild({"input": f"{name}.parquet", "steps": list(steps), "output": output} | more, overwrite=True)
    return "new"


def test_arithmetic_on_a_time_in_another_unit_stops_though_no_figure_reads_it():
    old, new = ({"v": [1], "t": pa.array([datetime(1970, 1, 3)], pa.timestamp(unit))} for unit in ("ms", "ns"))
    dropped = {"columns": {"drop": ["t"]}}
    steps = [MEAN, {"derive": {"days": "t / 86400000"}}, dropped]
    with pytest.raises(ConfigError, match=r"'t' is a time in ns here.*\n.*unit: ms"):
        in_both_runs(old, new, *steps)
    folder = in_both_runs(old, new, *steps, schema={"features": {"t": {"unit": "ms"}}})
    assert pq.read_table(f"{folder}/data")["days"].to_pylist() == [2.0]
    folder = in_both_runs(old, new, MEAN, {"derive": {"late": "t > '1970-01-02'"}}, dropped)
    assert pq.read_table(f"{folder}/data")["late"].to_pylist() == [True]
    with pytest.raises(ConfigError, match="'t' would be written in ns, and counts ms"):
        in_both_runs(old, new, MEAN)


def test_examples_keep_the_kinds_and_the_shapes_that_a_model_was_trained_on():
    filled = {"derive": {"v": "v or 1"}}
    with pytest.raises(ConfigError, match="'v' would be written as floats, and is integers"):
        in_both_runs({"v": [1, 3]}, {"v": [2.0, None]}, MEAN, filled, format="tfrecord")
    declared = {"features": {"v": {"as": "int64"}}}
    folder = in_both_runs({"v": [1, 3]}, {"v": [2.0, None]}, MEAN, filled, format="tfrecord", schema=declared)
    assert sorted(repr(record["v"]) for record in tfrebuild.records(folder)) == ["1", "2"]
    with pytest.raises(ConfigError, match="'x' would be written as other lists"):
        in_both_runs({"v": [1], "x": [1]}, {"v": [1], "x": [[1, 2]]}, MEAN, format="tfrecord")


def test_classes_keep_the_numbers_that_they_had():
    datasets = pytest.importorskip("datasets")
    for name, names, more in (("old", ["cat", "dog"], {}), ("new", ["dog", "cat"], {"fitted": "old"})):
        features = datasets.Features({"v": datasets.Value("int64"), "y": datasets.ClassLabel(names=names)})
        rows = datasets.Dataset.from_dict({"v": [1], "y": [names.index("dog")]}, features)
        tfrebuild.rebuild({"input": rows, "steps": [MEAN], "output": {"path": name, "format": "parquet"}} | more)
        assert pq.read_table(f"{name}/data")["y"].to_pylist() == [1]


def test_buckets_stop_at_floats_of_another_precision():
    step = {"aggregate": {"fit": "train", "features": {"b": "bucket(v, 2)"}}}
    with pytest.raises(ConfigError, match="the precision of 'v' is float32 here"):
        in_both_runs({"v": [0.1, 0.1, 0.3]}, {"v": pa.array([0.1], "float32")}, step)


def test_a_list_stays_one_in_examples_that_have_one_value_each():
    steps = [{"derive": {"n": "len(tags)", "first": "tags[0]"}}, {"vocabulary": {"tags": {}}}]
    write("old.tfrecord", [example(tags=["action", "drama"]), example(tags=["drama"])])
    write("new.tfrecord", [example(tags=["drama"])])
    run("old.tfrecord", *steps)
    assert applied([], steps, input="new.tfrecord")[0] == [{"first": "drama", "n": 1, "tags": [0]}]


@pytest.mark.parametrize(("old", "new"), [(["drama"], "drama"), ("drama", ["drama"])])
def test_a_column_of_lists_does_not_stand_in_for_single_values(old, new):
    steps = [MEAN, {"derive": {"n": "len(tags)"}}, {"columns": {"drop": ["tags"]}}]
    with pytest.raises(ConfigError, match=r"'tags' holds .* here, and held"):
        in_both_runs({"v": [1], "tags": [old]}, {"v": [1], "tags": [new]}, *steps)


def test_a_time_that_is_converted_under_its_own_name_may_come_as_text():
    steps = [{"derive": {"v": "timestamp(v)"}}, MEAN]
    folder = in_both_runs({"v": [datetime(1970, 1, 2)]}, {"v": ["1970-01-03 00:00:00"]}, *steps)
    assert pq.read_table(f"{folder}/data").to_pylist() == [{"v": 2 * 86400, "m": 86400}]


def test_uuids_do_not_meet_their_texts_unless_declared():
    text = "f47ac10b-58cc-4372-a567-0e02b2c3d479"
    columns = {"u": [text]}, {"u": pa.array([uuid.UUID(text).bytes], pa.uuid())}
    with pytest.raises(ConfigError, match="'u' is uuid here, and was text there"):
        in_both_runs(*columns, {"vocabulary": {"u": {}}})
    folder = in_both_runs(*columns, {"vocabulary": {"u": {}}}, schema={"features": {"u": {"as": "text"}}})
    assert pq.read_table(f"{folder}/data")["u"].to_pylist() == [0]
