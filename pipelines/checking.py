"""The graph of `diff` and of `verify --disjoint`: a scan of each input, and one exchange of their keys."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.selection.parcels import Parcel
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.checks.matching import Case, Matches, Where, keys_at
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.records.resolve import require_names
from tfrebuild.core.records.stats import meanings
from tfrebuild.pipelines.runners.execute import execute
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.pipelines.scanning import scan_dataset
from tfrebuild.pipelines.tuning import unit_bytes
from tfrebuild.storage.local import Storage

_DECODED_AT_ONCE = 256


@dataclass(frozen=True)
class Checked:
    """One input, ready to be scanned."""

    name: str  # of its steps in the graph
    source: Source
    probe: Probe
    scan: Scan

    def require_key(self, scan_stats: ScanStats, where: str) -> None:
        if self.scan.steps and scan_stats.schema.records:
            require_names(scan_stats.schema, self.scan.steps.shapes, where)


def about_features(request: ProfileRequest, config: Config, probe: Probe) -> ProfileRequest:
    """The questions, asked of the features that `columns` keeps."""
    columns = config.columns
    named = frozenset(feature for name in columns.keep or columns.drop or () for feature in meanings(name))
    request = replace(request, kept=named) if columns.keep else replace(request, ignored=named)
    likely = [feature for feature in probe.schema.features if request.asks_about(feature)]
    return replace(request, likely=tuple(likely[:_DECODED_AT_ONCE]))


def choose_tuning(source: Source, runtime: Runtime, probe: Probe) -> Tuning:
    return Tuning(unit_bytes(source, runtime, probe))


def scan_and_match(
    inputs: Sequence[Checked], match: Callable[[Iterable[Parcel]], Matches] | None, runtime: Runtime
) -> tuple[list[ScanStats], Matches]:
    if not any(each.source.dataset.files for each in inputs) or (match is None and runtime.runner == "direct"):
        return [scan_dataset(each.source, each.scan, runtime, each.probe) for each in inputs], Matches()
    tunings = [choose_tuning(each.source, runtime, each.probe) for each in inputs]
    units = [each.source.units(tuning.bytes_per_unit(each.probe)) for each, tuning in zip(inputs, tunings, strict=True)]

    def graph(pipeline: Any) -> Any:
        from tfrebuild.transforms.context import BuildContext
        from tfrebuild.transforms.gather import Gather
        from tfrebuild.transforms.list_inputs import ListInputs
        from tfrebuild.transforms.match import MatchKeys
        from tfrebuild.transforms.scan import ScanRecords
        from tfrebuild.transforms.schema import Summarise

        scanned = []
        results = []
        for each, tuning, input_units in zip(inputs, tunings, units, strict=True):
            context = BuildContext(Config(), each.source, each.probe, tuning, input_units)
            listed = pipeline | f"ListInputs{each.name}" >> ListInputs(context)
            scanned.append(listed | f"ScanRecords{each.name}" >> ScanRecords(each.scan))
            results.append(scanned[-1] | f"MergeSchemas{each.name}" >> Summarise())
        if match:
            results.append(tuple(scanned) | MatchKeys(match))
        return tuple(results) | Gather(len(inputs))

    farthest = max(inputs, key=lambda each: type(each.source.storage) is not Storage).source
    everything = replace(farthest, dataset=Dataset([file for each in inputs for file in each.source.dataset.files]))
    gathered = execute(Job(graph, everything, inputs[0].scan, units[0]), runtime)
    if gathered is None:
        raise RebuildError("the job gave no result.")
    return [gathered.scan_stats.get(number, ScanStats()) for number in range(len(inputs))], gathered.matches


def described_cases(inputs: Sequence[Checked], matches: Matches) -> dict[str, list[dict[str, Any]]]:
    """The first cases of each kind, with their keys and where their records are."""
    places = [where for cases in matches.first.values() for case in cases for where in case]
    items: dict[Where, list[bytes]] = {}
    for number, each in enumerate(inputs):
        assert each.scan.steps is not None
        found = keys_at(each.source, each.scan.steps, (where[1:] for where in places if where[0] == number))
        items |= {(number, *place): key for place, key in found.items()}

    def key(case: Case) -> object:
        """What its records have in common. In two lists that is an item."""
        first = items.get(case[0], [])
        last = items.get(case[-1], [])
        return keys.plain(b"".join(first if len(inputs) > 1 else [item for item in first if item in last][:1]))

    def place(where: Where) -> dict[str, Any]:
        file = inputs[where[0]].source.dataset.files[where[1]]
        return {"path": file.path, "record": where[2], "split": file.split}

    return {
        name: [{"key": key(case), "places": list(map(place, case))} for case in cases]
        for name, cases in matches.first.items()
    }
