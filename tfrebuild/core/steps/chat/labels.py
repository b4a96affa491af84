"""From the characters of the assistant's turns to their tokens. A token counts if any of its characters does.

Since version 1.0, `tokenizers` does not say where a token is in the text. But an added token, such as `<|im_start|>`,
is easy to find both in the text and among the ids, and nothing before it changes the tokens after it. So only the
characters from the last of those up to the edge of a turn are encoded again, and they are mostly the same few.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tfrebuild.core.expressions.python.tokenizer import Tokenizer
from tfrebuild.core.steps.chat.turns import Turns
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

IGNORED = -100  # by PyTorch's cross-entropy
_ANCHOR = re.compile(r"[<\[]\S+[>\]]")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_CHARACTERS_AT_ONCE = 1 << 18  # each takes some dozens of bytes while it is encoded
_SHORT = 200  # characters


class Labeller:
    def __init__(self, tokenizer: Tokenizer, added: Mapping[int, str]) -> None:
        self._tokenizer = tokenizer
        self._anchors = {number: token for number, token in added.items() if _ANCHOR.fullmatch(token)}
        self._ids_of_short = lru_cache(1024)(tokenizer.ids)

    def encode(self, chats: Sequence[Turns]) -> tuple[Array, Array, Array]:
        """The ids of all chats in a row, their labels, and how many each chat has."""
        sizes = np.array([len(chat.text) for chat in chats], np.int64)
        pieces = [self._encode(chats[at]) for at in arrays.slices(sizes, _CHARACTERS_AT_ONCE)] if chats else []
        ids, labels, counts = map(np.concatenate, zip(*pieces or [self._encode([])], strict=True))
        return ids, labels, counts

    def _encode(self, chats: Sequence[Turns]) -> tuple[Array, Array, Array]:
        ids, counts = self._tokenizer.encode([chat.text for chat in chats])
        ids = ids.astype(np.int64, copy=False)
        labels = np.full_like(ids, IGNORED)
        offsets = arrays.offsets_of(counts)
        anchors = np.flatnonzero(np.isin(ids, np.array(list(self._anchors), np.int64), kind="table"))
        shares = pairwise(np.searchsorted(anchors, offsets).tolist())
        # Unlike a list, a memoryview makes a Python integer only of an id that is looked at.
        each_id = ids.data
        each_label = labels.data
        for chat, (first, end), (low, high) in zip(chats, pairwise(offsets.tolist()), shares, strict=True):
            for start, stop in self._ranges(chat, each_id[first:end], (anchors[low:high] - first).tolist()):
                each_label[first + start : first + stop] = each_id[first + start : first + stop]
        return ids, labels, counts

    def _ranges(self, chat: Turns, ids: Sequence[int], places: list[int]) -> list[tuple[int, int]]:
        """`places` are those of the anchors among the ids."""
        text = chat.text
        tokens = [self._anchors[ids[place]] for place in places]
        starts = [0]
        ends = [0]
        # A tokenizer may take the same characters for an added token in one place, and not in another.
        if all(text.count(token) == count for token, count in Counter(tokens).items()):
            for token in tokens:
                starts.append(text.find(token, ends[-1]))
                ends.append(starts[-1] + len(token))
        places = [0, *places]

        def tokens_before(edge: int, with_divided: bool) -> int:
            last = bisect_right(ends, edge) - 1
            head = text[starts[last] : edge]
            alone = self._ids_of_short(head) if len(head) < _SHORT else self._tokenizer.ids(head)
            end = places[last] + len(alone)
            if list(ids[places[last] : end]) == alone:
                return end
            return self._counted(list(ids), places[last], alone, with_divided)

        return [(tokens_before(start, False), tokens_before(end, True)) for start, end in chat.spans if start < end]

    def _counted(self, ids: list[int], place: int, alone: list[int], with_divided: bool) -> int:
        """Where the characters after an edge change the tokens before it, the sizes of those tokens decide."""
        same = 0
        while same < len(alone) and ids[place + same : place + same + 1] == alone[same : same + 1]:
            same += 1
        left = sum(map(self._size, alone[same:]))
        place += same
        while place < len(ids) and self._size(ids[place]) <= left:
            left -= self._size(ids[place])
            place += 1
        return min(place + (with_divided and left > 0), len(ids))

    def _size(self, number: int) -> int:
        token = self._tokenizer.token(number)
        return 1 if _BYTE_TOKEN.fullmatch(token) else len(token)
