"""What `verify` holds against a dataset whose bytes may all be intact."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from tfrebuild.core.checks.matching import Matches
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.schema.resolve import conflicts
from tfrebuild.core.schema.stats import Position, Schema

Problem: TypeAlias = dict[str, Any]


def problem(check: str, feature: str | None, records: int | None, cause: str, **more: Any) -> Problem:
    return {"check": check, "feature": feature, "records": records, "cause": cause, "first": []} | more


def offender(paths: Sequence[str], position: Position, found: str) -> dict[str, Any]:
    return {"path": paths[position[0]], "record": position[1], "found": found}


def missing_shards(dataset: Dataset) -> Iterator[Problem]:
    return (problem("missing_shards", None, None, gap) for gap in dataset.missing_shards)


def conflicting(schema: Schema, paths: Sequence[str]) -> Iterator[Problem]:
    for feature, files in ({} if schema.foreign * 2 > schema.records else conflicts(schema, paths)).items():
        stats = schema.features[feature]
        kinds = " and ".join(f"{kind} in {len(own):,} file{'s' * (len(own) != 1)}" for kind, own in files.items())
        first = [offender(paths, stats.first[kind], kind) for kind in files]
        yield problem("conflict", schema.label(feature), stats.present, f"its type is {kinds}", first=first)


def leaks(key: str, matches: Matches, first: list[dict[str, Any]]) -> Iterator[Problem]:
    if values := matches.counts["values"]:
        cause = f"{values:,} {'value is' if values == 1 else 'values are'} in more than one split"
        yield problem("disjoint", key, matches.counts["records"], cause, values=values, first=first)
