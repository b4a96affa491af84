"""What a config means for an input, and every mistake in it that shows without a pass over the data."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.edits import Exclude, Join
from tfrebuild.core.config.model import Columns, Config, Table
from tfrebuild.core.edits.computed import compile_computing
from tfrebuild.core.edits.join import KeyedTable
from tfrebuild.core.edits.rewrite import MapFunction
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.edits.tables import read_keys
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Source, Unit
from tfrebuild.core.plan.moving_rows import scanning_only, with_declared_derived
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.rules.compiler import RuleCompiler
from tfrebuild.core.rules.functions import UserFunction
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.rule import FunctionRule
from tfrebuild.core.rules.ruleset import RuleSet, takes_whole_records
from tfrebuild.core.rules.tables import table_bytes
from tfrebuild.core.scan.rewriting import Rewriter
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.schema.resolve import require_names, with_inherited
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.core.selection.sample import Sampled
from tfrebuild.core.selection.splitting import require_new_splits
from tfrebuild.storage.local import Storage, real


@dataclass(frozen=True)
class OtherInput:
    """Of an `exclude`."""

    column: str  # in the ledgers of the main input
    source: Source
    probe: Probe
    units: list[Unit]
    scan: Scan
    spared: frozenset[str]


@dataclass(frozen=True)
class Steps:
    """Those of a config that are compiled before the graph is built."""

    scan: Scan
    sample: Sampled | None
    other_inputs: list[OtherInput]
    rewriter: Rewriter | None


def compile_steps(config: Config, source: Source, probe: Probe, tuning: Tuning) -> Steps:
    scan = compile_scan(
        with_declared_derived(config, source), source, probe, weighed_splits(config, source.dataset.splits)
    )
    others = [
        _other_input(f"exclude{number}", spec, config, source, scan, tuning)
        for number, spec in enumerate(config.exclude or ())
        if spec.input
    ]
    rewriter = None
    if config.images or config.map:
        found = UserFunction.find(config.map.python, "map", source.storage) if config.map else None
        function = MapFunction(found, config.types.features) if found else None
        rewriter = Rewriter(config.images or {}, function, config.skips_damage)
    return Steps(scan, Sampled(config.sample, config.seed) if config.sample else None, others, rewriter)


def compile_scan(config: Config, source: Source, probe: Probe, weighed_splits: frozenset[str]) -> Scan:
    """A scan that evaluates the config's rules, and the edits that come before them."""
    compiler = RuleCompiler(probe, with_inherited(config.types.features, source.declarations()), source.storage)
    computing, tables = compile_computing(config, compiler), []
    for number, spec in enumerate(config.exclude or ()):
        if spec.table:
            lookup = read_keys(spec, source.storage)
            key = compiler.rules(spec.key, "exclude.table")
            tables.append(KeyedTable(f"exclude{number}", key, lookup, lookup.distinct_rows()))
    rules = compiler.rule_set(config)
    if rules.multi_label and len(rules.key) > 1:
        raise ConfigError("resample: repeat_factor takes one key, a list of labels.")
    rules.weighed_splits = weighed_splits
    editing = [*(computing.rules if computing else ()), *(rule for table in tables for rule in table.key)]
    whole_records = rules.reads_whole_records or any(map(takes_whole_records, editing))
    computing = computing and replace(computing, splices=whole_records or config.dedupe is True)
    needed = None if config.dedupe is True or whole_records or config.map else [*rules.shapes, *(config.images or ())]
    if source.rows:
        scanned = scanning_only(
            source, None if whole_records else list(rules.shapes), row_digests=config.dedupe is True
        )
    else:
        scanned = source.needing(needed)
    rewrites = (
        computing
        or config.images
        or config.map
        or config.columns.given("keep", "drop")
        or config.columns.rename
        or (config.resample and config.resample.write_weight)
        or (config.output and format_named(config.output.format).columnar)
    )
    nothing = rules.empty_view()
    if computing:
        nothing = computing.apply(nothing, np.empty(0, np.int64), EditStats(), lambda *_: None)[0]
    rules.try_on(nothing)
    return Scan(
        scanned.read_options,
        rules,
        computing,
        tables,
        keeps_rejects=bool(config.output and config.output.rejects),
        needs_features=bool(rules.needs_features or whole_records or rewrites),
        whole_record_digests=config.dedupe is True,
        # This also finds the range of integers, which class names must cover.
        widening=config.types.on_conflict == "widen" or bool(source.dataset.sidecars.names),
        holds_gil=any(isinstance(rule, FunctionRule) and rule.function.function is None for rule in (*rules, *editing)),
    )


def _open_other(spec: Exclude, storage: Storage) -> Source:
    """Only its keys are read, so neither its splits nor its other columns matter."""
    assert spec.input is not None
    section = spec.input if isinstance(spec.input.splits, dict) else spec.input.model_copy(update={"splits": "merge"})
    only_keys = Config.model_construct(input=section, columns=Columns.model_construct(keep=[]))
    return Source.open(only_keys, storage)


def _other_input(column: str, spec: Exclude, config: Config, main: Source, scan: Scan, tuning: Tuning) -> OtherInput:
    source = _open_other(spec, main.storage)
    probe = Probe(source)
    compiler = RuleCompiler(probe, with_inherited(config.types.features, source.declarations()), source.storage)
    rules = RuleSet(exclude={"digest": compiler.rules(spec.key, "exclude.key")})
    rules.shapes = compiler.shapes(widening=False)
    for name, shape in rules.shapes.items():
        require_names(probe.schema, [name], f"exclude.key, in {listed(source.paths, 1)}")
        own = (
            scan.shapes.get(name)
            if not scan.computing or FeatureId(name, False) not in scan.computing.replaced
            else None
        )
        bare = any(isinstance(part, str) and part.strip("`") == name for part in spec.key)
        if bare and own and own.kind and shape.kind and (own.kind == "bytes") != (shape.kind == "bytes"):
            raise ConfigError(
                f"exclude.key: {name!r} is text in one input and a number in the other, so nothing could match.\n"
                f"Compare them as text: `key: str({name})`."
            )
    theirs = set(map(real, source.paths))
    spared = frozenset(file.path for file in main.dataset.files if file.split != "train" and real(file.path) in theirs)
    own_scan = Scan(
        source.needing(None if rules.reads_whole_records else rules.shapes).read_options, rules, needs_features=True
    )
    return OtherInput(column, source, probe, source.units(tuning.bytes_per_unit(probe)), own_scan, spared)


def fingerprints(config: Config, storage: Storage) -> dict[str, str | None]:
    """A digest of each function's file and each table. None stands for code that cannot be seen."""
    found: dict[str, str | None] = {}
    for where, rule in config.rules():
        if isinstance(rule, Function):
            function = UserFunction.find(rule.python, where, storage)
            found[function.path or function.name] = function.digest
        elif isinstance(rule, Table | Join | Exclude) and rule.table:
            found[rule.table] = hashlib.sha256(table_bytes(rule.table, storage)).hexdigest()
        elif isinstance(rule, Exclude) and rule.input:  # like the main input, by sizes and times
            files = [
                (file.path, file.size, file.version or file.modified)
                for file in _open_other(rule, storage).dataset.files
            ]
            found |= dict.fromkeys(rule.input.patterns, hashlib.sha256(repr(files).encode()).hexdigest())
    return found


def resampled_splits(config: Config, existing: list[str] | None) -> frozenset[str]:
    """`existing` is None for a user's PCollection, which shows its splits only as it runs."""
    splits = None if existing is None else _expected_splits(config, existing or ["train"])
    if config.resample is None:
        return frozenset()
    if config.resample.splits:
        return frozenset(config.resample.splits)
    if splits is None or "train" in splits:
        return frozenset({"train"})
    if len(splits) > 1:
        raise no_split_to_resample(splits)
    return frozenset(splits)


def weighed_splits(config: Config, existing: list[str] | None) -> frozenset[str]:
    """The input's splits whose records can reach resampling."""
    return resampled_splits(config, existing) | ({"train"} if config.split else set())


def _expected_splits(config: Config, existing: list[str]) -> list[str] | None:
    """None if the data decides."""
    if config.split is None:
        splits = existing
    else:
        if "train" not in existing:
            raise ConfigError(
                f"`split` divides train, and the input has only {listed(existing)}.\n"
                "Set `input.splits: merge` to take all of it as train."
            )
        if config.split.by:
            return None
        made = parts_of(config.split)[0]
        require_new_splits(made, existing)
        splits = list(dict.fromkeys([*made, *(name for name in existing if name != "train")]))
    require_known_splits(config, splits)
    return splits


def require_known_splits(config: Config, splits: list[str]) -> None:
    shuffle = config.output.shuffle if config.output else None
    named = {
        "resample.splits": config.resample and config.resample.splits,
        "output.shuffle": isinstance(shuffle, list) and shuffle,
    }
    for where, names in named.items():
        for name in names or ():
            if name not in splits:
                raise ConfigError(f"{where}: there is no split {name!r}. {nearest(name, splits, 'splits')}")


def no_split_to_resample(splits: list[str]) -> ConfigError:
    return ConfigError(f"resample: none of the splits is called train.\nChoose with `splits: [{listed(splits, 20)}]`.")
