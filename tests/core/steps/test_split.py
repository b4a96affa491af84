from collections import Counter

import jobs
import numpy as np
import pytest
from examples import run_examples, run_steps
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import (
    column,
    counts,
    example,
    labelled,
    write,
)

import tfrebuild
from tfrebuild.core import limits
from tfrebuild.core.steps.resample.balance import largest_remainder
from tfrebuild.core.steps.split.dividing import divide

FRACTIONS = {"train": 0.8, "validation": 0.1, "test": 0.1}


def rebuild(**sections):
    return tfrebuild.rebuild({"input": "in", "output": "out"} | sections, overwrite=True)


def test_fractions_are_exact_and_key_order_is_irrelevant():
    labelled("in", {0: 1003})
    rebuild(split={"fractions": FRACTIONS})
    ids = {split: column("out", "id", split) for split in FRACTIONS}
    assert [len(own) for own in ids.values()] == [803, 100, 100]
    assert sorted(number for own in ids.values() for number in own) == list(range(1003))
    assert ids["test"] == sorted(ids["test"])
    rebuild(split={"fractions": dict(reversed(FRACTIONS.items()))})
    assert ids == {split: column("out", "id", split) for split in FRACTIONS}


@settings(max_examples=300)
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=60),
    st.lists(st.integers(1, 20), min_size=2, max_size=7),
    st.integers(0, 2**32),
)
def test_strata_are_within_one_and_totals_exact(sizes, parts, seed):
    sizes, shares = np.array(sizes), np.array(parts) / sum(parts)
    table = divide(sizes, shares, np.random.default_rng(seed).integers(0, 2**63, len(sizes)).astype(np.uint64))
    assert table.sum(axis=1).tolist() == sizes.tolist() and table.min() >= 0
    assert np.abs(table - np.outer(sizes, shares)).max() <= 1 + 1e-9
    assert table.sum(axis=0).tolist() == largest_remainder(shares * sizes.sum(), sizes.sum()).tolist()


def test_stratify_and_no_copy_leaks():
    labelled("in", {"a": 900, "b": 90, "c": 10})
    rebuild(split={"fractions": FRACTIONS, "stratify": "label"}, resample={"key": "label", "balance": "equal"})
    assert counts("out", "label", "test") == counts("out", "label", "validation") == {"a": 90, "b": 9, "c": 1}
    assert counts("out", "label") == {"a": 267, "b": 267, "c": 266}
    assert not set(column("out", "id")) & {*column("out", "id", "test"), *column("out", "id", "validation")}


def test_groups_stay_whole_and_strata_even():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(300), rng.integers(1, 15, 300))
    labels = (patients % 10 == 0) | (rng.random(len(patients)) < 0.02)
    write("in", [example(patient=f"p{p}", label=int(label)) for p, label in zip(patients, labels, strict=True)])
    rebuild(split={"folds": 5, "group": "patient", "stratify": "label"})
    members = [set(column("out", "patient", f"fold{n}")) for n in range(5)]
    assert sum(map(len, members)) == len(set().union(*members)) == 300
    for n in range(5):
        found = counts("out", "label", f"fold{n}")
        assert found[1] == pytest.approx(labels.sum() / 5, abs=2)
        assert found.total() == pytest.approx(len(patients) / 5, abs=3)
    rebuild(split={"folds": 5, "holdout": 2, "group": "patient", "stratify": "label"})
    assert set(column("out", "patient", "validation")) == members[2]
    rebuild(split={"folds": 5, "holdout": 2, "group": "patient", "stratify": "label"}, seed=1)
    assert set(column("out", "patient", "validation")) != members[2]


def test_uneven_groups_warn_and_too_few_are_refused():
    labelled("in", {"a": 90, "b": 6, "c": 4})
    manifest = rebuild(split={"folds": 3, "group": "label"})
    assert sorted(split["records"] for split in manifest["splits"].values()) == [4, 6, 90]
    assert "groups stay whole" in manifest["warnings"][0]
    with pytest.raises(tfrebuild.DataError, match="1 too few"):
        rebuild(split={"folds": 4, "group": "label"})


def test_by_and_existing_splits():
    labelled("in/train.rec", {0: 10})
    labelled("in/test.rec", {0: 3})
    manifest = rebuild(split={"by": "'late' if id > 6 else 'train'"})
    assert {name: split["records"] for name, split in manifest["splits"].items()} == {"train": 7, "test": 3, "late": 3}
    for split in ({"by": "'test'"}, {"fractions": FRACTIONS}):
        with pytest.raises(tfrebuild.ConfigError, match="already there"):
            rebuild(split=split)
    with pytest.raises(tfrebuild.DataError, match="only letters"):
        rebuild(split={"by": "'../up'"})


@pytest.mark.parametrize("split", [{"by": "label"}, {"folds": 2, "group": "label"}])
def test_a_record_without_a_group_or_a_name_is_an_error(split):
    write("in", [example(label="a"), example(label="b"), example(id=1)])
    with pytest.raises(tfrebuild.DataError, match="record 2 "):
        rebuild(split=split)


def test_dedupe_keeps_the_first_and_prefers_held_out():
    write(
        "in/train.rec",
        [example(id=n, name=name) for n, name in enumerate(["a", "b", "a", None, None, "c", ["a", "b"]])],
    )
    write("in/test.rec", [example(id=10, name="c"), example(id=11, name="c")])
    assert rebuild(dedupe="name")["dropped"]["duplicate"] == 3
    assert (sorted(column("out", "id")), column("out", "id", "test")) == ([0, 1, 3, 4, 6], [10])


def test_whole_records_are_equal_whatever_their_encoding():
    write("in", [example(a=1) + example(b="x"), example(b="x") + example(a=1), example(a=1, b="y")] * 2)
    assert rebuild(dedupe=True)["dropped"]["duplicate"] == 4
    assert Counter(column("out", "b")) == {"x": 1, "y": 1}


@pytest.mark.parametrize("split", [{"fractions": {"train": 0.8, "test": 0.2}}, {"folds": 3}])
def test_doubling_the_input_moves_no_record(split):
    def sides(**config):
        manifest = run_examples(split=split | {"hash": "user"}, **config)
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
    run_examples(split={"fractions": {"train": 0.7, "test": 0.3}, "hash": "id"})
    assert column("out", "id", "test")[:6] == [0, 3, 7, 11, 12, 15]


def test_groups_that_are_also_in_a_held_out_split_are_counted_and_can_be_excluded():
    write("in/train", [example(patient=n // 2) for n in range(100)])
    write("in/eval", [example(patient=n) for n in (47, 48, 49, 49, 60)] + [example(other=1)])
    split = {"fractions": {"train": 0.8, "test": 0.2}, "group": "patient"}
    with pytest.raises(tfrebuild.DataError, match=r"shares 3 groups with eval.*\n.*exclude"):
        run_examples(split=split)
    manifest = run_examples(split=split, exclude={"key": "patient", "input": "in/eval"})
    assert (manifest["warnings"], manifest["dropped"]["excluded"], manifest["splits"]["eval"]["records"]) == ([], 6, 6)


@pytest.mark.parametrize("keys", [{}, {"group": "speaker"}, {"stratify": "speaker % 2"}])
def test_a_split_by_measure(keys):
    rng = np.random.default_rng(0)
    write("in/a", [example(speaker=n % 60, seconds=float(rng.exponential(1 + n % 60))) for n in range(3000)])
    run_steps({"split": {"fractions": {"train": 0.8, "test": 0.2}, "measure": "seconds", **keys}})
    train, test = (sum(column("out", "seconds", split)) for split in ("train", "test"))
    assert test / (train + test) == pytest.approx(0.2, abs=0.003)


def test_too_many_groups_to_split_are_foretold(monkeypatch, capsys):
    write("in/a", [example(user=row // 2) for row in range(4000)])
    split = {"split": {"fractions": {"train": 0.5, "test": 0.5}, "group": "user"}}
    run_steps(split)
    assert "split.hash" not in capsys.readouterr().err
    monkeypatch.setattr(limits, "DISTINCT_KEYS", 1999)
    with pytest.raises(tfrebuild.DataError, match=r"split\.hash"):
        run_steps(split)
    assert "split.hash" in capsys.readouterr().err


def test_a_condition_that_leaves_nothing_in_train_stops_the_run():
    with pytest.raises(tfrebuild.DataError, match="puts no record in train"):
        jobs.run([{"ms": 1_700_000_000_000}], {"split": {"by": "'test' if ms >= 1710000000 else 'train'"}})
