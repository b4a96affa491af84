"""Images, sounds and videos: their suffixes, and their form as a column."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tfrebuild.core.formats.hugging_face import class_label
from tfrebuild.core.records.leaves import depth_of, is_media
from tfrebuild.native import _native
from tfrebuild.native.arrays import Arrow

KINDS = {
    **dict.fromkeys(("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff"), "image"),
    **dict.fromkeys(("jfif", "jpe", "apng", "pbm", "pgm", "ppm", "pnm", "tga"), "image"),
    **dict.fromkeys(("wav", "flac", "ogg", "opus", "mp3", "oga", "aif", "aiff", "au"), "audio"),
    **dict.fromkeys(("mp4", "mkv", "webm", "avi", "mov"), "video"),
}
MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # as in Hugging Face
_OTHER_STARTS = {b"BM": "bmp", b"II*\0": "tiff", b"MM\0*": "tiff"}


def kind_of(name: str) -> str | None:
    return KINDS.get(name.rpartition(".")[2].lower())


def suffix_of(value: bytes) -> str | None:
    """By the content."""
    content = _native.describe(value)[0]
    if content in KINDS:
        return "jpg" if content == "jpeg" else content
    return next((suffix for start, suffix in _OTHER_STARTS.items() if value.startswith(start)), None)


def as_media(values: Arrow) -> Arrow:
    return pa.StructArray.from_arrays(
        [values, pa.nulls(len(values), pa.string())], fields=list(MEDIA), mask=values.is_null()
    )


def described(fields: list[tuple[str, Any]], kinds: Mapping[str, str | None], names: Mapping[str, list[str]]) -> Any:
    """A schema that tells Hugging Face, and us, which columns are images, sounds and class labels."""
    features: dict[str, Any] = {
        name: {"_type": (kinds[name] or "").title()} for name, kind in fields if name in kinds and is_media(kind)
    }
    features |= {
        name: {"feature": {"_type": (kinds[name] or "").title()}, "_type": "Sequence"}
        for name, kind in fields
        if name in kinds and pa.types.is_list(kind) and is_media(kind.value_type)
    }
    features |= {name: class_label(tuple(names[name]), depth_of(kind)) for name, kind in fields if name in names}
    return pa.schema(fields, {b"huggingface": json.dumps({"info": {"features": features}})})
