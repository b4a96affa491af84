"""The `pack` step."""

import json
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest
from examples import run_steps
from jobs import rows_by_split, run, values, write_rows
from judges import column, data_files, example, write

import tfrebuild

BOTH = ["ids", "labels"]


def record(number, length):
    return {"ids": [number] * length, "labels": [-100, *range(1, length)][:length], "note": "dropped"}


def unpacked(packs):
    for pack in packs:
        edges = [0, *accumulate(pack["seq_lengths"])]
        assert edges[-1] == len(pack["ids"]) == len(pack["labels"])
        yield from ((pack["ids"][start:end], pack["labels"][start:end]) for start, end in pairwise(edges))


def manifest():
    return json.loads(Path("out/manifest.json").read_text())


def test_parallel_lists_are_cut_alike_and_each_has_its_separator():
    step = {"feature": BOTH, "length": 4, "separator": {"labels": -100, "ids": 0}}
    packs = run([record(7, 2), record(8, 0), {"note": "x"}, record(9, 5)], {"pack": step})["train"]
    assert packs == [
        {"ids": [7, 7, 0, 0], "labels": [-100, 1, -100, -100]},
        {"ids": [9, 9, 9, 9], "labels": [-100, 1, 2, 3]},
    ]


def test_whole_records_fill_the_packs_however_the_work_is_cut(tune, cli):
    lengths = np.sort(np.random.default_rng(0).lognormal(3, 0.7, 3000).clip(1, 99).astype(int)).tolist()
    records = [record(number, length) for number, length in enumerate(lengths)]
    write_rows("in/train.jsonl", records[:-700:2] + records[-700:])
    write_rows("in/test.jsonl", records[1:-700:2])
    step = {"pack": {"feature": BOTH, "length": 100, "whole": True, "separator": [-1, -100], "shuffle": True}}
    splits = run("in", step)
    for split, given in (("train", records[:-700:2] + records[-700:]), ("test", records[1:-700:2])):
        assert sorted(unpacked(splits[split])) == [([*row["ids"], -1], [*row["labels"], -100]) for row in given]
    sizes = [len(ids) for packs in splits.values() for ids in values(packs, "ids")]
    assert max(sizes) == 100
    assert manifest()["steps"][0]["fill"] == round(np.mean(sizes) / 100, 4) >= 0.98
    longest = [max(lengths) for lengths in values(splits["train"], "seq_lengths")]
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.2

    Path("job.json").write_text(json.dumps({"input": "in", "steps": [step], "output": "other"}))
    assert f"{np.mean(sizes) / 100:.1%} full" in cli("plan", "job.json").out
    first = data_files("out")
    tune(unit_bytes=60_000, partition_rows=500, fold_bytes=30_000, fan_out=4)
    run("in", step)
    assert data_files("out") == first


def test_a_record_that_is_too_long():
    rows = [record(1, 3), record(2, 0), record(3, 6), record(4, 4)]
    step = {"feature": BOTH, "length": 4, "whole": True}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)rows.jsonl.*line 3.*has 6 items.*too_long"):
        run(rows, {"pack": step})
    packs = run(rows, {"pack": step | {"too_long": "drop"}})["train"]
    assert sorted(values(packs, "ids")) == [[1, 1, 1], [4, 4, 4, 4]]
    assert manifest()["dropped"].items() >= {"too_long": 1, "no_items": 1}.items()
    packs = run(rows, {"pack": step | {"too_long": "truncate", "separator": [0, 0]}})["train"]
    assert sorted(values(packs, "ids")) == [[0], [1, 1, 1, 0], [3, 3, 3, 3], [4, 4, 4, 4]]
    assert manifest()["steps"][0]["items_dropped"] == 3 + 1
    with pytest.raises(tfrebuild.ConfigError, match="packs already"):
        tfrebuild.rebuild({"input": "out", "steps": [{"pack": step}], "output": "again"})


def test_a_record_that_truncating_would_rob_of_its_labels_is_dropped():
    labels = [[-100, -100, -100, 5], [-100, -100, 6, 7], [-100] * 4, [8]]
    rows = [{"ids": [number] * len(each), "labels": each} for number, each in enumerate(labels)]
    packs = run(rows, {"pack": {"feature": BOTH, "length": 3, "whole": True, "too_long": "truncate"}})["train"]
    assert sorted(unpacked(packs)) == [([1] * 3, [-100, -100, 6]), ([2] * 3, [-100] * 3), ([3], [8])]
    assert manifest()["dropped"]["too_long"] == 1
    assert manifest()["steps"][0]["items_dropped"] == 2


def test_copies_go_to_different_packs():
    rows = [record(number, 2) for number in range(6)]
    run(rows, {"resample": {"weight": "3"}}, {"pack": {"feature": BOTH, "length": 6, "whole": True}})
    assert [len(set(ids)) for ids in values(rows_by_split()["train"], "ids")] == [3] * 6


def test_a_parallel_list_is_not_lost_and_not_shifted():
    rows = [record(1, 3) | {"tags": [1, 2, 3]}, record(2, 2) | {"tags": [1, 2, 3]}]
    with pytest.raises(tfrebuild.ConfigError, match=r"(?s)would lose 'labels',.*feature: \[ids, labels\]"):
        run(rows, {"pack": {"feature": "ids", "length": 2}})
    assert len(run(rows, {"columns": {"drop": ["labels"]}}, {"pack": {"feature": "ids", "length": 2}})["train"]) == 2
    with pytest.raises(tfrebuild.DataError, match=r"line 2.*'ids' has 2, 'labels' has 2, 'tags' has 3"):
        run(rows, {"pack": {"feature": [*BOTH, "tags"], "length": 2}})


def test_a_parallel_list_inside_an_object_is_not_lost_either():
    with pytest.raises(tfrebuild.ConfigError, match="would lose 'more/labels',"):
        run([{"ids": [1, 2], "more": {"labels": [3, 4], "tags": [5]}}], {"pack": {"feature": "ids", "length": 2}})


def test_too_few_items_for_one_pack():
    with pytest.raises(tfrebuild.DataError, match="train has only 5 items, too few for a length of 64"):
        run([record(1, 3), record(2, 2)], {"pack": {"feature": BOTH, "length": 64}})


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"separator": 0}, "separator of its own"),
        ({"separator": {"ids": 0, "label": 0}}, "separator of its own"),
        ({"too_long": "drop"}, "needs `whole: true`"),
        ({"feature": ["ids", "ids"]}, "twice"),
    ],
)
def test_keys_that_do_not_go_together(keys, problem):
    with pytest.raises(tfrebuild.ConfigError, match=problem):
        run([record(1, 3)], {"pack": {"feature": BOTH, "length": 2} | keys})


def test_shuffled_packing_keeps_documents_whole_however_it_is_cut(tune):
    for number in range(4):
        write(f"in/{number}", [example(xs=[n] * (n % 7 + 1)) for n in range(number, 9000, 4)])
    step = {"pack": {"feature": "xs", "length": 2, "separator": -1, "shuffle": True}}
    run_steps(step)
    whole, stream = data_files("out"), np.array(column("out", "xs")).ravel()
    documents = [part[:-1].tolist() for part in np.split(stream, np.flatnonzero(stream < 0) + 1)[:-1]]
    assert all(own == own[:1] * (own[0] % 7 + 1) for own in documents) and len({own[0] for own in documents}) >= 8999
    assert [own[0] for own in documents[:5]] != [0, 4, 8, 12, 16]
    tune(unit_bytes=20_000, partition_rows=2000, fold_bytes=9000, fan_out=4)
    run_steps(step)
    assert data_files("out") == whole


@pytest.mark.parametrize("kind", ["int", "float", "text"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_packs_hold_the_items_in_order_whatever_their_encoded_size(kind, shuffle, tune):
    random = np.random.default_rng(1)
    draw = {
        "int": lambda: int(random.integers(-(2**63), 2**63)) >> int(random.integers(64)),
        "float": lambda: int(random.integers(1000)) / 8 + 0.0625,
        "text": lambda: "é" * int(random.integers(1, 100)),
    }[kind]
    separator = draw()
    lists = [[draw() for _ in range(random.integers(1, 60))] for _ in range(80)]
    tune(fold_bytes=2000)
    rows = [{"all": items} for items in lists]
    step = {"feature": "t", "length": 23, "separator": separator, "shuffle": shuffle}
    packs = values(run(rows, {"derive": {"t": "all"}}, {"columns": {"keep": ["t"]}}, {"pack": step})["train"], "t")
    assert {len(pack) for pack in packs} == {23}
    left = [item for pack in packs for item in pack]
    unpacked_lists = [[*items, separator] for items in lists]
    assert len(left) == sum(map(len, unpacked_lists)) // 23 * 23
    while left:
        candidates = unpacked_lists if shuffle else unpacked_lists[:1]
        (found, *_) = (items for items in candidates if items[: len(left)] == left[: len(items)])
        unpacked_lists.remove(found)
        del left[: len(found)]


def test_numbers_in_one_file_and_bytes_in_another_are_a_conflict():
    write("in/a.tfrecord", [example(t=[1, 2, 3, 4])])
    write("in/b.tfrecord", [example(t=[b"a", b"b", b"c", b"d"])])
    with pytest.raises(tfrebuild.DataError, match="'t' has conflicting types"):
        run("in", {"pack": {"feature": "t", "length": 4}})
