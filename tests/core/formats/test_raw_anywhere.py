"""Raw files in a bucket, on another runner, and through the loaders."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import datasets
import pyarrow as pa
import pytest
from judges import data_files
from PIL import Image
from stores import empty_stores, emulators  # noqa: F401

import tfrebuild
from tfrebuild.core.formats.raw import text


def make_inputs():
    Path("in/photos/cat").mkdir(parents=True)
    for n in range(3):
        Image.new("L", (4, 4), n).save(f"in/photos/cat/{n}.png")
    Path("in/a.csv").write_text("id,path\n" + "".join(f"{n},cat/{n % 3}.png\n" for n in range(50)))
    Path("in/b.jsonl.zst").write_bytes(pa.compress(b'{"id": 50, "path": "cat/0.png"}', "zstd", asbytes=True))
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.add("in/photos/cat", "cat")
    Path("in/c.tar.zst").write_bytes(pa.compress(packed.getvalue(), "zstd", asbytes=True))


def write_config(root, output):
    sources = {name: f"{root}/{name}" for name in ("a.csv", "b.jsonl.zst", "c.tar.zst", "photos")}
    derive = {"named": {"file": "path", "folder": f"{root}/photos"}}
    config = {"input": {"sources": sources}, "derive": derive, "output": {"path": output, "format": "webdataset"}}
    Path("config.yaml").write_text(json.dumps(config))


def test_a_mixture_gives_the_same_shards_everywhere(cli, empty_stores, monkeypatch, tune):
    make_inputs()
    write_config("in", "out")
    cli("run", "config.yaml")
    assert tfrebuild.inspect("out").records == 57
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    tune(unit_bytes=300)
    cli("run", "config.yaml", "--set", "output.path=dask", "--runner", "DaskRunner", "--workers", "1")
    assert data_files("dask") == data_files("out")
    store = empty_stores["s3"]
    for path in filter(Path.is_file, Path("in").rglob("*")):
        store.put(str(path), path.read_bytes())
    write_config(f"{store.url}/in", f"{store.url}/out")
    cli("run", "config.yaml", *store.options)
    assert store.files("out/data") == data_files("out")


def test_loaders_and_checks_take_them(cli):
    make_inputs()
    assert [int(record["id"]) for record in tfrebuild.load("in/b.jsonl.zst")] == [50]
    for name in ("a.csv", "c.tar.zst", "photos"):
        cli("convert", f"in/{name}", "--to", "out", "--overwrite")
        cli("verify", f"in/{name}")
        cli("spec", f"in/{name}")
        assert cli("diff", f"in/{name}", "out", "--json").json["ok"]


def test_pytorch_picks_their_records():
    pytest.importorskip("torch")
    from tfrebuild.torch import RecordDataset

    make_inputs()
    assert (RecordDataset("in/a.csv")[7]["path"], RecordDataset("in/photos")[2]["path"]) == ("cat/1.png", "cat/2.png")


def test_a_saved_dataset_in_a_bucket(empty_stores):
    numbers = datasets.Dataset.from_dict({"n": range(3000)})
    datasets.DatasetDict({"train": numbers, "hard": numbers.select([1])}).save_to_disk("saved")
    store = empty_stores["s3"]
    for path in filter(Path.is_file, Path("saved").rglob("*")):
        store.put(str(path), path.read_bytes())
    records = tfrebuild.records(f"{store.url}/saved", split="train", beam_options=store.options)
    assert list(records) == numbers.to_list()


def test_data_in_memory_on_local_dask():
    config = {"input": [{"n": 1}, {"n": 2}], "filter": "n > 1", "output": "out"}
    tfrebuild.rebuild(config, workers=1, beam_options=["--runner=DaskRunner"])
    assert list(tfrebuild.records("out")) == [{"n": 2}]


def test_a_zip_in_a_bucket(cli, empty_stores):
    make_inputs()
    cli("convert", "in/photos", "--to", "plain")
    store = empty_stores["s3"]
    store.put("photos.zip", Path(shutil.make_archive("photos", "zip", "in/photos")).read_bytes())
    cli("convert", f"{store.url}/photos.zip", "--to", "out", *store.options)
    assert data_files("out") == data_files("plain")
