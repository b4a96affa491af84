"""Every file of an input is read, is a known sidecar, or is left out by the config. Otherwise the run stops."""

import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_rows
from judges import column, example, image, write

import tfrebuild
from tfrebuild import ConfigError, DataError


def counts(input, **sections):
    manifest = tfrebuild.rebuild(
        {"input": input, "output": {"path": "out", "shuffle": False}} | sections, overwrite=True
    )
    return {name: split["records"] for name, split in manifest["splits"].items()}


def table(path, ids=(1,)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": ids}), path)


def images(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(image())


def tar(path):
    with tarfile.open(path, "w") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = 2
        archive.addfile(member, io.BytesIO(b"hi"))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("test.csv", lambda path: path.write_text("id\n2\n")),
        ("b.jsonl", lambda path: write_rows(path, [{"id": 2}])),
        ("00000.tar", tar),
        ("more.bin", lambda path: zipfile.ZipFile(path, "w").writestr("a.csv", "id\n2\n")),
        ("unknown", lambda path: path.write_bytes(bytes(range(100)))),
        ("rows.xml", lambda path: path.write_text("<rows><row id='2'/></rows>")),
        ("more.json", lambda path: path.write_text('[{"id": 2}]')),
        ("test.txt", lambda path: path.write_text("2\n")),
        ("photos/2.jpg", lambda path: images(path)),
        ("notes.txt", lambda path: write(path, [example(id=2)])),
    ],
)
def test_a_file_that_may_hold_records_stops_the_run_unless_the_config_leaves_it_out(cli, name, make):
    table("in/a.parquet")
    make(Path("in", name))
    with pytest.raises(DataError, match=f"{name} would be left out"):
        counts("in")
    assert counts("in/*.parquet") == counts({"files": "in", "format": "parquet"}) == {"train": 1}
    assert f"{name} would be left out" in cli("inspect", "in").err


def rows(path, number):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".parquet"):
        table(path, [number])
    else:
        Path(path).write_text(f"id\n{number}\n" if path.endswith(".csv") else f'{{"id": {number}}}\n')


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("name", ["_b", ".b", "_new/b", ".new/b"])
def test_a_hidden_name_loses_no_records_and_both_remedies_work(format, name):
    rows(f"in/a.{format}", 1)
    rows(f"in/{name}.{format}", 2)
    for input in ("in", f"in/**/*.{format}", {"files": "in", "format": format}):
        with pytest.raises(DataError, match="would be left out"):
            counts(input)
    assert counts("in/[!._]*") == {"train": 1}
    assert counts(["in", f"in/{name}.{format}"]) == {"train": 2}


def test_the_chosen_format_does_not_excuse_its_own_records_under_a_sidecar_name():
    table("in/a.parquet")
    table("in/b.txt")
    with pytest.raises(DataError, match=r"b\.txt would be left out"):
        counts({"files": "in", "format": "parquet"})


def test_what_spark_and_macos_hide_stops_nothing():
    for name in ("a.parquet", "_metadata", "_common_metadata", "_temporary/0/a.parquet"):
        table(f"tables/{name}")
    for name in ("a.jsonl", "._a.jsonl", "_MANIFEST.json", ".vscode/settings.json", "_stats.csv"):
        rows(f"lines/{name}", 1)
    assert counts("tables") == counts("lines") == {"train": 1}


@pytest.mark.parametrize(
    ("format", "name"), [("jsonl", "data/train-more"), ("parquet", "data/train-more"), ("parquet", "train-more")]
)
def test_records_that_were_added_to_a_rebuilt_dataset_stop_the_run(cli, format, name):
    table("a.parquet")
    cli("convert", "a.parquet", "--to", "in", "--format", format)
    rows(f"in/{name}.{format}", 2)
    with pytest.raises(DataError, match=r"would be left out.*manifest"):
        counts("in")
    assert counts({"files": "in", "format": format}) == {"train": 1}
    assert counts(["in", f"in/{name}.{format}"]) == {"train": 2}


def test_harmless_files_stop_nothing():
    harmless = (
        "README README.rst LICENSE-MIT SHA256SUMS a.md5 fetch.sh .DS_Store paper.pdf setup.cfg notes.txt Makefile"
    )
    table("tables/a.parquet")
    images("tables/preview.png", "photos/cat/1.jpg")
    write_rows("lines/a.jsonl", [{"id": 1}])
    for folder in ("tables", "photos", "lines"):
        for name in harmless.split():
            Path(folder, name).write_text("some words\n")
        assert len(list(tfrebuild.records(folder))) == 1


@pytest.mark.parametrize("name", ["cat/1.txt", "cat/1.xmp", "_other/2.jpg", "lists/test.txt", "cat/_annotations.csv"])
def test_what_lies_beside_images_is_not_lost(name):
    images("in/cat/1.jpg", f"in/{name}")
    with pytest.raises(DataError, match="would be left out"):
        tfrebuild.records("in")


def test_a_file_that_the_config_names_is_accounted_for():
    table("in/a.parquet", [1, 2])
    Path("in/b.csv").write_text("id\n2\n")
    assert counts("in", exclude={"table": "in/b.csv", "key": "id"}) == {"train": 1}
    assert counts(["in", "in/b.csv"]) == {"train": 3}


def test_the_tars_of_img2dataset():
    table("in/00000.parquet", [1, 2, 3])
    tar("in/00000.tar")
    with pytest.raises(DataError, match="format: webdataset"):
        counts("in")
    Path("in/00000_stats.json").write_text('{"count": 3}')
    assert counts("in") == {"train": 1}
    assert tfrebuild.inspect("in").to_dict()["layout"] == "img2dataset"


def test_a_missing_shard(cli):
    for name in ("train-00000-of-00001", "test-00000-of-00003", "test-00002-of-00003"):
        write(f"in/{name}", [example(id=1)])
    with pytest.raises(DataError, match=r"1 of 3 shards are missing \(00001\)"):
        counts("in")
    assert counts("in/*") == counts({"files": "in", "on_damage": "skip"}) == {"train": 1, "test": 2}
    assert counts({"files": "in", "only": ["train"]}) == {"train": 1}
    assert cli("inspect", "in", "--json").json["records"] == 3


def test_a_split_of_the_card_that_is_not_there():
    table("in/data/train-0.parquet")
    files = [{"split": split, "path": f"data/{split}-*"} for split in ("train", "test")]
    Path("in/README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'default', 'data_files': files}])}\n---\n"
    )
    with pytest.raises(DataError, match=r"lists the split 'test'.*\n.*input.only: \[train\]"):
        counts("in")
    assert counts({"files": "in", "only": ["train"]}) == {"train": 1}


def test_a_dead_link():
    write("in/a.tfrecord", [example(id=1)])
    Path("in/part_b").symlink_to("missing")
    with pytest.raises(DataError, match="part_b is a dead link"):
        counts("in")


def test_a_glob_does_not_revive_the_deleted_rows_of_a_delta_table():
    table("t/part-0.parquet")
    write_rows("t/_delta_log/0.json", [{"remove": {"path": "part-0.parquet"}}])
    with pytest.raises(DataError, match="is a Delta table"):
        counts("t/*.parquet")


def test_two_versions_of_a_tfds_dataset():
    for version in ("1.0.0", "2.0.0"):
        write(f"toy/{version}/toy-train.tfrecord-00000-of-00001", [example(id=1)])
        write_rows(f"toy/{version}/dataset_info.json", [{"name": "toy", "splits": [{"name": "train"}]}])
    with pytest.raises(ConfigError, match="several TFDS datasets or versions"):
        counts("toy")
    assert (counts("toy/2.0.0"), counts(["toy/1.0.0", "toy/2.0.0"])) == ({"train": 1}, {"train": 2})


@pytest.mark.parametrize("paths", [("train/a", "train/test", "test/b"), ("set=train/a", "set=test/b")])
def test_held_out_records_do_not_enter_train_on_a_guess(paths):
    for path in paths:
        table(f"in/{path}.parquet")
    with pytest.raises(ConfigError, match=r"(?s)name the splits:.*    test: "):
        counts("in")
    assert counts({"files": "in", "splits": "merge"}) == {"train": len(paths)}


def test_folders_of_media_that_start_with_the_word_of_a_split():
    images("in/train-clean-100/a/1.jpg", "in/train-other/b/2.jpg", "in/dev-clean/a/3.jpg", "in/test-clean/b/4.jpg")
    assert counts("in") == {"train": 2, "validation": 1, "test": 1}


def test_a_folder_of_media_that_may_be_a_class_or_a_split():
    images("in/beaker/1.jpg", "in/freight_train/2.jpg")
    assert counts("in") == {"train": 2}
    images("in/test_tube/3.jpg")
    with pytest.raises(ConfigError, match="'test_tube' may be a split or a class"):
        counts("in")
    assert counts({"files": "in", "splits": "merge"}) == {"train": 3}
    assert column("out", "label") == [0, 1, 2]


def test_other_suffixes_of_images_and_classes_that_are_numbers():
    images("in/0/a.jfif", "in/1/a.jpg", "in/10/a.jpg", "in/2/a.jpg")
    assert counts("in", filter="label in (0, 2)") == {"train": 2}
    assert column("out", "path") == ["0/a.jfif", "2/a.jpg"]
    Path("in/1/b.heic").write_bytes(bytes(20))
    with pytest.raises(DataError, match=r"b\.heic would be left out"):
        counts("in")


def test_records_that_may_be_there_twice_stop_the_run():
    for name in ("00000-of-00001", "00000-of-00002", "00001-of-00002"):
        write_rows(f"series/train-{name}.jsonl", [{"id": 1}])
    write_rows("packed/a.jsonl", [{"id": 1}])
    Path("packed/a.jsonl.gz").write_bytes(gzip.compress(Path("packed/a.jsonl").read_bytes()))
    for folder in ("series", "packed"):
        with pytest.raises(DataError, match="may be two copies of the same records"):
            counts(folder)
    held_out = {"splits": {"test": "packed"}}
    assert "are both read" in tfrebuild.plan({"input": held_out, "output": "out"})["warnings"][0]
    write_rows("packed/b.jsonl", [{"id": 2}])
    with pytest.raises(DataError, match="may be two copies of the same records"):
        counts(held_out)
    assert not tfrebuild.plan({"input": "series/*-of-00002.jsonl", "output": "out"})["warnings"]


def test_a_stray_image_does_not_make_one_class_of_all():
    for name in ("banner", "pets/cat/1", "pets/dog/1"):
        Path(f"in/{name}").parent.mkdir(parents=True, exist_ok=True)
        Path(f"in/{name}.jpg").write_bytes(image())
    with pytest.raises(DataError, match="the only class would be 'pets'"):
        counts("in")
