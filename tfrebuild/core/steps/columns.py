"""`columns` among the steps. As the last of all it is left to the writer, and never comes here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tfrebuild.core.config import model
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import BULKY_BYTES, Target, Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import RecordStep, Setup, opens_column
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.records.column_types import stays_nested, without_leaves
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.leaves import is_within, renamed_within, with_parents
from tfrebuild.core.records.whole_values import without_fields


class Columns(RecordStep):
    spec_type = model.Columns
    spec: model.Columns
    needs_all_features = needs_records = True

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return opens_column(self.spec, column, kind)

    def name_after(self, column: str) -> str | None:
        return self.spec.name_after(column)

    def prepare(self, setup: Setup, types: Types) -> None:
        is_bulky = sum(map(types.size, self.spec.opened(types.labels()).rename)) > BULKY_BYTES
        may_prune = not set(self._fields) <= set(types.labels())  # such a name may lie in a whole value
        self.writes = "computed" if is_bulky or may_prune else None

    @property
    def _fields(self) -> list[str]:
        """The dropped names that may be those of fields."""
        return [name for name in self.spec.drop or () if "/" in name]

    def bind(self, types: Types) -> None:
        labels = types.labels()
        self._pruned = {}
        pruned = set[str]()
        for label in filter(types.is_whole, labels):
            if fields := _fields_within(label, self._fields, types) if self.spec.keeps(label) else []:
                self._pruned[label] = self._prune(label, fields, types)
                pruned.update(fields)
        spec = types.by_feature(self.spec)
        self._renames = spec.rename
        named = [name for name in spec.named if name not in pruned]
        # The files list a column even if it is null in every record.
        of_files = {*types.columns, *types.arrow_types} - types.dropped if types.has_unseen else set()
        known = {*labels, *(types.seen - types.dropped), *of_files, *(name.partition("/")[0] for name in of_files)}
        for name in named if types.exact and types.schema.records else ():
            if name not in known:
                raise ConfigError(
                    f"{self.where}: no record has a feature {name!r}.\n{nearest(name, labels, 'features')}"
                )
        if lost := [name for name in spec.rename if not spec.keeps(name)]:
            raise ConfigError(
                f"{self.where}: {lost[0]!r} is renamed but not kept.\n`keep` and `drop` take the old names."
            )
        if types.exact and types.config.specs("map"):
            for name in filter(types.is_whole, sorted(spec.rename.keys() - {*labels})):
                raise ConfigError(
                    f"{self.where}: {name!r} is null in every record, and a function would lose its type under a new "
                    "name.\nRename it in the last step, or drop it."
                )
        types.read(f"{self.where}.rename", spec.rename)
        types.leaves.update(spec.rename.keys() - {*labels})
        _rename_what_is_said(types, self.spec)
        moved = {old: (types.shape(old), types.copy_of(old), types.size(old)) for old in spec.rename}
        leaving = [
            label for label in dict.fromkeys([*labels, *spec.rename]) if not spec.keeps(label) or label in spec.rename
        ]
        types.dropped |= of_files - _related(of_files, spec.keep) if spec.keep else set()
        kept = [name for name in (*labels, *types.arrow_types) if spec.keeps(name)]
        nulls = {label: types.nulls[label] for label in sorted(_related(types.nulls, kept))}
        types.nulls = renamed_within(nulls, spec.rename)
        types.dropped.update(spec.drop or ())
        self._removed = [feature for label in leaving for feature in types.drop(label)]
        structs = frozenset(filter(None, map(self.spec.name_after, types.structs)))
        types.structs = frozenset()  # while names change hands, none is that of an opened struct
        null_columns = types.unseen_columns() if types.exact and moved else {}
        self._targets = {}
        for old, (shape, feature_type, size) in moved.items():
            new = spec.rename[old]
            if new in types.labels() or new in null_columns:
                raise ConfigError(
                    f"{self.where}: two features would be called {new!r}.\nDrop one, or choose another name."
                )
            types.sizes[new] = size
            self._targets[old] = types.put(
                new, replace(shape, candidates=(shape.candidates[0]._replace(name=new),)), feature_type
            )
        types.structs = structs

    def _prune(self, label: str, fields: list[str], types: Types) -> Target:
        """A whole value loses these fields, and stays whole."""
        before = types.copy_of(label)
        assert isinstance(before.carried, Whole)
        if not stays_nested(label, before.carried.type, fields):
            raise ConfigError(f"{self.where}: {label!r} cannot do without {listed(fields)}.\nDrop it as a whole.")
        smaller = without_leaves(label, before.carried.type, fields)
        types.read(f"{self.where}.drop", [label])
        after = replace(before, value_type=smaller, carried=replace(before.carried, type=smaller), untouched=False)
        return types.put(label, types.shape(label), after)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        for label in self._pruned:
            lineage.make([label], [label], is_part=True)  # what it held before is no longer all in the output
        lineage.copy({new: old for old, new in self._renames.items()})

    def identity(self) -> object:
        return self._removed, self._pruned

    def apply(self, batch: WorkingBatch) -> None:
        for label, target in self._pruned.items():
            batch.put(target, without_fields(label, batch.view.column(label)[0], self._fields))
        columns = {old: batch.view.column(old)[0] for old in self._targets}
        batch.remove(self._removed)
        for old, target in self._targets.items():
            batch.put(target, columns[old])


def _rename_what_is_said(types: Types, spec: model.Columns) -> None:
    """What the config declares of a whole value's fields follows them, and images stay images."""
    whole = {old: new for old, new in spec.rename.items() if types.is_whole(old)}
    of_fields = {label: said for label, said in types.given.items() if types.root_of(label)}
    types.given = {label: types.given[label] for label in types.given if label not in of_fields}
    types.given |= renamed_within(of_fields, whole)
    types.media = frozenset(filter(None, map(spec.name_after, types.media)))


def _fields_within(label: str, names: list[str], types: Types) -> list[str]:
    inside = types.fields_inside(label)
    return [name for name in names if name.startswith(f"{label}/") and any(is_within(each, name) for each in inside)]


def _related(labels: Iterable[str], names: Iterable[str]) -> set[str]:
    """Those that are one of the names, lie within one, or hold one."""
    named = set(names)
    holding = {parent for name in named for parent in with_parents(name)}
    return {label for label in labels if label in holding or not named.isdisjoint(with_parents(label))}


STEP = Columns
