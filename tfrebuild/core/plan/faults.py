"""What stops a rebuild once the scan is done."""

from collections import Counter
from dataclasses import replace

from tfrebuild.core.engine.compiler import require_features
from tfrebuild.core.engine.execution.elements import Failure, Stage
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.errors import ConfigError, DamageError, DataError
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.records.resolve import require_no_conflict


class NothingLeft(DataError):
    """The steps drop every record, or all of a split, which `why` can still explain."""


def require_no_fault(settings: PlanSettings, stats: ScanStats, failure: Failure | None) -> None:
    """Faults are reported causes first: one of them often brings on the next."""
    schema = stats.schema
    program = settings.program
    if failure and isinstance(failure.error, DamageError):
        raise failure.error
    if not schema.foreign:
        used = {
            feature: feature_stats
            for feature, feature_stats in schema.features.items()
            if schema.label(feature) not in program.unused
        }
        require_no_conflict(replace(schema, features=used), settings.config, settings.paths)
    # Only a whole scan can say that no record has a feature.
    if failure and failure.rank[0] == Stage.SCAN:
        raise failure.error
    require_features(program.scan.steps, program.bound(0, stats).before)
    # Otherwise a rule saw integers in some batches and floats in others, and its result depends on the batches.
    for name, shape in program.scan.steps.shapes.items():
        feature = schema.find(name)
        if feature and shape.kind == "int64" and schema.features[feature].kinds == ["float", "int64"]:
            raise DataError(
                f"feature {name!r} is int64 in the first records and float later, and an expression or function "
                f"reads it.\nDeclare it: `schema: {{features: {{{name}: {{as: float32}}}}}}`."
            )
    if failure:
        raise failure.error


def require_records(read: int, records: Counter[str], dropped: Counter[str]) -> None:
    if not read:
        raise DataError("the input has no records.\nCheck that its files were written completely.")
    if not records.total():
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items() if count)
        by_filter = dropped["filter"] + dropped["filter_unknown"] == read
        raise NothingLeft(
            f"{'the filter keeps nothing' if by_filter else 'no record is left'}: of {read:,}, "
            f"dropped {reasons}.\n"
            "See which values there are with `tfrebuild inspect INPUT --count FEATURE`."
        )


def require_splits_kept(filled: set[str], records: Counter[str], dropped: Counter[str]) -> None:
    """`filled` are the splits that had records."""
    for split in sorted(filled - {name for name, count in records.items() if count}):
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items() if count)
        raise NothingLeft(
            f"the steps leave no record in {split}{f' (of all splits, dropped {reasons})' if reasons else ''}.\n"
            f'Loosen the step that empties it; or, to do without it, begin with `filter: _split != "{split}"` '
            "once the split is there."
        )


def require_lists_reduced(reduced: list[tuple[str, str, str]], before: Types, after: Types) -> None:
    """Whoever writes `price / sum(price)` means all records. Only all records can show that a feature is no list."""
    for where, function, name in reduced:
        types = before if before.schema.find(name) else after
        feature = types.schema.find(name)
        if feature is None or feature.sequence or types.declaration(name).shape:
            continue
        if types.schema.features[feature].length == (1, 1):
            raise ConfigError(
                f"{where}: `{function}({name})` works within one record, and each has only one {name!r}.\n"
                f"For all records, use `aggregate: {{features: {{NEW: {function}({name})}}}}`. If it is a list, "
                f"declare `schema: {{features: {{{name}: {{shape: [null]}}}}}}`."
            )
