"""Claims the output for one run, and checks that writing there destroys nothing."""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.inputs.manifest import COMMITTING, REMOTE_WORK, is_ours
from tfrebuild.core.inputs.patterns import would_read
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.outputs.replacing import require_nothing_lost
from tfrebuild.core.plan.sharding import shard_name
from tfrebuild.storage.local import FileInfo, Storage, is_url, is_within, real, real_paths
from tfrebuild.storage.mounts import is_mounted_bucket

_PARTS = "parts"


def _beside(output: str) -> str:
    """Hidden, so that nothing half written passes for data; and on the output's disk, so that a rename commits."""
    parent, name = os.path.split(real(output))
    return os.path.join(parent, f".{name}.tfrebuild")


@dataclass(frozen=True)
class Destination:
    """One run's way to one output."""

    storage: Storage
    path: str
    overwrite: bool
    cleans_cache: bool = False  # of the parts that this run does not use
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    in_bucket: bool = field(init=False)  # by its URL or mounted: there are no locks, and files move one by one

    def __post_init__(self) -> None:
        object.__setattr__(self, "in_bucket", is_url(self.path) or is_mounted_bucket(self.path))

    @property
    def work_folder(self) -> str:
        return f"{self.path}/{REMOTE_WORK}" if self.in_bucket else _beside(self.path)

    @property
    def staging(self) -> str:
        return f"{self.work_folder}/{self.run_id}"

    @property
    def parts_folder(self) -> str:
        """Without `cache`. It outlasts a run that fails, for the next to go on from."""
        return f"{self.work_folder}/{_PARTS}"

    def files_in(self, folder: str) -> Iterator[FileInfo]:
        return self.storage.walk(folder) if is_url(folder) or os.path.isdir(folder) else iter(())

    def require_replaceable(self) -> None:
        storage = self.storage
        output = self.path
        if not self.in_bucket and os.path.ismount(real(output)):
            raise ConfigError(
                f"{output} is a mount point, which cannot be replaced in one step.\nWrite to a folder inside it."
            )
        if is_ours(storage, output):
            if not self.overwrite:
                raise ConfigError(
                    f"{output} already exists, and holds a rebuilt dataset.\nPass --overwrite to replace it."
                )
            require_nothing_lost(storage, output)
            return
        if self.in_bucket:
            strangers = (file for file in self.files_in(output) if not is_within(file.path, self.work_folder))
            taken = bool(storage.stat(output)) or (not storage.stat(f"{output}/{COMMITTING}") and any(strangers))
        else:
            taken = os.path.lexists(real(output)) and (not os.path.isdir(output) or bool(os.listdir(output)))
            taken = taken and not storage.stat(f"{output}/{COMMITTING}")
        if taken:
            raise ConfigError(
                f"{output} already exists, and has no manifest of tfrebuild's, so not even --overwrite replaces it.\n"
                "Choose another path, or remove it yourself."
            )

    def require_writable(self) -> None:
        """Locally, taking the lock shows this."""
        self.storage.write(f"{self.staging}/trial", b"trial")
        self.storage.remove(f"{self.staging}/trial")

    def claim(self) -> None:
        """Buckets have no locks. The run that starts last owns the output, and any other stops at its commit."""
        folder = self.work_folder
        self.storage.write(f"{folder}/owner", self.run_id.encode())
        paths = [*(file.path for file in self.storage.walk(folder)), *self.storage.unfinished(folder)]
        for stale in {path[len(folder) + 1 :].split("/")[0] for path in paths}:
            if stale not in ("owner", "committing", _PARTS, self.run_id, f"{self.run_id}.job"):
                self.storage.remove(f"{folder}/{stale}")

    def read_if_there(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError):  # another attempt may remove it at any time
            return self.storage.read(path) if self.storage.stat(path) else None
        return None

    def owner(self) -> str:
        return (self.read_if_there(f"{self.work_folder}/owner") or b"").decode()

    def discard(self) -> None:
        """Removes what this run staged."""
        if not self.in_bucket:
            self.storage.remove(f"{self.staging}/attempts")
            return
        if self.owner() == self.run_id:  # first, so that a commit that is still running stops short of its manifest
            self.storage.remove(f"{self.work_folder}/owner")
        self.storage.remove(self.staging)
        self.tidy()

    def tidy(self) -> None:
        """For a run that holds no lock, whose release would do this."""
        if not is_url(self.path):
            with suppress(OSError):
                self.storage.remove(self.staging)
                os.rmdir(self.work_folder)


def require_apart(config: Config, source: Source, paths: list[str], splits: Iterable[str]) -> None:
    """The output may hold none of the `paths` that are read, and nothing that the input's patterns would find."""
    assert config.input is not None and config.output is not None
    folder = config.output.path
    output = real(folder)
    # A file may lie in the output, or be a link to or from there.
    for path, places in zip(paths, real_paths(paths), strict=True):
        if (is_url(path) or os.path.isabs(path)) and any(is_within(place, output) for place in places):
            raise ConfigError(f"the output {folder} overlaps the input {path}.\nWrite to another folder.")
    if config.cache and (is_within(real(config.cache), output) or is_within(output, real(config.cache))):
        raise ConfigError(
            f"the cache {config.cache} and the output {folder} overlap.\nKeep the cache in another folder."
        )
    shards = [
        f"data/{shard_name(config.output, split, 0, config.output.shards or 1, 1)}"
        for split in (*source.dataset.splits, *splits)
    ]
    for pattern in config.input.patterns:
        if would_read(pattern.partition("/**")[0], folder, shards, source.storage):
            raise ConfigError(
                f"the output {folder} is inside the input {pattern}, so a later run would read it.\n"
                "Write to a folder outside it."
            )
        if config.cache and would_read(pattern.partition("/**")[0], config.cache, [f"{'0' * 32}.part"], source.storage):
            raise ConfigError(
                f"the cache {config.cache} is inside the input {pattern}, so a later run would read it.\n"
                "Keep the cache in a folder outside it."
            )


def set_aside_path(output: str) -> str:
    return f"{_beside(output)}/replaced"


@contextmanager
def locked(output: str) -> Iterator[None]:
    """Holds a local output for this run. The kernel frees the lock however the process ends."""
    folder = _beside(output)
    storage = Storage()
    created = []
    parent = os.path.dirname(folder)
    while not os.path.exists(parent):
        created.append(parent)
        parent = os.path.dirname(parent)
    descriptor = _lock(folder, output)

    def clear() -> None:
        aside = set_aside_path(output)
        for path in {f"{folder}/{name}" for name in os.listdir(folder)} - {
            f"{folder}/lock",
            f"{folder}/{_PARTS}",
            aside,
        }:
            # An interrupted commit may still be running, and must never find its folder half emptied.
            doomed = f"{folder}/{uuid.uuid4().hex}"
            os.rename(path, doomed)
            storage.remove(doomed)
        if os.path.exists(aside):
            if os.path.exists(output):
                storage.remove(aside)
            else:  # where directories cannot be exchanged, a run may have died between its two renames
                os.rename(aside, real(output))

    try:
        clear()
        yield
    finally:
        with suppress(OSError):  # what cannot be removed now, the next run removes
            clear()
            os.unlink(f"{folder}/lock")
            with suppress(OSError):
                os.rmdir(f"{folder}/{_PARTS}")
            for empty in (folder, *created):
                os.rmdir(empty)
        os.close(descriptor)


def _lock(folder: str, output: str) -> int:
    while True:
        os.makedirs(folder, exist_ok=True)
        with suppress(FileNotFoundError):  # another run has just removed the folder or the file
            descriptor = os.open(f"{folder}/lock", os.O_RDWR | os.O_CREAT)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), os.stat(f"{folder}/lock")):
                    return os.dup(descriptor)
            except BlockingIOError:
                raise RebuildError(
                    f"another run is writing {output}.\nWait for it, or choose another output."
                ) from None
            finally:
                os.close(descriptor)
