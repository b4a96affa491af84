"""Which shards of a `-00003-of-00016` series are not there, and which are there twice."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tfrebuild.core.inputs.patterns import SERIES


def gaps(paths: Iterable[str], unless_elsewhere: bool = False) -> list[str]:
    """With `unless_elsewhere`, a series whose shards were dealt out to several folders has no gap."""
    series = defaultdict(set)
    dealt = defaultdict(list)
    for name in filter(None, map(SERIES.fullmatch, paths)):
        series[name["stem"], name["shards"], name["suffix"]].add(int(name["shard"]))
        dealt[posixpath.basename(name["stem"]), name["shards"], name["suffix"]].append(int(name["shard"]))
    found = []
    for (stem, count, suffix), present in series.items():
        anywhere = dealt[posixpath.basename(stem), count, suffix]
        if unless_elsewhere and len(anywhere) == len(set(anywhere)) == int(count):
            continue
        first = int(int(count) in present)  # some writers count from 1
        if (absent := int(count) - len(present)) > 0:
            numbers = [n for n in range(first, first + min(int(count), len(present) + 5)) if n not in present][:5]
            shown = ", ".join(f"{n:0{len(count)}}" for n in numbers) + (", ..." if absent > 5 else "")
            found.append(f"{stem}-*-of-{count}{suffix}: {absent} of {int(count)} shards are missing ({shown})")
    return found


def series_of(gap: str) -> str:
    """What the paths of the shards start with, in a line that `gaps` gave."""
    return gap.rpartition("-*-of-")[0] + "-"


def of_two_series(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Shards that have one name, and differ in how many there are to be."""
    first: dict[tuple[str, str], re.Match[str]] = {}
    for name in filter(None, map(SERIES.fullmatch, paths)):
        other = first.setdefault((name["stem"], name["suffix"]), name)
        if int(other["shards"]) != int(name["shards"]):
            yield other[0], name[0]


def beside_compressed(paths: Collection[str]) -> Iterator[tuple[str, str]]:
    """Files that differ only in their compression, or as `.json` and `.jsonl`, each after the first of its name."""
    first: dict[str, str] = {}
    for path in sorted(paths):
        if (other := first.setdefault(re.sub(r"((?<=\.json)l)?(\.gz|\.zstd?)?$", "", path), path)) != path:
            yield other, path
