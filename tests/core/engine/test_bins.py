import numpy as np
import pytest

from tfrebuild.core.engine.profile.distribution import MOST_BINS, Bins

DRAWS = {
    "few": lambda random: random.integers(-9, 9, 30_000),
    "at the limit": lambda random: np.arange(MOST_BINS),
    "one over": lambda random: np.arange(MOST_BINS + 1),
    "ids": lambda random: np.arange(30_000),
    "hashes": lambda random: random.integers(-(2**63), 2**63 - 1, 30_000),
    "skewed": lambda random: random.zipf(1.2, 30_000),
}


@pytest.mark.parametrize("name", DRAWS)
def test_bins_lose_the_fewest_bits_however_the_keys_are_cut(name):
    random = np.random.default_rng(0)
    keys = DRAWS[name](random)
    lost = next(bits for bits in range(64) if len(np.unique(keys >> bits)) <= MOST_BINS)
    expected = [each.tolist() for each in np.unique(keys >> lost, return_counts=True)]
    first, second, third = np.split(random.permutation(keys), [50, len(keys) // 2])
    for bins in (Bins().with_keys(keys), Bins().with_keys(first) + Bins().with_keys(second).with_keys(third)):
        assert [bins.keys.tolist(), bins.counts.tolist()] == expected and bins.lost_bits == lost


def test_numbers_are_binned_in_their_order():
    bins = Bins().with_numbers(np.array([2.5, -0.0, -np.inf, 0.0, -1e-30, np.inf, -3], np.float64))
    assert bins.numbers().tolist() == [-np.inf, -3, -1e-30, 0, 2.5, np.inf]
    assert bins.counts.tolist() == [1, 1, 1, 2, 1, 1]
