"""Turns staged shards into the dataset. The manifest comes last.

A runner may run the commit again, or twice at once. Every attempt ends in the same dataset, or names the same cause.
"""

import errno
import fcntl
import importlib
import json
import os
import posixpath
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from tfrebuild.core.config.model import Output
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.parts.leases import Leases
from tfrebuild.core.engine.parts.store import PartStore
from tfrebuild.core.errors import DamageError, DataError, RebuildError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.card import CARD
from tfrebuild.core.inputs.manifest import (
    COMMITTING,
    MANIFEST,
    REMOTE_WORK,
    SIDE_FOLDERS,
    Manifest,
    ShardEntry,
    SplitEntry,
    read_manifest,
)
from tfrebuild.core.outputs.destination import Destination, set_aside_path
from tfrebuild.core.outputs.edited_card import card_text, updated_card
from tfrebuild.core.outputs.hugging_face import card_blocks, card_front
from tfrebuild.core.outputs.record_writer import size_and_checksum
from tfrebuild.core.outputs.replacing import SCHEMA, card_in, document_digests, earlier_blocks, schema_document
from tfrebuild.core.outputs.writing import Shard
from tfrebuild.core.plan.plan import Plan
from tfrebuild.native import _native
from tfrebuild.storage.local import REQUESTS_AT_ONCE, Storage, flush, is_url, real

_REPORT = "report.html"
_DOCUMENTS = (SCHEMA, CARD, _REPORT)


@dataclass(frozen=True)
class Committed(Element):
    manifest: Manifest
    # How many were `made`, `reused` and `removed`; see `remove_parts`.
    parts: Counter[str] = field(default_factory=Counter)


def commit(
    destination: Destination, output: Output, inputs: list[InputFile], plan: Plan, shards: list[Shard]
) -> Committed:
    """Does whatever `begin_in_bucket` and `move_into_place` have not done already."""
    named, manifest, text = _described(plan, shards)
    with _one_attempt_at_a_time(destination):
        if not _prepare(destination, output, inputs, plan, named, manifest, text):
            destination.discard()
        elif destination.in_bucket:
            _publish_remote(destination, named, [*_DOCUMENTS, *plan.documents], text)
        else:
            _publish_local(destination, named, [*_DOCUMENTS, *plan.documents])
    return Committed(_with_shards(plan, list(named.values())))


def begin_in_bucket(destination: Destination, output: Output, plan: Plan, shards: list[Shard]) -> dict[str, str]:
    """Once the inputs are checked. Returns where the shards are staged by their names, for other workers to move."""
    named, manifest, text = _described(plan, shards)
    if _prepare(destination, output, [], plan, named, manifest, text) and _withdraw_manifest(destination, text):
        return {name: shard.path for name, shard in named.items()}
    return {}


def _described(plan: Plan, shards: list[Shard]) -> tuple[dict[str, Shard], Manifest, bytes]:
    """The shards by their names, and the manifest as it is stored, with its text."""
    shards = sorted(shards, key=lambda shard: shard.number)
    if [shard.number for shard in shards] != list(range(len(plan.shard_names))):
        raise RebuildError("not every shard was written.\nRun again.")
    manifest = plan.discretion.stored(_with_shards(plan, shards))
    return dict(zip(plan.shard_names, shards, strict=True)), manifest, json.dumps(manifest, indent=1).encode() + b"\n"


def require_unchanged(storage: Storage, inputs: list[InputFile]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if any(is_url(file.path) for file in inputs) else 4) as pool:
        list(pool.map(lambda file: file.require_unchanged(storage), inputs))


def _prepare(
    destination: Destination,
    output: Output,
    inputs: list[InputFile],
    plan: Plan,
    named: dict[str, Shard],
    manifest: Manifest,
    text: bytes,
) -> bool:
    """Stages the documents and the manifest. False means that an earlier attempt got all the way."""
    storage = destination.storage
    new = _new(destination)
    shards = list(named.values())
    if storage.stat(f"{new}/{MANIFEST}"):
        return True
    staged = storage.stat(shards[0].path) is not None
    if _published(destination) == text and not (staged and destination.overwrite):
        return False
    with ThreadPoolExecutor(16) as pool:
        # The disk takes the shards while the report is made.
        flushes = [pool.submit(flush, shard.path) for shard in shards if staged and not destination.in_bucket]
        require_unchanged(storage, inputs)
        destination.require_replaceable()
        for folder in SIDE_FOLDERS & manifest.keys() if _published(destination) else ():
            path = f"{destination.path}/{folder}"
            if storage.is_folder(path) and folder not in _own_folders(storage, destination.path):
                raise RebuildError(f"{path} is not tfrebuild's, and is in the way.\nMove it.")
        if not staged:
            raise _taken_over(destination)
        for name, content in _documents(storage, output, plan, manifest, shards).items():
            storage.write(f"{new}/{name}", content)
        for each in flushes:
            each.result()
    storage.write(f"{new}/{MANIFEST}", text)
    return True


def _new(destination: Destination) -> str:
    return f"{destination.staging}/new"


def require_libraries() -> None:
    """Loads what only the end of a run needs, so that a broken installation shows at its start."""
    needs = {"tensorflow-metadata": "tfrebuild.core.outputs.tfmd", "jinja2": "jinja2", "pillow": "PIL.Image"}
    for package, module in needs.items():
        try:
            importlib.import_module(module)
        except Exception as error:  # protobuf has an error of its own for generated code that is too new
            raise RebuildError(
                f"{package} does not load: {type(error).__name__}: {error}\n"
                "Install tfrebuild again, so that pip picks versions that fit together."
            ) from None


@contextmanager
def _one_attempt_at_a_time(destination: Destination) -> Iterator[None]:
    """Only local files have locks."""
    if destination.in_bucket or not os.path.isdir(destination.staging):
        yield
        return
    with open(f"{destination.staging}/commit.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _published(destination: Destination) -> bytes | None:
    return destination.read_if_there(f"{destination.path}/{MANIFEST}")


def _documents(
    storage: Storage, output: Output, plan: Plan, manifest: Manifest, shards: list[Shard]
) -> dict[str, bytes]:
    # Slow to import, so they are kept out of the start-up, during which the disk stands idle.
    from tfrebuild.core.inspection.report.page import rebuild_page
    from tfrebuild.core.inspection.report.sampled import staged_source

    paths = [shard.path for shard in shards]
    page_of = partial(rebuild_page, posixpath.basename(output.path), manifest, plan)
    try:
        page = page_of(staged_source(storage, manifest, output.format, paths) if output.samples else None)
    except DamageError:
        raise
    except DataError:  # rows that were only moved may be none that features can show
        page = page_of(None)
    return {
        SCHEMA: schema_document(plan.fields),
        CARD: _card(storage, output, plan, manifest, shards),
        _REPORT: page.encode(errors="backslashreplace"),
        **plan.documents,
    }


def _card(storage: Storage, output: Output, plan: Plan, manifest: Manifest, shards: list[Shard]) -> bytes:
    noted = {column for shard in shards for column in shard.columns}
    front = card_front(manifest, plan.fields, format_named(output.format), plan.arrow_schema, noted)
    blocks = card_blocks(manifest)
    old = card_in(storage, output.path)
    earlier = earlier_blocks(storage, output.path)
    if old is None:
        return card_text(front, blocks).encode()
    # Without a manifest that reads, only those of our blocks are known that are still the same.
    text = updated_card(f"{output.path}/{CARD}", old, earlier or [blocks], front, blocks)
    return text.encode(errors="surrogateescape")


def _with_shards(plan: Plan, shards: list[Shard]) -> Manifest:
    entries: list[ShardEntry] = [
        {"path": name, "records": shard.records, "bytes": shard.size, "crc32c": shard.crc32c}
        for shard, name in zip(shards, plan.shard_names, strict=True)
    ]
    splits = dict[str, SplitEntry]()
    first = 0
    for name, split in plan.manifest["splits"].items():
        end = first + split["shard_count"]
        splits[name] = {**split, "shards": entries[first:end]}
        first = end
    manifest: Manifest = {**plan.manifest, "splits": splits}
    manifest["documents"] = document_digests({SCHEMA: schema_document(plan.fields), **plan.documents})
    if "rejects" in manifest:
        manifest["rejects"] = entries[first:]
    return manifest


def _taken_over(destination: Destination) -> RebuildError:
    return RebuildError(
        f"another run has taken over {destination.path}, so this one wrote nothing.\nLet that one finish."
    )


def _publish_local(destination: Destination, shards: dict[str, Shard], documents: list[str]) -> None:
    storage = Storage()
    output = real(destination.path)
    new = _new(destination)
    # After an exchange `new` is the old dataset, which must not be exchanged back.
    marker = f"{destination.staging}/inode"
    if not storage.stat(marker):
        storage.write(marker, str(os.stat(new).st_ino).encode())
    if int(storage.read(marker)) == os.stat(new).st_ino:
        for name, shard in shards.items():
            if not os.path.exists(f"{new}/{name}"):
                storage.rename(shard.path, f"{new}/{name}")
        folders = {str(folder) for name in shards for folder in PurePosixPath(name).parents}
        for name in (*documents, MANIFEST, *folders):
            flush(f"{new}/{name}")
        destination.require_replaceable()
        if not os.path.exists(output):
            os.rename(new, output)
        else:
            _carry_over(output, new)
            if not _native.exchange_paths(os.fsencode(new), os.fsencode(output)):
                os.stat(new)  # raises if the run was interrupted, before the old dataset is touched
                try:
                    os.rename(output, set_aside_path(output))
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    _replace_contents(output, new)
                else:
                    os.rename(new, output)
    flush(os.path.dirname(output))


def _replace_contents(output: str, new: str) -> None:
    """overlayfs cannot move a folder of a lower layer. As in a bucket, a mark says that the dataset is half written."""
    storage = Storage()
    _mark_half_written(storage, output, new)
    storage.remove(f"{output}/{MANIFEST}")
    for name in ("data", *_own_folders(storage, output), *_DOCUMENTS, MANIFEST):
        storage.remove(f"{output}/{name}")
        if os.path.lexists(f"{new}/{name}"):
            os.rename(f"{new}/{name}", f"{output}/{name}")
    storage.remove(f"{output}/{REMOTE_WORK}")
    flush(output)


def _own_folders(storage: Storage, output: str) -> set[str]:
    """Those beside `data` that belong to the dataset there, and go with it."""
    names: set[str] = set()
    with suppress(DataError):
        names.update(read_manifest(storage, output) or ())
    with suppress(FileNotFoundError):
        if storage.stat(f"{output}/{COMMITTING}"):
            names.update(storage.read(f"{output}/{COMMITTING}").decode().partition("\n")[0].split())
    return names & SIDE_FOLDERS


def _mark_half_written(storage: Storage, output: str, new: str) -> None:
    """The mark names our folders and our parts of the card, since no manifest will until the commit ends."""
    names = ["data", *sorted(_own_folders(storage, output) | _own_folders(storage, new))]
    blocks = earlier_blocks(storage, output)
    blocks += [each for each in earlier_blocks(storage, new) if each not in blocks]
    storage.write(f"{output}/{COMMITTING}", f"{' '.join(names)}\n{json.dumps(blocks)}".encode())


def _carry_over(old: str, new: str) -> None:
    """Keeps what the user put beside the dataset, such as `.git`. It is linked, so that the old folder stays whole."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, target, follow_symlinks=False)

    for name in set(os.listdir(old)) - {"data", MANIFEST, REMOTE_WORK, *_DOCUMENTS, *_own_folders(Storage(), old)}:
        source = f"{old}/{name}"
        target = f"{new}/{name}"
        Storage().remove(target)  # from an earlier attempt
        if os.path.isdir(source) and not os.path.islink(source):
            os.mkdir(target)  # unlike copytree, this cannot bring back a `new` that was cleared away
            shutil.copytree(source, target, symlinks=True, copy_function=link, dirs_exist_ok=True)
        else:
            link(source, target)
    shutil.copymode(old, new)


def _withdraw_manifest(destination: Destination, text: bytes) -> bool:
    """False if this run does not own the output."""
    if destination.owner() != destination.run_id:
        return False
    storage = destination.storage
    output = destination.path
    _mark_half_written(storage, output, _new(destination))
    if _published(destination) != text:
        storage.remove(f"{output}/{MANIFEST}")
    return True


def move_into_place(destination: Destination, paths: dict[str, str]) -> None:
    """`paths` says where each file is staged, by its name in the output. A run that lost the output moves nothing."""

    def move(name: str) -> None:
        with suppress(FileNotFoundError):  # another attempt moved it
            destination.storage.rename(paths[name], f"{destination.path}/{name}")

    if destination.owner() == destination.run_id:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(move, paths))


def _publish_remote(destination: Destination, shards: dict[str, Shard], documents: list[str], text: bytes) -> None:
    storage = destination.storage
    output = destination.path
    moves = {name: shard.path for name, shard in shards.items()}
    moves |= {name: f"{_new(destination)}/{name}" for name in documents}

    def is_in_place(name: str) -> bool:
        with suppress(FileNotFoundError):
            return size_and_checksum(storage, f"{output}/{name}") == (shards[name].size, shards[name].crc32c)
        return False

    folders = {"data", *(name.partition("/")[0] for name in shards)}
    if _withdraw_manifest(destination, text):
        left = {file.path for file in destination.files_in(destination.staging)}
        folders |= _own_folders(storage, output)
        move_into_place(destination, {name: path for name, path in moves.items() if path in left})
    # With no owner, another attempt has finished, and this one may have just removed its manifest.
    if (owner := destination.owner()) != destination.run_id:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            if owner or not (_published(destination) == text or all(pool.map(is_in_place, shards))):
                raise _taken_over(destination)
    stored = {
        file.path.removeprefix(f"{output}/"): file.size
        for folder in folders
        for file in destination.files_in(f"{output}/{folder}")
    }
    if any(stored.get(name) != shard.size for name, shard in shards.items()):
        raise RebuildError(f"shards went missing below {destination.staging} before the commit.\nRun again.")
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(storage.remove, [f"{output}/{name}" for name in stored.keys() - moves.keys()]))
    storage.write(f"{output}/{MANIFEST}", text)
    storage.remove(f"{output}/{COMMITTING}")
    destination.discard()


def release_cache(destination: Destination, cache: str | None) -> None:
    """Once a run needs its parts no more. The launcher of a submitted job may be gone by then."""
    if cache:
        Leases(destination.storage, cache).release(destination.run_id)


def remove_parts(destination: Destination, cache: str | None, plan: Plan) -> Counter[str]:
    """Once the dataset is published. Counts those `removed` from the cache, unless it is `shared` with another run."""
    destination.storage.remove(destination.parts_folder)
    if destination.in_bucket:
        destination.tidy()
    release_cache(destination, cache)
    if not (cache and destination.cleans_cache):
        return Counter()
    removed = PartStore(destination.storage, cache).remove_all_but(plan.part_names)
    return Counter(shared=1) if removed is None else Counter(removed=removed)
