"""`derive` with `file`, and `duration`."""

import os
import wave
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import tfrebuild
from tfrebuild.storage.local import Storage

DERIVE = {"data": {"file": "name", "folder": "files"}}


def make(count, more=""):
    Path("files").mkdir()
    for n in range(count):
        Path(f"files/{n}.bin").write_bytes(b"\xff" * n)
    Path("t.csv").write_text("id,name\n" + "".join(f"{n},{n}.bin\n" for n in range(count)) + more)


def run(source="t.csv", to="tfrecord", if_changed=False, **config):
    config = {"input": source, "output": {"path": "out", "format": to, "shuffle": False}, "derive": DERIVE, **config}
    return tfrebuild.rebuild(config, overwrite=True, if_changed=if_changed)


@pytest.fixture
def opened(monkeypatch):
    paths, read = [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda own, path, *most: paths.append(path) or read(own, path, *most))
    return lambda: [name for path in paths if (name := os.path.basename(path)).endswith(".bin")], paths.clear


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_files_are_read_once_and_only_for_records_that_are_kept(opened, to):
    make(6, "99,gone.bin\n")
    run(to=to, filter="id % 2 == 0")
    assert [record["data"] for record in tfrebuild.records("out")] == [b"", b"\xff" * 2, b"\xff" * 4]
    assert sorted(opened[0]()) == ["0.bin", "2.bin", "4.bin"]


def test_a_missing_file_is_damage():
    make(2, "7,gone.bin\n8,\n9,.\n")
    with pytest.raises(tfrebuild.DataError, match=r"t\.csv, line 4: the file .*gone\.bin"):
        run()
    assert run({"files": "t.csv", "on_damage": "skip"})["dropped"]["damaged"] == 2
    assert [record.get("data") for record in tfrebuild.records("out")] == [b"", b"\xff", None]


@pytest.mark.parametrize("name", ["../t.csv", "a/../../t.csv", "{}/t.csv", "../files2/a"])
def test_a_path_that_leaves_the_folder_is_an_error(tmp_path, name):
    make(1, f"1,{name.format(tmp_path)}\n")
    with pytest.raises(tfrebuild.DataError, match=r"line 3.*leaves"):
        run({"files": "t.csv", "on_damage": "skip"})


def test_a_changed_file_is_noticed_and_only_its_part_is_made_again(opened):
    make(64)
    config = {"derive": {"data": {"file": '"files/" + name'}}, "cache": "parts", "if_changed": True}
    run(**config)
    written = Path("out/manifest.json").stat().st_mtime_ns
    run(**config)
    assert Path("out/manifest.json").stat().st_mtime_ns == written
    Path("files/3.bin").write_bytes(b"\xfe" * 3)
    opened[1]()
    run(**config)
    assert list(tfrebuild.records("out"))[3]["data"] == b"\xfe" * 3
    assert "3.bin" in opened[0]() and len(opened[0]()) < 32


def test_a_list_of_names_gives_a_list_of_files():
    make(3)
    Path("t.jsonl").write_text('{"name": ["2.bin", "1.bin"]}\n{"name": []}')
    run("t.jsonl", "parquet")
    assert pq.read_table("out/data")["data"].to_pylist() == [[b"\xff\xff", b"\xff"], []]


def test_real_images_beside_a_table(raw):
    folder = raw / "images-and-csv"
    expected = [(folder / f"images/{n}.jpg").read_bytes() for n in range(1, 6)]
    for table, name in (("ann.csv", "image_name"), ("ann_wo_ext.csv", "str(image_name) + '.jpg'")):
        run(folder / table, derive={"image": {"file": name, "folder": folder / "images"}})
        assert [record["image"] for record in tfrebuild.records("out")] == expected
    with pytest.raises(tfrebuild.ConfigError, match=r"str\(image_name\)"):
        run(folder / table, derive={"image": {"file": "image_name", "folder": folder / "images"}})


def test_duration_comes_from_the_header():
    import soundfile

    Path("d").mkdir()
    with wave.open("d/a.wav", "wb") as sound:
        sound.setparams((2, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(4 * 12_000))
    soundfile.write("d/b.flac", np.zeros(4000), 16_000)
    Path("d/c.wav").write_bytes(b"RIFF, but no more")
    run("d", derive={"seconds": "duration(audio)"})
    assert [record["seconds"] for record in tfrebuild.records("out")] == [1.5, 0.25, None]
    assert [each["path"].numpy() for each in tfrebuild.load("d", filter="duration(audio) > 1")] == [b"a.wav"]
