"""Which records are read, in which split, and with what from their folders' names."""

import gzip
import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml
from judges import column, comparable, example, frames, manifest_of, read_split, sequence_example, write

import tfrebuild


def make(names):
    for number, name in enumerate(names.split()):
        write(f"d/{name}", [example(id=number)])


def splits_of(source):
    return {os.path.relpath(f["path"], "d"): f["split"] for f in tfrebuild.inspect(source).to_dict()["files"]}


@pytest.mark.parametrize(
    ("expected", "warning"),
    [
        ({"training/a": "train", "testing/a": "test"}, "'testing' is the split 'test'"),
        ({"train.rec": "train", "val.rec": "validation"}, "'val' is the split 'validation'"),
        ({"train/test_scores": "train", "test/a": "test"}, "the folder decides"),
        ({"testing/train/a": "train", "testing/dev/a": "validation"}, "'dev' is"),
        ({"split=train/a": "train", "split=val/a": "validation"}, "'val' is"),
        ({"env=dev/a": "train", "env=prod/a": "train"}, "env=... are data"),
        ({"test_id=1/train": "train", "test_id=1/val": "validation"}, "'val' is"),
    ],
)
def test_split_words(expected, warning):
    make(" ".join(expected))
    with pytest.warns(UserWarning) as warned:
        assert splits_of("d") == expected
    assert any(warning in str(each.message) for each in warned)


@pytest.mark.parametrize(
    "expected",
    [
        {"trainaB": "train", "validateaB": "validation", "testaB": "test"},
        {"mytrain": "train", "mytest": "test"},
        {"catsTrain/a": "train", "catsVal/a": "validation"},
        {"testset": "test", "rest": "SPLIT_NAME"},
    ],
)
def test_a_near_word_gets_a_question_whose_answer_works(cli, expected):
    make(" ".join(expected))
    answer = cli("convert", "d", "--to", "out", status=2).err.partition("name the splits:")[2]
    assert splits_of(yaml.safe_load(answer)["input"]) == expected
    assert "taken as train" in cli("head", "d").err


@pytest.mark.parametrize("names", ["latest retrained", "devices values", "trainset-0 trainset-1", "contest a"])
def test_ordinary_names_get_no_question(cli, names):
    make(names)
    assert not cli("convert", "d", "--to", "out").err


@pytest.mark.parametrize("name", ["_b.tfrecord", ".b", "_new/b", "x/.y/z/b"])
def test_hidden_records_stop_the_run(name):
    make(f"a {name}")
    for source in ("d", "d/*", "d/**"):
        with pytest.raises(tfrebuild.DataError, match=r"left out.*records"):
            tfrebuild.records(source)
    assert [record["id"] for record in tfrebuild.records("d/a")] == [0]
    assert not tfrebuild.inspect(["d", f"d/{name}"]).to_dict()["warnings"]


def test_every_command_names_them(cli):
    make("a _b .git/lfs/copy")
    Path("d/notes.txt").write_text("no records here")
    Path("d/more.jsonl").write_text('{"id": 3}\n')
    os.symlink("gone", "d/extra")
    for command in (["inspect"], ["head"], ["spec"], ["verify"], ["init"]):
        said = cli(*command, "d").err
        assert all(name in said for name in ("d/_b", "more.jsonl", "d/extra")), command
        assert "notes" not in said and ".git" not in said
    cli("convert", "d/a", "--to", "out")
    write("out/added.tfrecord", [example(id=9)])
    assert "added.tfrecord" in cli("head", "out").err
    assert "only if its folder is the input" in cli("head", "out/*").err


def parquet(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": [1]}), path)


@pytest.mark.parametrize(
    ("log", "data", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "day=1", "Delta"),
        (".hoodie/hoodie.properties", "day=1", "Hudi"),
        ("metadata/v1.metadata.json", "data/day=1", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(cli, log, data, kind):
    parquet(f"lake/t/{data}/a.parquet")
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).write_text("{}")
    for folder in ("lake", "lake/t", f"lake/t/{data}"):
        assert re.search(f"{kind} table.*\nExport", cli("convert", folder, "--to", "out", status=1).err)
    for named in ("lake/**/*.parquet", f"lake/t/{data}/a.parquet"):
        assert f"{kind} table" in cli("head", named).err


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "id,x\n7,8\n"), ("a.tsv", "id\tx\n7\t8\n"), ("a.jsonl.gz", '{"id": 7, "x": 8}\n')]
)
def test_a_text_table_is_read(name, text):
    Path("d").mkdir()
    Path("d", name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(text.encode()))
    for source in ("d", f"d/{name}"):
        assert list(tfrebuild.records(source)) == [{"id": 7, "x": 8}]


def by_day():
    return [
        *write("d/day=mon/hour=7/a", [example(id=n) for n in range(40)]),
        *write("d/day=tue%2Fwed/hour=8/a", [example(id=40), example(id=41, day="own")], "GZIP"),
    ]


DAYS = ["mon"] * 40 + ["tue/wed", "own"]


def test_tfrecord_output_gains_the_features_of_folders_unless_they_are_dropped(cli, tune):
    records = by_day()
    tune(unit_bytes=300)
    cli("convert", "d", "--to", "copy", "--set", "columns.drop=[day, hour]")
    assert read_split("copy")[:41] == records[:41]  # the last one stores a day of its own
    cli("convert", "d", "--to", "out", "--set", "columns.drop=[hour]")
    assert list(map(comparable, read_split("out"))) == [comparable(example(id=n, day=d)) for n, d in enumerate(DAYS)]
    parsed = tf.io.parse_example(read_split("out"), {"day": tf.io.FixedLenFeature([], tf.string)})
    assert [day.decode() for day in parsed["day"].numpy()] == DAYS
    cli("convert", "d", "--to", "late", "--set", "filter=hour > 7")
    assert (column("late", "id"), column("late", "hour")) == ([40, 41], [8, 8])


def test_partitions_of_sequence_examples_and_of_records_that_have_the_feature(cli):
    write("d/day=1/a", [sequence_example({"id": 5}, {"steps": [1, 2]})])
    (record,) = tfrebuild.load("d")
    assert (int(record["day"]), int(record["id"]), len(record["steps"])) == (1, 5, 2)
    write("e/day=1/a", [example(day=1)])
    assert not cli("convert", "e", "--to", "out").err


@pytest.mark.parametrize("sizes", [(3, 0, 3), (0, 3, 3)])
def test_load_gives_every_record_or_raises(sizes):
    Path("a").write_bytes(b"".join(gzip.compress(frames([example(id=1)] * size)) for size in sizes))
    assert len(list(tfrebuild.records("a"))) == 6
    for options in ({}, {"shuffle": True, "batch_size": 2}):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"a: TensorFlow read {sizes[0]} of 6 records"):
            list(tfrebuild.load("a", **options))


def test_loaders_notice_a_file_that_was_cut_after_it_was_opened():
    write("a", [example(id=1)] * 4)
    loaded, plain = tfrebuild.load("a"), tfrebuild.records("a")
    os.truncate("a", os.path.getsize("a") // 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="2 of 4 records"):
        list(loaded)
    with pytest.raises(tfrebuild.DataError, match="changed"):
        list(plain)


def test_partition_folders_are_features(cli):
    by_day()
    cli("convert", "d", "--to", "out", "--format", "parquet")
    expected = {"id": list(range(42)), "day": DAYS, "hour": [7] * 40 + [8] * 2}
    assert pq.read_table("out/data").to_pydict() == tfrebuild.read_arrow("d").read_all().to_pydict() == expected
    assert [record["day"].numpy().decode() for record in tfrebuild.load("d")] == DAYS
    assert [int(record["id"]) for record in tfrebuild.load("d", filter="hour == 8")] == [40, 41]
    assert "hour" in cli("inspect", "d", "--json").json["features"]
    assert "hour" not in cli("spec", "d").out  # it parses the files as they are


def test_the_summary_and_the_manifest_say_what_was_left_out(cli):
    make("a _b.pb")
    Path("d/labels.txt").write_text("id,label\n")
    assert "d/labels.txt: a sidecar" in cli("convert", "d", "--to", "out").out
    assert [os.path.relpath(entry["path"]) for entry in manifest_of("out")["ignored"]] == ["d/_b.pb", "d/labels.txt"]


@pytest.mark.parametrize(
    ("pattern", "output", "status"),
    [
        ("d/*", "d/o", 2),
        ("d/*", "link/o", 2),
        ("d/x*", "d/x/deep/o", 2),
        ("*/x", "e/x", 2),
        ("d/*/*/*.tfrecord", "d/o", 2),
        ("*/**/*.tfrecord", "d/o", 2),
        ("d/*.tfrecord", "d/o", 0),
        ("d/x*", "d/o", 0),
    ],
)
def test_an_output_that_the_input_would_match_is_refused(cli, pattern, output, status):
    make("a.tfrecord x/y/a.tfrecord")
    os.symlink("d", "link")
    said = cli("convert", pattern, "--to", output, status=status).err
    assert ("a later run would read it" in said) == bool(status)
