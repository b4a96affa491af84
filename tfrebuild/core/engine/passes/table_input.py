"""A table as a step's second input: the types of its columns, and whether it is too large for every worker to hold."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tfrebuild.core.config import tables
from tfrebuild.core.config.model import Columns, Declaration, SchemaSection
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.passes.step import OtherInput
from tfrebuild.core.engine.tables.choice import KeyedUse
from tfrebuild.core.engine.tables.files import table_files
from tfrebuild.core.engine.tables.table import Table
from tfrebuild.core.expressions.rules.probe import Probe, Shape, shape_of
from tfrebuild.core.formats.files import Dataset, Range
from tfrebuild.core.inputs.conversions import for_probe
from tfrebuild.core.inputs.source import Unit
from tfrebuild.core.records.resolve import with_inherited
from tfrebuild.core.records.stats import FeatureId

LARGE_BYTES = 32 << 20  # without compression
LARGE_ROWS = 2_000_000  # of Parquet, whose size says little
_LARGE_PARQUET_BYTES = 256 << 20  # without compression
_BEST_COMPRESSION = 1000
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True)
class OtherTable(OtherInput):
    """Its `steps` are a task that gives the ledgers of a unit."""

    rows: int
    reads_whole_files: bool = False  # so that its rows know their numbers

    def units(self, unit_bytes: int) -> list[Unit]:
        """A file of records is read from its start, since nothing here would check a guessed frame."""
        units = self.source.units(unit_bytes)
        if self.reads_whole_files or any(span.guess for unit in units for span in unit.ranges):
            return [self.source.unit(number, [Range(number)]) for number in range(len(self.source.dataset.files))]
        return units


class TableInput:
    def __init__(self, spec: tables.Join | tables.Exclude, main: Types) -> None:
        # A column that replaces a feature of the input holds what that held, such as text that looks like numbers.
        replaced = {
            label: Declaration.model_validate({"as": said.content})
            for label, said in main.inherited().items()
            if main.of(label).origin
        }
        declared = with_inherited(main.given, replaced)
        self.table = Table(spec.table or "", main.storage, KeyedUse(spec), declared, main.carries)
        section = SchemaSection.model_construct(features=self.table.declarations())
        config = main.config.model_copy(update={"output": None, "steps": (), "columns": Columns(), "types": section})
        # The rows show the shapes, so the types need no look at the first of them.
        unread = Probe(replace(self.table.source, dataset=Dataset()))
        self.types = types_of_input(config, self.table.source, unread, main.carries)

    @classmethod
    def if_large(cls, spec: tables.Join | tables.Exclude, main: Types) -> "TableInput | None":
        """JSON that is no list of objects is never large, as it has to be parsed whole."""
        dataset = table_files(spec.table or "", main.storage)
        is_packed = any(file.format == "parquet" or file.compression != "none" for file in dataset.files)
        if dataset.size * (_BEST_COMPRESSION if is_packed else 1) < LARGE_BYTES:
            return None
        found = cls(spec, main)
        source = found.table.source
        if dataset.files[0].format == "parquet":
            size = found.rows * source.conversion.files.row_size
            is_large = found.rows >= LARGE_ROWS or size >= _LARGE_PARQUET_BYTES
        else:
            sizes = (file.contents.size if file.contents else file.unpacked_size for file in source.dataset.files)
            is_large = max(sum(sizes), dataset.size) >= LARGE_BYTES
        return found if is_large and source.storage is main.storage else None

    @cached_property
    def probe(self) -> Probe:
        return Probe(for_probe(self.table.source))

    @property
    def rows(self) -> int:
        """A guess, unless the files have been surveyed."""
        source = self.table.source
        if self.table.format.name == "parquet":
            return source.conversion.files.rows
        surveyed = sum(file.contents.rows for file in source.dataset.files if file.contents)
        return surveyed or self.probe.estimated_records()

    @property
    def row_bytes(self) -> int:
        return self.probe.bytes // max(1, self.probe.schema.records)

    def first_shape(self, name: str) -> Shape:
        """Of a feature that is joined, as the first rows show it."""
        label = self.table.values[name]
        self.probe.look_for([label], everywhere=False)
        shape = shape_of(label, self.probe.schema, {})
        is_sequence = bool(shape.kind) and shape.candidates[0].sequence
        kind = "float" if label in self.table.source.conversion.carried else shape.kind
        return Shape((FeatureId(name, is_sequence),), kind, shape.is_list)

    def feature_type(self, name: str) -> FeatureType:
        """Of a feature that is joined. A column of text stays text, whatever characters it holds."""
        label = self.table.values[name]
        joined = replace(self.types.of(label), origin=None, untouched=False)
        stored = self.table.source.conversion.types.get(label)
        if stored is None or self.types.given.get(label, Declaration()).unit:
            return joined
        if self.types.carries and stored.value not in (pa.null(), pa.int64(), pa.string()):
            is_declared = bool(self.types.given.get(label, Declaration()).content)
            joined = replace(joined, value_type=stored.value if is_declared else stored.restored)
        elif self.types.carries:
            joined = replace(joined, type_if_null=stored.value)
        said = joined.declaration or Declaration()
        if stored.value in _TEXT and not said.content:
            joined = replace(joined, declaration=said.model_copy(update={"content": "text"}))
        return joined
