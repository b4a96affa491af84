"""Whether an output is still what its config would give, judged without reading a record."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from tfrebuild.core import VERSION
from tfrebuild.core.config.hidden import config_digest
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.expressions.python.uses import outdated
from tfrebuild.core.inputs.manifest import Identity, InputEntry, read_manifest, shards_of
from tfrebuild.storage.local import Storage


def what_changed(storage: Storage, output: str, now: Identity, config: Config) -> list[str]:
    """Nothing changed if the list is empty."""
    try:
        then = read_manifest(storage, output)
    except DataError:
        return ["the manifest does not read"]
    if then is None:
        return ["there is no output yet"]
    now = json.loads(json.dumps(now))
    changes = []
    if then["tfrebuild"] != VERSION:
        changes.append(f"the version changed from {then['tfrebuild']} to {VERSION}")
    keys = _differences(then["config"], now["config"])
    # A config that has left something out differs from itself, which only its digest can tell.
    is_same = "config_digest" in then and then["config_digest"] == config_digest(now["config"])
    if keys and not is_same:
        changes.append(f"the config changed: {listed(keys)}")
    changes += _changed_sources(then["sources"], now["sources"])
    if config.calls_functions and "used" not in then:
        changes.append("the manifest does not say what the functions used")
    if used := list(outdated(then.get("used", {}), config.written)):
        changes.append(f"files that a function used changed: {listed(used, 3)}")
    before, after = ({entry["path"]: entry for entry in side["inputs"]} for side in (then, now))
    inputs = {
        "added": [path for path in after if path not in before],
        "removed": [path for path in before if path not in after],
        "changed": [path for path in after if path in before and not _is_same(before[path], after[path])],
    }
    changes += [f"inputs were {verb}: {listed(paths, 3)}" for verb, paths in inputs.items() if paths]
    shards = [*(shard for _, shard in shards_of(then)), *then.get("rejects", ())]
    folders = {posixpath.dirname(f"{output}/{shard['path']}") for shard in shards}
    sizes = {file.path: file.size for folder in folders if storage.is_folder(folder) for file in storage.walk(folder)}
    if lost := [shard["path"] for shard in shards if sizes.get(f"{output}/{shard['path']}") != shard["bytes"]]:
        changes.append(f"shards are missing or changed in size: {listed(lost, 3)}")
    beside = [*then.get("vocabularies", ()), *then.get("fitted", ())]
    changes += [f"{path} is missing" for path in beside if not storage.stat(f"{output}/{path}")]
    return changes


def _changed_sources(then: Mapping[str, str | None], now: Mapping[str, str | None]) -> Iterator[str]:
    """A module's name may lead to another file than it did. That is no change only if the content is the same."""
    gone = {name: digest for name, digest in then.items() if name not in now}
    for name, digest in now.items():
        if digest is None:
            yield f"the code of {name} cannot be compared"
        elif name in then:
            if then[name] != digest:
                yield f"{name} changed"
        elif moved := [old for old in gone if gone[old] == digest]:
            del gone[moved[0]]
        else:
            yield f"{name} is used now, and was not before"
    yield from (f"{name} is no longer used" for name in gone)


def _is_same(then: InputEntry, now: InputEntry) -> bool:
    fields = ("bytes", "split", "status", "version" if "version" in now else "modified")
    return all(then.get(name) == now.get(name) for name in fields)


def _differences(a: Any, b: Any, path: str = "") -> list[str]:
    if not isinstance(a, dict) or not isinstance(b, dict):
        return [] if a == b else [path.lstrip(".")]
    return [
        key for name in sorted(a.keys() | b.keys()) for key in _differences(a.get(name), b.get(name), f"{path}.{name}")
    ]
