"""What is known of a PCollection of records while the graph is built. None of it goes to the workers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam

from tfrebuild.core.config.model import Config, SchemaSection
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.engine.selection.parcels import Route
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.inputs.source import Source, Unit
from tfrebuild.core.plan.preparing import Compiled
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.storage.remote import BeamStorage

# Nothing is known of the size of a user's PCollection, so keys are spread as for this many records.
_ASSUMED_RECORDS = 16_000_000


@dataclass(frozen=True)
class BuildContext:
    config: Config  # the input, and the steps so far
    source: Source  # it has no files if the records come from a user's own transform
    probe: Probe
    tuning: Tuning
    units: list[Unit] = field(default_factory=list)
    compiled: Compiled | None = None
    parts_folder: str | None = None
    placed: bool = True  # each record has its place in the input's order, which seeds act on
    named_splits: tuple[str, ...] = ()  # of records that come from no file, as far as they are known
    ledgers: Any = None  # the PCollection that these `Records` were made of
    row_schema: Any = None  # after `FromRows`: a PCollection of the one Arrow schema that all rows had
    mapped: tuple[Any, ...] = ()  # ledgers before a user's transform, which show whether a `map` made pieces

    @classmethod
    def of_serialized(cls, pipeline: beam.Pipeline) -> "BuildContext":
        source = Source.open(Config(), BeamStorage.of(pipeline))
        return cls(Config(), source, Probe(source), Tuning(), placed=False)

    @property
    def program(self) -> Program:
        assert self.compiled is not None
        return self.compiled.program

    @property
    def known_splits(self) -> list[str]:
        made = self.program.splits if self.compiled else self.source.dataset.splits
        return list(dict.fromkeys([*self.named_splits, *made]))

    def types_with(self, step_schema: SchemaSection) -> SchemaSection:
        """A step's `schema` adds to the reader's."""
        read = self.config.types
        conflicts = step_schema if "on_conflict" in step_schema.model_fields_set else read
        return conflicts.model_copy(update={"features": read.features | step_schema.features})

    @property
    def estimated_records(self) -> int:
        return self.probe.estimated_records() if self.config.input else _ASSUMED_RECORDS

    def route(self, step: Select, other_records: int = 0) -> Route:
        """To the partitions among which the step's keys are spread."""
        keys = (self.estimated_records + other_records) * self.program.keys_per_record(step)
        return Route(self.tuning.partitions(keys), self.tuning.fan_out)


def with_context(pcoll: Any, context: BuildContext) -> Any:
    pcoll.tfrebuild_context = context
    return pcoll


def context_of(pcoll: Any) -> BuildContext:
    found: BuildContext = pcoll.tfrebuild_context
    return found


def has_context(pcoll: Any) -> bool:
    return hasattr(pcoll, "tfrebuild_context")


def _nearest_sources(pcoll: Any) -> Iterator[Any]:
    """This PCollection if it is ours, or else the nearest ones of ours that it was made from, and any other's start."""
    seen = set()
    pending = [pcoll]
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            if has_context(current) or not getattr(current, "producer", None):
                yield current
            else:
                pending += current.producer.inputs


def nearest_contexts(pcoll: Any) -> list[BuildContext]:
    return [context_of(each) for each in _nearest_sources(pcoll) if has_context(each)]


def has_foreign_source(pcoll: Any) -> bool:
    return not all(map(has_context, _nearest_sources(pcoll)))
