"""Writes a few valid records for the decoding fuzzer to start from. usage: seeds.py FOLDER"""

import sys
from pathlib import Path

import pyarrow as pa

from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.from_arrow import Conversion, encode

COLUMNS = {
    "n": [[1, -1, 300], None, []],
    "f": [[0.5], [1.0, 2.0], None],
    "s": [b"\xff\xd8\xff\xc0\0\x11\x08\0\1\0\1", b"\x08\x01\x12\x04\x12\x02\x08\x01\x22\x04abcd", b"RIFF1234WEBPVP8L"],
    "steps": [None, [[1], [], None], []],
}

encoded = encode(pa.record_batch(COLUMNS), {}, Conversion())
for number, payload in enumerate(Batch.of_frames(encoded.data, encoded.starts).payloads()):
    Path(sys.argv[1], f"seed{number}").write_bytes(payload)
