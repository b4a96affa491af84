"""Carries class names, and what TFDS knows of the features, through the edits to the output."""

import json
from dataclasses import dataclass, replace

import pyarrow as pa

from tfrebuild.core.config.model import Declaration, Described
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.formats.hugging_face import class_label, leaf_of
from tfrebuild.core.plan.layout import SplitLayout
from tfrebuild.core.plan.row_layout import RowLayout, fields_of
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tfds import Changes, tfds_files
from tfrebuild.core.schema.class_names import Names, fitting_names, named_fields, names_of_key, with_names
from tfrebuild.core.schema.column_types import column_types
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.resolve import Resolved
from tfrebuild.core.schema.stats import FeatureId, Schema


@dataclass(frozen=True)
class Naming:
    settings: PlanSettings
    edited: EditStats

    @property
    def _computed(self) -> set[str]:
        return self.settings.computing.assigned if self.settings.computing else set()

    @property
    def _assigned(self) -> set[str]:
        return self._computed | self.edited.changed_by_map

    def inherited(self) -> dict[str, Declaration]:
        """What a sidecar says of a feature does not hold for its new values."""
        said, assigned = self.settings.inherited, self._assigned
        return {label: it for label, it in said.items() if label not in assigned or not isinstance(it, Described)}

    def of_key(self) -> tuple[Names, ...]:
        """Of the key that is counted. It is read before `map` runs."""
        config = self.settings.config
        key = (config.resample.key if config.resample else None) or (config.split.stratify if config.split else None)
        return names_of_key(key, self.settings.dataset.sidecars.names.after(self._computed))

    def of_strata(self) -> tuple[Names, ...]:
        split = self.settings.config.split
        return names_of_key(
            split.stratify if split else None, self.settings.dataset.sidecars.names.after(self._computed)
        )

    def applied(self, schema: Schema, resolved: Resolved, warnings: list[str]) -> tuple[Schema, Resolved]:
        names = self.settings.dataset.sidecars.names.after(self._assigned)
        if not (names := fitting_names(schema, names, self.settings.config, warnings)):
            return schema, resolved
        by_label = {schema.label(feature): own for label, own in names.items() if (feature := schema.find(label))}
        fields = named_fields(resolved.fields, _origins(schema, resolved), by_label)
        return with_names(schema, names), replace(resolved, fields=fields)

    def fields_of_rows(self, rows: RowLayout) -> Fields:
        """Where rows move as Arrow, a struct's fields follow its new name."""
        names, origins = self.settings.dataset.sidecars.names.after(self._assigned), {}
        for column, field in zip(rows.columns, rows.schema, strict=True):
            for label, _ in column_types(field.name, field.type):
                origins[label] = column.name + label.removeprefix(field.name)
        fields = fields_of(rows.schema)
        return named_fields(fields, {f.id: origins[f.name] for f in fields.fields if f.kind == "int64"}, names)

    def labelled(self, rows: RowLayout) -> RowLayout:
        """Hugging Face's metadata gains the names of a struct's opened fields, and loses those that files dispute."""
        try:
            hub = json.loads(rows.schema.metadata[b"huggingface"])
            features = dict(hub["info"]["features"])
        except (ValueError, LookupError, TypeError):
            return rows
        named = {field.name: field for field in self.fields_of_rows(rows).fields}
        for column, field in zip(rows.columns, rows.schema, strict=True):
            depth, leaf = leaf_of(field.type)
            names = named[field.name].names if field.name in named else None
            if column.source == "leaf" and names and leaf == pa.int64():
                features[field.name] = class_label(names, depth)
            elif field.name in named and not names and '"ClassLabel"' in json.dumps(features.get(field.name)):
                features.pop(field.name, None)
        if features == hub["info"]["features"]:
            return rows
        text = json.dumps(hub | {"info": hub["info"] | {"features": features}})
        return replace(rows, schema=rows.schema.with_metadata(rows.schema.metadata | {b"huggingface": text}))

    def data_files(
        self, schema: Schema, resolved: Resolved, splits: list[SplitLayout], warnings: list[str]
    ) -> dict[str, str]:
        """What goes beside the shards, by path."""
        if not self.settings.output.tfds:
            return {}
        dropped = [edit.feature.name for edit in resolved.edits if edit.new_name is None]
        changes = Changes(
            _origins(schema, resolved), self._assigned, dropped, self.settings.config.images or {}, schema
        )
        files = tfds_files(
            self.settings.output, resolved.fields, changes, self.settings.dataset.sidecars, splits, warnings
        )
        return {f"data/{name}": text for name, text in files.items()}


def _origins(schema: Schema, resolved: Resolved) -> dict[FeatureId, str]:
    """The label that each feature of the output had before `columns`."""
    names = {feature: feature.name for feature in schema.features} | {e.feature: e.new_name for e in resolved.edits}
    return {feature._replace(name=name): schema.label(feature) for feature, name in names.items() if name is not None}
