"""What `verify` holds against a dataset whose bytes may all be intact."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tfrebuild.core.errors import counted
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inspection.checks.matching import FIRST_KEPT, Matches
from tfrebuild.core.records.resolve import conflicts
from tfrebuild.core.records.stats import Position, Schema

Problem: TypeAlias = dict[str, Any]
_NO_ACCIDENT = 30  # If a file has this many records and none has a key, the file lacks the key.


def problem(check: str, feature: str | None, records: int | None, cause: str, **more: Any) -> Problem:
    return {"check": check, "feature": feature, "records": records, "cause": cause, "first": []} | more


def offender(paths: Sequence[str], position: Position, found: str) -> dict[str, Any]:
    return {"path": paths[position[0]], "record": position[1], "found": found}


def missing_shards(dataset: Dataset) -> Iterator[Problem]:
    return (problem("missing_shards", None, None, gap) for gap in dataset.missing_shards)


def conflicting(schema: Schema, paths: Sequence[str]) -> Iterator[Problem]:
    for feature, files in ({} if schema.foreign * 2 > schema.records else conflicts(schema, paths)).items():
        stats = schema.features[feature]
        kinds = " and ".join(
            f"{kind} in {len(holding):,} file{'' if len(holding) == 1 else 's'}" for kind, holding in files.items()
        )
        first = [offender(paths, stats.first[kind], kind) for kind in files]
        yield problem("conflict", schema.label(feature), stats.present, f"its type is {kinds}", first=first)


def leaks(key: str, matches: Matches, first: list[dict[str, Any]]) -> Iterator[Problem]:
    if values := matches.counts["values"]:
        cause = f"{values:,} {'value is' if values == 1 else 'values are'} in more than one split"
        yield problem("disjoint", key, matches.counts["records"], cause, values=values, first=first)


def without_key(key: str, matches: Matches, dataset: Dataset, file_records: Mapping[int, int]) -> Iterator[Problem]:
    """A split or a file in which no record has the key was not checked: it may well have it under another name."""
    paths = [file.path for file in dataset.files]
    keyed_splits = {dataset.files[number].split for number in matches.keyed_files}
    lacking: dict[str, Counter[int]] = {}
    for number, file in enumerate(dataset.files):
        least = _NO_ACCIDENT if file.split in keyed_splits else 1
        if number not in matches.keyed_files and file_records[number] >= least:
            lacking.setdefault(file.split, Counter())[number] = file_records[number]
    for split, files in lacking.items():
        where = f"{counted(len(files), 'file')} of {split}" if split in keyed_splits else split
        cause = (
            f"no record in {where} has a value, so a leak there would not show. Name the feature that they have too, "
            f"as in --disjoint '{key} or OTHER'; if they rightly have none, give --disjoint 'str({key}) or _split'"
        )
        first = [offender(paths, (number, 0), "") for number in list(files)[:FIRST_KEPT]]
        yield problem("unchecked", key, files.total(), cause, first=first)
