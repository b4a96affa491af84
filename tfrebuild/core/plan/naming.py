"""Carries class names, and what TFDS knows of the features, through the edits to the output."""

from dataclasses import dataclass, replace

from tfrebuild.core.config.model import Declaration, Described
from tfrebuild.core.edits.edited import Edited
from tfrebuild.core.plan.layout import SplitLayout
from tfrebuild.core.plan.planner import Planner
from tfrebuild.core.plan.tfds import Changes, tfds_files
from tfrebuild.core.schema.class_names import Names, fitting_names, named_fields, names_of_key, with_names
from tfrebuild.core.schema.resolve import Resolved
from tfrebuild.core.schema.stats import FeatureId, Schema


@dataclass(frozen=True)
class Naming:
    planner: Planner
    edited: Edited

    @property
    def _computed(self) -> set[str]:
        return self.planner.computing.assigned if self.planner.computing else set()

    @property
    def _assigned(self) -> set[str]:
        return self._computed | self.edited.changed_by_map

    def inherited(self) -> dict[str, Declaration]:
        """What a sidecar says of a feature does not hold for its new values."""
        said, assigned = self.planner.inherited, self._assigned
        return {label: it for label, it in said.items() if label not in assigned or not isinstance(it, Described)}

    def of_key(self) -> tuple[Names, ...]:
        """Of the key that is counted. It is read before `map` runs."""
        config = self.planner.config
        key = (config.resample.key if config.resample else None) or (config.split.stratify if config.split else None)
        return names_of_key(key, self.planner.dataset.sidecars.names.after(self._computed))

    def applied(self, schema: Schema, resolved: Resolved, warnings: list[str]) -> tuple[Schema, Resolved]:
        names = self.planner.dataset.sidecars.names.after(self._assigned)
        if not (names := fitting_names(schema, names, self.planner.config, warnings)):
            return schema, resolved
        by_label = {schema.label(feature): own for label, own in names.items() if (feature := schema.find(label))}
        fields = named_fields(resolved.fields, _origins(schema, resolved), by_label)
        return with_names(schema, names), replace(resolved, fields=fields)

    def data_files(self, schema: Schema, resolved: Resolved, splits: list[SplitLayout]) -> dict[str, str]:
        """What goes beside the shards, by path."""
        if not self.planner.output.tfds:
            return {}
        dropped = [edit.feature.name for edit in resolved.edits if edit.new_name is None]
        changes = Changes(_origins(schema, resolved), self._assigned, dropped)
        files = tfds_files(self.planner.config, resolved.fields, changes, self.planner.dataset.sidecars, splits)
        return {f"data/{name}": text for name, text in files.items()}


def _origins(schema: Schema, resolved: Resolved) -> dict[FeatureId, str]:
    """The label that each feature of the output had before `columns`."""
    names = {feature: feature.name for feature in schema.features} | {e.feature: e.new_name for e in resolved.edits}
    return {feature._replace(name=name): schema.label(feature) for feature, name in names.items() if name is not None}
