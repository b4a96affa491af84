import numpy as np
import pytest

from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.key_tally import extremes
from tfrebuild.native import arrays


@pytest.mark.parametrize("largest", [1, 3, 10_000])
@pytest.mark.parametrize("size", [15, 100, 3_000])
def test_the_extremes_are_both_ends_of_the_sorted_keys(size, largest):
    random = np.random.default_rng(size)
    keys, counts = [b"%d" % n for n in random.permutation(size)], random.integers(1, largest + 1, size)
    ordered = [key for _, key in sorted(zip(-counts, keys, strict=True))]
    kept = extremes(KeyCounts(arrays.binary_of(keys), counts), 20)
    assert kept.keys.to_pylist() == (ordered if size <= 20 else ordered[:10] + ordered[-10:])
