"""Which nested columns records hold whole, and where they are opened into features.

A column stays whole for functions, and through steps that rewrite records, since its fields as features would lose
which keys an object has, and the nulls in lists. It is opened for a step that changes one field, and for Examples.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.engine.edits.columns import decoded, take_records
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types, type_of_field
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import RecordStep, Step, opens_column
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.expressions.rules.nested_fields import field_of, shape_of_field
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.carrying import carrier_of, unpacked
from tfrebuild.core.records.column_types import ColumnType, column_types
from tfrebuild.core.records.columns import arrow_of
from tfrebuild.core.records.fields import Carried, Whole
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.leaves import is_string, is_within
from tfrebuild.core.records.row_types import unified
from tfrebuild.core.records.whole_values import has_untyped_inner_lists, is_nested
from tfrebuild.native import arrays


def with_whole_values(
    config: Config, source: Source, steps: list[Step], with_gaps: Collection[str]
) -> tuple[Source, list[Step]]:
    """The source, set to leave some columns whole, and the steps with those that open them."""
    is_columnar = bool(config.output and format_named(config.output.format).columnar)
    nested = nested_columns(source, is_columnar, with_gaps)
    if not (nested and config.output):
        return source, steps
    names = {name for schema in source.conversion.files.schemas for name in schema.names} | {*source.conversion.types}
    names.update(new for columns in config.specs("columns") for new in columns.rename.values())
    read = [step.reads_whole(names, source.storage) for step in steps]
    rewrites = not is_columnar or any(step.needs_records for step in steps)
    whole = {}
    opened: dict[int, list[str] | None] = {}  # before the step with this index
    for name, kind in nested.items():
        called = _names_through(steps, name)
        end = next((at for at in _needing_fields(steps, called, kind) if called[at] not in read[at]), None)
        if end is None and called[-1] and _ends_opened(name, called[-1], kind, config, source, rewrites):
            end = len(steps)
        is_read_whole = any(now in each for now, each in zip(called, read[:end], strict=False))
        if is_read_whole or (is_columnar and rewrites and end is None):
            whole[name] = kind
            if end is not None:
                opened[end] = [*(opened.get(end) or ()), called[end]]
    if whole and not is_columnar:
        opened[len(steps)] = None  # with whatever functions have made of them
    steps = list(steps)
    for at, columns in sorted(opened.items(), reverse=True):
        steps.insert(at, Open(columns, steps[at - 1], source.conversion, steps[at] if at < len(read) else None))
    return replace(source, conversion=source.conversion.keeping_whole(whole)), steps


def _names_through(steps: list[Step], column: str) -> list[str]:
    """A column's name before each step, and at the end. It is empty once another column has taken it."""
    names = [column]
    for step in steps:
        names.append(step.name_after(names[-1]) or "")
    return names


def _needing_fields(steps: list[Step], names: list[str], kind: Any) -> Iterator[int]:
    for at, (step, column) in enumerate(zip(steps, names, strict=False)):
        if column and step.needs_fields_of(column, kind):
            yield at
        kind = step.whole_type_after(column, kind)


def dropped_from_whole_values(config: Config, source: Source, steps: list[Step]) -> list[str]:
    """The fields that the last `columns` drops from values that reach the writer whole, or that a function may make."""
    if not (config.output and format_named(config.output.format).columnar and any(s.needs_records for s in steps)):
        return []
    opened = {name for step in steps if isinstance(step, Open) for name in step.spec}
    whole = {_names_through(steps, name)[-1] for name in source.conversion.whole} - opened
    may_be_made = config.calls_functions
    return [
        name
        for name in config.columns.drop or ()
        if any(name.startswith(f"{column}/") for column in whole)
        or (may_be_made and "/" in name and not any(is_within(label, name) for label in source.conversion.types))
    ]


def nested_columns(source: Source, is_columnar: bool, with_gaps: Collection[str] = ()) -> dict[str, Any]:
    """For a columnar output a uint64 counts too, since no feature holds its upper half. So do lists `with_gaps`."""
    if not all(format_named(name).columnar for name in source.dataset.by_format()):
        return {}
    schemas = source.conversion.files.schemas
    found = {}
    fields = [field for schema in schemas for field in schema]
    names = (field.name for field in fields if is_nested(field.type) or (is_columnar and _would_change(field.type)))
    for name in dict.fromkeys([*names, *sorted(with_gaps)]):
        settled = unified([field for field in fields if field.name == name])
        is_shaped = name in source.conversion.types and (
            source.conversion.types[name].shape or name in source.conversion.declared
        )
        if settled is not None and not is_shaped:
            found[name] = settled.type
    return found


def _would_change(kind: Any) -> bool:
    return kind == pa.uint64() or has_untyped_inner_lists(kind)


def _ends_opened(name: str, last_name: str, kind: Any, config: Config, source: Source, rewrites: bool) -> bool:
    """Whether the output, or what the config says of it, needs the column's fields."""
    assert config.output is not None
    if not format_named(config.output.format).columnar:
        return True
    for label, leaf in column_types(name, kind):
        declared = config.types.features
        said = declared.get(label) or declared.get(last_name + label.removeprefix(name), Declaration())
        is_text_already = is_string(leaf.value) and said.content in ("text", "bytes")
        if said.given("shape", "names", "unit") or (said.content and not is_text_already):
            return True
        if rewrites and label in source.dataset.sidecars.names.stored:
            return True
    return rewrites and opens_column(config.columns, last_name, kind)


class Open(RecordStep):
    """Makes a feature of each field of some whole values. Its `spec` names them, or is None for all."""

    writes = "computed"
    needs_all_features = needs_settled_types = needs_records = carries_float64 = True
    reads_weight = False

    def __init__(self, columns: list[str] | None, before: Step, conversion: Conversion, after: Step | None) -> None:
        """`after` is the step that needs the fields, unless the output does."""
        super().__init__(columns, before.position)
        self._mixed = conversion.mixed
        self._after = after
        self._is_last = after is None

    def bind(self, types: Types) -> None:
        labels = [label for label in types.labels() if types.is_whole(label) and label in (self.spec or [label])]
        if self._after:  # a function may have made a list of an object
            labels = [label for label in labels if self._after.needs_fields_of(label, _type_of(label, types))]
        columns = types.config.columns
        if self._is_last and not types.carries:
            labels = [label for label in labels if _is_kept(label, types)]
        types.read(self.where, labels)
        self._shapes = {label: types.shape(label) for label in labels}
        self._removed = []
        self._targets = {}
        fields: dict[str, tuple[str, ColumnType, FeatureType | None]] = {}
        for label in labels:
            inside = {
                name: (kind, types.of(name) if name != label else None)
                for name, kind in types.fields_inside(label).items()
            }
            self._removed += types.drop(label)
            fields |= {name: (label, *found) for name, found in inside.items()}
        carried: dict[str, Carried] = {}
        for name, (label, kind, known) in fields.items():
            known = known or type_of_field(kind)
            if not types.given.get(name, Declaration()).content:
                carried[name] = carrier_of(kind.value) if types.carries or kind.value == pa.float64() else None
            shape = shape_of_field(name, kind, None)
            if types.given.get(name, Declaration()).shape:
                shape = replace(shape, candidates=(shape.candidates[0]._replace(sequence=False),))
            self._targets[name] = label, types.put(name, shape, replace(known, carried=carried.get(name)))
        self._conversion = Conversion(
            {name: said for name, said in types.given.items() if name in fields},
            columns.opened(fields) if self._is_last else Conversion().columns,
            types={name: kind for name, (_, kind, _) in fields.items()},
            carried=carried,
            keeps_values=types.carries,
            restores_structs=types.carries,
            columns_steps=tuple(types.config.specs("columns")),
            mixed={} if types.carries else self._mixed,
        )

    def identity(self) -> object:
        return self._shapes, list(self._targets.values())

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        for name, (label, _) in self._targets.items():
            lineage.make([name], [label], is_part=True)

    def apply(self, batch: WorkingBatch) -> None:
        if not self._shapes:
            return
        # Records that a step has dropped are left empty, so that nothing is refused for their sake.
        rows = np.where(arrays.marked(batch.rows, len(batch.view.batch)), np.arange(len(batch.view.batch)), -1)
        values = {
            label: arrow_of(field_of(shape), take_records(batch.view.column(label)[0], rows))
            for label, shape in self._shapes.items()
        }
        encoded = encode(pa.record_batch(values), {}, self._conversion)
        targets = [target for _, target in self._targets.values()]
        columns = decoded(Batch.of_frames(encoded.data, encoded.starts), [each.shape.candidates[0] for each in targets])
        batch.remove(self._removed)
        for target, column in zip(targets, columns, strict=True):
            batch.put(target, unpacked(column, target.shape.carried) if column.kind else column)


def _type_of(label: str, types: Types) -> Any:
    shape = types.shape(label)
    assert isinstance(shape.carried, Whole)
    return pa.list_(shape.carried.type) if shape.is_list or shape.candidates[0].sequence else shape.carried.type


def _is_kept(label: str, types: Types) -> bool:
    """Whether the config's last `columns` keeps the whole value, or names a field of it."""
    columns = types.config.columns
    return columns.keeps(label) or not types.fields_inside(label).keys().isdisjoint(columns.named)
