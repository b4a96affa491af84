"""A folder that tfrebuild wrote. Its manifest lists the shards, in their order and with their splits."""

from tfrebuild.core import warnings
from tfrebuild.core.errors import DamageError, listed
from tfrebuild.core.inputs.file_names import is_harmless
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.left_out import BY_MANIFEST
from tfrebuild.core.inputs.manifest import COMMITTING, Manifest, is_tfds_file, read_manifest, shards_of
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.storage.local import is_within

LAYOUT = "rebuilt"


def recognise(match: Match, search: Search) -> Claim | None:
    if match.form != "folder":
        return None
    manifest = read_manifest(search.storage, match.root)
    if manifest is None:
        if search.storage.stat(f"{match.root}/{COMMITTING}"):
            raise DamageError(f"{match.root} is half written: it has no manifest.\nRun its rebuild again.")
        return None
    search.dataset.manifests[match.root] = manifest
    splits = {f"{match.root}/{shard['path']}": split for split, shard in shards_of(manifest)}
    sizes = {f"{match.root}/{shard['path']}": shard["bytes"] for _, shard in shards_of(manifest)}
    present = {file.path: file for file in match.files if file.size >= 0}
    if gone := [path for path in sizes if path not in present]:
        search.report_loss(f"the manifest lists shards that are gone: {listed(gone, 3)}")
    if resized := [path for path in sizes if path in present and present[path].size != sizes[path]]:
        search.report_loss(f"the manifest lists shards that now have another size: {listed(resized, 3)}")
    _leave_out_others(match, search, manifest, set(splits))
    files = [present[path] for path in splits if path in present]
    search.raw.take_listed(files)
    return Claim(LAYOUT, files, splits=splits)


def _leave_out_others(match: Match, search: Search, manifest: Manifest, shards: set[str]) -> None:
    left_out = search.left_out
    left_out.described_folders.add(match.root)
    ours = shards | {f"{match.root}/{shard['path']}" for shard in manifest.get("rejects", ())}
    ours |= {f"{match.root}/{path}" for path in manifest.get("fitted", ())}
    others = [file for file in match.files if file.path not in ours]
    left_out.add(others, BY_MANIFEST)
    left_out.add_hidden(match.hidden_folders)
    among_shards = (file.path for file in others if file.size >= 0 and is_within(file.path, f"{match.root}/data"))
    if strays := sorted(path for path in among_shards if not is_tfds_file(manifest, match.root, path)):
        search.dataset.warnings.append(warnings.not_in_manifest(strays))
        for path in strays:
            del left_out.files[path]  # one warning is enough
            if not is_harmless(path):
                left_out.add_unaccounted(path, f"in `data/`, but {BY_MANIFEST}")
