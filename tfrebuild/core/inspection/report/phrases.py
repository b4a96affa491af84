"""Short descriptions of values, features and shards, for the terminal and the HTML page alike."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.config.steps import resolved_steps
from tfrebuild.core.errors import Place, counted, listed, shortened
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.records.class_names import name_of
from tfrebuild.core.records.fields import TENSOR_DTYPES
from tfrebuild.core.records.stats import FeatureStats, Files, Schema, TensorType, file_numbers
from tfrebuild.native import _native

KINDS = {"example": "Example", "sequence_example": "SequenceExample", "other": "neither Example nor SequenceExample"}
_TELLING_RECORDS = 5
_CONTENTS = {
    "jpeg": "JPEG",
    "png": "PNG",
    "webp": "WebP",
    "gif": "GIF",
    "wav": "WAV",
    "flac": "FLAC",
    "ogg": "Ogg",
    "mp3": "MP3",
    "aiff": "AIFF",
    "au": "AU",
}


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def printable(text: str) -> str:
    """Escapes what a terminal would act on, or a page could not hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _span(span: tuple[Any, Any], show: Any = "{:,}".format, joint: str = " to ") -> str:
    return str(show(span[0])) if span[0] == span[1] else f"{show(span[0])}{joint}{show(span[1])}"


def _tensor(tensor: TensorType) -> str:
    dtype, sizes = tensor
    name = (TENSOR_DTYPES | {7: "string", 8: "complex64", 14: "bfloat16", 18: "complex128"}).get(dtype)
    return (
        f"tensor {name}[{', '.join('?' if size < 0 else str(size) for size in sizes)}]"
        if name
        else "tensors of several types"
    )


def describe_bytes(value: bytes, longest: int) -> str:
    """Text as it is, and anything else as `<jpeg 512x512, 48 kB>`."""
    content, image, tensor = _native.describe(value)
    if content in ("text", "empty"):
        text = value.decode()
        return text if len(text) <= longest else f"{text[:longest]}… <text, {byte_size(len(value))}>"
    if tensor:
        name = _tensor(tensor)
    elif content in _CONTENTS:
        name = content
    else:
        name = "bytes"
    return f"<{name}{f' {image[0]}x{image[1]}' if image else ''}, {byte_size(len(value))}>"


@dataclass(frozen=True)
class FeatureRow:
    name: str
    type: str
    shape: str
    present: str
    values: str
    share: str


def feature_rows(schema: Schema, with_values: bool = True) -> list[FeatureRow]:
    total = sum(stats.size for stats in schema.features.values()) or 1
    return [
        FeatureRow(
            printable(schema.label(feature)),
            _type(stats),
            _shape(stats),
            _presence(stats, schema.records),
            _values(stats) if with_values else "",
            f"{stats.size / total:.0%}" if stats.size > total / 200 else "<1%",
        )
        for feature, stats in sorted(schema.features.items(), key=lambda item: (item[0].sequence, item[0].name))
    ]


def _type(stats: FeatureStats) -> str:
    if stats.stored and stats.stored.problems and stats.stored.types:
        return " / ".join(sorted(stats.stored.types))
    seen = {"opaque" if name == "controls" else name for name in stats.contents if name != "empty"}
    holds = [
        _tensor(stats.tensor) if name == "tensor" and stats.tensor else _CONTENTS.get(name, name)
        for name in sorted(seen)
    ]
    kinds = [f"bytes: {', '.join(holds)}" if kind == "bytes" and holds else kind for kind in stats.kinds]
    return " / ".join(kinds) or "no kind"


def _shape(stats: FeatureStats) -> str:
    if stats.length is None:
        cell = ""
    elif stats.length == (1, 1):
        cell = "scalar"
    else:
        cell = f"[{_span(stats.length, joint='..')}]"
    return f"{_span(stats.steps, joint='..')} steps of {cell or 'nothing'}" if stats.steps else cell or "-"


def _presence(stats: FeatureStats, records: int) -> str:
    present = "all" if stats.present == records else f"{stats.present:,}"
    empty = stats.kindless + stats.empty
    return present + (f", {empty:,} empty{' steps' if stats.steps else ''}" if empty else "")


def _values(stats: FeatureStats) -> str:
    if stats.stored and stats.stored.problems and "bytes" not in stats.kinds:
        span = [_span(stats.stored.span, str)] if stats.stored.span else []
        nans = [f"{stats.nans:,} NaN or null"] if stats.nans else []
        return ", ".join(span + nans)
    parts = []
    if stats.width and stats.height:
        parts.append(_span((f"{stats.width[0]}x{stats.height[0]}", f"{stats.width[1]}x{stats.height[1]}"), str))
    numbers = stats.ints and not (stats.common_is_exact and 0 < len(stats.common) <= 5)
    common = sorted(stats.common.items(), key=lambda item: (-item[1], str(item[0])))[:3]
    if stats.ints and numbers:
        classes = listed((shortened(name, 20) for name in stats.names), 3)
        parts.append(_span(stats.ints, str) + (f": {classes}" if classes else ""))
    elif common and (stats.common_is_exact or common[0][1] > 2):
        mark = "" if stats.common_is_exact else "+"
        parts += [f"{_value(value, stats)} ({count:,}{mark})" for value, count in common]
        if len(stats.common) > len(common) or mark:
            parts.append(f"{len(stats.common):,} distinct" if stats.common_is_exact else "and many more")
    elif stats.value_size:
        parts.append(f"{_span((byte_size(stats.value_size[0]), byte_size(stats.value_size[1])), str)} each")
    if stats.floats:
        parts.append(_span(stats.floats, "{:.4g}".format))
    if stats.nans:
        parts.append(f"{stats.nans:,} NaN")
    return printable(", ".join(parts))


def _value(value: str | int, stats: FeatureStats) -> str:
    name = name_of(value, stats.names)
    return shortened(repr(value) if name is None else f"{value}={name}", 28)


def drift(schema: Schema, paths: Sequence[str], records: Mapping[int, int] | None = None) -> list[str]:
    """Which shards differ from the rest, and how. `records` has the number in each."""
    small = sum(1 << number for number, count in (records or {}).items() if count < _TELLING_RECORDS)
    root = posixpath.dirname(posixpath.commonprefix(list(paths)))

    def names(files: Files) -> str:
        return listed((paths[number][len(root) :].lstrip("/") for number in file_numbers(files)), 3)

    def minority(some: Files, among: Files, has: str, lacks: str) -> list[str]:
        rest = among & ~some
        if not some or not rest:
            return []
        return [f"{has} only in {names(some)}" if some.bit_count() < rest.bit_count() else f"{lacks} in {names(rest)}"]

    lines = []
    for feature, stats in sorted(schema.features.items()):
        typed = 0
        for files in stats.files_by_kind.values():
            typed |= files
        # Where lists vary in length, a few records can all have one value, or none, by chance.
        telling = ~small if stats.length and stats.length[0] != stats.length[1] else -1
        found = minority(stats.files, schema.files & telling | stats.files, "present", "absent")
        found += minority(typed, stats.files & telling | typed, "has values", "never has a kind")
        found += minority(stats.files_with_lists, typed & telling | stats.files_with_lists, "a list", "a scalar")
        if len(stats.first) > 1:
            found.append(
                "conflict: " + "; ".join(f"{kind} in {names(stats.files_by_kind[kind])}" for kind in stats.kinds)
            )
        lines += [printable(f"{schema.label(feature)}: {line}") for line in found]
    return lines


def unconverted(schema: Schema) -> list[str]:
    """The columns that would stop a rebuild."""
    return [
        printable(
            f"column {schema.label(feature)!r} {' and '.join(stats.stored.problems)}; `tfrebuild init` writes what a "
            "rebuild needs for it. Its type and range are as stored, but --count sees converted values"
        )
        for feature, stats in sorted(schema.features.items())
        if stats.stored and stats.stored.problems
    ]


def damage_line(span: dict[str, Any]) -> str:
    lost = span["records_lost"]
    likely = span.get("estimated_records")
    if lost == 1 and span["cause"].startswith("the image in"):  # the record's bytes are whole, so no offsets
        return printable(f"{span['path']}, record {span['record']}: {span['cause']}")
    if "unit" in span:
        place = Place(span["path"], span["record"], span["offset"], span["unit"])
        rest = "; the rest of the file is lost" if lost is None else ""
        return printable(f"{place}: {span['cause']}{rest}")
    unknown = "the number of records lost is unknown" + (f", about {likely:,} by their size" if likely else "")
    return printable(
        f"{span['path']}, record {span['record']}, offsets {span['offset']} to "
        f"{'the end' if span['end'] is None else span['end']}: "
        f"{span['cause']}; {unknown if lost is None else f'{lost:,} lost'}"
    )


def loss_line(loss: dict[str, Any], exact: bool) -> str:
    """What skipping damage cost."""
    count = f"{'' if exact else 'about '}{loss['records']:,}"
    more = "" if loss["complete"] else ", and an unknown number more"
    plural = "" if loss["records"] == 1 else "s"
    return f"Lost to damage: {count} record{plural} ({byte_size(loss['bytes'])}){more}"


def step_lines(manifest: Manifest) -> list[tuple[str, str, int, int]]:
    """Each step's name, its value in brief, and its records in and out."""
    lines = []
    for entry, (_, spec) in zip(manifest.get("steps", ()), resolved_steps(manifest["config"]), strict=False):
        text = _in_brief(spec)
        lost = f" ({counted(entry['items_dropped'], 'item')} left over)" if entry.get("items_dropped") else ""
        lost += f" ({entry['fill']:.1%} full)" if "fill" in entry else ""
        lines.append((entry["step"], printable(shortened(text, 70)) + lost, entry["records_in"], entry["records_out"]))
    return lines


def _in_brief(value: Any) -> str:
    """As in YAML, but text has no quotes of its own, and an absolute path no folders."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_in_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_in_brief, value))}]"
    if isinstance(value, str):
        return posixpath.basename(value) if value.startswith("/") else value
    return json.dumps(value)
