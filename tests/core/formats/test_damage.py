"""Damage gives the right records or a reported loss, and never a wrong record."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest
from judges import assert_accounted, column, example, frames, header, read_split, write

import tfrebuild
from tfrebuild.core.config.load import load_config
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.storage.local import Storage

NESTED = frames([example(id=-1), example(id=-2)])
RECORDS = [
    example(id=0),
    example(id=1, blob=NESTED),
    b"",
    example(id=3, blob=np.random.default_rng(0).bytes(20)),
    NESTED,
    example(id=5),
]
STARTS = np.cumsum([0, *(len(record) + 16 for record in RECORDS)]).tolist()


def salvage(data, on_damage="skip"):
    Path("a").write_bytes(data)
    source = Source.open(load_config({"input": {"files": "a", "on_damage": on_damage}}, needs=()), Storage())
    records, damage = [], []
    for item in source.reader(Range(0)):
        if isinstance(item, Damage):
            damage.append(item)
        else:
            records += item.payloads()
    return records, damage


def changed(data, at, flip=0xFF):
    return data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_changed_byte_of_a_frame_costs_only_that_record(pack):
    for at in range(STARTS[-1]):
        hit = np.searchsorted(STARTS, at, "right") - 1
        for flip in (0x01, 0x80, 0xFF):
            records, (damage,) = salvage(pack(changed(frames(RECORDS), at, flip)))
            assert records == RECORDS[:hit] + RECORDS[hit + 1 :]
            assert (damage.record, damage.offset, damage.end, damage.lost, damage.exact) == (
                hit,
                STARTS[hit],
                STARTS[hit + 1],
                1,
                True,
            )
        assert salvage(pack(changed(frames(RECORDS), at)), "fail")[1][0].record == hit


def test_every_truncation_inside_a_frame_keeps_what_precedes():
    for size in set(range(STARTS[-1])) - set(STARTS):
        whole = np.searchsorted(STARTS, size) - 1
        records, (damage,) = salvage(frames(RECORDS)[:size])
        assert (records, damage.offset, damage.exact) == (RECORDS[:whole], STARTS[whole], False)


@pytest.mark.parametrize("window_bits", [31, 15])
@pytest.mark.parametrize("level", [0, 6])
def test_every_truncation_and_changed_byte_of_a_compressed_file(window_bits, level):
    data = zlib.compress(frames(RECORDS), level, window_bits)
    for size in range(1, len(data)):
        inflated = len(zlib.decompressobj(window_bits).decompress(data[:size]))
        records, damage = salvage(data[:size])
        assert damage and records == RECORDS[: np.searchsorted(STARTS, inflated, "right") - 1]
    for at in range(len(data)):
        for flip in (1, 2, 4, 8, 16, 32, 64, 121, 128, 255):  # 121 brings a nested frame into the chain
            records, damage = salvage(changed(data, at, flip))
            remaining = iter(RECORDS)
            assert all(record in remaining for record in records)
            assert damage or records == RECORDS
    assert salvage(changed(data, len(data) - 1))[0] == RECORDS


def test_after_a_wiped_span_only_frames_that_cannot_be_nested_are_trusted():
    data = bytearray(frames(RECORDS))
    data[STARTS[1] : STARTS[1] + 16] = bytes(16)
    records, damage = salvage(bytes(data))
    assert records == RECORDS[:1] + RECORDS[2:]
    assert (damage[0].offset, damage[-1].end, any(span.exact for span in damage)) == (STARTS[1], STARTS[2], False)
    assert "2 frames here may be nested" in damage[1].cause


def test_a_nested_header_that_points_at_a_real_frame_is_not_followed():
    records = [b"first", b"wiped" * 4, b"second", b"third", b"fourth"]
    records[1] += frames([b"nested"]) + header(len(frames(records[2:3])))
    data = bytearray(frames(records))
    data[21:41] = bytes(20)
    assert salvage(bytes(data))[0] == [b"first", b"third", b"fourth"]


def test_a_proof_that_spans_many_windows():
    records = [example(id=0), NESTED * 20_000, example(id=2)]
    assert salvage(changed(frames(records), len(records[0]) + 17))[0] == records[::2]


@pytest.mark.parametrize("unit_bytes", [300, 10**6])
def test_verify_lists_every_place_and_skip_keeps_the_rest(cli, tune, unit_bytes):
    tune(unit_bytes=unit_bytes)
    size = len(frames([example(id=0)]))
    data = frames(example(id=n) for n in range(100))
    Path("a").write_bytes(changed(changed(data, 10 * size + 14), 41 * size + 1)[:-5])
    verdict = cli("verify", "a", "--json", status=1).json
    assert (verdict["ok"], verdict["records"]) == (False, 97)
    assert [(span["record"], span["offset"]) for span in verdict["damage"]] == [(n, n * size) for n in (10, 41, 99)]
    assert "on_damage: skip" in cli("convert", "a", "--to", "out", status=1).err
    for in_place in (True, False):
        tune(unit_bytes=unit_bytes, in_place=in_place)
        ran = cli("convert", "a", "--to", "out", "--set", "input.on_damage=skip", "--overwrite")
        assert column("out", "id") == [n for n in range(99) if n not in (10, 41)]
        assert f"offsets {41 * size} to {42 * size}" in ran.err and "unknown" in ran.out
    manifest = tfrebuild.rebuild({"input": {"files": "a", "on_damage": "skip"}, "output": "other"})
    with pytest.warns(match="skipped .*a"):
        assert len(list(tfrebuild.records({"files": "a", "on_damage": "skip"}))) == 97
    assert_accounted(manifest)
    assert [span["records_lost"] for span in manifest["damage"]] == [1, 1, None]


def test_one_record_that_is_no_example(cli):
    records = write("a", [example(id=0), b"\xff\xff", example(id=2)])
    assert cli("verify", "a", "--json", status=1).json["damage"][0]["record"] == 1
    assert "record 1 " in cli("convert", "a", "--to", "out", "--set", "filter=id >= 0", status=1).err
    cli("convert", "a", "--to", "out", "--set", "filter=id >= 0", "--set", "input.on_damage=skip")
    assert read_split("out") == records[::2]


@pytest.mark.parametrize(("length", "message"), [(2**31 - 1, "truncated"), (2**31, "2 GiB"), (2**64 - 1, "2 GiB")])
def test_a_forged_length(length, message):
    records, damage = salvage(frames(RECORDS[:1]) + header(length) + bytes(100))
    assert records == RECORDS[:1] and message in damage[0].cause


@pytest.mark.parametrize("harm", ["missing", "extra", "swapped", "altered"])
def test_verify_holds_a_rebuilt_dataset_to_its_manifest(cli, harm):
    write("a", [example(id=n) for n in range(4)])
    cli("convert", "a", "--to", "out", "--set", "output.shards=2")
    assert cli("verify", "out", "--json").json["ok"]
    first, second = sorted(Path("out/data").iterdir())
    one, two = first.read_bytes(), second.read_bytes()
    if harm == "missing":
        first.unlink()
        assert "gone" in cli("convert", "out", "--to", "next", status=1).err
    elif harm == "extra":
        Path("out/data/train-00002-of-00002.tfrecord").write_bytes(one)
    elif harm == "swapped":
        first.write_bytes(two), second.write_bytes(one)
    else:
        write(first, [example(id=7), example(id=8)])
    assert harm in cli("verify", "out", "--json", status=1).json["damage"][0]["cause"]
