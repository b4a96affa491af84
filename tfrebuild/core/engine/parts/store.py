"""A folder of parts. A part is a TFRecord file whose last frame lists the records, and so shows that it is whole.

Where records have passengers, each other frame holds a whole batch of them, as Arrow IPC.
"""

import hashlib
import pathlib
import re
import shutil
import uuid
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from typing import Any

import numpy as np

from tfrebuild.core.engine.parts.leases import Leases
from tfrebuild.core.engine.parts.notes import PartContents, contents_as_bytes, contents_of
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.tfrecord.frames import TFRecordReader
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import REQUESTS_AT_ONCE, Storage, is_url

_SUFFIX = ".part"
_OURS = re.compile(r"([0-9a-f]{32})\.part(\.[0-9a-f]{32})?")
_REMOVED_AT_ONCE = 1024


@dataclass(frozen=True)
class PartStore:
    storage: Storage
    folder: str

    def file(self, name: str, contents: PartContents) -> InputFile:
        return InputFile(f"{self.folder}/{name}{_SUFFIX}", contents.size, 0)

    def find(self, name: str) -> PartContents | None:
        """None unless the part is there, whole and undamaged."""
        path = f"{self.folder}/{name}{_SUFFIX}"
        crcs = []
        last = b""
        if (info := self.storage.stat(path)) is None:
            return None
        for item in TFRecordReader(self.storage, InputFile(path, info.size, info.modified)):
            if isinstance(item, Damage):
                return None
            crcs.append(item.crcs)
            last = next(item.select(slice(-1, None)).payloads())
        if not last.startswith(name.encode()):
            return None
        contents = contents_of(last[len(name) :])
        return contents if contents and np.array_equal(np.concatenate(crcs)[:-1], contents.crcs) else None

    def write(
        self,
        name: str,
        batches: Iterable[Batch],
        notes: Callable[[], Any] = lambda: None,
        has_passengers: bool = False,
    ) -> PartContents:
        """`notes` is called after the last batch."""
        path = f"{self.folder}/{name}{_SUFFIX}"
        size = 0
        crcs = [np.empty(0, np.uint32)]
        places = [_places(Batch.of_payloads([]))]
        # An object appears only once it is whole, and a file only once it has its name.
        temporary = path if is_url(path) else f"{path}.{uuid.uuid4().hex}"
        try:
            with self.storage.create(temporary) as file:
                for batch in filter(len, batches):
                    stored = batch.as_one_frame() if has_passengers else batch
                    data = stored.back_to_back()
                    self._require_room(len(data))
                    file.write(data.data)
                    size += len(data)
                    crcs.append(stored.crcs)
                    places.append(_places(batch))
                columns = {column: np.concatenate([each[column] for each in places]) for column in places[0]}
                contents = PartContents(np.concatenate(crcs), size, columns, notes())
                file.write(Batch.of_payloads([name.encode() + contents_as_bytes(contents)]).data.data)
            if temporary != path:
                self.storage.rename(temporary, path)
        finally:
            if temporary != path:
                self.storage.remove(temporary)
        return contents

    def _require_room(self, size: int) -> None:
        if not is_url(self.folder) and (free := shutil.disk_usage(self.folder).free) < size:
            raise RebuildError(
                f"the next changed records need {size:,} bytes of disk space, and {self.folder} has {free:,} free.\n"
                "Free some, or set `cache` to a folder on another disk. The next run goes on from the finished parts."
            )

    def remove_all_but(self, kept: Container[str]) -> int | None:
        """Returns how many parts went, or None if a run is using them. It touches no file that is not named as one."""
        with Leases(self.storage, self.folder).cleaning() as renew:
            if renew is None:
                return None
            files = self.storage.walk(self.folder, lambda _: False)
            names = (_OURS.fullmatch(file.path.removeprefix(f"{self.folder}/")) for file in files)
            unused = [f"{self.folder}/{name[0]}" for name in names if name and (name[2] or name[1] not in kept)]
            with ThreadPoolExecutor(REQUESTS_AT_ONCE if is_url(self.folder) else 1) as pool:
                for first in range(0, len(unused), _REMOVED_AT_ONCE):
                    renew()
                    list(pool.map(self._remove, unused[first : first + _REMOVED_AT_ONCE]))
        return len(unused)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):  # two runs may clean at once
            self.storage.remove(path)


def _places(batch: Batch) -> dict[str, Array]:
    return {"size": batch.sizes, "crc": batch.crcs}


def part_name(*ingredients: object) -> str:
    """Arrays count by their bytes, and anything else by its `repr`."""
    digest = hashlib.blake2b(digest_size=16)
    for each in ingredients:
        data = each.tobytes() if isinstance(each, np.ndarray) else repr(each).encode(errors="backslashreplace")
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


@cache
def own_code_digest() -> str:
    """Parts are not kept across releases, nor across versions of the libraries that decide their bytes."""
    package = pathlib.Path(__file__).parents[3]
    sources = sorted([*package.glob("core/**/*.py"), *package.glob("native/*.cc"), *package.glob("native/*.h")])
    libraries = [
        each.version for name in ("numpy", "pillow", "pyarrow", "tokenizers") for each in distributions(name=name)
    ]
    return part_name(*libraries, *(np.fromfile(path, np.uint8) for path in sources))
