"""The settings that a plan is made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tfrebuild.core.config.model import Columns, Config, Output
from tfrebuild.core.engine.compiler import Program, fingerprints
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.expressions.python.uses import Uses, merged_uses
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.inputs.earlier_runs import Fitted, type_names
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.plan.tuning import Tuning


@dataclass(frozen=True)
class PlanSettings:
    config: Config
    dataset: Dataset
    tuning: Tuning
    program: Program
    fingerprints: dict[str, str | None]  # of function files and tables
    units: int = 0  # if it is known how many there are
    rows: Rows | None = None  # if they move as Arrow
    stored_rows: Rows | None = None  # how rejects are read, if the output holds rows
    arrow_schema: Any = None  # the input's, if its columns keep their types
    column_names: frozenset[str] = frozenset()  # then: of the input's columns, and of their features
    stored_names: frozenset[str] = frozenset()  # and of those columns alone
    struct_names: frozenset[str] = frozenset()  # and of those among them whose fields are the features
    categories: dict[str, Any] | None = None  # and of its dictionary columns
    used: Uses = field(default_factory=dict)  # by functions at the launcher, as on the other dataset of `exclude`
    input_types: dict[str, str] = field(default_factory=dict)
    fitted: Fitted = field(default_factory=Fitted)

    @classmethod
    def of(cls, config: Config, source: Source, tuning: Tuning, program: Program, units: int) -> "PlanSettings":
        schemas = [*source.conversion.files.schemas, source.rows.schema] if source.rows else []
        stored = frozenset(name for schema in schemas for name in schema.names)
        digests = fingerprints(config, source.storage)
        used = merged_uses(function.uses() for function in program.scan.after.functions.values())
        return cls(
            config,
            source.dataset,
            tuning,
            program,
            digests,
            units,
            rows=source.rows,
            stored_rows=source.stored_rows,
            arrow_schema=source.arrow_schema,
            column_names=stored.union(source.conversion.types),
            stored_names=stored,
            struct_names=stored.difference(source.conversion.types),
            categories=source.categories,
            used=used,
            input_types=type_names(source.conversion),
            fitted=Fitted.read(config, source.storage),
        )

    def opened_columns(self, labels: Iterable[str]) -> Columns:
        """The last `columns`, for these features. Where rows move as Arrow, a struct has only the input's fields."""
        outside = {label for label in labels if label.partition("/")[0] not in self.struct_names}
        return self.config.columns.opened(outside | (self.column_names - self.struct_names))

    @property
    def output(self) -> Output:
        assert self.config.output is not None
        return self.config.output

    @property
    def resampled(self) -> frozenset[str]:
        return frozenset().union(*(step.splits for step in self.program.steps if isinstance(step, Select)))

    @property
    def paths(self) -> list[str]:
        return self.program.scan.before.paths
