"""`init`: a commented config that fits the data and runs as it is."""

import json
import keyword
import os
import re
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError, counted, listed
from tfrebuild.core.inputs.doubts import object_of_records
from tfrebuild.core.inputs.layouts import layout_titles
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.report.phrases import KINDS, feature_rows, printable
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema
from tfrebuild.pipelines.inspect import Inspected
from tfrebuild.storage.local import is_within

_LIKELY_ID = re.compile(r"(?i:(^|[^a-z])(id|uid|uuid|key|name|filename))$|[a-z]I[dD]$")
_LIKELY_KEY = re.compile(r"label|class|target|categor|species|income", re.IGNORECASE)


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if re.fullmatch(r"[A-Za-z_/][\w/.*@-]*", value, re.ASCII) and value.lower() not in (
        "true",
        "false",
        "null",
        "yes",
        "no",
        "on",
        "off",
    ):
        return str(value)
    return (
        '"'
        + "".join(json.dumps(c, ensure_ascii=False)[1:-1] if c.isprintable() else f"\\U{ord(c):08x}" for c in value)
        + '"'
    )


def _expression(name: str) -> str:
    return (
        name if (name.isascii() and name.isidentifier() and not keyword.iskeyword(name)) or "`" in name else f"`{name}`"
    )


def _is_id(feature: FeatureId, stats: FeatureStats, records: int) -> bool:
    everywhere = not feature.sequence and stats.present == records and stats.min_length == stats.max_length == 1
    varied = not stats.common_is_exact or len(stats.common) > records / 50
    return everywhere and varied and "float" not in stats.first and bool(_LIKELY_ID.search(feature.name))


def _likely_key(schema: Schema) -> FeatureId | None:
    def fit(item: tuple[FeatureId, FeatureStats]) -> tuple[bool, int]:
        return not _LIKELY_KEY.search(item[0].name), len(item[1].common)

    few = [
        (f, s) for f, s in sorted(schema.features.items()) if s.common_is_exact and 1 < len(s.common) < schema.records
    ]
    return min(few, key=fit)[0] if few else None


def starter_config(inspected: Inspected, config: Config, key: str | None) -> str:
    assert config.input is not None
    if question := inspected.source.dataset.unchosen_config:
        raise question
    if problem := object_of_records(inspected.source.dataset, config):
        raise DataError(problem)
    schema = inspected.scan_stats.schema
    patterns = config.input.patterns
    lines = ["# yaml-language-server: $schema=tfrebuild.schema.json"]
    lines += [f"# {schema.records:,} records ({KINDS[schema.kind]}) in {counted(len(inspected.source.paths), 'file')}."]
    if layouts := inspected.source.dataset.layouts:
        lines.insert(1, f"# Layout: {layout_titles(layouts)}.")
    if not schema.foreign:
        lines += [f"#   {row.name}: {row.type}, {row.shape}" for row in feature_rows(schema)[:100]]
    lines += [
        "# See the result first with `tfrebuild plan THIS_FILE`, then write it with `tfrebuild run THIS_FILE`.",
        "# For an editor to complete and check this file, run beside it: tfrebuild schema > tfrebuild.schema.json",
        "",
    ]
    lines += ["input:", f"  files: {_yaml(patterns[0] if len(patterns) == 1 else patterns)}"]
    if config.input.splits == "merge":
        lines.append("  splits: merge  # all files are taken as train")
    elif inspected.source.dataset.splits_unclear:
        lines.append(
            "  # The names of the files leave their splits unclear. `tfrebuild plan` shows what to write here."
        )
    if config.input.config is not None:
        lines.append(f"  config: {_yaml(config.input.config)}")
    lines += [f"  only: {_yaml(config.input.only)}"] if config.input.only else []
    for option in config.input.given("format", "field", "header", "delimiter", "decimal", "quoted", "masks", "images"):
        lines.append(f"  {option}: {json.dumps(getattr(config.input, option), ensure_ascii=False)}")
    if inspected.source.dataset.unaccounted and not config.input.format:
        kind = inspected.source.dataset.files[0].format
        others = listed(map(os.path.basename, sorted(inspected.source.dataset.unaccounted)), 3)
        # A layout says which files are the records. Without one, only the user can.
        lines.append(f"  {'' if layouts else '# '}format: {kind}  # which leaves out {others}")
    if config.skips_damage:
        lines.append("  on_damage: skip")
    needs_float64 = bool(inspected.source.conversion.moved) or any(map(_is_moved, schema.features.values()))
    if not schema.foreign:
        lines += _types(schema, inspected.source, needs_float64) + _steps(schema, inspected.source, key)
    formats = (
        "parquet  # which holds the float64 of this input"
        if needs_float64
        else "tfrecord  # or parquet, jsonl, webdataset, array_record"
    )
    inside = any(is_within(os.getcwd(), pattern) for pattern in patterns)
    output = _yaml(f"{patterns[0]}-rebuilt") if inside else "rebuilt"
    lines += [
        "",
        "output:",
        f"  path: {output}",
        f"  format: {formats}",
        "  shard_size: 256MB  # or shards: 16",
    ]
    return "\n".join(map(printable, [*lines, "", "seed: 0"]))


def _is_moved(stats: FeatureStats) -> bool:
    """Whether the float32 of an Example would move the column's floats by 1 or more."""
    stored = stats.stored
    is_rounded = stored and "float64" in stored.types and (stored.declaration() or {}).get("as") == "float32"
    return bool(stored and is_rounded and max(map(abs, stored.span or [0])) > 2**24)


def _types(schema: Schema, source: Source, writes_parquet: bool) -> list[str]:
    clashing = {
        schema.label(feature): stats for feature, stats in sorted(schema.features.items()) if len(stats.first) > 1
    }
    hopeless = [name for name, stats in clashing.items() if "bytes" in stats.first or stats.inexact]
    lines = []
    if len(hopeless) < len(clashing):
        lines.append("  on_conflict: widen  # some features are int64 in one shard and float in another")
    said = {
        name: given.model_dump(by_alias=True, exclude_none=True) for name, given in source.conversion.declared.items()
    }
    notes: dict[str, str] = {}
    for feature, stats in sorted(schema.features.items()):
        name = feature.name
        stored = stats.stored
        if stored is None or name in hopeless or writes_parquet:
            continue
        needed = stored.declaration()
        if needed is None:
            hopeless.append(name)
        elif needed:
            said[name] = said.get(name, {}) | needed
            notes[name] = f"  # {'; '.join(stored.problems)}: {_effect(needed)}"
        elif "float64" in stored.types and name not in said and name not in source.conversion.rounded:
            said[name], notes[name] = {"as": "float32"}, "  # is float64; float32 holds every value so far"
    if said:
        lines.append("  features:")
        for name, declaration in said.items():
            keys = ", ".join(f"{key}: {json.dumps(value).strip(chr(34))}" for key, value in declaration.items())
            lines.append(f"    {_yaml(name)}: {{{keys}}}{notes.get(name, '')}")
    lines = ["", "schema:", *lines] if lines else []
    if hopeless:
        lines += [
            "",
            "columns:",
            f"  drop: {_yaml(hopeless)}  # their types conflict past widening, or no feature can hold them",
        ]
    return lines


def _effect(declaration: dict[str, Any]) -> str:
    effects = {
        "float32": "rounded, with NaN for a null",
        "int64": "kept as 64-bit integers",
        "bytes": "a null becomes an empty string",
        "text": "a null becomes an empty string",
        "shape": "flattened",
        "unit": f"counted in {declaration.get('unit')}",
    }
    return ", ".join(effects[value if key == "as" else key] for key, value in declaration.items())


def _steps(schema: Schema, source: Source, key: str | None) -> list[str]:
    feature = schema.find(key) if key else _likely_key(schema)
    name = _expression(schema.label(feature)) if feature else "label"
    splits = source.dataset.splits
    lines = ["", f"# filter: {_yaml(f'{name} is not None')}", "# dedupe: true"]
    stats = schema.features[feature] if feature else None
    has_several = bool(stats and (stats.max_length > 1 or stats.steps))
    if splits == ["train"]:
        lines += [
            "",
            "# split:",
            "#   fractions: {train: 0.8, validation: 0.1, test: 0.1}",
            f"#   stratify: {_yaml(f'{name}[0]' if has_several else name)}",
        ]
        if ids := [f.name for f, s in sorted(schema.features.items()) if _is_id(f, s, schema.records)]:
            lines.append(
                f"#   # hash: {_yaml(_expression(ids[0]))}  # instead of stratify, to keep splits as data grows"
            )
    section = ["resample:", f"  key: {_yaml(name)}"]
    if has_several:
        section.append("  balance: {repeat_factor: 0.01}  # a record has several labels; the rarest decides")
    else:
        section += [
            "  balance: equal  # or {temperature: 2}, {target: {...}}, ...",
            "  size: same  # or undersample, oversample, a number",
        ]
        is_unlabelled = bool(stats and stats.names and stats.ints and stats.ints[0] == -1)
        if stats and (stats.present < schema.records or stats.min_length == 0 or is_unlabelled):
            section.append("  missing: keep  # some records have no key; or drop")
    if "train" not in splits and len(splits) > 1:
        section.append(f"  splits: {_yaml(splits[:1])}")
    return [*lines, "", *(section if key else (f"# {line}" for line in section))]
