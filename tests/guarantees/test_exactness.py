"""Uniform choices, exact counts, and the same bytes however the work is cut."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from judges import assert_accounted, column, data_files, example, labelled, write
from scipy import stats

import tfrebuild
from tfrebuild.core.engine.selection.seeds import shuffled, step_seed
from tfrebuild.native import _native

UNLIKELY = 1e-4


def images(size, seeds):
    """Row `s` is the permutation of seed `s`."""
    every_seed = np.repeat(np.arange(seeds, dtype=np.uint64), size)
    return _native.permute(np.tile(np.arange(size), seeds), np.full(size * seeds, size), every_seed).reshape(
        seeds, size
    )


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 64, 65, 1000, 4096, 100_003])
def test_it_is_a_permutation(size):
    assert np.sort(shuffled(np.arange(size), size, 7)).tolist() == list(range(size))


@pytest.mark.parametrize("size", [*range(2, 11), 32, 33, 40, 64, 65, 200])
def test_every_position_and_every_gap_is_equally_likely(size):
    drawn = images(size, 40_000)
    table = np.stack([np.bincount(drawn[:, value], minlength=size) for value in range(size)])
    # Rows and columns both have fixed sums, which scales the statistic by size / (size - 1).
    statistic = stats.chisquare(table.ravel()).statistic * (size - 1) / size
    assert stats.chi2.sf(statistic, (size - 1) ** 2) > UNLIKELY
    if size > 2:
        pairs = np.bincount(drawn[:, 0] * size + drawn[:, 1], minlength=size * size).reshape(size, size)
        assert stats.chisquare(pairs[~np.eye(size, dtype=bool)]).pvalue > UNLIKELY


def test_every_order_of_five_is_equally_likely():
    orders = Counter(map(bytes, images(5, 60_000).astype(np.uint8)))
    assert len(orders) == 120 and stats.chisquare(list(orders.values())).pvalue > UNLIKELY


def test_over_many_seeds_choice_and_position_are_independent_of_the_input():
    labelled("in", {size: size for size in range(2, 11)})
    labels = [record["label"] for record in tfrebuild.records("in")]
    chosen, positions = Counter(), np.zeros((len(labels), 9))
    for seed in range(80):
        resample = {"key": "label", "balance": "equal", "size": 9}
        tfrebuild.rebuild(
            {"input": "in", "resample": resample, "seed": seed, "output": {"path": "out", "samples": False}},
            overwrite=True,
        )
        ids = column("out", "id")
        chosen.update(ids)
        positions[ids, range(9)] += 1
    for size in range(2, 11):
        assert (
            stats.chisquare([chosen[number] for number, label in enumerate(labels) if label == size]).pvalue > UNLIKELY
        )
    by_key = [positions[np.array(labels) == size].sum(axis=0) for size in range(2, 11)]
    by_input_position = [part.sum(axis=0) for part in np.array_split(positions, 6)]
    assert stats.chi2_contingency(by_key).pvalue > UNLIKELY
    assert stats.chi2_contingency(by_input_position).pvalue > UNLIKELY


def random_job(rng):
    for split in ("train", "eval")[: rng.integers(1, 3)]:
        for file in range(rng.integers(1, 4)):
            records = [
                example(
                    id=f"{split}{file}-{n}",
                    label=int(rng.zipf(2)) % 7,
                    group=int(rng.integers(40)),
                    name=int(rng.integers(900)),
                )
                + example(
                    tags=rng.integers(0, 9, rng.integers(0, 4)).tolist() or None,
                    score=rng.random(),
                    blob=rng.bytes(rng.integers(60)),
                )
                for n in range(rng.integers(60, 200))
            ]
            write(f"in/{split}-{file}.rec", records, "GZIP" if rng.random() < 0.15 else "")
    fractions = {"fractions": {"train": 0.7, "validation": 0.2, "test": 0.1}}
    choices = {
        "filter": [None, "score < 0.8", "tags[0] > 1"],
        "dedupe": [None, "name", True],
        "split": [
            None,
            fractions,
            fractions | {"stratify": "label"},
            {"folds": 3, "holdout": 1, "group": "group", "stratify": "label"},
        ],
        "resample": [
            None,
            {"key": "label", "balance": "equal", "size": "oversample"},
            {"key": ["label", "group % 2"], "balance": {"temperature": 2}, "size": 90},
            {"key": "tags", "balance": {"repeat_factor": 0.9}},
            {"key": "id", "weight": "3 * score"},
            {"key": "label", "balance": "equal", "write_weight": "w"},
        ],
    }
    formats = [{}, {"compression": "gzip"}, {"shuffle": False}, {"format": "parquet"}]
    output = {"path": "out", "shards": int(rng.integers(1, 6))} | formats[rng.integers(len(formats))]
    return {"input": "in", "output": output, "seed": int(rng.integers(99))} | {
        key: some[rng.integers(len(some))] for key, some in choices.items()
    }


@pytest.mark.parametrize("seed", range(16))
def test_random_jobs_follow_their_plan_however_the_work_is_cut(cli, tune, seed):
    config = random_job(np.random.default_rng(seed))
    Path("c.yaml").write_text(yaml.safe_dump(config))
    planned = cli("plan", "c.yaml", "--json").json
    manifest = tfrebuild.rebuild(config, workers=1)
    assert_accounted(manifest)
    assert planned | {"documents": manifest["documents"]} == manifest | {
        "splits": {name: {k: v for k, v in s.items() if k != "shards"} for name, s in manifest["splits"].items()}
    }
    ids = {name: [record["id"] for record in tfrebuild.records("out", split=name)] for name in manifest["splits"]}
    assert {name: len(own) for name, own in ids.items()} == {
        name: split["records"] for name, split in manifest["splits"].items()
    }
    distinct = sum(len(set(own)) for own in ids.values())
    assert distinct == len(set().union(*ids.values())) == manifest["read"] - sum(manifest["dropped"].values())
    expected = data_files("out")
    for cut in (
        {"unit_bytes": 2500, "partition_rows": 3, "bucket_records": 17, "fan_out": 4},
        {"unit_bytes": 4000, "in_place": False, "bucket_bytes": 3000, "fan_out": 4, "cache_bytes": 0},
        {"unit_bytes": 9000, "in_place": False, "bucket_bytes": 3000, "cache_bytes": 30_000, "beyond_cache": True},
        {"unit_bytes": 10**6, "in_place": False, "bucket_records": 50},
    ):
        tune(**cut)
        assert tfrebuild.rebuild(config, workers=3, overwrite=True) == manifest
        assert data_files("out") == expected


def test_golden_permutations():
    """A seed's order is a promise to users: these values can never change."""
    assert step_seed(0, "shuffle", "train") == 631620035250674796
    assert shuffled(np.arange(10), 10, 1).tolist() == [6, 8, 3, 4, 9, 1, 7, 5, 0, 2]
    assert shuffled(np.arange(6), 1000, 1).tolist() == [247, 591, 728, 978, 601, 228]
    assert shuffled(np.arange(3), 10**10, 1).tolist() == [9060620620, 2063829447, 7222343396]
