"""The input's schema under the names that `columns` gives, so that a renamed column is restored as any other is."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from tfrebuild.core.config.model import Columns
from tfrebuild.core.engine.passes.feature_types import FeatureType
from tfrebuild.core.records.hub_features import hub_columns
from tfrebuild.core.records.leaves import with_parents
from tfrebuild.core.records.pandas_metadata import PANDAS_KEY, pandas_metadata


@dataclass(frozen=True)
class Renaming:
    names: dict[str, str]  # the new name of each column. One whose name another has taken is left out.

    @classmethod
    def of(cls, names: Iterable[str], steps: Iterable[Columns]) -> Self:
        now = {name: name for name in names}
        for columns in steps:
            renames = columns.opened(set(now.values())).rename
            parents = tuple(f"{name}/" for name in now.values() if name not in renames and columns.keeps(name))
            # A column that takes the name of a field is restored as that field.
            moved = {
                first: renames[name]
                for first, name in now.items()
                if name in renames and not renames[name].startswith(parents)
            }
            now = {
                first: moved.get(first, name)
                for first, name in now.items()
                if first in moved or name not in renames.values()
            }
        return cls(now)

    def label(self, label: str) -> str | None:
        """Of a column, or of a field of one."""
        column = next((name for name in with_parents(label) if name in self.names), None)
        return None if column is None else self.names[column] + label.removeprefix(column)

    def undone(self) -> "Renaming":
        return Renaming({new: old for old, new in self.names.items()})

    def schema(self, read: Any) -> Any:
        if all(self.names.get(name) == name for name in read.names):
            return read
        fields = [(each.name, each.with_name(self.names[each.name])) for each in read if each.name in self.names]
        described = {self.names[name]: each for name, each in hub_columns(read).items() if name in self.names}
        metadata = {key: value for key, value in (read.metadata or {}).items() if key != PANDAS_KEY}
        metadata |= {b"huggingface": json.dumps({"info": {"features": described}})} | pandas_metadata(read, fields)
        return pa.schema([field for _, field in fields], metadata)

    def keys(self, by_label: dict[str, Any]) -> dict[str, Any]:
        return {new: value for label, value in by_label.items() if (new := self.label(label))}

    def origins(self, types: dict[str, FeatureType]) -> dict[str, FeatureType]:
        return {label: replace(each, origin=each.origin and self.label(each.origin)) for label, each in types.items()}
