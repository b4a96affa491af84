"""Lists every damaged place, and everything in which a rebuilt dataset differs from its manifest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DamageError, Place
from tfrebuild.core.inputs.manifest import is_tfds_file, shards_of
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.outputs.shards import size_and_checksum
from tfrebuild.core.scan.findings import Findings
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.scan.unit_scanner import not_an_example
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset


def verify(config: Config, runtime: Runtime) -> dict[str, Any]:
    assert config.input is not None
    try:
        source = replace(open_source(config, runtime, strict=False, lossy=True), recover=True)
    except DamageError as error:
        damage = [_of_file(config.input.patterns[0], error.message.splitlines()[0])]
        return {"ok": False, "records": 0, "files": 0, "damage": damage, "warnings": []}
    findings = scan_dataset(source, Scan(source.reading), runtime)
    schema = findings.schema
    damage = [span.to_json() for span in findings.damage_in_order()]
    # Among Examples, a record that is none will stop whoever trains on them.
    if schema.features and schema.foreign * 2 < schema.records:
        damage += [
            not_an_example(Place(source.paths[file], record, offset)).to_json()
            for file, record, offset in schema.first_foreign
        ]
    damage += _against_manifests(source, findings, runtime.local_workers)
    files = len(source.dataset.files)
    return {
        "ok": not damage,
        "records": schema.records,
        "files": files,
        "damage": damage,
        "warnings": source.dataset.warnings,
    }


def _of_file(path: str, cause: str) -> dict[str, Any]:
    return {"path": path, "record": None, "offset": None, "end": None, "cause": cause, "records_lost": None}


def _against_manifests(source: Source, findings: Findings, workers: int) -> Iterator[dict[str, Any]]:
    records = {file.path: findings.file_records[number] for number, file in enumerate(source.dataset.files)}
    for root, manifest in source.dataset.manifests.items():
        listed = {f"{root}/{shard['path']}": shard for _, shard in shards_of(manifest)}
        present = [path for path in listed if path in records]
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
            elif records[path] != shard["records"]:
                yield _of_file(
                    path, f"this shard has {records[path]:,} records, and the manifest says {shard['records']:,}"
                )
        for path in source.dataset.ignored:
            expected = path.rpartition("/")[2].startswith(".") or is_tfds_file(manifest, root, path)
            if path.startswith(f"{root}/data/") and not expected:
                yield _of_file(path, "this file is extra: the manifest does not list it")
