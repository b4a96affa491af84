"""Beam chooses the order and the grouping of a merge, so neither may show."""

import random
from collections import Counter
from copy import deepcopy

import pytest
from judges import example

from tfrebuild.core.engine.profile import histogram
from tfrebuild.core.expressions.rules.probe import shape_of
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.stats import FeatureId, Schema, merge_schemas, take_schema
from tfrebuild.native import _native


def batch_of(values):
    return Batch.of_payloads([example(x=value) for value in values])


def schema_of(values, file=0):
    batch, scanner = batch_of(values), _native.Scanner([], profile=True, values=True)
    scanner.scan(batch.data, batch.starts)
    return take_schema(scanner, file, len(values))


def merged_at_random(parts, merge, seed):
    parts, chance = deepcopy(parts), random.Random(seed)
    while len(parts) > 1:
        chance.shuffle(parts)
        parts.append(merge(parts.pop(), parts.pop()))
    return parts[0]


def shards_of_words():
    chance = random.Random(0)
    return [["often"] * 50 + [f"w{chance.randrange(9000)}" for _ in range(1900)] for _ in range(7)]


def test_many_values_merge_alike_in_any_order():
    shards = shards_of_words()
    parts = [schema_of(words, file) for file, words in enumerate(shards)]
    first, *others = (merged_at_random(parts, merge_schemas, seed) for seed in range(6))
    assert all(other == first for other in others)
    stats, truth = first.features[FeatureId("x", False)], Counter(word for words in shards for word in words)
    assert not stats.common_is_exact and stats.common["often"] == 350
    assert all(count <= truth[word] for word, count in stats.common.items())


@pytest.mark.parametrize(("spell", "limit"), [(str, 2048), (int, 256)])
@pytest.mark.parametrize("extra", [0, 1])
def test_whether_counts_are_exact_does_not_depend_on_the_cuts(spell, limit, extra):
    values = [spell(number) for number in range(limit + extra)]
    for schema in (schema_of(values), merge_schemas(schema_of(values[:100]), schema_of(values[100:]))):
        stats = schema.features[FeatureId("x", False)]
        assert stats.common_is_exact == (not extra) == (stats.common == dict.fromkeys(values, 1))


def test_the_two_zeros_merge_alike():
    a, b = schema_of([0.0]), schema_of([-0.0])
    assert repr(merge_schemas(a, b)) == repr(merge_schemas(b, a))


def test_histograms_merge_alike_in_any_order(monkeypatch):
    monkeypatch.setattr(histogram, "MOST_VALUES", 3000)
    shapes = {"x": shape_of("x", Schema(), {})}
    shards = shards_of_words() + [[n + 0.5 for n in range(start, start + 2000)] for start in (0, 1500, 3000)]
    parts = [histogram.Histogram.of(View.decode(batch_of(s), InputFile("", 0, 0), shapes), "x") for s in shards]
    first, *others = (merged_at_random(parts, histogram.Histogram.__add__, seed) for seed in range(6))
    assert first.pruned and first.rounded and first.by_text()["often"] == 350
    assert all(list(other.by_text().items()) == list(first.by_text().items()) for other in others)
