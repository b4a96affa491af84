"""Splits that stay put, leaks across splits, and targets that count tokens."""

from collections import Counter

import numpy as np
import pytest
from judges import assert_accounted, column, data_files, example, write

import tfrebuild


def run(**config):
    manifest = tfrebuild.rebuild({"input": "in", "output": "out"} | config, overwrite=True)
    assert_accounted(manifest)
    return manifest


@pytest.mark.parametrize("split", [{"fractions": {"train": 0.8, "test": 0.2}}, {"folds": 3}])
def test_doubling_the_input_moves_no_record(split):
    def sides(**config):
        manifest = run(split=split | {"hash": "user"}, **config)
        found = {(user, name) for name in manifest["splits"] for user in column("out", "user", name)}
        assert len(found) == len(dict(found))
        return dict(found)

    write("in/b", [example(user=f"u{n % 1000}") for n in range(2000)])
    before = sides()
    write("in/a", [example(user=f"u{n % 2000}") for n in range(2000)])
    after = sides()
    assert before.items() <= after.items() and sides(seed=1) != after
    assert all(
        abs(count / 2000 - split.get("fractions", {}).get(name, 1 / 3)) < 0.04
        for name, count in Counter(after.values()).items()
    )


def test_a_hash_split_is_pinned():
    write("in", [example(id=n) for n in range(20)])
    run(split={"fractions": {"train": 0.7, "test": 0.3}, "hash": "id"})
    assert column("out", "id", "test")[:6] == [0, 3, 7, 11, 12, 15]


def test_groups_that_are_also_in_a_held_out_split_are_counted_and_can_be_excluded():
    write("in/train", [example(patient=n // 2) for n in range(100)])
    write("in/eval", [example(patient=n) for n in (47, 48, 49, 49, 60)] + [example(other=1)])
    split = {"fractions": {"train": 0.8, "test": 0.2}, "group": "patient"}
    with pytest.raises(tfrebuild.DataError, match=r"shares 3 groups with eval.*\n.*exclude"):
        run(split=split)
    manifest = run(split=split, exclude={"key": "patient", "input": "in/eval"})
    assert (manifest["warnings"], manifest["dropped"]["excluded"], manifest["splits"]["eval"]["records"]) == ([], 6, 6)


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({"balance": {"target": {"a": 0.3, "b": 0.7}}, "size": 50_000}, lambda before: {"a": 15_000, "b": 35_000}),
        ({"balance": "equal"}, lambda before: dict.fromkeys(before, before.total() / 2)),
        ({"balance": "equal", "size": "undersample"}, lambda before: dict.fromkeys(before, before["b"])),
        ({"balance": "none", "max_count": 9000}, lambda before: {"a": 9000, "b": before["b"]}),
    ],
)
@pytest.mark.parametrize("scale", [1, 0.25])
def test_each_key_comes_within_one_record_of_its_target(tune, options, targets, scale):
    sizes = np.random.default_rng(0).integers(0, 100, 1100).tolist()
    write("in", [example(id=n, source="a" if n % 11 else "b", size=size * scale) for n, size in enumerate(sizes)])
    resample = {"key": "source", "measure": "size", **options}
    manifest, before, after = run(resample=resample), Counter(), Counter()
    copies = Counter(column("out", "id"))
    for n, size in enumerate(sizes):
        before["a" if n % 11 else "b"] += size * scale
        after["a" if n % 11 else "b"] += size * scale * copies[n]
    assert all(abs(after[key] - target) <= 50 * scale + 1 for key, target in targets(before).items())
    assert np.ptp([copies[n] for n in range(0, 1100, 11)]) <= 1
    assert [(k["measure_before"], k["measure_after"]) for k in manifest["splits"]["train"]["keys"]] == [
        (before[key], after[key]) for key in "ab"
    ]
    expected = data_files("out")
    tune(unit_bytes=5000, partition_rows=5)
    assert (run(resample=resample), data_files("out")) == (manifest, expected)
