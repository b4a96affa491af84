import pickle
from collections import Counter
from functools import reduce

import numpy as np
import pytest
from drift_simulation import false_alarms
from judges import example, read
from scipy.spatial.distance import jensenshannon
from scipy.stats import fisher_exact

from tfrebuild.core.engine.profile.distribution import MOST_BINS, Distribution
from tfrebuild.core.engine.profile.request import Profile, ProfileRequest
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.inspection.checks.drift import drift_of, role_of, surprise_for
from tfrebuild.core.inspection.checks.shares import Groups, greatest_move
from tfrebuild.core.inspection.checks.value_groups import Pair
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.every_feature import Part, parts_of
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native, arrays


def part_of(values):
    strings = values.dtype.kind == "U"
    flat = arrays.strings_of(arrays.binary_of(v.encode() for v in values)) if strings else values
    kind = "bytes" if strings else "int64" if values.dtype.kind == "i" else "float"
    column = Column([kind], flat, np.ones(len(values), bool), np.arange(len(values) + 1), None)
    return Part(FeatureId("x", False), column, np.arange(len(values)))


def distribution(*batches):
    found = Distribution()
    for values in batches:
        found.observe(part_of(values))
    return found


def judged(pair, features=1):
    return drift_of(pair, role_of(pair), surprise_for(features))


def drift(old, new, name="x"):
    return judged(Pair(name, distribution(old), distribution(new), (len(old), len(new))))


DRAWS = {
    "latitude": lambda rng, n: rng.normal(41.8, 0.01, n).astype(np.float32),
    "signed": lambda rng, n: rng.standard_cauchy(n).astype(np.float32),
    "odd floats": lambda rng, n: rng.choice(np.float32([np.nan, np.inf, -np.inf, -0.0, 0, *range(3000)]), n),
    "times": lambda rng, n: rng.integers(1_700_000_000, 1_730_000_000, n),
    "classes": lambda rng, n: rng.zipf(1.5, n) % 300,
    "words": lambda rng, n: np.char.add("w", rng.zipf(1.2, n).astype(str)),
    "rare": lambda rng, n: (rng.random(n) < 0.002).astype(np.int64),
}


@pytest.mark.parametrize("name", DRAWS)
def test_neither_order_nor_cuts_change_a_distribution(name):
    rng = np.random.default_rng(0)
    values = DRAWS[name](rng, 20_000)

    def comparable(found):
        return pickle.dumps(
            [[b.keys.tolist(), b.counts.tolist(), b.lost_bits] for b in (found.numbers, found.strings, found.sizes)]
            + [found.least_hashes.tolist(), sorted(found.names.items()), found.nans, found.size, found.records]
            + [found.least_counts.tolist(), found.dates, found.longest, found.finite]
        )

    whole = distribution(values)
    assert comparable(pickle.loads(pickle.dumps(whole))) == comparable(whole)
    assert whole.values == len(values) and len(whole.numbers.keys) + len(whole.strings.keys) <= MOST_BINS
    for cut in (np.array_split(rng.permutation(values), 7), np.array_split(np.sort(values), 40)):
        assert comparable(distribution(*cut)) == comparable(whole)
        assert comparable(reduce(Distribution.__add__, map(distribution, reversed(cut)))) == comparable(whole)


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("sizes", [(3, 3), (30, 30), (50, 5000), (2000, 2000)])
def test_chance_is_no_drift(name, sizes):
    rng = np.random.default_rng(1)
    assert not any(drift(*(DRAWS[name](rng, size) for size in sizes)).drifted for _ in range(25))


def test_the_distance_is_scipys():
    rng = np.random.default_rng(2)
    old, new = rng.choice(5, 900, p=[0.5, 0.2, 0.2, 0.1, 0]), rng.choice(5, 1000)
    expected = jensenshannon(np.bincount(old, minlength=5), np.bincount(new), base=2)
    for kind in (np.int64, np.float32, str):
        found = drift(old.astype(kind), new.astype(kind))
        assert found.drifted and found.distance == pytest.approx(expected, abs=1e-7)


def test_a_small_shift_of_a_narrow_feature_drifts_and_ids_do_not():
    rng = np.random.default_rng(3)
    assert drift(DRAWS["latitude"](rng, 5000), DRAWS["latitude"](rng, 5000) + np.float32(0.005)).drifted
    first, second = np.arange(5000), np.arange(5000, 10_000)
    for name, old, new in [("n", first, second), ("n", first.astype(str), second.astype(str))]:
        assert drift(old, new, name).of == "presence"
    assert drift(first // 10, second // 10, "patient_id").of == "presence"
    assert drift(first // 10, second // 10, "class_id").drifted
    assert drift(*(np.char.add("a few words " * n, first.astype(str)) for n in (1, 2))).drifted


def test_the_surprise_is_at_most_fishers():
    rng = np.random.default_rng(4)
    for _ in range(200):
        totals = rng.integers(20, 5000, 2)
        counts = rng.binomial(totals, rng.random(2) ** 3)
        move = greatest_move([Groups("values", counts[:, None], totals, lambda *_: "")])
        p = 2 * min(fisher_exact([counts, totals - counts], side).pvalue for side in ("less", "greater"))
        if move and move.surprise and p > 1e-300:
            assert -np.log(p) - 0.5 < move.surprise < -np.log(p) + 1e-6


def test_two_hundred_features_with_time_moving_on_raise_no_alarm():
    assert false_alarms(runs=8, sizes=(400, 25), seed=0) == false_alarms(runs=4, sizes=(2000, 2000), seed=1) == 0


def replaced(values, share, value):
    return np.where(np.arange(len(values)) < share * len(values), value, values)


DAY = np.arange(1_900_000_000, 1_900_086_400, 10)
ISO = DAY.astype("datetime64[s]").astype(str)
NOISE = np.random.default_rng(5).lognormal(3, 1, (2, 20_000)).astype(np.float32)
WORDS = np.char.add("w", np.random.default_rng(6).integers(0, 50_000, (2, 200_000)).astype(str))
SIZES = np.random.default_rng(8).normal(1.5e9, 5e7, (2, 200)).astype(np.int64)
AMOUNTS = np.random.default_rng(7).integers(0, 40_000, (2, 4000))


@pytest.mark.parametrize(
    ("name", "old", "new", "rule", "cause"),
    [
        ("createdAt", DAY, DAY + 86_400, None, ""),
        ("file_bytes", SIZES[0], SIZES[1] + 5 * 10**8, "distance", "or more"),
        ("update_size", SIZES[0], SIZES[1] + 5 * 10**8, "distance", "or more"),
        ("bytes_per_day", SIZES[0], SIZES[1] + 5 * 10**8, "distance", "or more"),
        ("query_time_ns", SIZES[0], SIZES[1] + 5 * 10**8, "distance", "or more"),
        ("uptime", SIZES[0], SIZES[1] + 5 * 10**8, "distance", "or more"),
        ("last_login", SIZES[0], SIZES[1] + 5 * 10**8, None, ""),
        ("event_time_ns", DAY * 10**9, (DAY + 86_400) * 10**9, None, ""),
        ("x", ISO.astype("U10"), (DAY + 10**6).astype("datetime64[s]").astype("U19").astype("U10"), None, ""),
        ("date", np.full(99, 20310310), np.full(99, 20310311), None, ""),
        ("ts", DAY[:3], DAY[:3] * 1000, "magnitude", "are around 1,900,000,0"),
        ("ts", DAY, replaced(DAY, 0.02, DAY * 1000), "share", "another magnitude"),
        ("ts", DAY, replaced(DAY, 0.02, 0), "share", "another magnitude"),
        ("x", ISO, replaced(ISO, 0.02, "03/10/2031"), "share", "not ISO 8601"),
        ("x", np.arange(5000), np.arange(5000) + 10**9, "magnitude", "its ids were around"),
        ("user_id", np.arange(5000), replaced(np.arange(4000), 0.3, -1), "share", "commonest value"),
        ("x", AMOUNTS[0], AMOUNTS[1] + 20_000, "distance", "or more"),
        ("x", NOISE[0], replaced(NOISE[1], 0.003, np.float32(-1)), "share", "near -1 was 0% of records, and is 0.30%"),
        ("x", NOISE[0], replaced(NOISE[1], 0.003, NOISE[1] * 1000), "share", "were above"),
        ("x", NOISE[0], replaced(NOISE[1], 0.003, np.float32("nan")), "share", "NaN was 0%"),
        ("x", NOISE[0], NOISE[1][NOISE[1] < 200], None, ""),
        ("x", NOISE[0, :12], NOISE[1, :12] + 1000, "share", "0% of its values were"),
        ("x", WORDS[0], replaced(WORDS[1], 0.0007, ""), "share", "was 0."),
        ("x", np.array(["a", "b"] * 500), np.array(list("cdefgh")), "share", "rare or new values"),
    ],
)
def test_what_drifts_and_what_may_move(name, old, new, rule, cause):
    found = drift(old, new, name)
    assert found.rule == rule and cause in found.cause


def distributions_of(batch):
    scanner, answers = _native.Scanner([]), Profile()
    scanner.scan(batch.data, batch.starts)
    answers.observe(
        ProfileRequest(charted_splits=("",)), parts_of(batch.data, batch.starts, scanner.names(), {}), 0, batch
    )
    return {feature: found for (_, feature), found in answers.by_split.items()}


def drifted(old, *news):
    """The features that drifted, for each of `news`."""
    one = distributions_of(old)
    return [
        {f.name for f in one if judged(Pair(f.name, one[f], other[f], (len(old), len(new)))).drifted}
        for new, other in zip(news, map(distributions_of, news), strict=True)
    ]


def test_lists_that_grow_and_values_that_go_missing():
    old = [example(tags=[1, 2], id=f"r{n}", score=1.0) for n in range(500)]
    new = [example(tags=[1, 2, 1, 2], id=f"r{n}" if n % 2 else None, score=1.0 if n % 4 else None) for n in range(500)]
    assert drifted(Batch.of_payloads(old), Batch.of_payloads(new)) == [{"tags", "id", "score"}]


def test_halves_of_adult(corpus):
    import tensorflow as tf

    payloads = [payload for path in sorted((corpus / "adult").iterdir()) for payload in read(path)]
    messages = list(map(tf.train.Example.FromString, payloads))
    for message in messages:
        message.features.feature["age"].int64_list.value[0] += 5
    same, older = Batch.of_payloads(payloads), Batch.of_payloads([each.SerializeToString() for each in messages])
    alarms = Counter()
    for seed in range(30):
        one, other = np.array_split(np.random.default_rng(seed).permutation(len(payloads)), 2)
        by_chance, shifted = drifted(same.select(one), same.select(other), older.select(other))
        alarms.update({"by chance": bool(by_chance), "shifted": "age" in shifted})
    assert alarms["by chance"] == 0 and alarms["shifted"] == 30
