"""A table as a step's second input: the types of its columns, and whether it is too large for every worker to hold."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from tfrebuild.core.config import tables
from tfrebuild.core.config.model import Columns, Declaration, SchemaSection
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inputs.conversions import for_probe
from tfrebuild.core.passes.feature_types import FeatureType, Types
from tfrebuild.core.passes.settling import types_of_input
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.rule import ExpressionRule
from tfrebuild.core.schema.class_names import names_of_key
from tfrebuild.core.schema.resolve import with_inherited
from tfrebuild.core.tables.choice import KeyedUse
from tfrebuild.core.tables.files import table_files
from tfrebuild.core.tables.table import Table

LARGE_BYTES = 32 << 20
LARGE_ROWS = 2_000_000  # of Parquet, whose size says little
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class TableInput:
    def __init__(
        self, spec: tables.Join | tables.Exclude, main: Types, key_kinds: list[str | None] | None = None
    ) -> None:
        # A column that replaces a feature of the input holds what that held, such as text that looks like numbers.
        replaced = {
            label: Declaration.model_validate({"as": said.content})
            for label, said in main.inherited().items()
            if main.of(label).origin
        }
        declared = with_inherited(main.given, replaced)
        self.table = Table(spec.table or "", main.storage, KeyedUse(spec), declared, main.carries, key_kinds)
        section = SchemaSection.model_construct(features=self.table.declarations())
        config = main.config.model_copy(update={"output": None, "steps": (), "columns": Columns(), "types": section})
        self._storage = main.storage
        # A table that is read whole shows its shapes then, and needs no look at its first rows.
        source = self.table.source if key_kinds else replace(self.table.source, dataset=Dataset())
        self.probe = Probe(for_probe(source))
        self.types = types_of_input(config, self.table.source, self.probe, main.carries)

    @classmethod
    def if_large(cls, spec: tables.Join | tables.Exclude, main: Types, where: str) -> "TableInput | None":
        """None also if its keys need a leniency that only a `Lookup` has. Reading it whole then names any fault."""
        dataset = table_files(spec.table or "", main.storage)
        is_parquet = dataset.files[0].format == "parquet"
        if dataset.size < (LARGE_ROWS if is_parquet else LARGE_BYTES):
            return None
        with suppress(RebuildError):
            ours = main.copy()
            rules = ours.rules(spec.key, where)
            kinds = [ours.result_shape(rule).kind if isinstance(rule, ExpressionRule) else None for rule in rules]
            is_named = any([*map(ours.time_unit, rules), *names_of_key(spec.key, ours.class_names())])
            if set(kinds) <= {"int64", "bytes"} and not is_named:
                found = cls(spec, main, kinds)
                if found._is_plain(kinds) and (not is_parquet or found.probe.estimated_records() >= LARGE_ROWS):
                    return found
        return None

    def _is_plain(self, key_kinds: list[str | None]) -> bool:
        table = self.table
        shapes = [self.types.shape(label) for label in table.labels]
        stored = {label: kind.value for label, kind in table.source.conversion.types.items() if label in table.labels}
        key_types = [stored[label] for label in table.keys if label in stored]
        return (
            [self.types.shape(label).kind for label in table.keys] == key_kinds
            and not any(pa.types.is_temporal(kind) or kind == pa.uint64() for kind in key_types)
            and not any(map(pa.types.is_decimal, stored.values()))
            and not any(shape.is_list or (shape.kind and shape.candidates[0].sequence) for shape in shapes)
            and table.source.storage is self._storage
            and not table.guessed_headers
            and not any(file.compression != "none" for file in table.source.dataset.files)
            and not any(file.contents and file.contents.has_damage for file in table.source.dataset.files)
        )

    def feature_type(self, name: str) -> FeatureType:
        """Of a feature that is joined. A column of text stays text, whatever characters it holds."""
        label = self.table.values[name]
        joined = replace(self.types.of(label), origin=None, untouched=False)
        stored = self.table.source.conversion.types.get(label)
        if stored is None or self.types.given.get(label, Declaration()).unit:
            return joined
        if self.types.carries and stored.value not in (pa.null(), pa.int64(), pa.string()):
            joined = replace(joined, value_type=stored.value)
        said = joined.declaration or Declaration()
        if stored.value in _TEXT and not said.content:
            joined = replace(joined, declaration=said.model_copy(update={"content": "text"}))
        return joined
