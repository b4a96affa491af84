"""`map`: a Python function from a record to any number of records, or from a batch of them to another."""

import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Count, Function
from tfrebuild.core.config.mentions import mentioned
from tfrebuild.core.config.model import Declaration, StoredList
from tfrebuild.core.engine.edits.shapes import one_shape, require_shape
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.counted_results import as_binary_if_given_so, one_counted_type
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion, RecordStep, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, DataError, listed
from tfrebuild.core.expressions.python.models import Handed, batch_size_of, is_handler, is_model
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.column_types import ColumnType
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.passengers import one_type
from tfrebuild.core.records.stats import FeatureId, FeatureStats
from tfrebuild.core.steps.map.by_batch import map_batches
from tfrebuild.core.steps.map.by_record import map_records
from tfrebuild.core.steps.map.call import MapCall
from tfrebuild.core.steps.map.nulls import settle_nulls
from tfrebuild.storage.local import Storage


class MapSpec(Function):
    batched: bool | None = None
    batch_size: Count | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        value = {"python": value} if is_handler(value) else super().long_form(value)
        if isinstance(value, dict) and is_handler(value.get("python")) and not callable(value["python"]):
            return value | {"python": Handed(value["python"])}
        return value


class Map(RecordStep):
    spec_type = MapSpec
    spec: MapSpec
    writes = "records"
    needs_all_features = needs_settled_types = needs_records = reads_every_feature = ends_pass = reshapes = True

    carries_float64 = True
    reads_weight = False

    def reads_whole(self, columns: Collection[str], storage: Storage) -> set[str]:
        return set(columns)

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return False

    def prepare(self, setup: Setup, types: Types) -> None:
        function = types.function(self.spec, self.where).load()
        self._has_handler = is_handler(function)
        self._run = uuid.uuid4().hex if is_model(function) else None
        self.loads_model = bool(self._run)
        self.batch_size = self.spec.batch_size or (batch_size_of(function) if self._has_handler else None)
        # A slow function gains nothing by passengers, and without them its parts outlast more changes to later steps.
        self.takes_passengers = self._takes_arrow and not (self.loads_model or self.batch_size)
        if self.batch_size and not (self.spec.batched or self._has_handler):
            raise ConfigError(f"{self.where}.batch_size needs `batched: true`.\nAdd that, or leave the size out.")

    def bind(self, types: Types) -> None:
        function = types.function(self.spec, self.where)
        if types.exact:
            fields = types.fields()
            value_types = {label: types.copy_of(label).value_type for label in fields.by_label()}
            # Whether a feature changes is found out only where it matters: a learnt figure could end up in any.
            is_watched = bool(types.config.output and types.config.output.tfds)
            is_watched |= any(types.of(label).origin is None for label in fields.by_label())
            read_elsewhere = mentioned(fields.by_label(), types.config)
            plain = frozenset(
                label
                for label, field in fields.by_label().items()
                if field.kind != "bytes"
                and not field.is_list
                and types.of(label) == FeatureType(origin=label, untouched=True)
                if not is_watched and label not in read_elsewhere
            )
            counted = {label: kind for label in value_types if (kind := types.counted_type(label)) is not None}
            plain -= counted.keys()
            given = dict(types.given)
            ids = {name: FeatureId(name, False) for name in types.passengers}
            ids |= {label: field.id for label, field in fields.by_label().items()}
            named = frozenset(label for label in ids if label in types.class_names())
            typed = (label for label in fields.by_label() if types.carries and types.of(label).untouched)
            unseen = types.unseen_columns()
            labels = [*sorted(ids, key=lambda label: ids[label][::-1]), *unseen]
            self._call = MapCall(
                self.where,
                function,
                fields,
                value_types,
                given,
                types.carries,
                plain,
                counted,
                self._run,
                self.batch_size,
                dict(types.passengers),
                tuple(types.in_order(labels)),
                frozenset(label for label in types.media if {label, f"{label}/path"} <= ids.keys()),
                named.union(typed) - plain,
                named,
                unseen,
                types.spells_nulls,
                frozenset(name for name, said in types.config.types.features.items() if said.content == "float64"),
            )

    @property
    def _takes_arrow(self) -> bool:
        """A handler takes a list of records, as it does in Beam."""
        return bool(self.spec.batched) and not self._has_handler

    def identity(self) -> object:
        return (
            self._call.fields.kind,
            [field.without_statistics() for field in self._call.fields.fields],
            self._call.value_types,
            sorted(self._call.plain),
            self._call.passengers,
            self._call.order,
            sorted(self._call.described),
            sorted(self._call.named),
            self._call.unseen,
            self._call.follows_nulls,
            sorted(self._call.float64),
        )

    def record_identities(self, records: Any, at: slice) -> Iterable[object]:
        """These decide which records are in one call."""
        return (records.ledger.splits, records.splits[at], records.copies[at]) if self.spec.batched else ()

    def apply(self, batch: WorkingBatch) -> Iterator[WorkingBatch]:
        yield (map_batches if self._takes_arrow else map_records)(self._call, batch)

    def settle(self, types: Types, stats: EditStats) -> None:
        self._require_one_form(stats)
        for label, said in types.given.items():
            require_shape(self.where, label, (shape for name, shape in stats.shapes if name == label), said.shape or ())
        settle_nulls(self._call, types, stats)
        types.ranked |= stats.ranked
        returned = {name: {kind for each, kind in stats.passengers if each == name} for name in types.passengers}
        types.passengers = {name: one_type(name, kinds) for name, kinds in returned.items() if kinds}
        for name in types.passengers:
            size = sum(stats.passengers[name, kind] for kind in returned[name])
            types.sizes[name] = size // max(1, stats.written.records)
        labels = {*types.labels(), *stats.changed, *stats.lists, *stats.texts, *stats.binaries, *stats.outlines}
        for label in sorted(labels.union(label for label, _ in stats.value_types) - returned.keys()):
            feature_type = types.of(label) if label in self._call.fields.by_label() else FeatureType()
            if isinstance(feature_type.carried, Whole) and label not in stats.changed:
                continue
            types.forget_fields(label)
            if nested := self._call.nested(label).settled(stats):
                types.features[label] = nested
                continue
            if isinstance(feature_type.carried, Whole):
                if label in stats.outlines and label not in stats.flat:  # it is None or empty in every record
                    types.features[label] = replace(feature_type, origin=None, untouched=False)
                    continue
                feature_type = FeatureType()
            kinds = {kind for name, kind in stats.value_types if name == label}
            before = feature_type
            gave_integers = not self._takes_arrow and pa.int64() in kinds
            if gave_integers:  # Python's integers say nothing of their width
                one_counted_type(self.where, label, kinds)
                kinds -= {pa.int64(), pa.bool_()}
            if label in stats.changed and _is_null_everywhere(label, stats):
                # A feature without values stays only if it has a type.
                value_type = before.value_type or pa.null()
                feature_type = FeatureType(before.declaration, value_type=value_type, carried=before.carried)
            elif label in stats.changed:
                feature_type = self._changed(label, feature_type, stats, types)
            if gave_integers and feature_type.value_type == pa.bool_():
                feature_type = replace(feature_type, value_type=None)
            if before.carried != "decimal" and not self._takes_arrow and any(map(pa.types.is_decimal, kinds)):
                feature_type = replace(feature_type, value_type=self._new_decimals(label, kinds), carried="decimal")
            elif before.carried == "decimal" and not self._takes_arrow:
                if feature_type.carried:
                    feature_type = replace(feature_type, value_type=_decimal_type(before.value_type, kinds))
            elif pa.float32() in kinds and not self._takes_arrow:
                value_type = pa.float64() if pa.float64() in kinds else pa.float32()
                feature_type = replace(feature_type, value_type=value_type, carried="float64")
            elif kinds:
                feature_type = self._as_returned(label, feature_type, kinds)
            if feature_type.carried and label in types.given:  # it was declared as float64, if at all, and now is
                types.given[label] = types.given[label].model_copy(update={"content": None})
            feature_type = replace(feature_type, is_text=feature_type.is_text or label in stats.texts)
            feature_type = as_binary_if_given_so(label, feature_type, types, stats)
            if label in stats.lists:
                feature_type = replace(feature_type, has_empty_lists=True)
            if label in stats.lost_empty_lists:
                feature_type = replace(feature_type, lost_empty_lists=True)
            is_unsaid = label in stats.lists and not (feature_type.declaration and feature_type.declaration.shape)
            if is_unsaid:
                feature_type = replace(feature_type.as_list(True), untouched=feature_type.untouched)
            types.features[label] = feature_type
        for label in self._call.with_paths & stats.changed & stats.lists if not self._takes_arrow else ():
            if (path := f"{label}/path") not in stats.changed:
                types.features[path] = replace(types.of(path), is_outdated=True)
        seen = {feature.name for feature in (*stats.written.features, *types.schema.features)}
        if stats.written.records:
            types.dropped.update(self._call.unseen.keys() - stats.valueless - seen)
        new = stats.valueless - seen - (self._call.unseen.keys() - {label for label, _ in stats.value_types})
        valueless = {FeatureId(label, False): FeatureStats() for label in sorted(new)}
        types.schema = replace(types.schema, features=types.schema.features | valueless)

    def _require_one_form(self, stats: EditStats) -> None:
        """A feature list and a feature of one name would be written as two."""
        given = {field.id for field in self._call.fields.fields}
        for name in sorted(feature.name for feature in given if feature.sequence):
            both = {FeatureId(name, False), FeatureId(name, True)}
            if both <= stats.written.features.keys() and not both <= given:
                raise DataError(
                    f"{self.where}: {name!r} was a list of lists, and only some of its new values are.\n"
                    "Return them under a new name, and drop the old one."
                )

    def _changed(self, label: str, before: FeatureType, stats: EditStats, types: Types) -> FeatureType:
        """New values keep the type of the old as far as they fit it. Class names and times no longer hold."""
        kind = before.value_type or pa.null()
        said = before.declaration
        kinds = stats.first_of_kind.get(label, {})
        carried = before.carried if "float" in kinds else None
        is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        fits = "int64" in kinds if is_whole else pa.types.is_binary(kind) and "bytes" in kinds
        if said and not said.packs_numbers:
            said = self._reshaped(label, said, stats, types)
        if carried:
            value_type = pa.float64()
        elif fits:
            value_type = kind
        else:
            value_type = None
        return FeatureType(said, value_type=value_type, hub=before.hub, carried=carried)

    def _reshaped(self, label: str, said: Declaration, stats: EditStats, types: Types) -> Declaration:
        """What the input `said` of the feature, with the shape of its new values."""
        shapes = {shape for name, shape in stats.shapes if name == label}
        is_declared = label in types.given and types.given[label].shape
        shape = one_shape(self.where, label, shapes) if shapes and not is_declared else ()
        # Examples hold every array flat, so there a flat result says nothing against the old shape.
        is_flat_example = len(shape) == 1 and bool((said.shape or ())[1:]) and not types.order
        if shape[1:] or (shape and shape[0] and not (is_flat_example or isinstance(said, StoredList))):
            return said.model_copy(update={"shape": shape})
        if isinstance(said, StoredList) or (shape and not is_flat_example):
            return Declaration.model_validate({"as": said.content})
        return said

    def _new_decimals(self, label: str, kinds: set[Any]) -> Any:
        if not all(map(pa.types.is_decimal, kinds)):
            raise DataError(
                f"{self.where}: the new values of {label!r} differ in type: decimals and floats.\n"
                f"Return one type, or declare `schema: {{features: {{{label}: {{as: float64}}}}}}`."
            )
        places = max(kind.scale for kind in kinds)
        return _wide_decimal(max(kind.precision - kind.scale for kind in kinds), places)

    def _as_returned(self, label: str, feature_type: FeatureType, kinds: set[Any]) -> FeatureType:
        if all(map(pa.types.is_decimal, kinds)):  # Arrow infers the digits of each batch from its values
            kinds = {one_type(label, kinds)}
        carriers = {self._call.carrier(label, kind) for kind in kinds}
        if len(carriers) > 1 or (len(kinds) > 1 and any(map(pa.types.is_temporal, kinds))):
            raise DataError(
                f"{self.where}: the new values of {label!r} differ in type: {listed(sorted(map(str, kinds)))}.\n"
                "Return one type."
            )
        kind = next(iter(kinds))
        carried = carriers.pop()
        is_exact = len(kinds) == 1 and (carried or not carrier_of(kind))
        return replace(
            feature_type,
            value_type=kind if is_exact else None,
            unit=ColumnType(kind).unit or feature_type.unit,
            carried=carried,
        )

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        new = {stats.written.label(feature) for feature in stats.written.features} - self._call.fields.by_label().keys()
        lineage.make(sorted(new | stats.changed - self._call.plain), None)

    def conclude(self, conclusion: Conclusion) -> None:
        unsure = [label for label in sorted(conclusion.stats.lacking) if label not in conclusion.after.given_names]
        if named := [label for label in unsure if conclusion.before.of(label).names]:
            conclusion.warnings.append(warnings.class_names_unsure(self.where, named))


def _is_null_everywhere(label: str, stats: EditStats) -> bool:
    return label in stats.valueless and not stats.written.find(label)


def _decimal_type(before: Any, returned: set[Any]) -> Any:
    """Decimals keep their type, unless they have gained places. A float among them makes floats of all."""
    if pa.float64() in returned or not pa.types.is_decimal(before):
        return pa.float64()
    places = max((kind.scale for kind in returned), default=0)
    if places <= before.scale:
        return before
    return _wide_decimal(before.precision - before.scale, places)


def _wide_decimal(whole_digits: int, places: int) -> Any:
    return pa.decimal128(38, places) if whole_digits + places <= 38 else pa.decimal256(76, places)


STEP = Map
