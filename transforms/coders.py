"""How elements cross a shuffle: their small fields pickled, and their bulk as the arrays or Arrow IPC that it is."""

import pickle
import struct
from typing import Any

import apache_beam as beam

_ALIGNMENT = 8


class ElementCoder(beam.coders.Coder):
    """A count, the size of each part, and the parts: first the pickle, then every blob that is not spilled."""

    def encode(self, value: Any) -> bytes:
        blobs: list[pickle.PickleBuffer] = []
        fields = pickle.dumps(value, protocol=5, buffer_callback=blobs.append)
        parts = [memoryview(fields), *(blob.raw() for blob in blobs)]
        header = struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts))
        return b"".join([header, *(piece for part in parts for piece in (part, bytes(-len(part) % _ALIGNMENT)))])

    def decode(self, encoded: bytes) -> Any:
        (count,) = struct.unpack_from("<Q", encoded)
        parts = []
        start = 8 + 8 * count
        for size in struct.unpack_from(f"<{count}Q", encoded, 8):
            parts.append(memoryview(encoded)[start : start + size])
            start += size + -size % _ALIGNMENT
        return pickle.loads(parts[0], buffers=parts[1:])

    def to_type_hint(self) -> Any:
        return object


def declare(element_type: Any) -> Any:
    """Gives `ElementCoder` to each of our classes in a type such as `tuple[int, Block]`, and returns the type."""
    for part in getattr(element_type, "__args__", ()):
        declare(part)
    if isinstance(element_type, type) and element_type.__module__.startswith("tfrebuild."):
        beam.coders.registry.register_coder(element_type, ElementCoder)
    return element_type
