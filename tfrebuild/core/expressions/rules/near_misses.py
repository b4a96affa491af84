"""Keys that miss only by case, spaces or Unicode form. A listed key that finds nothing but such a miss is a slip."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.arrow_forms import as_text, normalized
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow

_ASCII_SPACES = r"[ \t\r\n]"
_OTHER_SPACES = r"[\pZ\p{Cf}]"  # with what is invisible, such as a byte order mark


def loosened(keys: Arrow, folds_case: bool = True) -> Arrow:
    """Keys that are equal if they differ only in that way. Beside a number, which is no UTF-8, only ASCII counts."""
    offsets, data = arrays.strings_of(keys)
    used = data[offsets[0] : offsets[-1]]
    if used.max(initial=0) >= 0x80:
        text, is_text = as_text(normalized(keys, "NFKC"))
        text = pc.utf8_lower(text) if folds_case else text
        text = pc.replace_substring_regex(text, _OTHER_SPACES, "")
        keys = pc.if_else(arrays.to_arrow(is_text), text.view(pa.binary()), keys)
    if np.isin(used, list(b" \t\r\n"), kind="table").any():
        keys = pc.replace_substring_regex(keys, _ASCII_SPACES, "")
    return pc.ascii_lower(keys.view(pa.string())).view(pa.binary()) if folds_case else keys


def near_miss(where: str, listed: str | None = None, met: str | None = None) -> ConfigError:
    """`listed` is the key as it was given, and `met` a record's, where those are at hand."""
    ours = "this key" if listed is None else f"{listed!a:.80}"
    theirs = "the key of one" if met is None else f"{met!a:.80}"
    return ConfigError(
        f"{where}: {ours} matches no record, and differs from {theirs} only by case, spaces, Unicode form or a "
        "final `.0`.\n"
        "Spell both alike, as with `lower()` or `strip()`; or, if they really differ, add `exact: true`."
    )
