"""The functions of `aggregate` that need the values in order agree with NumPy, however the work is cut."""

import math
import random
from bisect import bisect_left

import numpy as np
import pytest
from jobs import rows_by_split, run, values, write_rows
from model import by_key

from tfrebuild import ConfigError
from tfrebuild.core.engine.selection import ranking
from tfrebuild.core.steps.aggregate import order

SHARES = [0, 0.07, 0.3, 0.9, 1]
FEATURES = {f"q{number}": f"quantile(x, {share})" for number, share in enumerate(SHARES)} | {
    "median": "median(big)",
    "bucket": "bucket(x, 10)",
    "fine": "bucket(big, 100)",
    "distinct": "distinct(x)",
    "words": "distinct(word)",
}


def quantiles(numbers, shares):
    return np.quantile(np.array(numbers), shares, method="inverted_cdf").tolist()


def rows():
    rng = random.Random(1)
    return [
        {
            "key": "large" if number < 500 else rng.choice([*"abcdefgh", f"alone{number}"]),
            "held": number % 5 == 0,
            "x": rng.choice([0.0, -0.0, 0.1, None, rng.random(), rng.gauss(0, 1e9)]),
            "big": 2**62 + rng.randrange(300),
            "word": rng.choice(["9", "10", "a\0b", None, f"1/{number % 28 + 1}/2020"]),
        }
        for number in rng.sample(range(700), 700)
    ]


def expected(members, fitted):
    if not fitted:
        return [{} for _ in members]
    xs = [each["x"] for each in fitted if each["x"] is not None]
    bigs = values(fitted, "big")
    shared = {
        "distinct": len(set(xs)),
        "words": len({*values(fitted, "word")} - {None}),
        "median": quantiles(bigs, 0.5),
    }
    if xs:
        shared |= {f"q{number}": found for number, found in enumerate(quantiles(xs, SHARES))}
    fine = quantiles(bigs, np.arange(1, 100) / 100)
    coarse = xs and quantiles(xs, np.arange(1, 10) / 10)
    return [
        shared
        | {"fine": bisect_left(fine, row["big"])}
        | ({"bucket": bisect_left(coarse, row["x"])} if xs and row["x"] is not None else {})
        for row in members
    ]


@pytest.mark.parametrize(("fit", "is_cut"), [(None, True), ("train", True), ("all", False)])
def test_figures_are_numpys(fit, is_cut, tune, monkeypatch):
    if is_cut:
        tune(unit_bytes=9000, partition_rows=1500)
        monkeypatch.setattr(order, "VALUES_PER_SAMPLE", 3)
        monkeypatch.setattr(order, "SAMPLES_PER_STRETCH", 4)
    given = rows()
    paths = [f"in/{number}.jsonl" for number in range(7)]
    for number, path in enumerate(paths):
        write_rows(path, given[100 * number : 100 * number + 100])
    split = {"split": {"by": "'test' if held else 'train'"}}
    ranks = {"aggregate": {"per": "key", "features": {"nth": "rank(x)"}}}
    steps = [split, {"aggregate": {"per": "key", "fit": fit, "features": FEATURES}}, ranks]
    written = run("in", *steps)
    every = [row for split in written.values() for row in split]
    for in_split in written.values():
        fitted = by_key({None: in_split, "train": written["train"], "all": every}[fit], lambda row: row["key"])
        for key, members in by_key(in_split, lambda row: row["key"]).items():
            found = [{name: row[name] for name in FEATURES if row.get(name) is not None} for row in members]
            assert found == expected(members, fitted[key])
            known = sorted((row for row in members if row["x"] is not None), key=lambda row: row["x"])
            assert values(known, "nth") == list(range(len(known)))
    if fit:
        output = {"path": "again", "format": "jsonl", "shuffle": False}
        run("in", *steps, fitted="out", output=output)
        assert rows_by_split("again") == written


def test_no_partition_gets_all_values_of_a_key(tune, monkeypatch):
    """Most values are equal, which no cut can part."""
    tune(partition_rows=100)
    monkeypatch.setattr(order, "VALUES_PER_SAMPLE", 8)
    monkeypatch.setattr(order, "SAMPLES_PER_STRETCH", 4)
    sizes, total = [], ranking.total

    def measured(*arguments):
        totals = total(*arguments)
        sizes.append(len(totals.results.get()["codes"]))
        return totals

    monkeypatch.setattr(ranking, "total", measured)
    numbers = [number * 7919 % 6000 if number % 3 == 0 else 0 for number in range(6000)]
    written = run([{"x": x} for x in numbers], {"aggregate": {"features": {"nth": "rank(x)", "q": "quantile(x, .9)"}}})
    assert values(written["train"], "nth") == np.argsort(np.argsort(numbers, kind="stable")).tolist()
    assert set(values(written["train"], "q")) == {quantiles(numbers, 0.9)}
    assert 0 < max(sizes) < 600


def test_buckets_round_as_numpy_does():
    for total in (1, 2, 7, 100, 300, 1000):
        for buckets in (1, 3, 10, 25, 100):
            edges = np.array(quantiles(range(total), np.arange(1, buckets) / buckets))
            places = np.arange(total + 1)
            found = order.quantiles_before(places, np.full(total + 1, total), buckets)
            assert found.tolist() == (edges[None, :] < places[:, None]).sum(axis=1).tolist()


def test_infinite_values_have_a_place():
    features = {"low": "quantile(x, 0)", "high": "quantile(x, 1)", "bucket": "bucket(x, 3)", "n": "distinct(x)"}
    written = run([{"x": x} for x in (-math.inf, 1.5, math.nan, math.inf)], {"aggregate": {"features": features}})
    assert [(row["low"], row["high"], row["n"]) for row in written["train"]] == [(-math.inf, math.inf, 3)] * 4
    assert values(written["train"], "bucket") == [0, 1, None, 2]


@pytest.mark.parametrize("call", ["quantile(x)", "quantile(x, 90)", "bucket(x, 2.5)", "bucket(x, 0)", "median(word)"])
def test_calls_that_make_no_sense(call):
    with pytest.raises(ConfigError, match=r"should end in|needs numbers"):
        run([{"x": 1, "word": "a"}], {"aggregate": {"features": {"f": call}}})
