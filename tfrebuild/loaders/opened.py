"""A dataset whose types are settled: from its manifest if it has one, and from a scan otherwise."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Function
from tfrebuild.core.config.load import load_config
from tfrebuild.core.config.model import Columns, Config, Declaration
from tfrebuild.core.engine.passes.feature_types import RECORD_NUMBER
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.expressions.rules.probe import Probe, Shape
from tfrebuild.core.expressions.rules.rule import Rule, takes_whole_records
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.conversions import for_probe, scanning_only
from tfrebuild.core.inputs.manifest import shards_of
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.core.inspection.report.phrases import damage_line
from tfrebuild.core.plan.preparing import require_rounding_harmless
from tfrebuild.core.records.class_names import named_fields
from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.core.records.leaves import innermost, leaves
from tfrebuild.core.records.resolve import require_examples, require_names, resolve
from tfrebuild.core.records.stats import Schema, meanings
from tfrebuild.loaders import stored_columns
from tfrebuild.loaders.media import Decode, MediaDecoder, may_hold_media, media_decoders
from tfrebuild.loaders.stored_columns import Form, StoredColumns
from tfrebuild.loaders.values import Held, Values, held_rows
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset

Splits: TypeAlias = str | Sequence[str] | None
_RECORDS_TRIED = 64
_FILES_TRIED = 8


@dataclass(frozen=True)
class Request:
    """What every loader takes, but for its input."""

    split: Splits
    features: Sequence[str] | None
    filter: Any
    schema: Mapping[str, Any] | None
    decode: Decode
    form: Form
    require: Callable[[list[InputFile]], None] | None = None  # it may refuse the chosen files before any is read

    @property
    def names(self) -> list[str] | None:
        if self.features is None:
            return None
        return [self.features] if isinstance(self.features, str) else list(self.features)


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
    columns: StoredColumns | None = None  # unless the records are taken as features
    media: dict[str, MediaDecoder] = field(default_factory=dict)

    @property
    def padding(self) -> dict[str, Any]:
        """The pad values that the manifests give."""
        return self.source.dataset.sidecars.padding

    def values(self) -> Values:
        return Values(self.wanted, self.columns and self.columns.schema, self.media)

    def first_records(self) -> Iterator[Held]:
        """The first batch of a few files from all over the dataset, whatever the filter says."""
        files = self.source.dataset.files
        for number in range(0, len(files), -(-len(files) // _FILES_TRIED)):
            for batch in islice(self.source.batches(Range(number), reuse=False), 1):
                yield held_rows(self.columns, batch, np.arange(min(len(batch), _RECORDS_TRIED)), files[number])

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


def open_dataset(input: Any, request: Request, runtime: Runtime) -> Opened:
    sections = {"input": input, "schema": request.schema and dict(request.schema), "filter": request.filter}
    config = load_config(sections, needs=["input"])
    if not isinstance(request.decode, bool | Mapping):
        raise ConfigError("decode takes True, or a dict of a mode for each feature to decode.")
    if request.names is not None:
        config = config.model_copy(update={"columns": Columns(keep=request.names or None)})
    source = open_source(config, runtime, keeps_values=request.form != "features")
    source = source.with_partitions or source
    numbers = _file_numbers(source, request.split)
    files = [source.dataset.files[number] for number in numbers]
    if request.require:
        request.require(files)
    schema = None if request.form == "features" else stored_columns.settled_schema(source, config, request.names)
    if schema is None:
        opened = _as_features(config, source, request, runtime)
    else:
        opened = _as_columns(config, source, request, runtime, schema)
    if request.decode:  # all splits are looked at, so that they get the same channels
        opened = replace(opened, media=media_decoders(request.decode, opened.wanted, _first_media(opened)))
    source = replace(opened.source, dataset=replace(opened.source.dataset, files=files))
    opened = replace(opened, source=source, file_numbers=numbers)
    if not opened.rules.filter and any(each.dtype or each.shape for each in opened.wanted.values()):
        for held in islice(opened.first_records(), 1):  # a declaration that the values belie fails at the call
            opened.values().columns(held)
    return opened


def _as_features(config: Config, source: Source, request: Request, runtime: Runtime) -> Opened:
    if all(format_named(name).columnar for name in source.dataset.by_format()):
        conversion = replace(source.conversion.carrying(source.conversion.files.types), keeps_values=False)
        source = replace(source, conversion=conversion)
    require_rounding_harmless(source, config, None, is_columnar=True)
    config = _declaring(config, source.conversion.declared)
    rules = _rules(config, source)
    if rules.filter:
        source = source.needing(None if takes_whole_records(rules.filter) else rules.shapes)
    names = request.names and list(source.conversion.columns.keep or ())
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
    return Opened(source, typed, wanted, rules, [])


def _as_columns(config: Config, source: Source, request: Request, runtime: Runtime, schema: Any) -> Opened:
    """Records are made only of the features that the filter reads, or that a declaration changes."""
    converted = stored_columns.converted_labels(source, config)
    origins = stored_columns.origins_of(schema, request.names, converted, request.form)
    stored_columns.require_known(config.types.features, stored_columns.names_in(source), "schema.features")
    whole = stored_columns.whole_columns(source, converted, request.form, config.calls_functions)
    source = replace(source, conversion=source.conversion.keeping_whole(whole).carrying(converted))
    rules = _rules(_declaring(config, source.conversion.declared), source)
    stored_columns.require_known(rules.shapes, stored_columns.names_in(source), "filter")

    labels = list(stored_columns.labels_to_scan(source, origins, request.form, bool(request.decode)))
    read = [name for name in rules.shapes if name in source.conversion.types and not rules.shapes[name].inside]
    declared = {label: said for label, said in source.conversion.declared.items() if label in converted}
    config = _declaring(config, declared).model_copy(update={"columns": Columns()})
    typed = settle_types(config, scanning_only(source, [*labels, *declared, *read]), runtime)
    scanned = {label: field for label, field in typed.fields.by_label().items() if label in labels}
    columns = StoredColumns(origins, scanned, source, request.form)

    is_all_needed = rules.filter and takes_whole_records(rules.filter)
    conversion = scanning_only(source, None if is_all_needed else [*rules.shapes, *converted]).conversion
    names = conversion.scanned_columns
    names = None if names is None or request.names is None else sorted({*names, *schema.names})
    source = replace(source, conversion=replace(conversion, scanned_columns=names, keeps_columns=True))
    return Opened(source, typed, columns.fields, rules, [], columns)


def _declaring(config: Config, declared: dict[str, Declaration]) -> Config:
    return config.model_copy(update={"types": config.types.model_copy(update={"features": declared})})


def _rules(config: Config, source: Source) -> LoaderRules:
    for given in config.specs("filter"):
        if not isinstance(given, str | Function):
            raise ConfigError("a loader counts nothing, so its filter has no named rules.\nJoin them with `and`.")
        types = types_of_input(config, source, Probe(for_probe(source)), carries=False)
        rule = types.rule(given, "filter", numeric=True)
        if RECORD_NUMBER in types.origins:
            raise ConfigError(f"filter: only the steps of a rebuild know `{RECORD_NUMBER}`.")
        rule.verdicts(types.empty_view(), np.empty(0, np.int64))  # shows type errors now
        return LoaderRules(rule, types.shapes)
    return LoaderRules()


def _first_media(opened: Opened) -> dict[str, list[bytes]]:
    first: dict[str, list[bytes]] = {name: [] for name, field in opened.wanted.items() if may_hold_media(field)}
    values = opened.values()
    for held in opened.first_records() if first else ():
        columns = values.columns(held)
        for name, found in first.items():
            found += innermost(dict(leaves(name, columns[name]))[name]).drop_null().to_pylist()
    return first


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


def _find(fields: Fields, name: str, where: str) -> Field:
    for meaning in meanings(name):
        for candidate in fields.fields:
            if candidate.id == meaning:
                return candidate
    raise ConfigError(f"{where}: no record has a feature {name!r}.\n{nearest(name, fields.by_label(), 'features')}")
