"""ArrayRecord files are written for the tests by their own library, and ours are judged by Grain."""

import sys
from pathlib import Path

import pytest
from judges import data_files, example, labelled, read_split, write

import tfrebuild

library = pytest.importorskip("array_record.python.array_record_module")
RECORDS = [example(id=number, text="word " * (number % 50)) for number in range(3000)]


def write_array_record(path, payloads, options="group_size:1"):
    writer = library.ArrayRecordWriter(path, options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return Path(path)


@pytest.mark.parametrize("codec", ["zstd", "snappy", "none"])
def test_grain_reads_the_records_of_the_tfrecord_output_and_the_bytes_never_vary(codec, tune):
    from grain.sources import ArrayRecordDataSource

    labelled("in.tfrecord", {"a": 900, "b": 100})
    config = {"input": "in.tfrecord", "resample": {"key": "label", "balance": "equal"}}
    output = {"format": "array_record", "compression": codec, "shards": 3}
    tfrebuild.rebuild(config | {"output": {"path": "plain", "shards": 3}})
    tfrebuild.rebuild(config | {"output": output | {"path": "out"}}, workers=1)
    tune(unit_bytes=2000)
    tfrebuild.rebuild(config | {"output": output | {"path": "again"}}, workers=2)
    source = ArrayRecordDataSource(sorted(map(str, Path("out/data").iterdir())))
    assert [source[number] for number in range(len(source))] == read_split("plain")
    assert data_files("out") == data_files("again")


@pytest.mark.parametrize("options", ["group_size:1", "group_size:700,brotli"])
def test_a_file_is_read_whole_however_it_is_cut(options, tune):
    Path("in").mkdir()
    write_array_record("in/a", RECORDS, options)
    write_array_record("in/b", [])
    tune(unit_bytes=100_000)
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shuffle": False}})
    assert read_split("out") == RECORDS


def test_damage_is_an_error_or_costs_only_its_record():
    path = write_array_record("in.array_record", RECORDS, "group_size:1,uncompressed")
    path.write_bytes(path.read_bytes().replace(RECORDS[77], RECORDS[77].replace(b"word", b"ward")))
    with pytest.raises(tfrebuild.DataError, match=r"record 77\b.*corrupt"):
        tfrebuild.rebuild({"input": path, "output": "out"})
    skipping = {"input": {"files": path, "on_damage": "skip"}, "output": {"path": "out", "shuffle": False}}
    assert tfrebuild.rebuild(skipping)["dropped"]["damaged"] == 1
    assert read_split("out") == RECORDS[:77] + RECORDS[78:]


@pytest.mark.parametrize(
    ("harm", "cause"), [(lambda data: data[:-70_000], "truncated"), (lambda data: data * 2, "cannot be joined")]
)
def test_a_cut_or_joined_file_is_refused(harm, cause):
    path = write_array_record("in.array_record", RECORDS)
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(tfrebuild.DataError, match=cause):
        tfrebuild.records(path)


def test_without_the_package_the_extra_is_named(monkeypatch):
    write("in.tfrecord", RECORDS[:3])
    monkeypatch.setitem(sys.modules, library.__name__, None)
    with pytest.raises(tfrebuild.ConfigError, match="`array_record` extra"):
        tfrebuild.rebuild({"input": "in.tfrecord", "output": {"path": "out", "format": "array_record"}})
    assert not Path("out").exists()
