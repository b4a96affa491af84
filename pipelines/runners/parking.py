"""Keeps records out of Dask's memory where the workers share a bucket and no disk.

Dask holds all inputs and all outputs of a task at once. So a task streams the bytes of its blocks into one object, and
hands on only where they are. The task that gets them fetches a few blocks ahead of the one that it is reading.
"""

import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import blobs_in
from tfrebuild.core.outputs.blocks import Block
from tfrebuild.storage.local import Storage

_SMALL = 1024
_BLOCKS_AHEAD = 32
_BYTES_AHEAD = 32 << 20


@dataclass(frozen=True)
class Parking:
    storage: Storage
    folder: str

    def parked(self, results: Iterable[Any]) -> Iterator[Any]:
        """Their bytes can be read once the last result has been taken."""
        path = f"{self.folder}/{uuid.uuid4().hex}"
        size = 0
        file = None
        with ExitStack() as stack:
            for result in results:
                is_block = isinstance(result, tuple) and isinstance(result[1], Block)
                for blob in blobs_in(result) if is_block else ():
                    if blob.data is not None and blob.size >= _SMALL:
                        file = file or stack.enter_context(self.storage.create(path))
                        file.write(blob.data)
                        blob.data = None
                        blob.path = path
                        blob.offset = size
                        blob.storage = self.storage
                        size += blob.size
                yield result


@dataclass(frozen=True)
class Fetching:
    """The values of one key. Each block comes as a copy that holds its bytes, so that Dask's own stays light."""

    values: list[Any]

    def __iter__(self) -> Iterator[Any]:
        ahead: deque[tuple[Future[Any], int]] = deque()
        with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
            for value in self.values:
                ahead.append((pool.submit(_fetched, value), sum(blob.size for blob in blobs_in(value))))
                while len(ahead) > _BLOCKS_AHEAD or sum(size for _, size in ahead) > _BYTES_AHEAD:
                    yield ahead.popleft()[0].result()
            while ahead:
                yield ahead.popleft()[0].result()


def _fetched(value: Any) -> Any:
    if not isinstance(value, Block):
        return value
    blobs = {name: blob for name, blob in vars(value).items() if isinstance(blob, Blob) and blob.storage}
    held: dict[str, Any] = {name: Blob(blob.form, blob.size, blob.mapped()) for name, blob in blobs.items()}
    return replace(value, **held)


def fetching(element: Any) -> Any:
    """Changes only a group of blocks."""
    is_group = isinstance(element, tuple) and isinstance(element[1], list)
    if is_group and any(isinstance(value, Block) for value in element[1]):
        return element[0], Fetching(element[1])
    return element
