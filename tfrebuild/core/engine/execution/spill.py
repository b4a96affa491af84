"""Moves the bulk of elements into files, so that the runner has less to hold or to shuffle."""

import os
import threading
import uuid
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import blobs_in
from tfrebuild.storage.local import Storage

_SMALL = 1024
_ELEMENT_BYTES = 40 << 20


class Spill:
    """A folder that every later step can read."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (self.folder,)

    def lighten(self, element: Any) -> None:
        for blob in blobs_in(element):
            self.take(blob)

    def take(self, blob: Blob) -> None:
        """Moves the blob's bytes out of memory."""
        if blob.data is None or blob.size < _SMALL:
            return
        # One file a thread, since appends to one file wait for each other.
        path = vars(self._thread).setdefault("path", os.path.join(self.folder, uuid.uuid4().hex)) + blob.read_with
        try:
            with open(path, "ab") as file:
                file.write(bytes(-file.tell() % 8))  # so that mapped numbers are aligned
                blob.path = path
                blob.offset = file.tell()
                file.write(blob.data)
        except OSError as error:
            error.filename = path
            raise
        blob.data = None


@dataclass(frozen=True)
class Overflow:
    """On a cluster, bulk travels inside its element. Only what would make an element too large goes to a file."""

    storage: Storage
    folder: str

    def lighten(self, element: Any) -> None:
        held = sorted((blob for blob in blobs_in(element) if blob.data is not None), key=lambda blob: blob.size)
        size = sum(blob.size for blob in held)
        while size > _ELEMENT_BYTES:
            blob = held.pop()
            blob.path = f"{self.folder}/{uuid.uuid4().hex}"
            blob.storage = self.storage
            self.storage.write(blob.path, bytes(blob.data))
            blob.data = None
            size = size - blob.size
