"""What a config means for an input, and every mistake in it that shows without a pass over the data."""

import hashlib

from tfrebuild.core.config.model import Config, Function, Table
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.formats.table import format_named
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.rules.functions import UserFunction
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.ruleset import compile_rules
from tfrebuild.core.rules.tables import table_bytes
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.schema.resolve import with_inherited
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.core.selection.splitting import require_new_splits
from tfrebuild.storage.local import Storage


def compile_scan(config: Config, source: Source, probe: Probe, weighed_splits: frozenset[str]) -> Scan:
    """A scan that evaluates the config's rules."""
    rules = compile_rules(config, probe, with_inherited(config.types.features, source.declarations()), source.storage)
    if rules.multi_label and len(rules.key) > 1:
        raise ConfigError("resample: repeat_factor takes one key, a list of labels.")
    rules.weighed_splits = weighed_splits
    source = source.needing(None if config.dedupe is True or rules.reads_whole_records else rules.shapes)
    rewrites = (
        config.columns.given("keep", "drop")
        or config.columns.rename
        or (config.resample and config.resample.write_weight)
        or (config.output and format_named(config.output.format).columnar)
    )
    return Scan(
        source.reading,
        rules,
        needs_features=bool(rules.needs_features or rewrites),
        whole_record_digests=config.dedupe is True,
        widening=config.types.on_conflict == "widen",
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
