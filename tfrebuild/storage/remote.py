"""gs:// and s3://, with one rule for what is retried and for how long."""

import errno
import importlib
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from itertools import count
from typing import IO, Any, TypeVar, cast

from apache_beam.io.filesystems import FileSystems

from tfrebuild.exceptions import ConfigError
from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo, Storage, is_url
from tfrebuild.storage.objects import ObjectReader, ObjectWriter
from tfrebuild.storage.options import for_workers, of_storage, secrets_in
from tfrebuild.storage.store import Store, bucket_and_key

_T = TypeVar("_T")
_SCHEMES = {"gs": ("gcs", "gcp"), "s3": ("s3", "aws")}  # the module, and the extra that it needs
# Until a store has answered once, a failure is more likely a mistake than an outage.
_PATIENCE_AT_FIRST = 5
_PATIENCE = 120
_PAGE = 1000
_MOST_FOLDERS_APART = 512
_WITH_OWN_WORKERS = ("direct", "fnapi", "dask")  # whose tasks are neither staged nor shown
_connecting = threading.Lock()


@lru_cache(maxsize=8)
def _connections(storage: str, process: int) -> dict[str, Store]:
    """A storage is unpickled with every element, and a client is slow to make. A forked process needs its own."""
    return {}


class BeamStorage(Storage):
    """Unless `runner` is a local one or Dask, a pickled copy holds neither keys nor the launcher's identity."""

    def __init__(self, options: Any = None, runner: str = "direct") -> None:
        self._given = of_storage(options.get_all_options(drop_default=True) if options else {})
        self._submitted = not any(name in runner.lower() for name in _WITH_OWN_WORKERS)
        self._id = uuid.uuid4().hex
        self._answered = set[str]()
        self._on_worker = False

    @classmethod
    def of(cls, pipeline: Any) -> "BeamStorage":
        return cls(pipeline.options, type(pipeline.runner).__name__)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"on_workers": None}
        if not self._submitted:
            return state
        return state | {"_given": for_workers(self._given), "_on_worker": True}

    def _connect(self, path: str) -> Store:
        scheme = path.partition("://")[0]
        if scheme not in _SCHEMES:
            known = " or ".join(f"{name}://" for name in _SCHEMES)
            raise ConfigError(f"{path}: {scheme}:// is not supported.\nUse a local path, {known}.")
        (module, extra) = _SCHEMES[scheme]
        given = self._given
        if self._on_worker and (options := FileSystems._pipeline_options):
            # Keys that a user gave to their own pipeline reach its workers through Beam.
            given = given | secrets_in(options if isinstance(options, dict) else options.get_all_options())
        try:
            store: Store = importlib.import_module(f"tfrebuild.storage.{module}").Connection(given)
        except ImportError as error:
            raise ConfigError(
                f"{path} cannot be reached: {error}.\nInstall tfrebuild with its `{extra}` extra."
            ) from None
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{path} cannot be reached: {error}.\nCheck the options and credentials for {scheme}://."
            ) from None
        return store

    def _store(self, path: str) -> Store:
        scheme = path.partition("://")[0]
        known = _connections(self._id, os.getpid())
        if scheme not in known:
            with _connecting:
                known[scheme] = known.get(scheme) or self._connect(path)
        return known[scheme]

    def _retried(self, path: str, action: Callable[[], _T]) -> _T:
        """Only for actions that may safely happen twice."""
        store = self._store(path)
        scheme = path.partition("://")[0]
        began = time.monotonic()
        for attempt in count():
            try:
                result = action()
            except Exception as error:
                status = store.status_of(error)
                pause = min(10, 0.2 * 2**attempt) * random.uniform(0.5, 1)
                patience = _PATIENCE if scheme in self._answered else _PATIENCE_AT_FIRST
                if not _may_pass(status) or time.monotonic() + pause - began > patience:
                    raise _explained(store, path, error) from None
                time.sleep(pause)
            else:
                self._answered.add(scheme)
                return result
        raise AssertionError

    @contextmanager
    def _needing_bucket(self, path: str) -> Iterator[None]:
        """Around requests for which nothing but the bucket can be missing."""
        try:
            yield
        except FileNotFoundError:
            advice = "Check its name" + (", and --s3_endpoint_url" if path.startswith("s3:") else "")
            raise ConfigError(f"{path}: there is no bucket {bucket_and_key(path)[0]!r}.\n{advice}.") from None

    def _listing(self, prefix: str, most: int | None = None, by_folder: bool = False) -> list[FileInfo | str]:
        """Each page is retried by itself, so that a long listing gets through a store that refuses now and then."""
        found: list[FileInfo | str] = []
        token = None
        with self._needing_bucket(prefix):
            while True:
                page, token = self._retried(prefix, partial(self._store(prefix).page, prefix, by_folder, token))
                found += page
                if not token or (most and len(found) >= most):
                    return found[:most]

    def _uploads(self, folder: str) -> list[tuple[str, Callable[[], object]]]:
        with suppress(OSError):  # Tidying needs a right that a run does not.
            return self._retried(folder, partial(self._store(folder).uploads, f"{folder}/"))
        return []

    def _is_object(self, path: str) -> bool:
        return is_url(path) and not self.archive(path)

    def unfinished(self, folder: str) -> list[str]:
        return [path for path, _ in self._uploads(folder)] if is_url(folder) else []

    def stat(self, path: str) -> FileInfo | None:
        if not self._is_object(path):
            return super().stat(path)
        if not bucket_and_key(path)[1] or path.endswith("/"):
            return None
        with self._needing_bucket(path):
            return self._retried(path, lambda: self._store(path).stat(path))

    def is_folder(self, path: str) -> bool:
        return (
            bool(_files_in(self._listing(f"{path}/", _PAGE)))
            if self._is_object(f"{path}/")
            else super().is_folder(path)
        )

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[FileInfo]:
        if not self._is_object(f"{folder}/"):
            yield from super().walk(folder, enter)
            return
        found = self._listing(f"{folder}/", _PAGE)
        for file in _files_in(found if len(found) < _PAGE else self._long_listing(folder, enter)):
            if all(enter(file.path[:at]) for at in range(len(folder) + 1, len(file.path)) if file.path[at] == "/"):
                yield file

    def _long_listing(self, folder: str, enter: Callable[[str], bool]) -> list[FileInfo | str]:
        """The pages of one listing follow each other, so each folder gets its own. Unwanted ones are not listed."""
        found = self._listing(f"{folder}/", by_folder=True)
        folders = [each for each in found if isinstance(each, str)]
        wanted = [each for each in folders if enter(each[:-1])]
        if len(folders) == len(wanted) > _MOST_FOLDERS_APART:
            return self._listing(f"{folder}/")
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return found + [file for files in pool.map(self._listing, wanted) for file in files]

    def _fetch(self, path: str, start: int, stop: int) -> bytes:
        store = self._store(path)

        def fetch() -> bytes:
            try:
                return store.read(path, start, stop)
            except Exception as error:
                if store.status_of(error) == 416:  # the object ends before `start`
                    return b""
                raise

        return self._retried(path, fetch)

    def _size(self, path: str) -> int:
        if (found := self.stat(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return found.size

    def open(self, path: str) -> Any:
        return (
            ObjectReader(partial(self._fetch, path), partial(self._size, path))
            if self._is_object(path)
            else super().open(path)
        )

    def read(self, path: str, most: int = -1) -> bytes:
        if not self._is_object(path):
            return super().read(path, most)
        return self._fetch(path, 0, most if most > 0 else 1 << 40) if most else b""

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """An object is sent as it is written, and appears only once it is whole."""
        if not is_url(path):
            with super().create(path) as file:
                yield file
            return
        store = self._store(path)
        sending = list[Callable[[bytes], object]]()
        try:
            with ExitStack() as stack:

                def send(part: bytes) -> None:
                    if not sending:
                        sending.append(stack.enter_context(store.upload(path, partial(self._retried, path))))
                    sending[0](part)

                writer = ObjectWriter(send)
                yield cast(IO[bytes], writer)
                if not writer.parts:
                    self.write(path, bytes(writer.unsent))
                elif writer.unsent:
                    send(bytes(writer.unsent))
        except Exception as error:
            if store.status_of(error) is None:
                raise
            raise _explained(store, path, error) from None

    def write(self, path: str, data: bytes) -> None:
        if not is_url(path):
            super().write(path, data)
            return
        with self._needing_bucket(path):
            self._retried(path, lambda: self._store(path).put(path, data))

    def rename(self, source: str, target: str) -> None:
        if not is_url(source):
            super().rename(source, target)
            return
        self._retried(source, lambda: self._store(source).copy(source, target))
        self._delete(source)

    def remove(self, path: str) -> None:
        if not is_url(path):
            super().remove(path)
        elif self.stat(path):
            self._delete(path)
        else:
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(self._delete, [file.path for file in self.walk(path)]))
            for _, drop in self._uploads(path):
                with suppress(OSError):
                    self._retried(path, drop)

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._retried(path, lambda: self._store(path).delete(path))


def _files_in(listing: list[FileInfo | str]) -> list[FileInfo]:
    """Consoles and mounted buckets mark a folder with an empty object."""
    return [each for each in listing if isinstance(each, FileInfo) and not each.path.endswith("/")]


def _may_pass(status: int | None) -> bool:
    return status is not None and (status in (0, 408, 429) or status >= 500)


def _explained(store: Store, path: str, error: Exception) -> OSError:
    status = store.status_of(error)
    said = " ".join(str(error).split())[:400].rstrip(".")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", path)
    if status in (400, 401, 403):
        return PermissionError(errno.EACCES, f"the store refuses: {said}.\n{store.advice_if_refused}", path)
    if _may_pass(status):
        return OSError(
            errno.EIO, f"the store does not answer as it should: {said}.\n{store.advice_if_unreachable}", path
        )
    return OSError(errno.EIO, f"{type(error).__name__}: {said}", path)
