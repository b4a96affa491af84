"""Several wiped spans in one file: the records between them are kept, and the loss is estimated."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from judges import example, frames, manifest_of, read_split

from tfrebuild.core.config.load import load_config
from tfrebuild.core.formats.batch import Damage, estimate_loss
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.storage.local import Storage

RANDOM = np.random.default_rng(0)
RECORDS = [n.to_bytes(4, "little") + RANDOM.bytes(int(RANDOM.integers(60, 200))) for n in range(20_000)]
ENDS = np.cumsum([len(record) + 16 for record in RECORDS])
DATA = frames(RECORDS)


def salvage(data):
    Path("a").write_bytes(data)
    source = Source.open(load_config({"input": {"files": "a", "on_damage": "skip"}}, needs=()), Storage())
    records, damage = [], []
    for item in source.reader(Range(0)):
        if isinstance(item, Damage):
            damage.append(item)
        else:
            records += item.payloads()
    return records, damage


def wiped(data, blocks, fill=bytes):
    data = bytearray(data)
    for block in blocks:
        data[block * 4096 : (block + 1) * 4096] = fill(4096)
    return bytes(data)


def untouched(data):
    spans = zip(RECORDS, [0, *ENDS], ENDS, strict=False)
    return [record for record, start, end in spans if data[start:end] == DATA[start:end]]


@pytest.mark.parametrize("fill", [bytes, np.random.default_rng(1).bytes], ids=["zeros", "noise"])
@pytest.mark.parametrize(
    "blocks", [(2, 700), (0, 700), (5, 7), tuple(range(3, 700, 9))], ids=["far", "first", "near", "many"]
)
def test_only_the_records_in_the_holes_are_lost(blocks, fill):
    data = wiped(DATA, blocks, fill)
    records, damage = salvage(data)
    assert records == untouched(data)
    loss = estimate_loss(damage)
    assert loss["records"] == pytest.approx(len(RECORDS) - len(records), rel=0.15)
    assert (loss["bytes"], loss["complete"]) == (len(DATA) - len(frames(records)), True)
    if len(blocks) == 2:
        assert salvage(gzip.compress(data, 1))[0] == records


def test_a_hole_and_a_truncation():
    data = wiped(DATA, [2])[:-1000]
    records, damage = salvage(data)
    assert records == untouched(data)
    assert not estimate_loss(damage)["complete"]


def test_a_run_that_one_record_could_hold_is_not_kept_and_that_is_said():
    records = [frames(RECORDS[n * 100 : n * 100 + 100]) + bytes([1]) * 600 for n in range(8)]
    start = len(frames(records[:3]))
    data = bytearray(frames(records))
    data[start : start + 4096] = bytes(4096)
    kept, damage = salvage(bytes(data))
    assert kept == records[:3] + records[4:]
    assert any("not kept" in span.cause for span in damage)


def test_frames_that_end_as_a_record_does_are_nested_however_many():
    records = [*RECORDS[:5], frames(RECORDS[100:300]), *RECORDS[5:10]]
    data = bytearray(frames(records))
    data[ENDS[4] : ENDS[4] + 512] = bytes(512)
    assert salvage(bytes(data))[0] == RECORDS[:10]


def test_without_another_record_to_judge_by_nothing_between_holes_is_kept():
    records, damage = salvage(wiped(DATA[: 4096 * 10], [0, 9]))
    assert not records
    assert estimate_loss(damage)["records"] > 200


def test_the_loss_behind_a_corrupt_compressed_stream_is_estimated():
    packed = bytearray(gzip.compress(frames(example(id=n, text=f"record {n}") for n in range(20_000))))
    packed[len(packed) // 4 :] = b"\xff" * (len(packed) - len(packed) // 4)
    records, damage = salvage(bytes(packed))
    assert estimate_loss(damage)["records"] == pytest.approx(20_000 - len(records), rel=0.15)


@pytest.mark.parametrize("unit_bytes", [200_000, 10**8])
def test_a_rebuild_keeps_them_however_the_file_is_cut(cli, tune, unit_bytes):
    data = wiped(DATA, (2, 97, 700))
    Path("a").write_bytes(data)
    tune(unit_bytes=unit_bytes)
    said = cli("convert", "a", "--to", "out", "--set", "input.on_damage=skip").out
    assert read_split("out") == untouched(data)
    loss = manifest_of("out")["damage_estimate"]
    assert loss["records"] == pytest.approx(len(RECORDS) - len(untouched(data)), rel=0.15)
    assert said.splitlines()[1].startswith(f"Lost to damage: about {loss['records']} records (")
