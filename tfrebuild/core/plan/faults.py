"""What stops a rebuild once the scan is done."""

from collections import Counter

from tfrebuild.core.errors import DamageError, DataError
from tfrebuild.core.execution.elements import Failure, Stage
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.plan.edit_types import (
    require_sound_edits,
)
from tfrebuild.core.plan.settings import PlanSettings, paths_of
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.resolve import Resolved, require_names, require_no_conflict


def require_no_fault(settings: PlanSettings, scan_stats: ScanStats, failure: Failure | None) -> None:
    """Faults are reported causes first: one of them often brings on the next."""
    schema = scan_stats.schema
    if failure and isinstance(failure.error, DamageError):
        raise failure.error
    if not schema.foreign:
        require_no_conflict(schema, settings.config, paths_of(settings.dataset))
    # Only a whole scan can say that no record has a feature.
    if failure and failure.rank[0] == Stage.SCAN:
        raise failure.error
    for where, name in settings.rules.stored if schema.records else ():
        require_names(schema, [name], where)
    # Otherwise a rule saw integers in some batches and floats in others, and its result depends on the batches.
    for name, shape in settings.rules.shapes.items():
        feature = schema.find(name)
        if feature and shape.kind == "int64" and schema.features[feature].kinds == ["float", "int64"]:
            raise DataError(
                f"feature {name!r} is int64 in the first records and float later, and an expression or function "
                f"reads it.\nDeclare it: `schema: {{features: {{{name}: {{as: float32}}}}}}`."
            )
    if failure:
        raise failure.error
    require_sound_edits(scan_stats, settings.computing)


def require_records(
    settings: PlanSettings, read: int, records: Counter[str], dropped: Counter[str], resolved: Resolved
) -> None:
    if not read:
        raise DataError("the input has no records.\nCheck that its files were written completely.")
    if not records.total():
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items() if count)
        by_filter = dropped["filter"] + dropped["filter_unknown"] == read
        raise DataError(
            f"{'the filter keeps nothing' if by_filter else 'no record is left'}: of {read:,}, "
            f"dropped {reasons}.\n"
            "See which values there are with `tfrebuild inspect INPUT --count FEATURE`."
        )
    if format_named(settings.output.format).columnar and not resolved.fields.fields:
        raise DataError(
            "the records have no features, and Parquet needs at least one column.\nWrite TFRecords instead."
        )
