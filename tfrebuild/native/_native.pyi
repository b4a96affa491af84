"""The C++ core. Every call takes a whole batch and runs without the GIL."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array: TypeAlias = NDArray[Any]
_Buffer: TypeAlias = bytes | bytearray | memoryview | _Array | MappedFile
_Strings: TypeAlias = tuple[_Array, _Array]  # offsets and data, as in Arrow
_Frames: TypeAlias = tuple[_Array, _Array]  # data, and where each frame starts
_Values: TypeAlias = _Array | _Strings | None
_Steps: TypeAlias = tuple[_Array, _Array] | None  # per record: whether present, and offsets into the cells

PLACEMENT: np.dtype[np.void]

class LimitError(Exception): ...

def crc32c(data: _Buffer, crc: int = 0, portable: bool = False) -> int: ...
def mask_crc(crc: int, /) -> int: ...
def scan_frames(
    data: _Buffer, limit: int, /
) -> tuple[_Array, _Array, _Array, int, Literal["limit", "incomplete", "bad_length", "bad_payload"], int]:
    """Starts, sizes and checksums of the intact frames; their end; why they end; the length declared there."""

def find_header(data: _Buffer, /) -> int: ...
def frame_payloads(payloads: _Strings, /) -> _Frames: ...

class Resync:
    def __init__(self, accept_proof: bool = True) -> None: ...
    def feed(self, window: _Buffer, offset: int, last: bool, /) -> bool: ...
    @property
    def proven_end(self) -> int: ...
    @property
    def trusted_start(self) -> int: ...
    def doubtful(self) -> list[tuple[int, int, int]]: ...

class Scanner:
    def __init__(
        self,
        columns: Sequence[tuple[str, bool]],
        *,
        profile: bool = False,
        values: bool = False,
        widening: bool = False,
        digests: bool = False,
        zeroes_ints: bool = False,
    ) -> None: ...
    def scan(
        self, data: _Buffer, starts: _Array, first_record: int = 0, files: Sequence[tuple[int, int]] = ()
    ) -> tuple[list[tuple[list[str], _Values, _Array, _Array, _Steps]], _Array, _Array]:
        """Per column its kinds, values, typed cells, offsets and steps; the foreign rows; 16-byte digests.

        If the frames are several whole files, `files` has the number and the records of each, and ends them.
        """

    def end_file(self, number: int, /) -> None:
        """Says which file the records since the last one came from."""

    def names(self) -> list[tuple[str, bool]]:
        """The columns, and every other feature that was met so far."""

    def take_profile(self) -> tuple[dict[tuple[str, bool], dict[str, Any]], int]:
        """Statistics per feature since the last call, and how many records were SequenceExamples."""

def kinds_of(data: _Buffer, starts: _Array, name: str, sequence: bool, /) -> _Array:
    """Per record, a bit for each kind that it holds of this feature."""

def encode_columns(
    columns: Sequence[tuple[str, _Values, _Array, _Array, _Steps]], rows: int, marks_empty: bool = False
) -> _Frames: ...
def measure_records(
    data: _Buffer, starts: _Array, columns: Sequence[tuple[str, _Values, _Array, _Array, _Steps]], /
) -> tuple[_Array, _Array]: ...
def join_lists(
    data: _Buffer, starts: _Array, name: str, separator: bytes | None, skipped: _Array, counts: _Array, sizes: _Array, /
) -> _Frames:
    """See joining.h."""

def edit_records(
    data: _Buffer,
    starts: _Array,
    edits: Sequence[tuple[str, bool, str | None, int]],
    added: _Frames | None,
    /,
) -> _Frames:
    """An edit is a name, whether it is a feature list, its new name (None drops it), and a `ToFloat` of encode.h.

    Each record then gets the features of its row in `added`.
    """

def is_utf8(values: _Strings, /) -> _Array: ...
def dicts_of(columns: dict[str, Any], first: int, count: int, /) -> list[dict[str, Any]]:
    """These rows. Each column is a list, or an array of int64 or float64."""

class DictColumns:
    def __init__(self, copy: Callable[[Any], Any], /) -> None: ...
    def add(self, record: dict[str, Any], /) -> None: ...
    def take(self) -> dict[Any, Any]:
        """By name: an array if all values are int64, or all are floats, and otherwise a list."""

def python_strings(values: _Strings, is_text: _Array, /) -> list[str | bytes]: ...
def describe(value: bytes, /) -> tuple[str, tuple[int, int] | None, tuple[int, tuple[int, ...]] | None]:
    """What the bytes hold, an image's width and height, and a tensor's dtype number and shape."""

def unpack_tensors(values: _Strings, dtype: int, rank: int, /) -> tuple[_Strings, _Array]: ...
def pack_tensors(contents: _Strings, dtype: int, shapes: _Array, /) -> _Strings: ...
def permute(values: ArrayLike, sizes: ArrayLike, seeds: ArrayLike, /) -> _Array: ...
def uniform(seeds: _Array, indexes: _Array, /) -> _Array: ...
def hash_strings(values: _Strings, seed: int, /) -> _Array: ...
def digest_strings(values: _Strings, /) -> _Array: ...
def mix(values: _Array, /) -> _Array:
    """SplitMix64's finaliser."""

def number_keys(numbers: _Array, /) -> _Array:
    """Integers that sort as the numbers do."""

def bin_keys(
    before: tuple[_Array, _Array, int], most: int, keys: _Array, counts: _Array | None, /
) -> tuple[_Array, _Array, int]:
    """Adds to the keys, the counts and the lost bits of `Bins`."""

def copy_spans(source: _Array, starts: _Array, sizes: _Array, /) -> _Array:
    """These spans of bytes, in a row."""

def running_totals(codes: _Array, amounts: _Array | None, distinct: int, /) -> tuple[_Array, _Array]:
    """Per row, the sum of earlier amounts (1 each by default) with the same code; and per code, the total."""

def deal_groups(offsets: _Array, strata: _Array, counts: _Array, shares: Sequence[float], seed: int, /) -> _Array: ...
def open_ranking_lists(data: _Buffer, starts: _Array, /) -> tuple[_Frames, _Array]:
    """Each ExampleListWithContext as a SequenceExample, and which records are one."""

def band_keys(alphabet: _Array, texts: _Strings, n: int, bands: int, rows: int, /) -> _Array:
    """MinHash over word n-grams: `bands` keys for each text, in a row."""

class NgramSet:
    def __init__(self, alphabet: _Array, texts: _Strings, n: int, /) -> None: ...
    def sources_in(self, alphabet: _Array, texts: _Strings, /) -> _Array: ...

class KeyIndex:
    def __init__(self, keys: _Strings, /) -> None: ...
    def find(self, wanted: _Strings, /) -> _Array: ...

class MappedFile:
    def __init__(self, path: bytes, offset: int, size: int, read_ahead: bool) -> None: ...

class Sources:
    def __init__(self, buffers: Sequence[_Buffer], /) -> None: ...
    def gather(self, placements: _Array, to: _Buffer, /) -> int:
        """Copies the frames to the front of `to`. Returns fewer than asked if one is not what the scan saw."""

_Dialect: TypeAlias = tuple[str, bool, bool, bool, int, int, bytes]  # as in csv.h
# The fields of `BlockSurvey` in core/formats/raw/cells.py.
_Survey: TypeAlias = tuple[
    int, _Array, list[tuple[int, bytes]], int, bool, list[tuple[int, bytes, int, int, int, bytes]], _Array
]

def whole_csv_rows(data: _Buffer, dialect: _Dialect, /) -> int: ...
def survey_csv(data: _Buffer, dialect: _Dialect, spellings: Sequence[int], /) -> _Survey:
    """Without `spellings` it tallies the cells. With one for each column, it spells the sound rows again."""

def survey_json(data: _Buffer, most_depth: int, most_fields: int, spellings: dict[bytes, int] | None, /) -> _Survey:
    """The same for JSON lines, with spellings by path. Too many fields are a `LimitError`."""

def items_as_lines(data: bytearray, /) -> tuple[int, bool]:
    """Puts the items of a JSON array on a line each. Returns the bytes of whole items, and whether the array ends."""

def edit_json(
    data: _Buffer, most_depth: int, most_fields: int, keys: dict[bytes, bytes], compacts: bool, /
) -> bytes: ...
def json_leaves(texts: _Strings, most_depth: int, /) -> tuple[_Array, _Strings, _Strings, _Array, _Strings]:
    """The fields of `JsonLeaves` in json.h."""

def are_json(texts: _Strings, most_depth: int, /) -> bool: ...
def cut_json(
    data: _Buffer, most_depth: int, most_fields: int, dropped: list[bytes], texts: list[bytes], /
) -> tuple[_Array, list[tuple[tuple[_Array, _Array], _Array]]]:
    """The lines without these fields; and of each of the `texts`, its strings and which lines have one."""

def objects_as_lines(data: _Buffer, /) -> int: ...
def start_of_value(data: _Buffer, key: bytes, /) -> int: ...
def json_strings(values: _Strings, /) -> _Strings: ...
def keep_freed_memory() -> None: ...
def exchange_paths(a: bytes, b: bytes, /) -> bool: ...
