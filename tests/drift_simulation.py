"""How often `diff` fails two samples of one distribution. `python tests/drift_simulation.py` prints the rates."""

import sys

import numpy as np

from tfrebuild.core.engine.profile.distribution import Distribution
from tfrebuild.core.inspection.checks.drift import drift_of, role_of, surprise_for
from tfrebuild.core.inspection.checks.value_groups import Pair
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.every_feature import Part
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import arrays

FEATURES = 200
_WORDS = arrays.binary_of(f"w{n}".encode() for n in range(5000))


def _scalars(values):
    return values, np.ones(len(values), np.int64)


def _tags(rng, n):
    """Lists of very different lengths, in which a record repeats one value."""
    lengths = np.minimum(rng.zipf(2, n), 300)
    return np.repeat(rng.zipf(1.5, n) % 40, lengths), lengths


def _sparse(rng, n):
    lengths = (rng.random(n) < 0.05).astype(np.int64)
    return rng.poisson(3, lengths.sum()), lengths


# Each takes a generator, a number of records and the number of the night, and gives values and lengths.
KINDS = {
    "normal": lambda rng, n, _: _scalars(rng.normal(size=n).astype(np.float32)),
    "price": lambda rng, n, _: _scalars((rng.lognormal(3, 2, n) * (rng.random(n) < 0.7)).astype(np.float32)),
    "click": lambda rng, n, _: _scalars((rng.random(n) < 0.04).astype(np.int64)),
    "fraud": lambda rng, n, _: _scalars((rng.random(n) < 0.003).astype(np.int64)),
    "age": lambda rng, n, _: _scalars(rng.integers(18, 90, n)),
    "site": lambda rng, n, _: _scalars(_WORDS.take(rng.zipf(1.3, n) % len(_WORDS))),
    "tags": lambda rng, n, _: _tags(rng, n),
    "sparse": lambda rng, n, _: _sparse(rng, n),
    "embedding": lambda rng, n, _: (np.repeat(rng.normal(size=n), 4).astype(np.float32), np.full(n, 4)),
    "seen": lambda rng, n, night: _scalars(1_900_000_000 + 86_400 * night + rng.integers(0, 86_400, n)),
    "row": lambda rng, n, night: _scalars(50_000 * (night + 1) + np.arange(n)),
}


def _distribution(values, lengths):
    kind = "bytes" if not isinstance(values, np.ndarray) else "int64" if values.dtype.kind == "i" else "float"
    flat = arrays.strings_of(values) if kind == "bytes" else values
    column, found = Column([kind], flat, lengths > 0, arrays.offsets_of(lengths), None), Distribution()
    found.observe(Part(FeatureId("x", False), column, np.arange(len(lengths))))
    return found


def false_alarms(runs, sizes, seed):
    rng, kinds, failed = np.random.default_rng(seed), list(KINDS.items()), 0
    for _ in range(runs):
        for number in range(FEATURES):
            name, draw = kinds[number % len(kinds)]
            old, new = (_distribution(*draw(rng, size, night)) for night, size in enumerate(sizes))
            pair = Pair(name, old, new, sizes)
            if (drift := drift_of(pair, role_of(pair), surprise_for(FEATURES))).drifted:
                print(f"  {name}: {drift.cause} ({drift.rule})", file=sys.stderr)
                failed += 1
                break
    return failed


if __name__ == "__main__":
    for sizes in [(50, 50), (2000, 20), (1000, 1000), (20_000, 5000)]:
        print(f"{sizes[0]:,} and {sizes[1]:,} records: {false_alarms(300, sizes, 0)} of 300 runs failed", flush=True)
