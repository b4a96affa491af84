import json
import os
from pathlib import Path

import pytest
from judges import example, write

import tfrebuild

ONE = [example(x=1)]


def found(source):
    return [(os.path.relpath(file["path"]), file["split"]) for file in tfrebuild.inspect(source).to_dict()["files"]]


def make(*paths):
    for path in paths:
        write(path, ONE)


def test_sidecars_are_skipped_and_listed_unless_named():
    make("d/a.tfrecord", "d/_stats.pb", "d/b.spec", "d/.hidden", "d/_temporary/c.tfrecord")
    for name in ("x.json", "x.pbtxt", "a.idx", "x.txt", "README", "labels.bed"):
        Path("d", name).write_text("some words here")
    with pytest.warns(match="_stats.pb"):
        result = tfrebuild.inspect("d").to_dict()
    assert (result["records"], len(result["ignored"])) == (1, 10)
    assert tfrebuild.inspect("d/_stats.pb").records == tfrebuild.inspect("d/*.spec").records == 1


def test_no_shard_is_skipped_without_a_word(cli):
    make("d/cars.tfrecord", "d/license_plates.tfrecord", "d/readme_scans.tfrecord")
    Path("d/unknown").write_bytes(bytes(range(100)))
    assert "d/unknown" in cli("convert", "d", "--to", "out", status=1).err
    cli("convert", "d", "--to", "out", "--set", "input.format=tfrecord")
    assert tfrebuild.inspect("out").records == 3
    write("e/cats.gz", ONE, "GZIP")
    Path("e/dogs.gz").write_bytes(Path("e/cats.gz").read_bytes()[:10] + b"\xff" * 30)
    assert "dogs.gz" in cli("convert", "e", "--to", "next", status=1).err


def test_a_rebuilt_input_is_held_to_its_manifests_sizes(cli):
    make("d/a", "d/b")
    cli("convert", "d", "--to", "out", "--set", "output.shards=2")
    os.truncate("out/data/train-00001-of-00002.tfrecord", 0)
    assert "on_damage: skip" in cli("convert", "out", "--to", "next", status=1).err
    assert "train-00001" in cli("convert", "out", "--to", "next", "--set", "input.on_damage=skip").err


@pytest.mark.parametrize(("good", "bad"), [("a.tfrecord", "b.tfrec"), ("part1", "part2"), ("a.bin", "b.bin")])
def test_what_looks_like_a_shard_and_does_not_read_is_damage(good, bad):
    make(f"d/{good}")
    Path("d", bad).write_bytes(bytes(range(100)))
    with pytest.raises(tfrebuild.DataError, match=bad):
        tfrebuild.inspect("d")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (b"a" + bytes(256) + b"ustar" + bytes(300), "tar"),
        (b"x^2,y\n1,2\n3,4\n5,6\n", "text"),
        (b"id,label\n1,2\n", "text"),
    ],
)
def test_a_foreign_file_is_named(cli, content, named):
    Path("a.tfrecord").write_bytes(content)
    assert named in cli("inspect", "a.tfrecord", status=1).err


def test_order_is_natural_and_overlapping_patterns_name_a_file_once():
    make("d/s-10", "d/s-2", "d/s-1")
    os.symlink("s-1", "d/s-99")
    assert [path for path, _ in found(["d/s-1*", "d/s-2", "d"])] == ["d/s-1", "d/s-2", "d/s-10"]


def test_globs_and_odd_paths():
    make("my data [1]/데이터 a.rec", "my data [1]/deep/er/b.rec", "my data [1]/c.other")
    assert len(found("my data [1]")) == 3
    assert len(found("my data [1]/*.rec")) == 1
    assert len(found("my data [1]/**/*.rec")) == 2
    assert len(found("my*/de?p")) == 1


def test_a_series_and_its_gap(cli):
    make("d/s-00000-of-00003", "d/s-00002-of-00003", "d/other-00000-of-00001")
    for source, records in (("d/s@3", 2), ("d", 3)):
        ran = cli("inspect", source, "--json")
        assert ran.json["records"] == records
        assert "1 of 3 shards are missing (00001)" in ran.err


def test_splits_come_from_names_and_folders_below_the_input():
    make("test/d/x_train.rec", "test/d/Split-eval/a.rec", "test/d/dev0.rec", "test/d/testing/train-1.rec")
    assert sorted(split for _, split in found("test/d")) == ["eval", "test", "train", "validation"]
    make("test/e/latest.rec", "test/e/retrained.rec")
    assert {split for _, split in found("test/e")} == {"train"}


def test_sibling_folders_named_outright_stay_apart():
    make("d/train/a.rec", "d/test/a.rec")
    assert found(["d/test", "d/train"]) == [("d/train/a.rec", "train"), ("d/test/a.rec", "test")]


def test_partly_named_splits_show_what_to_write(cli):
    make("d/train.rec", "d/extra.rec")
    error = cli("convert", "d", "--to", "out", status=2).err
    assert "splits:" in error and "extra.rec" in error
    cli("convert", "d", "--to", "out", "--set", "input.splits=merge")
    assert tfrebuild.inspect("out").records == tfrebuild.inspect("d").records == 2


def test_a_file_in_two_splits_is_refused():
    make("a.rec")
    with pytest.raises(tfrebuild.ConfigError, match="both"):
        tfrebuild.inspect({"splits": {"train": "a.rec", "test": "*.rec"}})


def test_tfds_knows_its_own_splits():
    make(*(f"d/1.0.0/test_set-{split}.tfrecord-00000-of-00001" for split in ("train", "unsupervised")))
    info = {"name": "test_set", "splits": [{"name": "train"}, {"name": "unsupervised"}]}
    Path("d/1.0.0/dataset_info.json").write_text(json.dumps(info))
    assert [split for _, split in found("d")] == ["train", "unsupervised"]


def test_a_rebuilt_dataset_keeps_its_splits():
    write("a.rec", [example(x=x) for x in range(6)])
    tfrebuild.rebuild({"input": "a.rec", "split": {"folds": 3}, "output": "out"})
    assert [split for _, split in found("out")] == ["fold0", "fold1", "fold2"]


def test_a_dead_link_is_not_passed_over():
    make("d/a.tfrecord")
    os.symlink("gone", "d/b.tfrecord")
    with pytest.raises(tfrebuild.DataError, match="dead link"):
        tfrebuild.inspect("d")
