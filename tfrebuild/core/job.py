"""Everything that a worker needs to know, settled before the pipeline starts."""

import hashlib
import math
from dataclasses import dataclass, field

from tfrebuild.core.config.model import Balance, Config, Declaration, Function, Output, Table, Values
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.formats.batch import FRAME_OVERHEAD
from tfrebuild.core.inputs.source import Source, Unit
from tfrebuild.core.rules.functions import UserFunction
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.ruleset import RuleSet, compile_rules
from tfrebuild.core.rules.tables import read_table, table_bytes
from tfrebuild.core.scan.scan import Survey
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.storage.local import Storage

_MOST_PARTITIONS = 1024


@dataclass(frozen=True)
class Tuning:
    """How the work is cut up. None of it changes what is written."""

    unit_bytes: int = 64 << 20
    unit_records: int = 1_500_000  # keeps a ledger of tiny records to some tens of MB
    partition_rows: int = 500_000  # that one worker groups by key at a time
    bucket_bytes: int = 64 << 20  # that a writer puts in order at a time
    bucket_records: int = 1 << 18
    fan_out: int = 256  # buckets beyond which the move takes a second round
    in_place: bool = False  # writers read records straight from the input files


@dataclass(frozen=True)
class Job:
    config: Config
    survey: Survey
    tuning: Tuning
    units: list[Unit]
    inherited: dict[str, Declaration] = field(default_factory=dict)
    resampled: frozenset[str] = frozenset()
    lookup: Lookup | None = None  # the weights by key, or the target shares
    lookup_rows: int = 0
    fingerprints: dict[str, str | None] = field(default_factory=dict)  # of function files and tables
    estimated_records: int = 0
    few_keys: bool = False
    run_id: str = ""
    overwrite: bool = False

    @property
    def source(self) -> Source:
        return self.survey.source

    @property
    def rules(self) -> RuleSet:
        assert self.survey.rules is not None
        return self.survey.rules

    @property
    def output(self) -> Output:
        assert self.config.output is not None
        return self.config.output

    def partitions(self, per_record: bool = False) -> int:
        rows = self.estimated_records / (50 if self.few_keys and not per_record else 1)
        return min(_MOST_PARTITIONS, max(1, math.ceil(rows / self.tuning.partition_rows)))


def prepare(config: Config, source: Source, tuning: Tuning) -> Job:
    """Finds every mistake that can be found without a pass over the data."""
    inherited = source.declarations()
    probe = Probe(source)
    rules = compile_rules(config, probe, inherited | config.types.features, source.storage)
    if rules.multi_label and len(rules.key) > 1:
        raise ConfigError("resample: repeat_factor takes one key, a list of labels.")
    existing = source.dataset.splits or ["train"]
    # A user's PCollection shows its splits only as it runs.
    resampled = _resampled(config, _expected_splits(config, existing) if config.input else None)
    rules.weighed_splits = resampled | {"train"} if config.split else resampled
    source = source.needing(None if config.dedupe is True or rules.reads_whole_records else rules.shapes)
    lookup = _lookup(config, source.storage)
    rewrites = (
        config.columns.given("keep", "drop")
        or config.columns.rename
        or (config.resample and config.resample.write_weight)
    )
    survey = Survey(
        source,
        rules,
        needs_features=bool(rules.needs_features or rewrites or (config.output and config.output.format == "parquet")),
        whole_record_digests=config.dedupe is True,
        widening=config.types.on_conflict == "widen",
    )
    keyed = [*rules.key, *rules.stratify, *rules.group]
    record_bytes = max(FRAME_OVERHEAD, probe.bytes // max(1, probe.schema.records))
    return Job(
        config,
        survey,
        tuning,
        source.units(min(tuning.unit_bytes, tuning.unit_records * record_bytes)),
        inherited,
        resampled,
        lookup,
        lookup.distinct_rows() if lookup else 0,
        fingerprints(config, source.storage),
        probe.estimated_records(),
        all(probe.has_few_values(name) for rule in keyed for name in rule.names),
    )


def fingerprints(config: Config, storage: Storage) -> dict[str, str | None]:
    """A digest of each function's file and of the weight table. None stands for code that cannot be seen."""
    found: dict[str, str | None] = {}
    for where, rule in config.rules():
        if isinstance(rule, Function):
            function = UserFunction.find(rule.python, where, storage)
            found[function.path or function.name] = function.digest
        elif isinstance(rule, Table):
            found[rule.table] = hashlib.sha256(table_bytes(rule, storage)).hexdigest()
    return found


def _lookup(config: Config, storage: Storage) -> Lookup | None:
    weight, balance = (config.resample.weight, config.resample.balance) if config.resample else (None, None)
    if isinstance(weight, Table):
        return read_table(weight, storage)
    if isinstance(weight, Values):
        return Lookup.of_mapping(weight.values, "resample.weight.values")
    if isinstance(balance, Balance) and balance.target:
        return Lookup.of_mapping(balance.target, "resample.balance.target")
    return None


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


def require_new_splits(made: list[str], existing: list[str]) -> None:
    if clashes := [name for name in made if name != "train" and name in existing]:
        raise ConfigError(
            f"`split` would make {clashes[0]!r}, which the input already has and which stays as it is.\n"
            "Choose another name, or set `input.splits: merge` to divide everything afresh."
        )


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


def _resampled(config: Config, splits: list[str] | None) -> frozenset[str]:
    if config.resample is None:
        return frozenset()
    if config.resample.splits:
        return frozenset(config.resample.splits)
    if splits is None or "train" in splits:
        return frozenset({"train"})
    if len(splits) > 1:
        raise no_split_to_resample(splits)
    return frozenset(splits)


def no_split_to_resample(splits: list[str]) -> ConfigError:
    return ConfigError(f"resample: none of the splits is called train.\nChoose with `splits: [{listed(splits, 20)}]`.")
