"""What both kinds of `map` know about the function and the features."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.edits.columns import decoded
from tfrebuild.core.engine.passes.nested_results import NestedResults
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.python.loading import UserFunction, user_traceback
from tfrebuild.core.expressions.python.models import loaded_once
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.fields import Carried, Fields


@dataclass(frozen=True)
class MapCall:
    where: str
    function: UserFunction
    fields: Fields  # of the records that it gets
    value_types: dict[str, Any]  # of those, by label, where the input has Arrow types
    declared: dict[str, Declaration]
    carries: bool
    plain: frozenset[str]  # the features of which nothing is known that a change could make untrue
    counted: dict[str, Any]  # the types of the booleans and times among them
    run: str | None  # tells this run's model from another's, if the function is a model
    batch_size: int | None
    passengers: dict[str, Any]  # with their types
    order: tuple[str, ...]  # in which it gets the features and the passengers
    with_paths: frozenset[str]  # images and sounds whose `path` is a feature beside them
    described: frozenset[str]  # the features that would lose a type or class names by a change
    named: frozenset[str]  # those with class names
    unseen: dict[str, Any]  # the types of the input's columns that are null in every row, and so in no record
    follows_nulls: bool  # see nulls.py
    float64: frozenset[str]  # the names that the config declares so, for which integers count as floats

    def loaded(self) -> Callable[[Any], Any]:
        function = self.function.load()
        return loaded_once(function, f"{self.where} {self.function.name}", self.run) if self.run else function

    def batches(self, at: slice) -> Iterator[slice]:
        size = self.batch_size or max(1, at.stop - at.start)
        return (slice(start, min(start + size, at.stop)) for start in range(at.start, at.stop, size))

    def nested(self, label: str) -> NestedResults:
        like = self.fields.by_label().get(label)
        # Other lists of lists stay whole, since an empty list could not show that it is meant for a feature list.
        has_steps = like.sequence if like else self.fields.kind == "sequence_example"
        levels = 1 + has_steps if self.carries and not self.is_shaped(label) else None
        return NestedResults(self.where, label, like, self.carries, levels)

    def is_shaped(self, label: str) -> bool:
        """Whether a shape says what the feature's values are once they are flattened."""
        like = self.fields.by_label().get(label)
        return bool(self.declared.get(label, Declaration()).shape or (like and (like.dtype or like.inner_sizes[1:])))

    def new_floats(self, label: str) -> Carried:
        """Python's floats are float64, unless those that the function gets are all float32."""
        said = self.declared.get(label, Declaration()).content
        floats = [
            field for field in self.fields.fields if field.carried in ("float64", "decimal") or field.kind == "float"
        ]
        is_fine = any(field.carried for field in floats) or (self.carries and not floats)
        field = self.fields.by_label().get(label)
        is_float64 = said == "float64" or (is_fine and not said)
        return "float64" if is_float64 and not (field and field.dtype) else None

    def raised(self, row: int, error: BaseException) -> RowError:
        return RowError(row, f"{self.where}: {self.function.name} raised an exception:\n{user_traceback(error)}")

    def carrier(self, label: str, kind: Any) -> Carried:
        """How a column of this type that the function returns is stored."""
        field = self.fields.by_label().get(label)
        if kind == pa.float64() and self.new_floats(label):
            return "float64"
        if self.declared.get(label, Declaration()).content or (field and field.dtype):
            return None
        return carrier_of(kind) if self.carries or (field and field.carried) else None

    def changed_features(self, before: Batch, after: Batch, same: Container[str] = ()) -> set[str]:
        """The labels of those whose values may differ, in records that match one for one."""
        fields = {
            label: f for label, f in self.fields.by_label().items() if label not in self.plain and label not in same
        }

        def contents(batch: Batch) -> Iterator[list[bytes]]:
            for column in decoded(batch, [field.id for field in fields.values()]) if fields else ():
                values = column.values if isinstance(column.values, tuple) else [column.values]
                steps = column.steps[1:] if column.steps else []
                yield [part.tobytes() for part in (column.offsets, *steps, *values) if part is not None]

        both = zip(fields, contents(before), contents(after), strict=True)
        return {label for label, old, new in both if old != new} | self.plain
