"""`columns` among the steps. As the last of all it is left to the writer, and never comes here."""

from dataclasses import replace
from typing import Any

from tfrebuild.core.config import model
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import BULKY_BYTES, Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import RecordStep, Setup, names_a_field
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.records.leaves import is_within, renamed_within


class Columns(RecordStep):
    spec_type = model.Columns
    spec: model.Columns
    needs_all_features = needs_records = True

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return names_a_field(self.spec.named, column, kind)

    def prepare(self, setup: Setup, types: Types) -> None:
        self.writes = "computed" if sum(map(types.size, self.spec.rename)) > BULKY_BYTES else None

    def bind(self, types: Types) -> None:
        labels = types.labels()
        spec = self.spec.opened(labels)
        for name in (*(spec.keep or spec.drop or ()), *spec.rename) if types.exact and types.schema.records else ():
            is_only_null = name in (spec.drop or ()) and name in types.arrow_types.keys() - types.dropped
            if name not in labels and name not in types.seen - types.dropped and not is_only_null:
                raise ConfigError(
                    f"{self.where}: no record has a feature {name!r}.\n{nearest(name, labels, 'features')}"
                )
        if lost := [name for name in spec.rename if not spec.keeps(name)]:
            raise ConfigError(
                f"{self.where}: {lost[0]!r} is renamed but not kept.\n`keep` and `drop` take the old names."
            )
        types.read(f"{self.where}.rename", spec.rename)
        moved = {old: (types.shape(old), types.copy_of(old), types.size(old)) for old in spec.rename}
        leaving = [
            label for label in dict.fromkeys([*labels, *spec.rename]) if not spec.keeps(label) or label in spec.rename
        ]
        types.has_unseen &= not spec.keep
        kept = [name for name in (*labels, *types.arrow_types) if spec.keeps(name)]
        nulls = {label: known for label, known in types.nulls.items() if _is_related(label, kept)}
        types.nulls = renamed_within(nulls, spec.rename)
        types.dropped.update(spec.drop or ())
        self._removed = [feature for label in leaving for feature in types.drop(label)]
        self._targets = {}
        for old, (shape, feature_type, size) in moved.items():
            new = spec.rename[old]
            if new in types.labels():
                raise ConfigError(
                    f"{self.where}: two features would be called {new!r}.\nDrop one, or choose another name."
                )
            types.sizes[new] = size
            self._targets[old] = types.put(
                new, replace(shape, candidates=(shape.candidates[0]._replace(name=new),)), feature_type
            )

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.copy({new: old for old, new in self.spec.rename.items()})

    def identity(self) -> object:
        return self._removed

    def apply(self, batch: WorkingBatch) -> None:
        columns = {old: batch.view.column(old)[0] for old in self._targets}
        batch.remove(self._removed)
        for old, target in self._targets.items():
            batch.put(target, columns[old])


def _is_related(label: str, names: list[str]) -> bool:
    return any(is_within(label, name) or is_within(name, label) for name in names)


STEP = Columns
