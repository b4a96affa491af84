"""`format_1/` was written by the first release, from generated records. Nothing in it may ever be changed."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from judges import column, manifest_of, read, read_split

import tfrebuild

PINNED = Path(__file__).parent.parent / "format_1"
pytestmark = pytest.mark.parametrize("name", ["balanced", "weighted", "labels"])


def shards(folder):
    paths = sorted(Path(folder, "data").iterdir())
    return {path.name: pq.read_table(path).to_pylist() if path.suffix == ".parquet" else read(path) for path in paths}


def fields_of(value, prefix=""):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {field for key, item in items for field in (f"{prefix}{key}", *fields_of(item, f"{prefix}{key}."))}


def test_a_stored_dataset_opens_whole(cli, name):
    stored = PINNED / "stored" / name
    assert cli("verify", stored, "--json").json["ok"]
    cli("convert", stored, "--to", "again")
    for split in manifest_of(stored)["splits"]:
        rows = [row for path, rows in shards(stored).items() if path.startswith(split) for row in rows]
        if name == "labels":
            assert tfrebuild.read_arrow(stored, split=split).read_all().to_pylist() == rows
            assert column("again", "id", split) == [row["id"] for row in rows]
        else:
            assert read_split("again", split) == rows
            assert [int(row["id"]) for row in tfrebuild.load(stored, split=split)] == column(stored, "id", split)


@pytest.mark.parametrize("config", ["file", "manifest"])
def test_a_seed_gives_the_same_records_in_the_same_order_and_shards(name, config):
    shutil.copytree(PINNED, "copy", ignore=shutil.ignore_patterns("stored"))
    stored = manifest_of(PINNED / "stored" / name)
    resolved = json.loads(json.dumps(stored["config"]).replace("/example/", "copy/"))
    manifest = tfrebuild.rebuild(f"copy/{name}.yaml" if config == "file" else resolved)
    assert shards(f"copy/stored/{name}") == shards(PINNED / "stored" / name)
    assert (manifest["copies"], manifest["dropped"]) == (stored["copies"], stored["dropped"])
    assert fields_of(manifest) >= fields_of(stored | {"sources": {}}) - {"config.dedupe"}
