"""A dataset whose types are settled: from its manifest if it has one, and from a scan otherwise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Function
from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Columns, Config
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import shards_of
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.passes.feature_types import RECORD_NUMBER
from tfrebuild.core.passes.settling import types_of_input
from tfrebuild.core.plan.compile import require_rounding_harmless
from tfrebuild.core.report.phrases import damage_line
from tfrebuild.core.rules.probe import Probe, Shape
from tfrebuild.core.rules.rule import Rule
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.schema.class_names import named_fields
from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.fields import Field, Fields
from tfrebuild.core.schema.resolve import require_examples, require_names, resolve
from tfrebuild.core.schema.stats import Schema, meanings
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset

Splits: TypeAlias = str | Sequence[str] | None
_RECORDS_TRIED = 64


@dataclass(frozen=True)
class Typed:
    fields: Fields
    records: dict[str, int]  # by path
    schema: Schema = field(default_factory=Schema)  # empty if a manifest gave the fields


@dataclass(frozen=True)
class LoaderRules:
    filter: Rule | None = None
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the features that it reads


@dataclass(frozen=True)
class Opened:
    source: Source  # the chosen splits
    typed: Typed
    wanted: dict[str, Field]
    rules: LoaderRules
    file_numbers: list[int]  # of their files, among all

    def field(self, name: str) -> Field:
        return _find(self.typed.fields, name, "filter")


def settle_types(config: Config, source: Source, runtime: Runtime) -> Typed:
    """All splits are looked at, so that they get the same types."""
    manifests = source.dataset.manifests
    listed_records = {
        f"{root}/{shard['path']}": shard["records"] for root, m in manifests.items() for _, shard in shards_of(m)
    }
    edits = config.types.features or config.columns.drop or config.columns.rename
    is_described = listed_records.keys() == set(source.paths) and source.keeps_types
    if len(manifests) == 1 and is_described and not edits and not source.recover:
        recorded = next(iter(manifests.values()))["schema"]
        fields = Fields.from_json(recorded)
        if fields.kind != "other" and "arrow" not in recorded:  # which has only types, with no scan behind them
            kept = {_find(fields, name, "features") for name in config.columns.keep or ()} or set(fields.fields)
            return Typed(replace(fields, fields=tuple(each for each in fields.fields if each in kept)), listed_records)
    scan_stats = scan_dataset(source, Scan(source.read_options, widening=config.types.on_conflict == "widen"), runtime)
    source.dataset.warnings += [
        warnings.damage_skipped(damage_line(span.to_json())) for span in scan_stats.damage_in_order()[:10]
    ]
    require_examples(scan_stats.schema, source.paths, "to parse")
    require_names(scan_stats.schema, config.columns.keep or (), "features or filter")
    fields = resolve(scan_stats.schema, config, source.paths, source.declarations(), texts=source.texts()).fields
    carried = {config.columns.rename.get(label, label): how for label, how in source.conversion.carried.items()}
    fields = replace(fields, fields=tuple(replace(each, carried=carried.get(each.name)) for each in fields.fields))
    fields = _with_class_names(fields, config, source)
    return Typed(
        fields, {path: scan_stats.file_records[number] for number, path in enumerate(source.paths)}, scan_stats.schema
    )


def _with_class_names(fields: Fields, config: Config, source: Source) -> Fields:
    """They tell a class, for which -1 means none, from other integers."""
    renames = config.columns.rename
    names = {renames.get(label, label): each for label, each in source.dataset.sidecars.names.after().items()}
    classes = {each.id: label for label, each in fields.by_label().items() if each.kind == "int64" and not each.carried}
    return named_fields(fields, classes, names)


def open_dataset(
    input: Any,
    split: Splits,
    features: Sequence[str] | None,
    filter: Any,
    schema: Mapping[str, Any] | None,
    runtime: Runtime,
    require: Callable[[list[InputFile]], None] | None = None,
) -> Opened:
    """`require` may refuse the chosen files before any is read."""
    config = load_config({"input": input, "schema": schema and dict(schema), "filter": filter}, needs=["input"])
    names = [features] if isinstance(features, str) else None if features is None else list(features)
    if names is not None:
        config = config.model_copy(update={"columns": Columns(keep=names or None)})
    source = open_source(config, runtime)
    source = source.with_partitions or source
    if all(format_named(name).columnar for name in source.dataset.by_format()):
        source = replace(source, conversion=source.conversion.carrying(source.conversion.files.types))
    require_rounding_harmless(source, config, None, is_columnar=True)
    declared = config.types.model_copy(update={"features": source.conversion.declared})
    config = config.model_copy(update={"types": declared})
    numbers = _file_numbers(source, split)
    files = [source.dataset.files[number] for number in numbers]
    if require:
        require(files)
    rules = LoaderRules()
    for given in config.specs("filter"):
        if not isinstance(given, str | Function):
            raise ConfigError("a loader counts nothing, so its filter has no named rules.\nJoin them with `and`.")
        types = types_of_input(config, source, Probe(source), carries=False)
        rule = types.rule(given, "filter", numeric=True)
        if RECORD_NUMBER in types.origins:
            raise ConfigError(f"filter: only the steps of a rebuild know `{RECORD_NUMBER}`.")
        rule.verdicts(types.empty_view(), np.empty(0, np.int64))  # shows type errors now
        rules, source = (
            LoaderRules(rule, types.shapes),
            source.needing(None if types.reads_whole_records else types.shapes),
        )
    if names is not None:
        config = config.model_copy(update={"columns": Columns(keep=[*names, *rules.shapes] or None)})
    typed = settle_types(config, source, runtime)
    # With every record seen, nothing about a feature's shape is a guess.
    for name, shape in rules.shapes.items():
        found = _find(typed.fields, name, "filter")
        is_list = shape.is_list or bool(found.length and found.length[1] > 1)
        rules.shapes[name] = replace(
            shape, candidates=(found.id,), kind="float" if found.carried else found.kind, is_list=is_list
        )
    wanted = (
        typed.fields.by_label() if names is None else {name: _find(typed.fields, name, "features") for name in names}
    )
    source = replace(source, dataset=replace(source.dataset, files=files))
    if not rules.filter and any(each.dtype or each.shape for each in wanted.values()):
        _try_decoding(source, wanted)
    return Opened(source, typed, wanted, rules, numbers)


def _file_numbers(source: Source, split: Splits) -> list[int]:
    """Split by split, in the order given."""
    splits = source.dataset.splits
    if split is None and len(splits) > 1:
        raise ConfigError(f"the input has the splits {listed(splits, 20)}.\nChoose one, as in split={splits[0]!r}.")
    chosen: list[Any] = list(split) if isinstance(split, list | tuple) else [split or splits[0]]
    if not chosen or not all(isinstance(name, str) for name in chosen) or len(set(chosen)) < len(chosen):
        raise ConfigError(f"split takes a name, or a list of different names, as in split={splits[:2]!r}.")
    for name in chosen:
        source.only(name)
    return [number for name in chosen for number, file in enumerate(source.dataset.files) if file.split == name]


def _try_decoding(source: Source, wanted: dict[str, Field]) -> None:
    """So that a declaration that the values belie fails at the call."""
    for batch in source.batches(Range(0)):
        Decoder(wanted).decode(batch.data, batch.starts[:_RECORDS_TRIED])
        return


def _find(fields: Fields, name: str, where: str) -> Field:
    for meaning in meanings(name):
        for candidate in fields.fields:
            if candidate.id == meaning:
                return candidate
    raise ConfigError(f"{where}: no record has a feature {name!r}.\n{nearest(name, fields.by_label(), 'features')}")
