"""A step gives a result that makes sense, or stops."""

import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import datasets
import pytest
from jobs import run, values, write_rows
from judges import column, example, manifest_of, write
from PIL import Image

import tfrebuild
from tfrebuild import ConfigError, DataError

FLAGS = [{"id": 1, "flag": "spam", "n": 1}, {"id": 2}, {"id": 3, "flag": "ok", "n": 9}]
NEAR_MISS = r"only by case, spaces or Unicode form.\n.*exact: true"


def derived(texts, rule):
    return values(run([{"id": 0, "x": text} for text in texts], {"derive": {"y": rule}})["train"], "y")


@pytest.mark.parametrize("rule", ['flag != "spam"', 'flag not in ("spam",)', 'not flag == "spam"', '"sp" not in flag'])
def test_an_absent_value_under_a_negation_stops_a_filter_and_the_loaders(rule):
    with pytest.raises(DataError, match=r"line 2: filter: this record has no 'flag'.*\n.*`flag is None or"):
        run(FLAGS, {"filter": rule})
    with pytest.raises(DataError, match="has no 'flag'"):
        list(tfrebuild.records("rows.jsonl", filter=rule))
    with pytest.raises(Exception, match="it is unclear whether"):
        list(tfrebuild.load("rows.jsonl", features=["id"], filter=rule))


@pytest.mark.parametrize(
    ("rule", "ids"),
    [
        ('flag is None or flag != "spam"', [2, 3]),
        ('flag is not None and flag != "spam"', [3]),
        ('flag != "spam" and id != 2', [3]),
        ("n > 5", [3]),
        ({"all": {"a": 'flag != "spam"', "b": "flag is not None"}}, [3]),
    ],
)
def test_a_filter_that_settles_the_absent_values(rule, ids):
    assert values(run(FLAGS, {"filter": rule})["train"], "id") == ids


@pytest.mark.parametrize(
    ("function", "good", "value"), [("int", "7", 7), ("float", "1.5", 1.5), ("timestamp", "1970-01-02", 86400)]
)
def test_text_that_cannot_be_read(function, good, value):
    texts = [good, " ", None, "03/14/2031"]
    with pytest.raises(DataError, match=rf"line 4: derive.y: {function}\(\) cannot read '03/14/2031'"):
        derived(texts, f"{function}(x)")
    assert derived(texts, f"{function}(x, default=None)") == [value, None, None, None]
    assert derived(texts, f"{function}(x, default=-1)") == [value, -1, -1, -1]
    assert derived(texts, f'0 if "/" in x else {function}(x)') == [value, None, None, 0]
    rows = [{"x": text} for text in (good, "n/a")]
    assert len(run(rows, {"filter": f'x != "n/a" and {function}(x) > 0'})["train"]) == 1
    assert len(run(rows, {"filter": 'x != "n/a"'}, {"derive": {"y": f"{function}(x)"}})["train"]) == 1


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y", "%d.%m.%y %H:%M", "%a, %d %b %Y %H:%M:%S %z", "%B %d, %Y %I:%M %p", "%Y%m%d%H%M%S.%f"]
)
def test_a_format_reads_what_python_reads(form):
    rng = random.Random(0)
    texts = [
        (datetime(1980, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(2**31))).strftime(form) for _ in range(300)
    ]
    expected = [int(datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()) for text in texts]
    assert derived(texts, f'timestamp(x, "{form}")') == expected


def test_a_day_that_does_not_exist_is_not_read():
    with pytest.raises(DataError, match="cannot read '2/31/2031'"):
        derived(["2/31/2031"], 'timestamp(x, "%m/%d/%Y")')


ORDERING = [
    {"group": {"by": "user", "order": "at"}},
    {"dedupe": {"key": "user", "keep": {"max": "at"}}},
    {"aggregate": {"features": {"r": "rank(at)"}}},
    {"aggregate": {"features": {"last": "max(at)"}}},
    {"filter": 'at >= "2031-03-10"'},
]


@pytest.mark.parametrize("step", ORDERING)
@pytest.mark.parametrize("text", ["9/28/2031 9:00", "28.09.2031", "Sep 28, 2031", "2031-9-28", "2031-09-28 9:00"])
def test_dates_are_not_sorted_as_text(step, text):
    with pytest.raises(DataError, match=f"written like '{text}'"):
        run([{"user": 1, "at": text}] * 2, step)


def test_iso_times_sort_by_their_instants():
    times = ["2031-10-26T02:30:00+02:00", "2031-10-26T02:10:00+01:00", "2031-10-26 01:20:00.5Z"]
    rows = [{"user": 1, "at": text} for text in reversed(times)]
    group, dedupe, rank, last = (run(rows, step)["train"] for step in ORDERING[:4])
    assert (group[0]["at"], dedupe[0]["at"], values(rank, "r"), last[0]["last"]) == (
        times,
        times[2],
        [2, 1, 0],
        times[2],
    )


@pytest.mark.parametrize("step", [{"group": {"by": "user", "order": "at", "fill": {"at": 0}}}, ORDERING[1]])
def test_an_order_needs_a_value_where_it_decides_something(step):
    rows = [{"user": 1, "at": 5}, {"user": 2}, {"user": 1}]
    assert len(run(rows[:2], step)["train"]) == 2
    with pytest.raises(DataError, match=r"line 3: .* has no value in this record"):
        run(rows, step)


def test_nan_is_no_value_and_infinity_stops_a_mean():
    figures = {"aggregate": {"features": {name: f"{name}(x)" for name in ("mean", "std", "sum", "max", "count")}}}
    row = run([{"x": 1.5}, {"x": float("nan")}, {"x": 2.5}], figures)["train"][0]
    assert row == {"x": 1.5, "mean": 2, "std": 0.5, "sum": 4, "max": 2.5, "count": 2}
    with pytest.raises(DataError, match="is infinite"):
        run([{"x": 1.5}, {"x": float("inf")}], figures)


def test_the_maximum_of_a_scalar_is_refused_and_that_of_short_lists_is_not():
    with pytest.raises(ConfigError, match=r"works within one record.*\n.*aggregate"):
        derived([2, 4], "x / max(x)")
    assert derived([[2], [4]], "max(x)") == [2, 4]


def listing(kind, key, **more):
    Path("keys.csv").write_text(f'k,w\n"{key}",0\ndog,1\n')
    Path("keys.txt").write_text(f"{key}\ndog\n")
    return {
        "exclude": {"exclude": {"key": "k", "table": "keys.csv"} | more},
        "join": {"join": {"key": "k", "table": "keys.csv", "missing": "keep"} | more},
        "weight": {"resample": {"key": "k", "weight": {"table": "keys.csv", "default": 1} | more}},
        "mapping": {"derive": {"y": {"of": "k", "values": {key: 0, "dog": 1}, "default": -1} | more}},
        "vocabulary": {"vocabulary": {"k": {"from": "keys.txt"} | more}},
    }[kind]


@pytest.mark.parametrize("kind", ["exclude", "join", "weight", "mapping", "vocabulary"])
def test_a_key_that_misses_only_by_case_or_spaces(kind):
    rows = [{"k": "école b"}, {"k": "dog"}]
    for key in ("École B", "école\N{NO-BREAK SPACE}b", "écoleb"):
        with pytest.raises(ConfigError, match=NEAR_MISS):
            run(rows, listing(kind, key))
    assert run(rows, listing(kind, "École B", exact=True)) == run(rows, listing(kind, "other"))
    assert run([*rows, {"k": "École B"}], listing(kind, "École B"))  # both spellings are in use


@pytest.mark.parametrize("kind", ["exclude", "join"])
def test_a_near_miss_in_a_large_table(kind, monkeypatch):
    monkeypatch.setattr("tfrebuild.core.passes.table_input.LARGE_BYTES", 1)
    rows = [{"k": "cat"}, {"k": "dog"}]
    with pytest.raises(ConfigError, match=f"keys.csv, line 2: 'Cat' .*{NEAR_MISS}"):
        run(rows, listing(kind, "Cat"))
    assert run(rows, listing(kind, "Cat", exact=True)) == run(rows, listing(kind, "other"))


def test_a_vocabulary_that_tells_case_apart_is_exact_about_it():
    Path("words.txt").write_text("the\nThe\nApple\n")
    assert run([{"w": ["The", "apple"]}], {"vocabulary": {"w": {"from": "words.txt"}}})["train"] == [{"w": [1, -1]}]


def test_a_vocabulary_that_knows_no_value_is_refused():
    Path("sites.txt").write_text("news 12\nshop 7\n")
    with pytest.raises(DataError, match="every id would be -1"):
        run([{"site": "news"}], {"vocabulary": {"site": {"from": "sites.txt"}}})


def test_a_written_vocabulary_gives_the_same_ids():
    rows = [{"w": "\ufeffthe", "x": x} for x in (float("inf"), float("nan"), -float("inf"))] + [{"w": "", "x": 0.1}]
    learnt = run(rows, {"vocabulary": {"w": {}, "x": {}}})
    Path("out/vocabularies").rename("learnt")
    assert run(rows, {"vocabulary": {name: {"from": f"learnt/{name}.txt"} for name in "wx"}}) == learnt


@pytest.mark.parametrize("step", [{"pack": {"feature": "t", "length": 8}}, {"filter": "len(t) > 5"}, {"sample": 0.2}])
def test_a_step_that_empties_a_split(step):
    files = [write_rows("train.jsonl", [{"t": list(range(9))}] * 9), write_rows("test.jsonl", [{"t": [1, 2]}])]
    with pytest.raises(DataError, match="leave no record in test"):
        run(files, step)
    assert run(files, {"filter": '_split != "test"'}, step)["test"] == []


def test_a_step_that_empties_a_split_that_was_just_made():
    with pytest.raises(DataError, match="leave no record in test"):
        run(FLAGS, {"split": {"by": '"test" if id == 1 else "train"'}}, {"filter": "id > 1"})


def test_the_limit_on_copies_holds_for_all_steps_together():
    config = {"input": write_rows("a.jsonl", [{"id": 1}]), "steps": [{"resample": {"weight": n}} for n in (4000, 3000)]}
    with pytest.raises(DataError, match="12,000,000 copies"):
        tfrebuild.plan(config | {"output": "out"})


def test_skipped_images_go_before_the_classes_are_balanced():
    Image.effect_noise((16, 16), 50).save(png := io.BytesIO(), "PNG")
    images = [png.getvalue()] * 5 + [png.getvalue()[:70]]
    write("in/a", [example(image=image, label=int(n > 3)) for n, image in enumerate(images)])
    config = {"input": {"files": "in", "on_damage": "skip"}, "images": {"image": {"resize": [4, 4]}}, "output": "out"}
    manifest = tfrebuild.rebuild(config | {"resample": {"key": "label", "balance": "equal", "size": "oversample"}})
    assert (Counter(column("out", "label")), manifest["dropped"]["damaged"]) == ({0: 4, 1: 4}, 1)


def test_a_file_that_is_skipped_after_balancing_stops_the_run():
    Path("files").mkdir()
    Path("files/a").write_text("a")
    input = {"files": write_rows("a.jsonl", [{"name": "a"}, {"name": "b"}]), "on_damage": "skip"}
    with pytest.raises(DataError, match="undoes the balance"):
        run(
            input,
            {"resample": {"key": "name", "balance": "equal"}},
            {"derive": {"x": {"file": "name", "folder": "files"}}},
        )


def test_records_get_the_features_of_their_folders():
    for day in (1, 2):
        write(f"in/day={day}/part", [example(shop="b", sold=0)])
    tfrebuild.rebuild({"input": "in", "dedupe": True, "output": {"path": "out", "shuffle": False}})
    assert column("out", "day") == [1, 2]


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_the_folder_of_its_split_does_not_make_a_record_differ(format):
    for split, ids in (("train", [1, 2]), ("test", [1])):
        write_rows(f"in/split={split}/part.jsonl", [{"id": n} for n in ids])
    manifest = tfrebuild.rebuild({"input": "in", "dedupe": True, "output": {"path": "out", "format": format}})
    assert manifest["dropped"]["duplicate"] == 1


def labelled(path, names):
    features = datasets.Features(label=datasets.ClassLabel(names=names), truth=datasets.Value("string"))
    datasets.Dataset.from_dict({"label": [*range(len(names)), -1], "truth": [*names, "none"]}, features).to_parquet(
        path
    )


@pytest.mark.parametrize(
    ("declared", "names"), [(None, ["dog", "cat", "eel"]), (["eel", "ant", "cat", "dog"], ["eel", "ant", "cat", "dog"])]
)
def test_classes_are_matched_by_name(declared, names):
    labelled("z.parquet", ["dog", "cat"])
    labelled("a.parquet", ["cat", "eel", "dog"])
    config = {"input": ["z.parquet", "a.parquet"], "schema": {"features": {"label": {"names": declared}}}}
    tfrebuild.rebuild(config | {"output": {"path": "out", "format": "parquet"}})
    written = datasets.Dataset.from_parquet("out/data/*.parquet", cache_dir="cache")
    assert written.features["label"].names == names
    assert [[*names, "none"][label] for label in written["label"]] == list(written["truth"])


def test_rebuilt_tfrecords_with_other_class_numbers_load_by_name():
    for folder, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        labelled(f"{folder}.parquet", names)
        tfrebuild.rebuild({"input": f"{folder}.parquet", "output": folder})
    expected = {("cat", 0), ("dog", 1), ("none", -1)}
    assert {(row["truth"], row["label"]) for row in tfrebuild.records(["a", "b"])} == expected
    assert {(row["truth"].numpy().decode(), int(row["label"])) for row in tfrebuild.load(["a", "b"])} == expected


@pytest.mark.parametrize("labels", [[0, 1], [1, 3]])
def test_a_number_that_the_label_map_lacks(labels):
    write("in/a.tfrecord", [example({"image/object/class/label": labels})])
    Path("in/label_map.pbtxt").write_text('item { id: 1 name: "cat" }\nitem { id: 2 name: "dog" }')
    with pytest.raises(DataError, match="may not count from the same number"):
        tfrebuild.rebuild({"input": "in", "output": "out"})


def test_tfds_gets_no_array_record_that_lacks_a_feature():
    config = {"input": write_rows("a.jsonl", FLAGS), "output": {"path": "out", "format": "array_record", "tfds": "toy"}}
    with pytest.raises(DataError, match=r"line 2: output.tfds: this record lacks 'flag'"):
        tfrebuild.rebuild(config | {"filter": "id < 3"})
    assert tfrebuild.rebuild(config | {"filter": "id != 2"})["warnings"] == []


def test_a_row_without_a_key_is_no_row_of_a_join():
    table = write_rows("table.jsonl", [{"id": 1, "v": 1}, {"id": None, "v": 2}])
    run(FLAGS, {"join": {"table": table, "key": "id", "missing": "keep"}})
    assert manifest_of("out")["joins"] == [{"rows": 1, "unmatched_rows": 0, "unmatched_records": 2}]


def test_the_summary_shows_an_expression_as_it_was_written(cli):
    write_rows("a.jsonl", [{"name": "a.jpg"}])
    assert (
        '{stem: name.replace(".jpg", "")}'
        in cli("convert", "a.jsonl", "--to", "out", "--set", 'derive.stem=name.replace(".jpg", "")').out
    )


def test_exclude_and_tables_match_classes_by_name():
    labelled("in.parquet", ["cat", "dog", "eel"])
    features = datasets.Features(label=datasets.ClassLabel(names=["Eel", "cat"]))
    datasets.Dataset.from_dict({"label": [0]}, features).to_parquet("other.parquet")
    for how in ("input", "table"):
        left = run("in.parquet", {"exclude": {"key": "label", how: "other.parquet"}})["train"]
        assert values(left, "truth") == ["cat", "dog", "none"]


def test_folders_of_class_folders_do_not_become_classes():
    for path in ("a/cat/1.png", "a/dog/2.png", "b/cat/3.png", "b/dog/4.png"):
        Path(path).parent.mkdir(parents=True)
        Image.new("L", (1, 1)).save(path)
    with pytest.raises(ConfigError, match="class folders of their own"):
        tfrebuild.rebuild({"input": ["a", "b"], "output": "out"})


def test_times_as_text_are_compared_by_their_instants():
    texts = ["2031-01-01 09:00", "2031-01-01T09:00:00+02:00", "2031-01-01T07:59:59.5Z"]
    assert derived(texts, 'int(x > "2031-01-01T08:00:00")') == [1, 0, 0]
    with pytest.raises(DataError, match="'never'"):
        derived([*texts, "never"], 'x > "2031-01-01"')


def test_numbers_are_not_sorted_as_text():
    with pytest.raises(DataError, match="10 comes before 9"):
        run([{"id": 1, "v": "9"}, {"id": 1, "v": "10"}], {"dedupe": {"key": "id", "keep": {"max": "v"}}})


def test_a_derived_time_is_still_a_time():
    steps = [{"derive": {"t": "timestamp(x)"}}, {"filter": 't >= "2031-01-02"'}]
    assert values(run([{"x": "2031-01-01"}, {"x": "2031-01-03"}], *steps)["train"], "x") == ["2031-01-03"]


def test_spaces_around_one_records_key_are_a_slip_even_if_others_match():
    table = write_rows("table.jsonl", [{"k": "a"}])
    with pytest.raises(ConfigError, match="with spaces around it"):
        run([{"k": "a"}, {"k": "a "}, {"k": "b"}], {"exclude": {"key": "k", "table": table}})


def test_a_condition_on_the_split_alone_may_empty_it():
    write_rows("in/train.jsonl", FLAGS)
    write_rows("in/test.jsonl", FLAGS)
    assert len(run("in", {"filter": '_split != "test" and id > 1'})["train"]) == 2


def test_a_box_without_a_class_among_records_that_fit_their_label_map():
    write("in/a", [example({"image/object/class/label": [0, 2], "image/object/class/text": ["", "dog"]})])
    Path("in/label_map.pbtxt").write_text('item { id: 1 name: "cat" }\nitem { id: 2 name: "dog" }')
    assert tfrebuild.rebuild({"input": "in", "output": "out"})["schema"]["fields"][0]["names"] == ["0", "cat", "dog"]
