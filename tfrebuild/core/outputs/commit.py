"""Turns staged shards into the dataset. The manifest comes last, and doing it all twice changes nothing."""

import json
import os
import posixpath
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.inputs.manifest import COMMITTING, MANIFEST, Manifest
from tfrebuild.core.job import Job
from tfrebuild.core.outputs.destination import owns_remote, require_replaceable, set_aside_path, work_folder
from tfrebuild.core.outputs.hugging_face import dataset_card
from tfrebuild.core.plan.plan import Plan
from tfrebuild.native import _native
from tfrebuild.storage.local import Storage, flush, is_url, real


@dataclass(frozen=True)
class WrittenShard:
    number: int
    path: str  # where it is staged
    records: int
    size: int
    crc32c: str


def staging_folder(job: Job) -> str:
    return f"{work_folder(job.output.path)}/{job.run_id}"


def discard(job: Job) -> None:
    """Removes what this run staged."""
    storage, folder = job.source.storage, work_folder(job.output.path)
    if not is_url(folder):
        storage.remove(f"{staging_folder(job)}/attempts")
        return
    if owns_remote(job):  # first, so that a commit that is still running stops short of its manifest
        storage.remove(f"{folder}/owner")
    storage.remove(staging_folder(job))


def commit(job: Job, plan: Plan, shards: list[WrittenShard]) -> Manifest:
    shards = sorted(shards, key=lambda shard: shard.number)
    if [shard.number for shard in shards] != list(range(len(plan.shard_names))):
        raise RebuildError("not every shard was written.\nRun again.")
    storage, output = job.source.storage, job.output.path
    manifest = _with_shards(plan, shards)
    text = json.dumps(manifest, indent=1).encode() + b"\n"
    new = f"{staging_folder(job)}/new"
    moves = [(shard.path, name) for shard, name in zip(shards, plan.shard_names, strict=True)]
    begun = storage.stat(f"{new}/{MANIFEST}") is not None
    if not begun and storage.stat(shards[0].path) is None:
        if storage.stat(f"{output}/{MANIFEST}") and storage.read(f"{output}/{MANIFEST}") == text:
            return manifest  # an earlier attempt got all the way
        raise _taken_over(output)
    try:
        if not begun:
            _require_inputs_unchanged(job)
            require_replaceable(storage, output, job.overwrite)
            for name, content in _documents(job, plan, manifest, shards[0]).items():
                storage.write(f"{new}/{name}", content.encode(errors="backslashreplace"))
            storage.write(f"{new}/{MANIFEST}", text)
        if is_url(output):
            _publish_remote(job, new, moves, text)
        else:
            _publish_local(job, new, moves)
    except RebuildError:
        discard(job)
        raise
    return manifest


_DOCUMENTS = ("schema.pbtxt", "README.md", "report.html")


def _documents(job: Job, plan: Plan, manifest: Manifest, first: WrittenShard) -> dict[str, str]:
    # Slow to import, and by now the run is waiting for the disk anyway.
    from tfrebuild.core.outputs.tfmd import schema_text
    from tfrebuild.core.report.page import rebuild_page
    from tfrebuild.core.report.samples import samples_of_shard

    fields, name = plan.resolved.fields, posixpath.basename(job.output.path)
    samples = samples_of_shard(job.source.storage, first.path, job.output) if job.output.samples else []
    card = dataset_card(manifest, fields, name, job.output.format == "parquet")
    page = rebuild_page(name, manifest, plan.keys, plan.schema, job.source.paths, samples)
    return dict(zip(_DOCUMENTS, (schema_text(fields), card, page), strict=True))


def _with_shards(plan: Plan, shards: list[WrittenShard]) -> Manifest:
    entries = [
        {"path": name, "records": shard.records, "bytes": shard.size, "crc32c": shard.crc32c}
        for shard, name in zip(shards, plan.shard_names, strict=True)
    ]
    splits, first = {}, 0
    for name, split in plan.manifest["splits"].items():
        splits[name] = split | {"shards": entries[first : (first := first + split["shard_count"])]}
    return plan.manifest | {"splits": splits}


def _require_inputs_unchanged(job: Job) -> None:
    with ThreadPoolExecutor(16 if any(map(is_url, job.source.paths)) else 1) as pool:
        list(pool.map(lambda file: file.require_unchanged(job.source.storage), job.source.dataset.files))


def _taken_over(output: str) -> RebuildError:
    return RebuildError(f"another run has taken over {output}, so this one wrote nothing.\nLet that one finish.")


def _publish_local(job: Job, new: str, moves: list[tuple[str, str]]) -> None:
    storage, output = Storage(), real(job.output.path)
    # After an exchange `new` is the old dataset, which must not be exchanged back.
    marker = f"{staging_folder(job)}/inode"
    if not storage.stat(marker):
        storage.write(marker, str(os.stat(new).st_ino).encode())
    if int(storage.read(marker)) == os.stat(new).st_ino:
        for staged, name in moves:
            if not os.path.exists(f"{new}/{name}"):
                storage.rename(staged, f"{new}/{name}")
        for name in (*(name for _, name in moves), *_DOCUMENTS, MANIFEST, "data", ""):
            flush(f"{new}/{name}")
        require_replaceable(storage, output, job.overwrite)
        if not os.path.exists(output):
            os.rename(new, output)
        else:
            _carry_over(output, new)
            if not _native.exchange_paths(os.fsencode(new), os.fsencode(output)):
                os.stat(new)  # raises if the run was interrupted, before the old dataset is touched
                os.rename(output, set_aside_path(output))
                os.rename(new, output)
    flush(os.path.dirname(output))


def _carry_over(old: str, new: str) -> None:
    """Keeps what the user put beside the dataset, such as `.git`. It is linked, so that the old folder stays whole."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, target, follow_symlinks=False)

    for name in set(os.listdir(old)) - {"data", MANIFEST, *_DOCUMENTS}:
        source, target = f"{old}/{name}", f"{new}/{name}"
        Storage().remove(target)  # from an earlier attempt
        if os.path.isdir(source) and not os.path.islink(source):
            os.mkdir(target)  # unlike copytree, this cannot bring back a `new` that was cleared away
            shutil.copytree(source, target, symlinks=True, copy_function=link, dirs_exist_ok=True)
        else:
            link(source, target)
    shutil.copymode(old, new)


def _publish_remote(job: Job, new: str, moves: list[tuple[str, str]], text: bytes) -> None:
    storage, output = job.source.storage, job.output.path
    if not owns_remote(job):
        raise _taken_over(output)
    storage.write(f"{output}/{COMMITTING}", job.run_id.encode())
    storage.remove(f"{output}/{MANIFEST}")
    moves = [*moves, *((f"{new}/{name}", name) for name in _DOCUMENTS)]

    def move(staged: str, name: str) -> None:
        if storage.stat(staged):  # otherwise an earlier attempt moved it
            storage.rename(staged, f"{output}/{name}")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(move, *zip(*moves, strict=True)))
        if not owns_remote(job):
            raise _taken_over(output)
        wanted = {f"{output}/{name}" for _, name in moves}
        list(
            pool.map(storage.remove, [file.path for file in storage.walk(f"{output}/data") if file.path not in wanted])
        )
    storage.write(f"{output}/{MANIFEST}", text)
    storage.remove(f"{output}/{COMMITTING}")
    discard(job)
