"""Zip archives, text files, arrays and videos; and sound files of other kinds, which are not called damaged."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from jobs import run, values, write_rows
from judges import column, data_files, example, image, write

import tfrebuild
from tfrebuild import DataError
from tfrebuild.storage import zips


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def converted(input, path="out", format="tfrecord", **sections):
    output = {"path": path, "format": format, "shuffle": False}
    return tfrebuild.rebuild({"input": input, "output": output} | sections, overwrite=True)


MAKERS = {
    "media": lambda split: [put(f"in/{split}/{name}/{n}.jpg", image()) for name in "ab" for n in range(3)],
    "tfrecord": lambda split: write(f"in/{split}/a.tfrecord", [example(id=n) for n in range(50)]),
    "csv": lambda split: put(f"in/{split}/a.csv", b"id,name\n1,a\n2,b\n"),
    "parquet": lambda split: (
        Path("in", split).mkdir(parents=True) or pq.write_table(pa.table({"id": [1]}), f"in/{split}/a.parquet")
    ),
}


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
@pytest.mark.parametrize("kind", MAKERS)
def test_a_zip_gives_what_its_folder_does(cli, monkeypatch, kind, held_bytes):
    monkeypatch.setattr(zips, "_HELD_BYTES", held_bytes)
    for split in ("train", "test"):
        MAKERS[kind](split)
    shutil.make_archive("data", "zip", "in")
    converted("in", "plain", resample={"weight": 1})
    converted("data.zip", resample={"weight": 1})
    assert data_files("out") == data_files("plain")
    assert list(tfrebuild.records("data.zip/test")) == list(tfrebuild.records("in/test"))
    assert (
        len(list(tfrebuild.load("data.zip", split="test")))
        == cli("inspect", "data.zip/tr*/*", "--json").json["records"]
    )


def test_a_table_names_files_in_a_zip_and_no_name_reaches_the_disk():
    with zipfile.ZipFile("files.zip", "w") as archive:
        archive.writestr("../../a.txt", "one")
        archive.writestr("sub\\b.txt", "two")
    derive = {"derive": {"body": {"file": "name", "folder": "files.zip", "missing": "keep"}}}
    rows = run([{"name": name} for name in ("a.txt", "sub/b.txt", "c.txt")], derive)["train"]
    assert values(rows, "body") == ["one", "two", None]
    assert not Path("../../a.txt").exists()


def test_a_zip_that_is_damaged_or_inflates_past_the_limit(monkeypatch):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("cat/1.jpg", image())
    whole = Path("a.zip").read_bytes()
    for content in (whole[:-30], whole[:100] + b"?" + whole[101:]):
        put("a.zip", content)
        with pytest.raises(DataError, match="is damaged"):
            converted("a.zip")
    put("a.zip", whole)
    monkeypatch.setattr("tfrebuild.core.limits.MEMBER_BYTES", 100)
    with pytest.raises(DataError, match="passes the limit"):
        converted("a.zip")


def test_a_zip_beside_its_unpacked_files_is_not_read_twice():
    put("in/cat/1.jpg", image())
    shutil.move(shutil.make_archive("data", "zip", "in"), "in")
    with pytest.raises(DataError, match=r"data\.zip would be left out"):
        converted("in")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_line_of_text_that_is_not_blank_is_a_record(end):
    put("in/a.txt", end.join(["\ufeff one ", "", " \t", '"two", 2', "007"]).encode())
    put("in/README.txt", b"About it")
    assert values(run("in")["train"], "text") == [" one ", '"two", 2', "007"]
    put("in/b.txt", b"good\nb\xe4d\n")
    with pytest.raises(DataError, match=r"b\.txt, line 2: this line is not UTF-8"):
        run("in")


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 3), (1, 3)], [(4,), (0,)], [(), ()], [(1, 2, 2), (3, 2, 2)]])
def test_arrays_keep_their_dtype_and_shape(shapes):
    arrays = [np.arange(np.prod(shape), dtype=">i2").reshape(shape, order="F") for shape in shapes]
    Path("in/cat").mkdir(parents=True)
    for number, array in enumerate(arrays):
        np.save(f"in/cat/{number}.npy", array)
    assert [np.array(record["array"]).tolist() for record in tfrebuild.records("in")] == [
        each.tolist() for each in arrays
    ]
    converted("in", format="parquet")
    assert "int16" in str(pq.read_table("out/data").schema.field("array").type)


@pytest.mark.parametrize("shape", [(4,), (2, 3), (2, 1, 3)])
@pytest.mark.parametrize("steps", [{}, {"map": lambda record: record}])
def test_arrays_of_one_shape_keep_it_in_every_output(shape, steps):
    datasets = pytest.importorskip("datasets")
    array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    Path("in/cat").mkdir(parents=True)
    np.save("in/cat/0.npy", array)
    for format in ("parquet", "jsonl", "tfrecord"):
        tfrebuild.rebuild({"input": "in", "output": {"path": format, "format": format}} | steps)
    for format in ("parquet", "jsonl"):
        assert datasets.load_dataset(format + "/", cache_dir="cache")["train"][0]["array"] == array.tolist()
    assert tfrebuild.inspect("tfrecord").to_dict()["kind"] == "example"
    assert next(tfrebuild.records("tfrecord"))["array"].tolist() == array.tolist()


def test_a_named_array_has_no_header_among_its_numbers():
    np.save("a.npy", np.arange(4, dtype=np.float32))
    config = {"derive": {"x": {"file": "name"}}, "input": write_rows("in.jsonl", [{"name": "a.npy"}])}
    converted(**config, schema={"features": {"x": {"as": "float32"}}})
    assert next(tfrebuild.records("out"))["x"].tolist() == [0, 1, 2, 3]
    with pytest.raises(DataError, match="holds float32"):
        converted(**config, schema={"features": {"x": {"as": "int32"}}})


def test_a_folder_of_videos():
    put("in/run/a.mp4", content := b"\0\0\0\x18ftypmp42")
    converted("in")
    assert list(tfrebuild.records("out")) == [{"label": 0, "path": "run/a.mp4", "video": content}]


def test_a_sound_file_of_another_kind_is_not_called_damaged():
    put("x.h5", b"\x89HDF\r\n\x1a\n" + bytes(100))
    put("long.jsonl.zst", b"\x28\xb5\x2f\xfd\x00\xa8\x49\x00\x00" + b'{"id":1}\n')
    for name, kind in (("x.h5", "an HDF5 file"), ("long.jsonl.zst", "window too long")):
        with pytest.raises(DataError, match=kind) as raised:
            converted({"files": name, "on_damage": "skip"})
        assert "Restore" not in str(raised.value)


def test_sounds_decode_and_an_mp3_without_a_header_has_its_true_length():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 160_000) * (np.arange(160_000) > 48_000)
    soundfile.write(file := io.BytesIO(), noise, 16_000, format="MP3", bitrate_mode="VARIABLE")
    put("in/a.mp3", file.getvalue().replace(b"Xing", b"\0\0\0\0"))
    put("in/b.wav", b"RIFF\0\0\0\0WAVEbroken")
    converted("in", filter="decodes(audio)", derive={"seconds": "duration(audio)"})
    assert column("out", "seconds") == [pytest.approx(10, abs=0.2)]


def packed(*names):
    with tarfile.open("in.tar", "w") as archive:
        for name in names:
            content = image() if name.endswith(".jpg") else b"text"
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return "in.tar"


def test_members_of_a_tar_that_would_make_half_records_or_stray_columns():
    with pytest.raises(DataError, match="the members of 'a' lie apart"):
        converted(packed("a.jpg", "b.jpg", "a.txt", "b.txt"))
    with pytest.raises(DataError, match=r"'v2\.jpg' would be a column"):
        converted(packed("a.jpg", "b.v2.jpg"))
    assert converted(packed("a.seg.jpg", "b.seg.jpg", "a.seg.jpg"))["read"] == 3


def test_a_members_suffix_matches_its_content():
    converted(packed("a.jpg"), format="webdataset", images={"jpg": {"format": "png"}})
    with tarfile.open(next(Path("out/data").iterdir())) as archive:
        assert archive.getnames() == ["a.png"]


def test_notes_beside_files_of_another_kind_are_no_dataset():
    put("in/notes.txt", b"About the scans")
    put("in/scan.nii", bytes(100))
    with pytest.raises(DataError, match="It holds only"):
        converted("in")
