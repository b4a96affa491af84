"""The Arrow forms of the rows in functions.py. Numbers are NumPy arrays, and strings Arrow binary ones."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.expressions.times import parse_times
from tfrebuild.core.expressions.values import HASH_SEEDS, Unfit, anywhere
from tfrebuild.core.formats.media import audio_files, image_files
from tfrebuild.core.formats.media.kinds import kind_of, suffix_of
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

rint = np.rint
sqrt = np.sqrt

SIGMA = "\u03a3"
_CASED = r"\p{Lu}\p{Ll}\p{Lt}"
_WITHIN_A_WORD = r"\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:\x{b7}\x{387}\x{2018}\x{2019}"
# A pattern and its replacement, for a capital sigma that follows a letter and has none after it.
FINAL_SIGMA = (
    f"([{_CASED}][{_WITHIN_A_WORD}]*){SIGMA}([{_WITHIN_A_WORD}]*(?:[^{_CASED}{_WITHIN_A_WORD}]|$))",
    "\\1\u03c2\\2",
)


def as_text(data: Arrow) -> tuple[Arrow, Array]:
    """The values that are UTF-8, with the others emptied, and which those are."""
    valid = _native.is_utf8(arrays.strings_of(data))
    text = data if valid.all() else pc.if_else(arrays.to_arrow(valid), data, arrays.binary_scalar(b""))
    return text.view(pa.string()), valid


def _text_or_ascii(data: Arrow, of_text: Callable[[Arrow], Arrow], of_others: Callable[[Arrow], Arrow]) -> Arrow:
    text, valid = as_text(data)
    result = of_text(text).view(pa.binary())
    if valid.all():
        return result
    return pc.if_else(arrays.to_arrow(valid), result, of_others(data.view(pa.string())).view(pa.binary()))


def normalized(data: Arrow, form: Literal["NFC", "NFKC"]) -> Arrow:
    """In this Unicode form, where it is UTF-8. Arrow's own function does not compose in every version that we take."""
    is_wide = ~arrays.to_numpy(pc.string_is_ascii(data.view(pa.string())))
    if is_wide.any():
        is_wide &= _native.is_utf8(arrays.strings_of(data))
    if not is_wide.any():
        return data
    wide = arrays.take(data, np.flatnonzero(is_wide))
    before = _native.python_strings(arrays.strings_of(wide), np.ones(len(wide), bool))
    after = list(map(partial(unicodedata.normalize, form), before))
    if after == before:
        return data
    return pc.replace_with_mask(data, arrays.to_arrow(is_wide), arrays.binary_of(map(str.encode, after)))


def log(numbers: Array) -> Array:
    """NumPy's own picks its code by processor, and the last bit differs."""
    return arrays.to_numpy(pc.ln(arrays.to_arrow(numbers)))


def log1p(numbers: Array) -> Array:
    return arrays.to_numpy(pc.log1p(arrays.to_arrow(numbers)))


def exp(numbers: Array) -> Array:
    return arrays.to_numpy(pc.exp(arrays.to_arrow(numbers)))


def joined(texts: Arrow, lengths: Array, separator: bytes) -> Arrow:
    return pc.binary_join(arrays.nest(texts, arrays.offsets_of(lengths)), arrays.binary_scalar(separator))


def hashed(data: Arrow | Array) -> Array:
    """Of strings, or of the bytes of int64 or float32 numbers."""
    seed = HASH_SEEDS["string"]
    if isinstance(data, np.ndarray):
        seed, data = HASH_SEEDS[data.dtype.name], np.where(data == data, data, data.dtype.type(0))  # any NaN
        data = arrays.rows_as_binary(data.view(np.uint8).reshape(len(data), data.itemsize))
    return (_native.hash_strings(arrays.strings_of(data), seed) >> np.uint64(1)).view(np.int64)


def spelt(numbers: Array) -> Arrow:
    """As Python writes them; a float32 with the fewest digits that tell it from its neighbours."""
    digits = arrays.to_arrow(numbers).cast(pa.string())
    if numbers.dtype.kind != "f":
        return digits.view(pa.binary())
    padded = arrays.to_numpy(digits.cast(pa.float64())).astype("S32").view(np.uint8).reshape(len(numbers), 32)
    return arrays.to_binary((arrays.offsets_of((padded > 0).sum(axis=1)), padded[padded > 0]))


def _lower_text(text: Arrow) -> Arrow:
    """Arrow goes letter by letter, where Python gives a sigma its final form at the end of a word."""
    if arrays.strings_of(text)[1].max(initial=0) >= 0x80 and pc.any(pc.match_substring(text, SIGMA)).as_py():
        text = pc.replace_substring_regex(text, *FINAL_SIGMA)
    return pc.utf8_lower(text)


def lower(data: Arrow) -> Arrow:
    return _text_or_ascii(data, _lower_text, pc.ascii_lower)


@cache
def _longer_in_upper_case() -> str:
    return "".join(letter for letter in map(chr, range(0x10000)) if len(letter.upper()) > 1)


def _upper_text(text: Arrow) -> Arrow:
    """Arrow maps one letter to one letter, where Python and TensorFlow make SS of ß."""
    if arrays.strings_of(text)[1].max(initial=0) >= 0x80:
        found = pc.filter(text, pc.match_substring_regex(text, f"[{_longer_in_upper_case()}]"))
        for letter in _longer_in_upper_case() if len(found) else ():
            if arrays.to_numpy(pc.match_substring(found, letter)).any():
                text = pc.replace_substring(text, letter, letter.upper())
    return pc.utf8_upper(text)


def upper(data: Arrow) -> Arrow:
    return _text_or_ascii(data, _upper_text, pc.ascii_upper)


def blanked(data: Arrow, pattern: str) -> Arrow:
    """With a space for each match, where it is UTF-8."""
    return _text_or_ascii(data, lambda text: pc.replace_substring_regex(text, pattern, " "), lambda others: others)


def strip(data: Arrow, letters: str) -> Arrow:
    ascii_letters = "".join(filter(str.isascii, letters))
    return _text_or_ascii(data, lambda text: pc.utf8_trim(text, letters), lambda raw: pc.ascii_trim(raw, ascii_letters))


def replace(data: Arrow, old: bytes, new: bytes, most: int) -> Arrow:
    return pc.replace_substring(data, old, new, max_replacements=None if most < 0 else most)


@lru_cache(maxsize=256)
def check_pattern(pattern: str) -> None:
    """Both back ends use RE2, but TensorFlow would complain only once records flow."""
    for form in (pattern, anywhere(pattern)):
        try:
            pc.match_substring_regex(arrays.binary_of([b""]).view(pa.string()), form)
        except pa.ArrowInvalid as error:
            problem = str(error).removeprefix("Invalid regular expression: ")
            raise Unfit(f"matches() takes RE2's syntax, without look-around or back-references ({problem})") from None


def matches(data: Arrow, pattern: str) -> tuple[Array, Array]:
    text, valid = as_text(data)
    return arrays.to_numpy(pc.match_substring_regex(text, pattern)), valid


def pairs_occur(wanted: tuple[Array, Any], among: tuple[Array, Any]) -> Array:
    """Whether each pair of a number and a value is among the others."""
    values = arrays.concatenate([wanted[1], among[1]])
    is_numeric = isinstance(values, np.ndarray)
    count = len(wanted[0])
    codes = arrays.distinct(arrays.to_arrow(values + 0) if is_numeric else values)[0]  # -0.0 + 0 is 0.0
    pairs = np.concatenate([wanted[0], among[0]]) * len(codes) + codes
    return np.isin(pairs[:count], pairs[count:]) & (wanted[1] == wanted[1] if is_numeric else True)


NO_TIME = -(2**62)


def seconds(texts: Arrow, pattern: str) -> Array:
    """Each distinct text is parsed once, since dates repeat."""
    codes, distinct = arrays.distinct(texts)
    whole, _, known = parse_times(distinct, pattern)
    return np.asarray(np.where(known, whole, NO_TIME)[codes])


def side(images: Arrow, axis: int) -> Array:
    """Widths or heights, and 0 for a value that is no image."""
    return np.array([image_files.stored_size(image.as_py())[axis] for image in images], np.int64)


def duration(sounds: Arrow) -> Array:
    """Seconds, and -1 for a value that is no sound."""
    return np.array([audio_files.duration(sound.as_py()) for sound in sounds], np.float64)


def decodes(files: Arrow) -> Array:
    return np.array([_decodes(file.as_py()) for file in files], bool)


def _decodes(data: bytes) -> bool:
    is_sound = kind_of(suffix_of(data) or "") == "audio"
    return audio_files.decodes(data) if is_sound else image_files.decodes(data)
