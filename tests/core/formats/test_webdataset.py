"""Tars in and out, judged by tarfile, `webdataset` and `datasets`."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from judges import example, write
from PIL import Image

import tfrebuild
from tfrebuild.core import limits
from tfrebuild.core.formats.webdataset import format as webdataset_format
from tfrebuild.core.formats.webdataset import members as tar_members


def image(shade, kind="JPEG"):
    Image.new("L", (8, 8), shade).save(data := io.BytesIO(), kind)
    return data.getvalue()


def packed(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def members_of(path):
    with tarfile.open(path) as tar:
        return [(member.name, tar.extractfile(member).read()) for member in tar if member.isfile()]


def converted(source, to="webdataset", **config):
    output = {"path": "out", "format": to, "shuffle": False}
    manifest = tfrebuild.rebuild({"input": source, "output": output, **config}, overwrite=True)
    return next(Path("out/data").iterdir()), manifest


MEMBERS = [
    (f"a/{'long' * 30 * (n == 2)}{n}.{extension}", content)
    for n in range(6)
    for extension, content in {
        "jpg": image(n),
        "cls": b"%d" % n,
        "txt": "é".encode() * n,
        "json": b'{"w":%d,"tags":["x"],"score":0.1}' % n,
        "seg.npy": b"plain",
    }.items()
]


@pytest.mark.parametrize("through", [None, "parquet", "function"])
def test_features_go_back_to_their_members(monkeypatch, tune, through):
    monkeypatch.setattr(webdataset_format, "_BLOCK_BYTES", 8000)
    tune(unit_bytes=8000)
    Path("a.tar").write_bytes(packed(MEMBERS[:10]) + packed(MEMBERS[10:]))
    first = next(iter(tfrebuild.records("a.tar")))
    assert (first["__key__"], first["cls"], first["json/tags"], first["seg.npy"]) == ("a/0", 0, ["x"], b"plain")
    source = converted("a.tar", through)[0].rename("a.parquet") if through == "parquet" else "a.tar"
    shard, _ = converted(source, **{"map": lambda record: record} if through == "function" else {})
    assert sorted(members_of(shard)) == sorted(MEMBERS)


def test_other_readers_open_the_output(tmp_path):
    import datasets
    import webdataset

    write("in", [example(photo=image(n), label=n, name=f"n{n}") for n in range(3)])
    shard, _ = converted("in", resample={"key": "label", "weight": {"values": {0: 3}, "default": 1}})
    samples = list(webdataset.WebDataset(str(shard), shardshuffle=False))
    assert [(each["photo.jpg"], json.loads(each["json"])["label"]) for each in samples] == [
        (image(n), n) for n in (0, 0, 0, 1, 2)
    ]
    loaded = datasets.load_dataset("out", split="train", cache_dir=tmp_path / "cache")
    assert (len(loaded), loaded[4]["json"], loaded[4]["photo.jpg"].size) == (5, {"label": 2, "name": "n2"}, (8, 8))


def test_names_are_safe_whatever_the_keys_hold():
    keys = ["../up", "/etc/x", "a/../../b", "a.b", "", "x\0y", "C:\\z", "__meta__", b"\xff", "same", "same", "same~1"]
    write("in", [example({"__key__": key, "../n": n, "a/../b": image(n, "PNG")}) for n, key in enumerate(keys)])
    shard, _ = converted("in")
    for name, _ in members_of(shard):
        assert "/" not in name and "\\" not in name and not name.startswith((".", "_"))
    assert [record["json/../n"] for record in tfrebuild.records(shard)] == list(range(len(keys)))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_truncated_tar_is_never_taken_for_whole(compress):
    whole = packed(MEMBERS[:10])
    for size in (100, 512, 700, 1024, 1536, 5120, 6656, len(whole.rstrip(b"\0")) + 507):
        Path("a.tar").write_bytes(compress(whole[:size]))
        with pytest.raises(tfrebuild.DataError, match="truncated"):
            list(tfrebuild.records("a.tar"))
    with pytest.warns(match="the rest of the file is lost"):
        assert [each["cls"] for each in tfrebuild.records({"files": "a.tar", "on_damage": "skip"})] == [0]


@pytest.mark.parametrize("members_at_once", [1000, 4, 1])
@pytest.mark.parametrize(
    "fault", ["cut between members", "zeros", "flipped header", "flipped long name", "endless long name"]
)
def test_damage_that_tarfile_takes_for_the_end(cli, monkeypatch, fault, members_at_once):
    monkeypatch.setattr(tar_members, "_MEMBERS_AT_ONCE", members_at_once, raising=False)
    data = bytearray(packed([(f"{'long' * 30 * (n == 4)}{n}.cls", b"%d" % n) for n in range(10)]))
    Path("a.tar").write_bytes(data)
    assert [record["cls"] for record in tfrebuild.records("a.tar")] == list(range(10))
    fifth = 4 * 1024
    if fault == "cut between members":
        del data[fifth:]
    elif fault == "zeros":
        data[fifth : fifth + 2048] = bytes(2048)
    elif fault == "endless long name":
        header = tarfile.TarInfo("name")
        header.type = tarfile.GNUTYPE_LONGNAME
        header.size = 1 << 50
        data[fifth : fifth + 512] = header.tobuf(tarfile.GNU_FORMAT)
    else:
        data[fifth + (0 if fault == "flipped header" else 512)] ^= 2
    Path("a.tar").write_bytes(data)
    found = cli("verify", "a.tar", "--json", status=1).json
    assert (found["records"], len(found["damage"])) == (3, 1)


def test_a_bad_member_costs_its_sample_alone():
    members = [("a.cls", b"1"), ("b.cls", b"cat"), ("c.json", b"{"), ("d.txt", b"\xff"), ("e.cls", b"2")]
    Path("a.tar").write_bytes(packed([*members, ("f.cls", b"1"), ("f.cls", b"2"), ("README", b"")]))
    with pytest.raises(tfrebuild.DataError, match=r"a\.tar, sample 2: the member 'b\.cls'"):
        converted("a.tar")
    shard, manifest = converted({"files": "a.tar", "on_damage": "skip"}, "parquet")
    assert pq.read_table(shard).to_pydict() == {"__key__": ["a", "e"], "cls": [1, 2]}
    assert manifest["dropped"]["damaged"] == 4 and "README" in str(manifest["warnings"])


def test_a_member_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MEMBER_BYTES", 100)
    Path("a.tar").write_bytes(packed(MEMBERS))
    with pytest.raises(tfrebuild.DataError, match=r"'a/0\.jpg'.*limit of 100 bytes"):
        tfrebuild.inspect("a.tar")


def test_real_files(raw):
    for path in (raw / "webdataset").iterdir():
        assert sorted(members_of(converted(path)[0])) == sorted(members_of(path))


def test_datasets_reads_members_and_fields_that_come_late(tmp_path):
    import datasets

    photos = [image(n, "PNG" if n == 8 else "JPEG") for n in range(10)]
    write("in", [example(photo=photo, id=n, note="late" if n > 6 else None) for n, photo in enumerate(photos)])
    converted("in")
    loaded = datasets.load_dataset("out", split="train", cache_dir=tmp_path / "cache")
    assert [row["photo.png"] is None for row in loaded] == [row["photo.jpg"] is not None for row in loaded]
    assert (loaded[8]["photo.png"].size, loaded[8]["json"]) == ((8, 8), {"id": 8, "note": "late"})


def test_json_of_no_one_type_stays_json_in_a_tar():
    Path("in.jsonl").write_text('{"a": {"b": 1}}\n{"a": {"b": "x"}}\n')
    shard, _ = converted("in.jsonl")
    assert [json.loads(content) for _, content in members_of(shard)] == [{"a": {"b": 1}}, {"a": {"b": "x"}}]


def test_our_own_tar_may_have_a_member_only_once():
    write("in", [example(id=0, mask=image(0)), example(id=1)])
    converted("in")
    assert [record["mask.jpg"] for record in tfrebuild.records("out")] == [image(0), None]


def test_an_escaped_member_is_not_escaped_again():
    Path("in.tar").write_bytes(packed([("a.image%2fencoded.jpg", image(1))]))
    assert members_of(converted("in.tar")[0]) == [("a.image%2fencoded.jpg", image(1))]


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_the_classes_of_rebuilt_tars_are_matched_by_name(to):
    for path in ("a/cat", "a/dog", "b/ant", "b/cat"):
        Path(path).mkdir(parents=True)
        Path(path, "1.jpg").write_bytes(image(1))
    for name in "ab":
        tfrebuild.rebuild({"input": name, "output": {"path": f"{name}_tar", "format": "webdataset", "shuffle": False}})
    converted(["a_tar", "b_tar"], to)
    assert [record["json/label"] for record in tfrebuild.records("out", features=["json/label"])] == [0, 1, 2, 0]


def test_files_with_numbers_after_a_dot_are_not_one_sample_unless_declared():
    Path("a.tar").write_bytes(packed([(f"{genre}.{n:05}.jpg", image(n)) for genre in "ab" for n in range(3)]))
    with pytest.raises(tfrebuild.DataError, match=r"'00000\.jpg' would be a column"):
        converted("a.tar")
    assert converted("a.tar", schema={"features": {"00000.jpg": {"as": "image"}}})[1]["read"] == 2


def test_a_tar_of_several_splits_is_not_all_train():
    Path("a.tar").write_bytes(packed([(f"set/{split}/cat/1.jpg", image(1)) for split in ("test", "train")]))
    with pytest.raises(tfrebuild.DataError, match="holds the folder 'test'"):
        converted("a.tar", columns={"keep": ["jpg"]})
    by_key = {"by": "'test' if '/test/' in __key__ else 'train'"}
    splits = converted({"files": "a.tar", "splits": "merge"}, split=by_key)[1]["splits"]
    assert {name: split["records"] for name, split in splits.items()} == {"train": 1, "test": 1}


def test_a_declared_array_gives_its_numbers_without_its_header():
    array = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(stored := io.BytesIO(), array)
    Path("a.tar").write_bytes(packed([("a.npy", stored.getvalue())]))

    def declaring(shape):
        return {"features": {"npy": {"as": "float32", "shape": shape}}}

    shard, _ = converted("a.tar", "parquet", schema=declaring([None, 2]))
    assert pq.read_table(shard)["npy"].to_pylist() == [array.tolist()]
    with pytest.raises(tfrebuild.DataError, match=r"has the shape \[3, 2\]"):
        converted("a.tar", "parquet", schema=declaring([2, 3]))
    write("in.tfrecord", [example(npy=stored.getvalue())])
    with pytest.raises(tfrebuild.DataError, match="no bare numbers"):
        converted("in.tfrecord", "parquet", schema=declaring([None, 2]))


@pytest.mark.parametrize(
    "texts", [(b"[1,2]", b"[3]"), (b"[1,2]", b"null"), (b'{"caption":null,"n":1}', b'{"caption":"x","n":2}')]
)
def test_json_members_keep_their_form_and_their_nulls(texts):
    members = [(f"{key}.json", text) for key, text in zip("ab", texts, strict=True)]
    Path("a.tar").write_bytes(packed(members))
    assert members_of(converted("a.tar")[0]) == members


def test_a_class_member_may_be_declared_as_text():
    Path("a.tar").write_bytes(packed([("a.cls", b"cat\n"), ("b.cls", b"dog")]))
    shard, _ = converted("a.tar", "parquet", schema={"features": {"cls": {"as": "text"}}})
    assert pq.read_table(shard)["cls"].to_pylist() == ["cat", "dog"]
