"""A tokenizer of Hugging Face's `tokenizers`, in a form that travels with a job."""

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, Self

import numpy as np

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.python.known_words import KnownWords
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

# Those of Llama 3 and Qwen are made of these parts. No match of one goes on from a visible character to a space.
_PATTERN_PARTS = frozenset(
    [
        *("(?i:'s", "'t", "'re", "'ve", "'m", "'ll", "'d)", r"\p{N}", r"\p{N}{1,3}"),
        *(r"[^\r\n\p{L}\p{N}]?\p{L}+", r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+"),
        *(r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"),
    ]
)


def require_tokenizers(what: str) -> None:
    try:
        import_module("tokenizers")
    except ImportError:
        raise ConfigError(
            f"`{what}` needs the tokenizers package.\nRun `pip install 'tfrebuild[tokenizers]'`."
        ) from None


@lru_cache(4)
def _loaded(packed: bytes) -> Any:
    tokenizer = import_module("tokenizers").Tokenizer.from_str(zlib.decompress(packed).decode())
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1.0 on


@lru_cache(4)
def _known_words(packed: bytes) -> KnownWords:
    return KnownWords()


@dataclass(frozen=True)
class Tokenizer:
    packed: bytes  # its tokenizer.json, compressed
    switched_off: tuple[str, ...]  # its settings that would cut a text, pad it, or give it other ids each time
    by_words: bool  # a text's ids are those of its words, if each keeps the space before it
    by_lines: bool  # a word also ends after a line end that stands between two visible characters
    markers: re.Pattern[bytes] | None  # finds added tokens, such as `<|im_end|>`, before which a word ends too

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        """For bad settings, `tokenizers` raises the bare class Exception."""
        owners = {"truncation": settings, "padding": settings, "dropout": settings["model"]}
        switched_off = tuple(key for key, owner in owners.items() if owner.get(key))
        for key in switched_off:
            owners[key][key] = None
        packed = zlib.compress(json.dumps(settings).encode(), 1)
        _loaded(packed)
        return cls(packed, switched_off, _splits_at_spaces(settings), _splits_lines(settings), _markers(settings))

    def token(self, number: int) -> str:
        """As the vocabulary spells it."""
        return str(_loaded(self.packed).id_to_token(number) or "")

    def ids(self, text: str) -> list[int]:
        return list(_loaded(self.packed).encode(text, add_special_tokens=False).ids)

    def encode(self, texts: Sequence[str], special_tokens: bool = False) -> tuple[Array, Array]:
        """The ids of all texts in a row, and how many each has."""
        is_slow = hasattr(_loaded(self.packed), "encode_batch_fast")  # as the versions before 1.0 are
        if is_slow and self.by_words and not special_tokens:
            return self._encode_by_words(texts)
        return self._encode(texts, special_tokens)

    def _encode(self, texts: Sequence[str], special_tokens: bool) -> tuple[Array, Array]:
        tokenizer = _loaded(self.packed)
        encode = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)  # it leaves out the offsets
        encodings = encode(texts, add_special_tokens=special_tokens)
        counts = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if encodings and hasattr(encodings[0], "ids_dlpack"):
            each = list(map(np.from_dlpack, map(attrgetter("ids_dlpack"), encodings)))
            return np.concatenate(each, dtype=np.int64), counts
        return np.fromiter(chain.from_iterable(map(attrgetter("ids"), encodings)), np.int64, counts.sum()), counts

    def _encode_by_words(self, texts: Sequence[str]) -> tuple[Array, Array]:
        offsets, data = arrays.strings_of(arrays.binary_of(text.encode() for text in texts))
        is_cut = np.zeros(offsets[-1] + 1, bool)
        spaces = np.flatnonzero(data[1 : offsets[-1]] == ord(" ")) + 1
        is_cut[spaces] = _ends_visible()[data[spaces - 1]]
        if self.by_lines:
            line_ends = np.flatnonzero(data[1 : offsets[-1] - 1] == ord("\n")) + 1
            following = data[line_ends + 1]
            is_cut[line_ends + 1] |= _ends_visible()[data[line_ends - 1]] & (following > ord(" ")) & (following < 0x7F)
        if self.markers:
            every = data.tobytes()
            for start, end in pairwise(offsets.tolist()):
                is_cut[[marker.start() for marker in self.markers.finditer(every, start, end)]] = True
        is_cut[offsets] = True
        cuts = np.flatnonzero(is_cut)
        words = arrays.to_binary((cuts.astype(np.int32), data))
        ids, counts = _known_words(self.packed).ids_of(words, partial(self._encode, special_tokens=False))
        return ids, np.diff(arrays.offsets_of(counts)[np.searchsorted(cuts, offsets)])


@cache
def _ends_visible() -> Array:
    """For each byte, whether it cannot be the last of a character that any library takes for white space."""
    blanks = [letter for letter in map(chr, range(0x3001)) if letter.isspace() or letter == "\u180e"]
    return ~arrays.marked(np.array([blank.encode()[-1] for blank in blanks]), 256)


def _markers(settings: dict[str, Any]) -> re.Pattern[bytes] | None:
    """None if one added token could hide the start of another."""
    added = settings.get("added_tokens") or ()
    plain = [token["content"] for token in added if not (token["lstrip"] or token["normalized"])]
    found = [re.escape(content.encode()) for content in plain if content.startswith("<")]
    return re.compile(b"|".join(found)) if found and all("<" not in token["content"][1:] for token in added) else None


def _splits_at_spaces(settings: dict[str, Any]) -> bool:
    """Whether it is one of the kinds of which it is known that nothing crosses a space after a visible character."""
    for token in settings.get("added_tokens") or ():
        if token["rstrip"] or token["single_word"] or " " in token["content"].lstrip():
            return False
    normalizer = settings.get("normalizer") or {"type": "NFC"}
    whole = settings.get("pre_tokenizer") or {}
    *earlier, last = whole.get("pretokenizers") or [whole]
    if normalizer["type"] != "NFC" or last.get("type") != "ByteLevel" or last["add_prefix_space"]:
        return False
    splitters = [part for part in earlier if part["type"] != "Digits"]
    return all(map(_is_known_split, splitters)) and bool(splitters or last.get("use_regex", True))


def _splits_lines(settings: dict[str, Any]) -> bool:
    """Only an added token could take such a line end together with what follows it."""
    added = settings.get("added_tokens") or ()
    return not any(token["lstrip"] or "\n" in token["content"].rstrip() for token in added)


def _is_known_split(part: dict[str, Any]) -> bool:
    if part["type"] != "Split" or part["behavior"] != "Isolated" or part["invert"]:
        return False
    choices = set(part["pattern"].get("Regex", "").split("|"))
    return choices <= _PATTERN_PARTS and r"\s+" in choices
