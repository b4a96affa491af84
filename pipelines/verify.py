"""Lists every damaged place, every difference from a manifest, and what else makes a dataset unfit to train on."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import ConfigError, DamageError, Place
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.batch import not_an_example
from tfrebuild.core.inputs.manifest import is_tfds_file, shards_of
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.checks.matching import key_passes, shared_between_splits
from tfrebuild.core.inspection.checks.problems import (
    Problem,
    conflicting,
    leaks,
    missing_shards,
    offender,
    problem,
    without_key,
)
from tfrebuild.core.outputs.record_writer import size_and_checksum
from tfrebuild.core.records.stats import Schema
from tfrebuild.pipelines.checking import Checked, about_features, described_cases, scan_and_match
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset


def verify(
    config: Config,
    runtime: Runtime,
    schema_path: str | None = None,
    environment: str | None = None,
    disjoint: Sequence[str] = (),
) -> dict[str, Any]:
    assert config.input is not None
    expected = None
    unchecked: list[Problem] = []
    notes: list[str] = []
    if schema_path is not None:
        from tfrebuild.core.inspection.checks.expectations import read_expectations  # protobuf is slow to import

        expected, unchecked, notes = read_expectations(runtime.storage([schema_path]), schema_path, environment)
    try:
        source = replace(open_source(config, runtime, strict=False, lossy=True), recover=True)
    except DamageError as error:
        damage = [_of_file(config.input.patterns[0], error.message.splitlines()[0])]
        return {"ok": False, "records": 0, "files": 0, "damage": damage, "problems": [], "warnings": []}
    request = ProfileRequest(expected=expected)
    if expected is not None:
        request = about_features(request, config, Probe(source))
    scan_stats = None
    problems = list[Problem]()
    for key in dict.fromkeys(disjoint):
        found, leaked = _leaks(key, config, source, ProfileRequest() if scan_stats else request, runtime, notes)
        scan_stats = scan_stats or found
        problems = problems + leaked
    scan_stats = scan_stats or scan_dataset(source, Scan(source.read_options, request=request), runtime)
    problems = [*missing_shards(source.dataset), *_of_features(config, source, scan_stats, request), *problems]
    problems += [each for each in unchecked if each["feature"] is None or config.columns.keeps(each["feature"])]
    damage = [span.to_json() for span in scan_stats.damage_in_order()] + _foreign(scan_stats.schema, source)
    damage += _against_manifests(source, scan_stats, config.input.only, runtime.local_workers)
    return {
        "ok": not damage and not problems,
        "records": scan_stats.schema.records,
        "files": len(source.dataset.files),
        "damage": damage,
        "problems": problems,
        "warnings": source.dataset.warnings + notes,
    }


def _foreign(schema: Schema, source: Source) -> list[dict[str, Any]]:
    """Among Examples, a record that is none will stop whoever trains on them."""
    among_examples = schema.features and schema.foreign * 2 < schema.records
    places = (Place(source.paths[file], record, offset) for file, record, offset in schema.first_foreign)
    return [not_an_example(place).to_json() for place in places] if among_examples else []


def _of_features(config: Config, source: Source, scan_stats: ScanStats, request: ProfileRequest) -> Iterator[Problem]:
    yield from (each for each in conflicting(scan_stats.schema, source.paths) if config.columns.keeps(each["feature"]))
    if request.expected is not None:
        from tfrebuild.core.inspection.checks.expectations import breaches

        if foreign := scan_stats.schema.foreign:
            first = [offender(source.paths, (file, record), "") for file, record, _ in scan_stats.schema.first_foreign]
            yield problem("unchecked", None, foreign, "what is no Example cannot be held against a schema", first=first)
        expected = {feature: asked for feature, asked in request.expected.items() if request.asks_about(feature)}
        for label, rule, cause, offenders in breaches(expected, scan_stats):
            first = [offender(source.paths, *each) for each in offenders.first]
            yield problem("schema", label, offenders.records, cause, rule=rule, first=first)


def _leaks(
    key: str, config: Config, source: Source, request: ProfileRequest, runtime: Runtime, notes: list[str]
) -> tuple[ScanStats, list[Problem]]:
    """And what else the scan found."""
    splits = source.dataset.splits
    if len(splits) == 1:
        raise ConfigError(
            f"--disjoint needs two splits, and the input has only {splits[0]!r}.\n"
            "Name the folder that holds them all, or say which files are in which: "
            "--set input='{splits: {train: a*, test: b*}}'"
        )
    probe = Probe(source)
    (rules,) = key_passes(key, "--disjoint", [(config, source, probe)], each_item=True)
    checked = Checked("", source, probe, Scan(source.read_options, rules, request=request))
    (scan_stats,), matches = scan_and_match([checked], shared_between_splits, runtime)
    checked.require_key(scan_stats, "--disjoint")
    unchecked = list(without_key(key, matches, source.dataset, scan_stats.file_records))
    lacking = scan_stats.schema.records - matches.counts["keyed"]
    if lacking and not unchecked:
        notes.append(warnings.keyless_records(lacking, key))
    return scan_stats, [*leaks(key, matches, described_cases([checked], matches).get("values", [])), *unchecked]


def _of_file(path: str, cause: str) -> dict[str, Any]:
    return {"path": path, "record": None, "offset": None, "end": None, "cause": cause, "records_lost": None}


def _against_manifests(
    source: Source, scan_stats: ScanStats, only: list[str] | None, workers: int
) -> Iterator[dict[str, Any]]:
    records = {file.path: scan_stats.file_records[number] for number, file in enumerate(source.dataset.files)}
    for root, manifest in source.dataset.manifests.items():
        listed = {
            f"{root}/{shard['path']}": shard for split, shard in shards_of(manifest) if split in (only or [split])
        }
        present = [path for path in listed if path in records]
        rejects = {} if only else {f"{root}/{shard['path']}": shard for shard in manifest.get("rejects", ())}
        present += filter(source.storage.stat, rejects)  # The scan does not read them, so their checksums must do.
        listed |= rejects
        with ThreadPoolExecutor(workers) as threads:
            sums = dict(
                zip(present, threads.map(lambda path: size_and_checksum(source.storage, path), present), strict=True)
            )
        owners = {(shard["bytes"], shard["crc32c"]): shard["path"] for shard in listed.values()}
        for path, shard in listed.items():
            if path not in sums:
                yield _of_file(path, "the manifest lists this shard, and it is missing")
            elif sums[path] != (shard["bytes"], shard["crc32c"]):
                swapped = owners.get(sums[path])
                cause = (
                    f"swapped: it holds what the manifest lists as {swapped}"
                    if swapped
                    else "altered: its size or checksum is not the manifest's"
                )
                yield _of_file(path, f"this shard was {cause}")
            elif path in records and records[path] != shard["records"]:
                yield _of_file(
                    path, f"this shard has {records[path]:,} records, and the manifest says {shard['records']:,}"
                )
        for path in source.dataset.ignored:
            expected = path.rpartition("/")[2].startswith(".") or is_tfds_file(manifest, root, path)
            if path.startswith(f"{root}/data/") and not expected:
                yield _of_file(path, "this file is extra: the manifest does not list it")
