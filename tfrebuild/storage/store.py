"""What is asked of an object store. Each call is one attempt: `remote.py` retries."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Protocol, TypeAlias

from tfrebuild.storage.local import FileInfo

PART_BYTES = 16 << 20
CONNECT_SECONDS = 5
# A run begins by looking, so this bounds how long a silent endpoint goes unnoticed.
LOOK_SECONDS = 10
TRANSFER_SECONDS = 60

Retried: TypeAlias = Callable[[Callable[[], Any]], Any]


class Store(Protocol):
    advice_if_refused: str
    advice_if_unreachable: str

    def status_of(self, error: Exception) -> int | None:
        """The HTTP status; 0 if the connection failed; None if the error has nothing to do with a request."""

    def stat(self, path: str) -> FileInfo | None: ...

    def page(self, prefix: str, by_folder: bool, token: str | None) -> tuple[list[FileInfo | str], str | None]:
        """Of a listing, with the token of the next. With `by_folder`, a folder's prefix stands for its contents."""

    def uploads(self, prefix: str) -> list[tuple[str, Callable[[], object]]]:
        """The path of each unfinished upload that the store would keep for ever, and a function that drops it."""

    def read(self, path: str, start: int, stop: int) -> bytes: ...

    def put(self, path: str, data: bytes) -> None: ...

    def upload(self, path: str, retried: Retried) -> AbstractContextManager[Callable[[bytes], object]]:
        """Gives a function that sends the next part. The object appears only if the block ends without an error."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, path: str) -> None: ...


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def nanoseconds(time: datetime) -> int:
    """Of whole seconds, as manifests have always had them."""
    return int(time.timestamp()) * 10**9
