"""Writes rows as the samples of a tar."""

import json
import re
import tarfile
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.media.kinds import kind_of, suffix_of
from tfrebuild.core.formats.raw.writing import StreamWriter
from tfrebuild.core.records.json_text import NULLS_KEY, card_type, json_objects, json_of
from tfrebuild.core.records.leaves import is_media, unnest
from tfrebuild.core.records.row_types import as_type, plain_type
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow, binary_scalar

KEY = "__key__"
_BLOCK = tarfile.BLOCKSIZE
_NAME_BYTES = 100
_SIZE = slice(124, 135)
_CHECKSUM = slice(148, 154)
_SAFE_KEY = r"^([\pL\pN_][^\x00-\x1f\x7f/\\:]*/)*[\pL\pN][^\x00-\x1f\x7f/\\:.]*$"
_USUAL_SUFFIXES = {"jpeg": "jpg", "jfif": "jpg", "jpe": "jpg", "tif": "tiff", "apng": "png"}
_SAFE_EXTENSION = re.compile(r"([a-z0-9_-]|%[0-9a-f]{2})+(\.[a-z0-9_-]+)*")


def _escaped(text: bytes) -> bytes:
    """As in a URL. No dot or slash is left, so the name can neither leave a folder nor gain an extension."""
    return re.sub(rb"^[_-]|[^A-Za-z0-9_-]", lambda match: b"%%%02X" % match[0][0], text) or b"%"


def _with_true_suffix(extension: str, image: bytes | None) -> str:
    """A step may have made a PNG of a member called `.jpg`."""
    stem, dot, suffix = extension.rpartition(".")
    true = image and suffix_of(image)
    is_right = not true or true == _USUAL_SUFFIXES.get(suffix, suffix)
    return extension if is_right else f"{stem}{dot}{true}"


class TarWriter(StreamWriter):
    def __init__(self, file: Any, schema: Any, codec: str) -> None:
        super().__init__(file, codec)
        self._has_keys = KEY in schema.names
        nulls = json.loads((schema.metadata or {}).get(NULLS_KEY, "[]"))
        self._nulls = {name.removeprefix("json/") if self._has_keys else name for name in nulls}
        self._times: dict[bytes, int] = {}  # that each key was used in this shard
        self._noted: set[str] = set()  # the members' extensions, and the card's entry for each field of their JSON

    def noted_columns(self) -> set[str]:
        return self._noted

    def spelt(self, columns: dict[str, Arrow], rows: int) -> Arrow:
        columns = {name: _plain(column) for name, column in columns.items()}
        members = list(self._members({name: column for name, column in columns.items() if name != KEY}, rows))
        _require_distinct(members)
        for extensions, content in (member for member in members if member[1].null_count < rows):
            used = (
                [extensions]
                if isinstance(extensions, bytes)
                else extensions.filter(content.is_valid()).unique().to_pylist()
            )
            self._noted.update(map(bytes.decode, used))
        keys = self._distinct(_keys(columns.get(KEY), [content for _, content in members]))
        entries = [_entries(arrays.join(keys, b".", extension), content) for extension, content in members]
        return arrays.join(*entries)

    def close(self) -> None:
        self.write(bytes(2 * _BLOCK))
        super().close()

    def _members(self, columns: dict[str, Arrow], rows: int) -> Iterator[tuple[Arrow | bytes, Arrow]]:
        """Each extension with its contents, which are null where a sample lacks the member."""
        rest = {}
        is_bare = np.ones(rows, bool)
        for name, column in _with_media_lists_opened(columns):
            if member := self._member(name, column):
                is_bare &= ~arrays.known_of(member[1])
                yield member
                if is_media(column.type) and (paths := pc.struct_field(column, "path")).null_count < rows:
                    rest[f"{name}/path"] = paths
            elif self._has_keys and name == "json" and pa.types.is_struct(column.type):
                opened = zip((child.name for child in column.type), column.flatten(), strict=True)
                rest |= {f"json/{key}": child for key, child in opened}
            else:
                rest[name] = column
        if self._has_keys and list(rest) == ["json"]:  # These members were no objects.
            texts = json_of("json", rest["json"])
            yield b"json", pc.if_else(arrays.to_arrow(is_bare), pc.coalesce(texts, binary_scalar(b"null")), texts)
            return
        inside = {name: name.removeprefix("json/") if self._has_keys else name for name in rest}
        if twice := [json_key for name, json_key in inside.items() if json_key != name and json_key in rest]:
            raise DataError(
                f"the features {twice[0]!r} and 'json/{twice[0]}' would share a key in the tar's JSON.\n"
                "Drop or rename one with `columns`."
            )
        objects = json_objects({inside[name]: column for name, column in rest.items()}, rows, nulls=self._nulls)
        self._noted.update(json.dumps({"name": inside[name]} | card_type(rest[name].type)) for name in rest)
        # A sample needs one member at the least.
        is_needed = is_bare | (np.diff(arrays.strings_of(objects)[0]) > len("{}"))
        yield b"json", pc.if_else(arrays.to_arrow(is_needed), objects, pa.nulls(1, pa.binary())[0])

    def _member(self, name: str, column: Arrow) -> tuple[Arrow | bytes, Arrow] | None:
        is_binary = "binary" in str(column.type) and not pa.types.is_nested(column.type)
        content = pc.struct_field(column, "bytes") if is_media(column.type) else column
        came_from_member = self._has_keys and name != "json" and _SAFE_EXTENSION.fullmatch(name)
        if came_from_member and (name, column.type) in (("cls", pa.int64()), ("txt", pa.string())):
            return name.encode(), column.cast(pa.string()).view(pa.binary())
        if not (is_binary or is_media(column.type)):
            return None
        content = content.cast(pa.binary())
        if came_from_member and kind_of(name) == "image":
            return arrays.binary_of(_with_true_suffix(name, value).encode() for value in content.to_pylist()), content
        if came_from_member and (is_binary or kind_of(name)):
            return name.encode(), content
        suffixes = [None if value is None else suffix_of(value) or "bin" for value in content.to_pylist()]
        if is_binary and "bin" in suffixes:
            return None
        stem = _escaped(name.encode()) + b"."
        return arrays.binary_of(stem + (suffix or "").encode() for suffix in suffixes), content

    def _distinct(self, keys: Arrow) -> Arrow:
        """Copies of a record would merge into one sample, so each later one gets a number."""
        texts = keys.to_pylist()
        fresh = dict.fromkeys(texts, 1)
        if len(fresh) == len(texts) and self._times.keys().isdisjoint(fresh):
            self._times |= fresh
            return keys
        for at, text in enumerate(texts):
            while texts[at] in self._times:
                texts[at] = b"%s~%d" % (text, self._times[text])
                self._times[text] += 1
            self._times[texts[at]] = 1
        return arrays.binary_of(texts)


def _with_media_lists_opened(columns: dict[str, Arrow]) -> Iterator[tuple[str, Arrow]]:
    """JSON cannot hold a list of images, such as masks, so each becomes a member: `NAME_0`, `NAME_1` and so on."""
    for name, column in columns.items():
        if not (pa.types.is_list(column.type) and is_media(column.type.value_type)):
            yield name, column
            continue
        items, lengths, _ = unnest(column)
        starts = arrays.offsets_of(lengths)[:-1]
        for at in range(lengths.max(initial=0)):
            yield f"{name}_{at}", items.take(arrays.to_arrow(starts + at, at < lengths))


def _plain(column: Arrow) -> Arrow:
    """JSON of no one type stays what it is, so that it is not quoted as text. So does a tensor, for its shape."""
    is_kept = any(name in str(column.type) for name in ("arrow.json", "arrow.fixed_shape_tensor"))
    return column if is_kept else as_type(column, plain_type(column.type))


def features_of_members(noted: set[str]) -> list[dict[str, Any]] | None:
    """For a card, from what `TarWriter`s noted. None if only `datasets` knows what it makes of some member."""
    fields = [json.loads(each) for each in sorted(noted) if each.startswith("{")]
    features: list[dict[str, Any]] = []
    for extension in sorted(each for each in noted if not each.startswith("{")):
        dtype = kind_of(extension) if extension.rpartition(".")[2] != "bin" else "binary"
        if extension == "json":
            features.append({"name": extension} | ({"struct": fields} if fields else {"dtype": "json"}))
        elif dtype := dtype or {"cls": "int64", "txt": "string"}.get(extension):
            features.append({"name": extension, "dtype": dtype})
        else:
            return None
    return [*features, {"name": KEY, "dtype": "string"}, {"name": "__url__", "dtype": "string"}]


def _require_distinct(members: list[tuple[Arrow | bytes, Arrow]]) -> None:
    varying = [(extensions, content) for extensions, content in members if not isinstance(extensions, bytes)]
    for (one, content), (other, other_content) in combinations(varying, 2):
        is_same = arrays.to_numpy(pc.equal(one, other)) & arrays.known_of(content) & arrays.known_of(other_content)
        if is_same.any():
            extension = one[int(np.argmax(is_same))].as_py().decode()
            raise DataError(
                f"two images of one sample would both be its member {extension!r}.\n"
                "Give one of the features another name, with `columns.rename`."
            )


def _keys(given: Arrow | None, contents: list[Arrow]) -> Arrow:
    """A record without a key gets a digest of its members, which no other shard needs to be asked about."""
    hashes = np.zeros(len(contents[0]), np.uint64)
    if given is None or given.null_count:
        for content in contents:
            hashes = _native.mix(
                hashes + _native.hash_strings(arrays.strings_of(pc.coalesce(content, binary_scalar(b""))), 0)
            )
    made = arrays.rows_as_binary(np.frombuffer(hashes.astype(">u8").tobytes().hex().encode(), np.uint8).reshape(-1, 16))
    if given is None:
        return made
    if pa.types.is_nested(given.type):
        raise DataError(f"feature {KEY!r} names a sample, so it needs one value.\nDrop or rename it with `columns`.")
    keys = pc.coalesce((given if "binary" in str(given.type) else given.cast(pa.string())).cast(pa.binary()), made)
    is_safe = _native.is_utf8(arrays.strings_of(keys)) & arrays.to_numpy(
        pc.match_substring_regex(keys.view(pa.string()), _SAFE_KEY)
    )
    if is_safe.all():
        return keys
    escaped = arrays.binary_of(map(_escaped, keys.filter(arrays.to_arrow(~is_safe)).to_pylist()))
    return pc.replace_with_mask(keys, arrays.to_arrow(~is_safe), escaped)


def _octal(numbers: Any, digits: int) -> Any:
    return (numbers[:, None] >> 3 * np.arange(digits)[::-1] & 7) + ord("0")


def _entries(names: Arrow, contents: Arrow) -> Arrow:
    """For each row, a member with its header and padding; or nothing, where the content is null."""
    sizes = arrays.to_numpy(pc.binary_length(contents)).astype(np.int64) * arrays.known_of(contents)
    offsets, data = arrays.strings_of(names)
    lengths = np.minimum(np.diff(offsets), _NAME_BYTES)
    # `tarfile` makes one header, and the names, sizes and checksums of all are then filled in at once.
    headers = np.tile(np.frombuffer(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT), np.uint8), (len(names), 1))
    headers.reshape(-1)[arrays.spans(np.arange(len(names)) * _BLOCK, lengths)] = data[
        arrays.spans(offsets[:-1], lengths)
    ]
    headers[:, _SIZE] = _octal(sizes, 11)
    headers[:, 148:156] = ord(" ")
    headers[:, _CHECKSUM] = _octal(headers.sum(axis=1, dtype=np.int64), 6)
    headers[:, 154] = 0
    heads = arrays.rows_as_binary(headers)
    is_long = np.diff(offsets) > _NAME_BYTES
    if is_long.any():
        longer = map(_long_header, names.filter(arrays.to_arrow(is_long)).to_pylist(), sizes[is_long].tolist())
        heads = pc.replace_with_mask(heads, arrays.to_arrow(is_long), arrays.binary_of(longer))
    padding = arrays.offsets_of(-sizes % _BLOCK)
    entries = arrays.join(heads, contents, arrays.to_binary((padding, np.zeros(padding[-1], np.uint8))))
    return pc.coalesce(entries, binary_scalar(b"")) if entries.null_count else entries


def _long_header(name: bytes, size: int) -> bytes:
    member = tarfile.TarInfo(name.decode())
    member.size = size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")
