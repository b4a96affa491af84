"""What is known of a PCollection of records while the graph is built. None of it goes to the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from tfrebuild.core.config.model import Config, SchemaSection
from tfrebuild.core.edits.computed import Computing
from tfrebuild.core.edits.join import KeyedTable
from tfrebuild.core.inputs.source import Source, Unit
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.schema.stats import FeatureId, Schema, merge_schemas
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.core.selection.resampling import Resampling
from tfrebuild.storage.remote import BeamStorage

# Nothing is known of the size of a user's PCollection, so keys are spread as for this many records.
_ASSUMED_RECORDS = 16_000_000
_RECORDS_PER_COMMON_KEY = 50


@dataclass(frozen=True)
class BuildContext:
    config: Config  # the input, and the steps so far
    source: Source  # it has no files if the records come from a user's step
    probe: Probe
    tuning: Tuning
    units: list[Unit] = field(default_factory=list)
    rules: RuleSet | None = None  # if the scan evaluates the rules of all steps, as in `tfrebuild run`
    placed: bool = True  # each record has its place in the input's order, which seeds act on
    resampling: Resampling | None = None
    computing: Computing | None = None
    excluded_tables: Sequence[KeyedTable] = ()
    named_splits: tuple[str, ...] = ()  # of records that come from no file, as far as they are known

    @classmethod
    def of_serialized(cls, pipeline: Any, alike: list["BuildContext"]) -> "BuildContext":
        """`alike` are known to hold the same records, so their probes tell lists from scalars here too."""
        source = Source.open(Config(), BeamStorage.of(pipeline))
        probe = Probe(source)
        probe.schema = reduce(merge_schemas, (each.probe.schema for each in alike), Schema())
        return cls(Config(), source, probe, Tuning(), placed=False)

    @property
    def replaced(self) -> tuple[FeatureId, ...]:
        return self.computing.replaced if self.computing else ()

    @property
    def input_splits(self) -> list[str] | None:
        return self.source.dataset.splits if self.config.input else None

    @property
    def known_splits(self) -> list[str]:
        splits, split = self.input_splits or list(self.named_splits), self.config.split
        made = [] if split is None else ["those of split.by"] if split.by else parts_of(split)[0]
        return list(dict.fromkeys([*splits, *made]))

    def can_take(self, step: str) -> bool:
        """A config has one of each step but the filter, and none after resampling."""
        return not step or not (self.config.resample or (step != "filter" and getattr(self.config, step)))

    def types_with(self, own: SchemaSection) -> SchemaSection:
        """A step's `schema` adds to the reader's."""
        read = self.config.types
        conflicts = own if "on_conflict" in own.model_fields_set else read
        return conflicts.model_copy(update={"features": read.features | own.features})

    @property
    def estimated_records(self) -> int:
        return self.probe.estimated_records() if self.config.input else _ASSUMED_RECORDS

    def partitions(self, per_record: bool = False) -> int:
        """Of the keys that are counted."""
        keyed = [*self.rules.key, *self.rules.stratify, *self.rules.group] if self.rules else None
        few = keyed is not None and all(self.probe.has_few_values(name) for rule in keyed for name in rule.names)
        return self.tuning.partitions(
            self.estimated_records / (_RECORDS_PER_COMMON_KEY if few and not per_record else 1)
        )


def with_context(pcoll: Any, context: BuildContext) -> Any:
    pcoll.tfrebuild_context = context
    return pcoll


def context_of(pcoll: Any) -> BuildContext:
    found: BuildContext = pcoll.tfrebuild_context
    return found


def has_context(pcoll: Any) -> bool:
    return hasattr(pcoll, "tfrebuild_context")


def nearest_contexts(pcoll: Any) -> list[BuildContext]:
    """Of this PCollection, or of the nearest ones of ours that it was made from."""
    found, seen, pending = [], set(), [pcoll]
    while pending:
        if id(current := pending.pop()) not in seen:
            seen.add(id(current))
            if has_context(current):
                found.append(context_of(current))
            elif getattr(current, "producer", None):
                pending += current.producer.inputs
    return found
