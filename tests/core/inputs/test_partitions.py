"""Features that are stored in folders' names."""

import jobs
import pytest
from jobs import write_rows
from judges import column, example, write

import tfrebuild


def test_records_get_the_features_of_their_folders():
    for day in (1, 2):
        write(f"in/day={day}/part", [example(shop="b", sold=0)])
    tfrebuild.rebuild({"input": "in", "dedupe": True, "output": {"path": "out", "shuffle": False}})
    assert column("out", "day") == [1, 2]


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_the_folder_of_its_split_does_not_make_a_record_differ(format):
    for split, ids in (("train", [1, 2]), ("test", [1])):
        write_rows(f"in/split={split}/part.jsonl", [{"id": n} for n in ids])
    manifest = tfrebuild.rebuild({"input": "in", "dedupe": True, "output": {"path": "out", "format": format}})
    assert manifest["dropped"]["duplicate"] == 1


def test_fractions_in_folders_are_not_ordered_as_text():
    for rate in ("2.5", "10.5"):
        jobs.write_rows(f"data/rate={rate}/rows.jsonl", [{"id": 1}])
    with pytest.raises(tfrebuild.DataError, match=r"read numbers with `float\(\)`"):
        jobs.run("data", {"dedupe": {"key": "id", "keep": {"max": "rate"}}})
    kept = jobs.run("data", {"dedupe": {"key": "id", "keep": {"max": "float(rate)"}}})
    assert jobs.values(kept["train"], "rate") == ["10.5"]


def test_a_split_of_one_partition_gets_the_key_that_the_others_have():
    for year in (2021, 2022, 2023):
        write_rows(f"in/year={year}/part.jsonl", [{"id": 0}])
    rows = jobs.run({"splits": {"train": "in/year=202[12]", "test": "in/year=2023"}})
    assert {split: jobs.values(each, "year") for split, each in rows.items()} == {"train": [2021, 2022], "test": [2023]}
