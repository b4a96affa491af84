"""Tells from its first bytes whether a file holds TFRecords, and what it is if it holds no records."""

from zlib_ng import zlib_ng

from tfrebuild.core.formats.format import Recognised
from tfrebuild.core.formats.streams import WINDOW_BITS
from tfrebuild.native import _native

HEAD_BYTES = 1024

_NO_RECORDS = ("text", "a PNG image", "a JPEG image", "an HTML page", "a Git LFS pointer")
_FOREIGN = [
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    *(
        (30, first, "an Excel or other Office file; save its sheet as CSV")
        for first in (b"[Content_Types]", b"docProps/")
    ),
    (0, b"PK\x03\x04", "a zip archive, which is read as a folder if it is called `.zip` and is named as an input"),
    (0, b"\x89HDF\r\n", "an HDF5 file, which tfrebuild does not read; save its arrays as Parquet"),
    (0, b"\x93NUMPY", "a NumPy array, which is read if it is called `.npy`"),
    (0, b"SQLite format 3", "an SQLite database, which tfrebuild does not read; export a table as Parquet"),
    (0, b"Obj\x01", "an Avro file, which tfrebuild does not read; save it as Parquet"),
    (0, b"7z\xbc\xaf", "a 7z archive; unpack it first"),
    (0, b"Rar!\x1a", "a RAR archive; unpack it first"),
    (0, b"\xd0\xcf\x11\xe0", "an Office document; save it as CSV"),
    (257, b"ustar", "a tar archive; to read its members as records, set `input.format: webdataset`"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it, or name its `input.format`"),
    (0, b"\xfd7zXZ\0", "compressed with xz; decompress it first"),
    (4, b"1AY&SY", "compressed with bzip2; decompress it first"),
    (0, b"\x89PNG", "a PNG image"),
    (6, b"JFIF\0", "a JPEG image"),
    (0, b"FEA1", "a Feather file of version 1; save it again with pyarrow.feather"),
]


def _starts_with_frame(head: bytes) -> bool:
    return _native.mask_crc(_native.crc32c(head[:8])).to_bytes(4, "little") == head[8:12]


def what_else(head: bytes) -> str | None:
    for offset, magic, description in _FOREIGN:
        if head.startswith(magic, offset):
            return description
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "an HTML page, probably from a failed download"
    if b"<Error><Code>" in head[:80]:
        return "an HTML page or a bucket's error message, from a failed download"
    # A frame's header always holds zero bytes.
    return "text" if len(head) >= 8 and all(byte >= 32 or byte in b"\t\r\n" for byte in head) else None


def may_hold_records(unread: Recognised) -> bool:
    """Whether a file that no format reads is known to be an archive, or data of another kind."""
    return unread.problem is not None and not unread.problem.startswith(_NO_RECORDS)


def _inflated(head: bytes, compression: str) -> tuple[bytes, bool] | None:
    """The first bytes inside, and whether they are all. None if `head` does not inflate."""
    inflater = zlib_ng.decompressobj(WINDOW_BITS[compression])
    try:
        return inflater.decompress(head, HEAD_BYTES if compression == "gzip" else 12), inflater.eof
    except zlib_ng.error:
        return None


def tfrecord_compression(head: bytes) -> str | None:
    """None unless a TFRecord file starts so."""
    if not head or _starts_with_frame(head):
        return "none"
    for compression in WINDOW_BITS:
        if inflated := _inflated(head, compression):
            inner, ended = inflated
            if _starts_with_frame(inner) or (not inner and (ended or len(head) == HEAD_BYTES)):
                return compression
    return None


def unreadable(head: bytes) -> Recognised:
    """A file that no format recognises. Only a TFRecord file can be read behind a damaged start, so it may be one."""
    for compression in WINDOW_BITS:
        inflated = _inflated(head, compression)
        if inflated is None and compression == "gzip" and head.startswith(b"\x1f\x8b\x08"):
            return Recognised("tfrecord", compression, False)
        # A plain file with a damaged header may begin like zlib, but not with four zeros after that.
        if inflated and len(head) >= 2 and (compression == "gzip" or head[4:8] != bytes(4)):
            return Recognised("tfrecord", compression, False, what_else(inflated[0]))
    return Recognised("tfrecord", "none", False, what_else(head))
