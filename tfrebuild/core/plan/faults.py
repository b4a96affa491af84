"""What stops a rebuild once the scan is done."""

from collections import Counter
from dataclasses import replace

from tfrebuild.core.errors import DamageError, DataError
from tfrebuild.core.execution.elements import Failure, Stage
from tfrebuild.core.ledger.stats import ScanStats
from tfrebuild.core.passes.program import require_features
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.schema.resolve import require_no_conflict


def require_no_fault(settings: PlanSettings, stats: ScanStats, failure: Failure | None) -> None:
    """Faults are reported causes first: one of them often brings on the next."""
    schema, program = stats.schema, settings.program
    if failure and isinstance(failure.error, DamageError):
        raise failure.error
    if not schema.foreign:
        used = {each: own for each, own in schema.features.items() if schema.label(each) not in program.unused}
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
        raise DataError(
            f"{'the filter keeps nothing' if by_filter else 'no record is left'}: of {read:,}, "
            f"dropped {reasons}.\n"
            "See which values there are with `tfrebuild inspect INPUT --count FEATURE`."
        )
