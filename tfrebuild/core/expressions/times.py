"""Dates and times that are written as text: in ISO 8601, or in a format that the user gives."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.expressions.values import Unfit
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

_FRACTION = r"(?P<fraction>[0-9]{1,9})[0-9]*"
_ZONE = r"(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)"
ISO_8601 = (
    r"^ *(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
    r"(?:[T ](?P<hour>[0-9]{2})(?::(?P<minute>[0-9]{2})"
    rf"(?::(?P<second>[0-9]{{2}})(?:[.,]{_FRACTION})?)?)? ?{_ZONE}?)? *$"
)

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
_MONTH += "|nov(?:ember)?|dec(?:ember)?"
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
# Arrow's own strptime takes 31 February for 3 March, and reads no fractions of a second.
_DIRECTIVES = {
    "%Y": "(?P<year>[0-9]{4})",
    "%y": "(?P<short_year>[0-9]{2})",
    "%m": "(?P<month>1[0-2]|0?[1-9])",
    "%b": f"(?P<month_name>{_MONTH})",
    "%B": f"(?P<month_name>{_MONTH})",
    "%d": "(?P<day>[0-9]{1,2})",
    "%a": _WEEKDAY,
    "%A": _WEEKDAY,
    "%H": "(?P<hour>[0-9]{1,2})",
    "%I": "(?P<clock_hour>1[0-2]|0?[1-9])",
    "%p": "(?P<half>[ap])m",
    "%M": "(?P<minute>[0-9]{1,2})",
    "%S": "(?P<second>[0-9]{1,2})",
    "%f": _FRACTION,
    "%z": _ZONE,
    "%%": "%",
    " ": " +",
}

_UNSORTABLE = (
    r"\d{1,2}[/-]\d{1,2}[/-](\d\d){1,2}",
    r"\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d{1,2}/\d{4}",
    r"\d{4}[/-](\d[/-]\d{1,2}|\d\d[/-]\d)",
    r"(\d{4}[/.-]\d\d[/.-]\d\d[ T]+)?(\d:\d\d[0-9:.]*|\d\d?:\d\d[0-9:.]* ?[ap]m)$",
    rf"({_WEEKDAY},? +)?(\d{{1,2}}(st|nd|rd|th)?[ ./-]*)?({_MONTH})[ .,/-]+\d{{1,4}}(st|nd|rd|th)?",
    rf"\d{{4}}[ /-]({_MONTH})",
    r"\d{4}[^ -~]{1,3} ?(\d[^ -~]{1,3}|\d\d[^ -~]{1,3} ?\d[^ -~]{1,3}).*",  # as in Chinese, Japanese and Korean
)
# Dates and times of day whose order as text is not their order in time.
UNSORTABLE_TIME = rf"(?is)^ *({'|'.join(_UNSORTABLE)})([ ,:T].*)?$"
STARTS_AS_ISO = r"^ *\d{4}-\d\d-\d\d"
STARTS_WITH_DIGIT = r"^ *\d"
AMONG_TIMES = "times would be ordered against the text"
READ_OR_PASS_OVER = "Read them with `timestamp(NAME, default=None)`, which makes such text no value."
SORTED_AS_TEXT = "as text, times are not in their order when they are written like"
READ_THE_TIME = 'Read them with their format, as in `timestamp(NAME, "%m/%d/%Y %H:%M")`.'


def pattern_of(time_format: str) -> str:
    """For `parse_times`, from a format such as `%m/%d/%Y`."""
    pieces = re.findall("%?.", time_format, re.DOTALL)
    if unknown := [piece for piece in pieces if piece.startswith("%") and piece not in _DIRECTIVES]:
        raise Unfit(f"a format has no {unknown[0]}, only {' '.join(_DIRECTIVES).strip()}")
    if ("%I" in pieces) != ("%p" in pieces):
        raise Unfit("%I counts to 12 and goes with %p, and %H counts to 24 and does not")
    pattern = "".join(_DIRECTIVES.get(piece) or re.escape(piece) for piece in pieces)
    groups = re.findall(r"\(\?P<(?:short_|clock_)?(\w+?)(?:_name)?>", pattern)
    if not groups or len(set(groups)) < len(groups):
        raise Unfit("a format names each part of a time at most once, as %Y-%m-%d %H:%M:%S does")
    return f"(?i)^ *{pattern} *$"


def parse_times(texts: Arrow, pattern: str = ISO_8601) -> tuple[Array, Array, Array]:
    """Seconds since 1970, the nanoseconds past them, and which texts are times. One without a zone is in UTC.

    Arrow's own cast would refuse the whole array for one bad value, or for times with and without a zone together.
    """
    found = pc.extract_regex(texts, pattern)
    given = {field.name for field in found.type}

    def part(name: str) -> Arrow:
        return pc.ascii_lower(pc.struct_field(found, name).fill_null(b"").view(pa.string()))

    def number(name: str, default: int = 0) -> Array:
        if name not in given:
            return np.full(len(texts), default)
        padded = pc.ascii_rpad(part(name), 9, "0") if name == "fraction" else pc.ascii_lpad(part(name), 1, "0")
        return arrays.to_numpy(padded.cast(pa.int64()))

    def starts_with(name: str, start: str) -> Array:
        return arrays.to_numpy(pc.starts_with(part(name), start)) if name in given else np.zeros(len(texts), bool)

    year = 1969 + (number("short_year") - 69) % 100 if "short_year" in given else number("year", 1970)
    month = number("month", 1)
    for later, name in enumerate(_MONTHS if "month_name" in given else ()):
        month = month + later * starts_with("month_name", name)
    day = number("day", 1)
    hour = number("hour") + number("clock_hour") % 12 + 12 * starts_with("half", "p")
    minute = number("minute")
    second = number("second")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
    known = arrays.known_of(found) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    known &= (hour < 24) & (minute < 60) & (second <= 60)
    zone = (number("zone_hour") * 60 + number("zone_minute")) * 60
    zone = np.where(starts_with("sign", "-"), -zone, zone)
    return (first + day - 1) * 86_400 + hour * 3600 + minute * 60 + second - zone, number("fraction"), known


def in_time_order(texts: Arrow) -> Arrow:
    """The texts, with each time in ISO 8601 spelt in UTC and in full, so that times sort by their instants."""
    if not pc.any(pc.match_substring_regex(texts, STARTS_AS_ISO)).as_py():
        return texts
    codes, distinct = arrays.distinct(texts)
    seconds, nanoseconds, is_time = parse_times(distinct)
    whole = arrays.to_arrow(seconds * is_time).cast(pa.timestamp("s")).cast(pa.string())
    fraction = pc.ascii_lpad(arrays.to_arrow(nanoseconds).cast(pa.string()), 9, "0")
    whole = pc.replace_substring(whole, " ", "T")
    spelt = arrays.join(whole.view(pa.binary()), b".", fraction.view(pa.binary()))
    return arrays.take(pc.if_else(arrays.to_arrow(is_time), spelt, distinct), codes)
