"""The settings that a plan is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrebuild.core.config.model import Config, Declaration, Output
from tfrebuild.core.edits.computed import Computing
from tfrebuild.core.edits.join import KeyedTable
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.selection.resampling import Resampling


@dataclass(frozen=True)
class PlanSettings:
    config: Config
    dataset: Dataset
    tuning: Tuning
    inherited: dict[str, Declaration]  # what the input declares about itself
    fingerprints: dict[str, str | None]  # of function files and tables
    resampling: Resampling | None
    rules: RuleSet = field(default_factory=RuleSet)  # whose features must exist
    units: int = 0  # if it is known how many there are
    computing: Computing | None = None
    excluded_tables: Sequence[KeyedTable] = ()
    rows: Rows | None = None  # if they move as Arrow
    column_names: frozenset[str] = frozenset()  # then: of the input's columns, and of their features

    @property
    def output(self) -> Output:
        assert self.config.output is not None
        return self.config.output

    @property
    def resampled(self) -> frozenset[str]:
        return self.resampling.splits if self.resampling else frozenset()


def paths_of(dataset: Dataset) -> list[str]:
    return [file.path for file in dataset.files] or ["the input"]  # a PCollection has no files
