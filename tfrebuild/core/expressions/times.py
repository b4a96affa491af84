"""Dates and times in ISO 8601."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

ISO_8601 = (
    r"^(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
    r"(?:[T ](?P<hour>[0-9]{2})(?::(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9})[0-9]*)?)?)?"
    r" ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)


def parse_times(texts: Arrow) -> tuple[Array, Array, Array]:
    """Seconds since 1970, the nanoseconds past them, and which texts are times. One without a zone is in UTC.

    Arrow's own cast would refuse the whole array for one bad value, or for times with and without a zone together.
    """
    found = pc.extract_regex(texts, ISO_8601)
    known = arrays.known_of(found)

    def part(name: str) -> Arrow:
        return pc.struct_field(found, name).fill_null(b"").view(pa.string())

    def number(name: str) -> Array:
        padded = pc.ascii_rpad(part(name), 9, "0") if name == "fraction" else pc.ascii_lpad(part(name), 1, "0")
        return arrays.to_numpy(padded.cast(pa.int64()))

    year, month, day, hour, minute, second = map(number, ("year", "month", "day", "hour", "minute", "second"))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
    known = known & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    known &= (hour < 24) & (minute < 60) & (second <= 60)
    zone = (number("zone_hour") * 60 + number("zone_minute")) * 60
    zone = np.where(arrays.to_numpy(pc.starts_with(part("sign"), "-")), -zone, zone)
    return (first + day - 1) * 86_400 + hour * 3600 + minute * 60 + second - zone, number("fraction"), known
