from collections import Counter

import numpy as np
import pytest

from tfrebuild.core.steps.pack.patterns import count_packs, patterns, rounded_up


@pytest.mark.parametrize("room", [64, 2048, 100_001])
@pytest.mark.parametrize(
    "shares",
    [
        pytest.param(lambda random: random.lognormal(np.log(0.2), 0.8, 2000), id="long tail"),
        pytest.param(lambda random: random.uniform(0, 0.6, 2000), id="even"),
        pytest.param(lambda random: random.uniform(0.1, 0.4, 2000), id="none is short"),
        pytest.param(lambda random: random.normal(random.choice([0.7, 0.14, 0.14, 0.14], 2000), 0.03), id="two kinds"),
    ],
)
def test_every_record_has_a_place_and_the_packs_are_full(room, shares):
    sizes = np.clip(shares(np.random.default_rng(0)) * room, 1, room).astype(np.int64)
    rounded = rounded_up(sizes, room)
    assert (rounded >= sizes).all()
    found = patterns(*np.unique(rounded, return_counts=True), room)
    placed = Counter()
    for records, packs in found:
        assert sum(records.elements()) <= room
        placed.update({length: count * packs for length, count in records.items()})
    assert placed == Counter(rounded.tolist())
    assert sizes.sum() / (count_packs(found) * room) >= 0.98
