"""gs:// and s3://, with large reads and a retry around everything.

This uses GcsIO and S3IO, the layer under Beam's FileSystems. FileSystems itself builds a new client for
every call, a tenth of a second on S3, and reads brackets in a name as a glob.
"""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, Any, TypeVar

from apache_beam.options.pipeline_options import PipelineOptions

from tfrebuild.exceptions import ConfigError
from tfrebuild.storage import gcs, s3
from tfrebuild.storage.local import FileInfo, Storage, is_url

_T = TypeVar("_T")
_READ_BYTES = 16 << 20
_PAUSES = (0.2, 0.5, 1, 2, 4, 8)
_SMALL_READ_BYTES = 256 << 10
_SCHEMES = {"gs": gcs, "s3": s3}
_OPTION_PREFIXES = ("s3_", "aws_", "gcs_", "project", "no_auth", "impersonate_service_account")


def _retried(path: str, action: Callable[[], _T]) -> _T:
    """Only for actions that may safely happen twice."""
    for pause in (*_PAUSES, None):
        try:
            return action()
        except ConfigError:
            raise
        except Exception as error:
            status = 404 if isinstance(error, FileNotFoundError) else getattr(error, "code", None)
            if status == 404:
                raise FileNotFoundError(2, "No such object", path) from None
            refused = status in (400, 401, 403) or "credentials" in str(error).lower()
            if pause is None or refused:
                raise OSError(5, f"{type(error).__name__}: {str(error)[:300]}", path) from None
            time.sleep(pause)
    raise AssertionError


class _RemoteFile(io.RawIOBase):
    """Reopens where it was if a read fails."""

    def __init__(self, path: str, opener: Callable[[], Any]) -> None:
        self._path, self._opener = path, opener
        self._file: Any = None
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._position = self._attempt(lambda file: (file.seek(0, os.SEEK_END), file.tell())[1])
        self._position = offset if whence == os.SEEK_SET else self._position + offset
        return self._position

    def readinto(self, target: Any) -> int:
        def read(file: Any) -> Any:
            if file.tell() != self._position:
                file.seek(self._position)
            return file.read(len(target))

        data = self._attempt(read)
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _attempt(self, action: Callable[[Any], Any]) -> Any:
        def once() -> Any:
            file, self._file = self._file or self._opener(), None
            result = action(file)
            self._file = file
            return result

        return _retried(self._path, once)


class BeamStorage(Storage):
    def __init__(self, options: Any = None) -> None:
        given = options.get_all_options(drop_default=True) if options else {}
        self._given = {name: value for name, value in given.items() if name.startswith(_OPTION_PREFIXES)}
        self._stores: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stores": {}}

    def _store(self, path: str) -> Any:
        scheme = path.partition("://")[0]
        if scheme not in _SCHEMES:
            known = " or ".join(f"{name}://" for name in _SCHEMES)
            raise ConfigError(f"{path}: {scheme}:// is not supported.\nUse a local path, {known}.")
        if scheme not in self._stores:
            try:
                self._stores[scheme] = _SCHEMES[scheme].connect(PipelineOptions([], **self._given))
            except ImportError:
                raise ConfigError(
                    f"{path} cannot be reached.\nInstall tfrebuild with its `{_SCHEMES[scheme].EXTRA}` extra."
                ) from None
        return self._stores[scheme]()

    def _listing(self, prefix: str, most: int | None = None) -> list[FileInfo]:
        try:
            found = _retried(
                prefix, lambda: list(islice(self._store(prefix).list_files(prefix, with_metadata=True), most))
            )
        except FileNotFoundError:
            return []
        return [FileInfo(path, size, int(seconds) * 10**9) for path, (size, seconds) in found if not path.endswith("/")]

    def stat(self, path: str) -> FileInfo | None:
        if not is_url(path):
            return super().stat(path)
        if path.count("/") < 3:
            return None  # a bucket
        # By a listing, as in `walk`, so that both give the same time. A name sorts before all that it begins.
        return next((file for file in self._listing(path, 1000) if file.path == path), None)

    def is_folder(self, path: str) -> bool:
        return bool(self._listing(f"{path}/", 1000)) if is_url(path) else super().is_folder(path)

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[FileInfo]:
        if not is_url(folder):
            yield from super().walk(folder, enter)
            return
        for file in self._listing(f"{folder}/"):
            if all(enter(file.path[:at]) for at in range(len(folder) + 1, len(file.path)) if file.path[at] == "/"):
                yield file

    def _raw(self, path: str) -> _RemoteFile:
        # A longer read is still one request, so this only spares whoever wants a file's first bytes.
        return _RemoteFile(path, lambda: self._store(path).open(path, "rb", read_buffer_size=_SMALL_READ_BYTES))

    def open(self, path: str) -> Any:
        return io.BufferedReader(self._raw(path), _READ_BYTES) if is_url(path) else super().open(path)

    def read(self, path: str, most: int = -1) -> bytes:
        if not is_url(path):
            return super().read(path, most)
        if most >= 0:
            return self._raw(path).read(most) or b""
        file = self.open(path)
        return b"".join(iter(lambda: file.read(_READ_BYTES), b""))

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        if not is_url(path):
            with super().create(path) as file:
                yield file
            return
        # Spooled to the local disk, so that an upload can start again, and a failure publishes nothing.
        with tempfile.TemporaryFile() as spool:
            yield spool
            size = spool.tell()

            def upload() -> None:
                spool.seek(0)
                with self._store(path).open(path, "wb") as target:
                    shutil.copyfileobj(spool, target, _READ_BYTES)
                if (found := self.stat(path)) is None or found.size != size:
                    raise OSError("the upload is incomplete")

            _retried(path, upload)

    def rename(self, source: str, target: str) -> None:
        if not is_url(source):
            super().rename(source, target)
            return
        _retried(source, lambda: self._store(source).copy(source, target))
        self._delete(source)

    def remove(self, path: str) -> None:
        if not is_url(path):
            super().remove(path)
            return
        for file in [found] if (found := self.stat(path)) else list(self.walk(path)):
            self._delete(file.path)

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            _retried(path, lambda: self._store(path).delete(path))
