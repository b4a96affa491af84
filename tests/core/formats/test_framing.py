import gzip
import os
import zlib
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from judges import data_files, example, frames, read, read_split, write

import tfrebuild
from tfrebuild.native import _native

RECORDS = [example(id=number) for number in range(20)]


def test_crc32c_agrees_with_googles_on_both_paths():
    data = np.random.default_rng(0).bytes(20_000)
    for start, size in [(start, size) for start in (0, 3) for size in (*range(400), 3071, 3072, 3073, 19_000)]:
        piece = data[start : start + size]
        assert _native.crc32c(piece) == _native.crc32c(piece, portable=True) == google_crc32c.value(piece)
    assert _native.crc32c(data[777:], _native.crc32c(data[:777])) == google_crc32c.value(data)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.gz", "a", "a.tfr", "a.recordio"])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_compression_is_judged_by_content(name, compression):
    write(f"in/{name}", RECORDS, compression)
    found = tfrebuild.inspect("in").to_dict()
    assert (found["records"], found["files"][0]["compression"]) == (20, compression.lower() or "none")


@pytest.mark.parametrize("size", [376, 35615, 40056, 559903])
def test_plain_files_that_begin_like_zlib_or_gzip(size):
    write("a", [bytes(size)])
    assert tfrebuild.inspect("a").to_dict()["files"][0]["compression"] == "none"


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_every_member_of_a_compressed_file_is_read(pack):
    whole = frames(RECORDS)
    Path("a").write_bytes(pack(whole[:101]) + pack(b"") + pack(whole[101:]))
    assert [record["id"] for record in tfrebuild.records("a")] == list(range(20))


@pytest.mark.parametrize("window_bits", [31, 15])
def test_a_stream_cut_between_two_records_is_truncated(window_bits):
    packer = zlib.compressobj(wbits=window_bits)
    Path("a").write_bytes(packer.compress(frames(RECORDS)) + packer.flush(zlib.Z_FULL_FLUSH))
    with pytest.raises(tfrebuild.DataError, match=r"record 20.*no end marker"):
        tfrebuild.inspect("a")


def test_empty_files_and_empty_records_are_valid():
    write("in/a.tfrecord", [])
    write("in/b.tfrecord", [b"", example(x=1)])
    write("in/c.tfrecord", [], "GZIP")
    found = tfrebuild.inspect("in").to_dict()
    assert (found["kind"], [file["records"] for file in found["files"]]) == ("example", [0, 2, 0])


@pytest.mark.parametrize(("compression", "suffix"), [("none", ""), ("gzip", ".gz"), ("zlib", ".zz")])
def test_tensorflow_reads_every_compression(compression, suffix):
    records = write("a", [example(id=number, blob=os.urandom(3000)) for number in range(2000)])
    output = {"path": "out", "compression": compression, "shuffle": False}
    manifest = tfrebuild.rebuild({"input": "a", "output": output})
    ((name, data),) = data_files("out").items()
    assert name == f"train-00000-of-00001.tfrecord{suffix}"
    assert read(f"out/data/{name}") == records
    (shard,) = manifest["splits"]["train"]["shards"]
    assert (shard["bytes"], shard["crc32c"]) == (len(data), f"{google_crc32c.value(data):08x}")
    if compression == "gzip":
        assert data[4:8] == bytes(4)  # no time stamp


@pytest.mark.parametrize("unit_bytes", [37, 200, 1500])
def test_frames_nested_in_payloads_do_not_fool_a_range(tune, unit_bytes):
    inner = frames(example(id=-1) for _ in range(12))
    records = write("a", [example(id=number, blob=inner[: 5 + number * 31]) for number in range(14)])
    tune(unit_bytes=unit_bytes)

    def real(id):
        assert id >= 0
        return True

    manifest = tfrebuild.rebuild({"input": "a", "filter": real, "output": {"path": "out", "shuffle": False}})
    assert (manifest["read"], read_split("out")) == (14, records)


def test_an_error_in_a_later_range_counts_records_from_the_start_of_the_file(tune):
    write("a", [example(id=number) for number in range(500)])
    tune(unit_bytes=1000)
    with pytest.raises(tfrebuild.DataError, match=r"record 432 "):
        tfrebuild.rebuild({"input": "a", "filter": lambda id: 1 / (id - 432), "output": "out"})


def test_a_record_larger_than_a_batch():
    records = write("a", [example(id=0), example(id=1, blob=os.urandom(70 << 20)), example(id=2)])
    tfrebuild.rebuild({"input": "a", "output": {"path": "out", "shuffle": False}})
    assert read_split("out") == records
