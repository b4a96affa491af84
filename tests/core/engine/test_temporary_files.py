"""What a local run keeps on the disk between its passes, and how often it inflates."""

import gzip
import os
from pathlib import Path

import pandas as pd
import pytest
from judges import data_files, example, write
from PIL import Image

import tfrebuild
from tfrebuild.core.formats import streams
from tfrebuild.core.formats.tfrecord import frames as tfrecord
from tfrebuild.core.outputs import writing
from tfrebuild.pipelines.runners import execute

RECORDS = [example(id=number, pad=os.urandom(200)) for number in range(3000)]
CONFIG = {"input": "in", "resample": {"weight": "10 if id % 4 == 0 else 0"}, "output": {"path": "out", "shards": 3}}


@pytest.fixture
def spilled(monkeypatch):
    """The spill's size as each shard is begun."""
    sizes, original = [], writing.Writer.write

    def watched(self, *arguments):
        sizes.append(sum(path.stat().st_size for path in Path(self.destination.staging, "spill").iterdir()))
        return original(self, *arguments)

    monkeypatch.setattr(writing.Writer, "write", watched)
    return sizes


def test_chosen_records_are_spilled_once_or_freed_as_they_are_written(tune, monkeypatch, spilled):
    write("in/a.tfrecord", RECORDS)
    monkeypatch.setattr(tfrecord, "BATCH_BYTES", 8000)  # so that a ledger fills several windows
    tfrebuild.rebuild(CONFIG, workers=1)
    expected, places = data_files("out"), spilled[0]
    written = sum(map(len, expected.values()))
    spilled.clear()
    tune(in_place=False, bucket_bytes=50_000)
    tfrebuild.rebuild(CONFIG, workers=1, overwrite=True)
    assert data_files("out") == expected
    assert spilled[0] < places + 1.01 * written / 10
    spilled.clear()
    tune(in_place=False, bucket_bytes=50_000, cache_bytes=0)
    tfrebuild.rebuild(CONFIG, workers=1, overwrite=True)
    assert data_files("out") == expected
    assert spilled[0] - spilled[2] > written / 2


@pytest.mark.parametrize("room", [True, False])
def test_a_compressed_file_is_inflated_once_if_there_is_room(tune, monkeypatch, room):
    write("plain/a.tfrecord", RECORDS * 8)
    Path("in").mkdir()
    Path("in/a.tfrecord.gz").write_bytes(gzip.compress(plain := Path("plain/a.tfrecord").read_bytes(), 1))
    tfrebuild.rebuild(CONFIG | {"input": "plain", "resample": None})
    expected, inflated, read = data_files("out"), [], streams._Inflated._read
    monkeypatch.setattr(streams._Inflated, "_read", lambda *given: inflated.append(read(*given)) or inflated[-1])
    monkeypatch.setattr(tfrecord, "BATCH_BYTES", 100_000)
    if not room:
        inflater = execute.Inflater
        monkeypatch.setattr(execute, "Inflater", lambda storage, folder, _: inflater(storage, folder, 2**62))
    tune(unit_bytes=500_000)
    manifest = tfrebuild.rebuild(CONFIG | {"resample": None}, overwrite=True)
    assert data_files("out") == expected
    assert sum(inflated) // len(plain) == (1 if room else 2)  # the rest is the look at the first records
    assert "inflated" not in str(manifest)


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_shuffled_files_of_a_folder_are_not_spilled(tune, spilled, to):
    for number in range(60):
        folder = Path(f"in/class{number % 3}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.frombytes("L", (200, 200 + number), os.urandom(200 * (200 + number))).save(folder / f"{number}.png")
    steps = [
        {"filter": "not path.endswith('7.png')"},
        {"derive": {"twice": "label * 2"}},
        {"split": {"fractions": {"train": 0.7, "test": 0.3}}},
        {"resample": {"weight": "label + 1"}},
    ]
    config = {"input": "in", "steps": steps, "output": {"path": "out", "format": to, "shards": 2, "rejects": True}}
    tfrebuild.rebuild(config, workers=1)
    picked = data_files("out")
    spilled_when_picked = spilled[0]
    spilled.clear()
    tune(picks=False, readers=0)
    tfrebuild.rebuild(config, workers=1, overwrite=True)
    assert data_files("out") == picked
    assert spilled[0] - spilled_when_picked > 2_000_000


@pytest.mark.parametrize("to", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_raw_records_that_keep_their_order_are_not_spilled(tune, monkeypatch, spilled, suffix, to):
    monkeypatch.setattr("tfrebuild.core.formats.raw.text.BLOCK_BYTES", 9000)
    Path("in").mkdir()
    for name in ("train-0", "train-1", "test"):
        table = pd.DataFrame({"id": range(300), "pad": [f"x{os.urandom(500).hex()}" for _ in range(300)]})
        text = table.to_csv(index=False) if suffix == "csv" else table.to_json(orient="records", lines=True)
        Path(f"in/{name}.{suffix}").write_text(text)
    steps = [{"filter": "id % 50 > 9"}, {"derive": {"twice": "id * 2"}}, {"resample": {"weight": "id % 3"}}]
    results = []
    for shuffle, readers in ((False, 2), (False, 0), (["test"], 5), (["test"], 0)):
        spilled.clear()
        tune(readers=readers, unit_bytes=100_000, bucket_records=70, fan_out=4)
        output = {"path": "out", "format": to, "shards": 2, "shuffle": shuffle, "rejects": bool(shuffle)}
        tfrebuild.rebuild({"input": "in", "steps": steps, "output": output}, workers=1, overwrite=True)
        results.append((data_files("out"), spilled[0]))
    assert results[0][0] == results[1][0] and results[2][0] == results[3][0]
    assert results[1][1] - results[0][1] > 400_000
