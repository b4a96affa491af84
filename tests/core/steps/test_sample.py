"""The `sample` step."""

from collections import Counter

import numpy as np
from examples import run_examples
from judges import column, example, write


def test_a_sample_is_exact_for_each_split_and_comes_before_the_rules(tune):
    write("in/train", [example(id=n) for n in range(1000)])
    write("in/test", [example(id=n) for n in range(1000, 1050)])
    seen = Counter()
    manifest = run_examples(
        sample=0.1, derive={"twice": lambda id: seen.update([id]) or 2 * id}, filter="twice % 4 == 0"
    )
    assert (sum(n < 1000 for n in seen), len(seen), manifest["dropped"]["sample"]) == (100, 105, 945)
    ids = column("out", "id")
    assert ids == sorted(n for n in seen if n < 1000 and n % 2 == 0) and column("out", "twice") == [2 * n for n in ids]
    assert 350 < np.mean(ids) < 650
    tune(unit_bytes=2000)
    run_examples(sample=0.1, filter="id % 2 == 0")
    assert column("out", "id") == ids
    assert [split["records"] for split in run_examples(sample=60)["splits"].values()] == [60, 50]
