"""Object stores, through Beam's file systems, with large reads and a retry around everything."""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.storage import FileInfo, Storage, is_url

_T = TypeVar("_T")
_READ_BYTES = 16 << 20
_PAUSES = (0.2, 0.5, 1, 2, 4, 8)
_EXTRAS = {"gs": ("gcp", "google.cloud.storage"), "s3": ("aws", "boto3")}
_OPTION_PREFIXES = (
    "s3_",
    "aws_",
    "gcs_",
    "hdfs_",
    "azure_",
    "blob_",
    "project",
    "no_auth",
    "impersonate_service_account",
)


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error, however Beam has wrapped it."""
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, BeamIOError):
        return next(
            (_status(inner) for inner in (error.exception_details or {}).values() if isinstance(inner, Exception)), None
        )
    code = getattr(error, "code", None)
    return int(code) if isinstance(code, int) else None


def _retried(path: str, action: Callable[[], _T]) -> _T:
    """Only for actions that may safely happen twice."""
    for pause in (*_PAUSES, None):
        try:
            return action()
        except ConfigError:
            raise
        except Exception as error:
            status = _status(error)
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
        # Reads are buffered here, so the client need not fetch 16 MiB to show a file's first bytes.
        self._given = {"gcs_read_buffer_size_bytes": 256 << 10}
        self._given |= {name: value for name, value in given.items() if name.startswith(_OPTION_PREFIXES)}
        self._systems: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_systems": {}}

    def _system(self, path: str) -> Any:
        scheme = path.partition("://")[0]
        if scheme not in self._systems:
            extra, module = _EXTRAS.get(scheme, (None, "apache_beam"))
            try:
                __import__(module)
                kind = type(FileSystems.get_filesystem(path))
            except (ImportError, ValueError):
                remedy = (
                    f"Install tfrebuild with its `{extra}` extra." if extra else "Use a local path, gs:// or s3://."
                )
                raise ConfigError(f"{path}: {scheme}:// cannot be reached from here.\n{remedy}") from None
            if scheme == "gs" and (self._given.get("no_auth") or os.environ.get("STORAGE_EMULATOR_HOST")):
                _stay_anonymous()
            self._systems[scheme] = kind(PipelineOptions([], **self._given))
        return self._systems[scheme]

    def _listing(self, prefix: str) -> Iterator[FileInfo]:
        # `match` would read brackets in a name as a glob, and `metadata` and listings disagree on times.
        for found in self._system(prefix)._list(prefix):
            if not found.path.endswith("/"):
                yield FileInfo(found.path, found.size_in_bytes, int(found.last_updated_in_seconds or 0) * 10**9)

    def _first(self, prefix: str) -> FileInfo | None:
        try:
            return _retried(prefix, lambda: next(self._listing(prefix), None))
        except FileNotFoundError:
            return None

    def stat(self, path: str) -> FileInfo | None:
        if not is_url(path):
            return super().stat(path)
        if path.count("/") < 3:
            return None  # a bucket
        try:
            found = _retried(path, lambda: self._system(path).metadata(path))
        except FileNotFoundError:
            return None
        return FileInfo(path, found.size_in_bytes, int(found.last_updated_in_seconds or 0) * 10**9)

    def is_folder(self, path: str) -> bool:
        return self._first(f"{path}/") is not None if is_url(path) else super().is_folder(path)

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[FileInfo]:
        if not is_url(folder):
            yield from super().walk(folder, enter)
            return
        try:
            files = _retried(folder, lambda: list(self._listing(f"{folder}/")))
        except FileNotFoundError:
            return
        for file in files:
            if all(enter(file.path[:at]) for at in range(len(folder) + 1, len(file.path)) if file.path[at] == "/"):
                yield file

    def _raw(self, path: str) -> _RemoteFile:
        def opener() -> Any:
            file = self._system(path).open(path, compression_type=CompressionTypes.UNCOMPRESSED)
            return file.detach() if isinstance(file, io.BufferedReader) else file

        return _RemoteFile(path, opener)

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
                with self._system(path).create(path, compression_type=CompressionTypes.UNCOMPRESSED) as target:
                    shutil.copyfileobj(spool, target, _READ_BYTES)
                if (found := self.stat(path)) is None or found.size != size:
                    raise OSError("the upload is incomplete")

            _retried(path, upload)

    def rename(self, source: str, target: str) -> None:
        if not is_url(source):
            super().rename(source, target)
            return
        _retried(source, lambda: self._system(source).copy([source], [target]))
        self._delete(source)

    def remove(self, path: str) -> None:
        if not is_url(path):
            super().remove(path)
            return
        for file in [found] if (found := self.stat(path)) else list(self.walk(path)):
            self._delete(file.path)

    def _delete(self, path: str) -> None:
        system = self._system(path)
        # On GCS, the file system's own `delete` reads the name as a glob.
        delete = (lambda: system._gcsIO().delete(path)) if path.startswith("gs://") else lambda: system.delete([path])
        try:
            _retried(path, delete)
        except FileNotFoundError:
            return


def _stay_anonymous() -> None:
    """Beam's GCS client ignores --no_auth, and would look for credentials for 20 seconds."""
    from apache_beam.internal.gcp import auth

    auth._Credentials._credentials_init = True
