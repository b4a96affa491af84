"""Files that a step names beside the input, such as tables and vocabularies."""

import hashlib
from contextlib import closing

from tfrebuild.core.errors import ConfigError
from tfrebuild.storage.local import Storage


def table_bytes(path: str, storage: Storage) -> bytes:
    try:
        return storage.read(path)
    except OSError as error:
        raise ConfigError(f"cannot read the table {path}: {error.strerror or error}.") from None


def file_digest(path: str, storage: Storage) -> str:
    try:
        with closing(storage.open(path)) as file:
            digest = hashlib.sha256()
            buffer = bytearray(1 << 20)
            while count := file.readinto(buffer):
                digest.update(buffer[:count])
    except OSError as error:
        raise ConfigError(f"cannot read the table {path}: {error.strerror or error}.") from None
    return digest.hexdigest()
