"""What is known of the features at one point in the list of steps.

A step reads its types from here when it is bound, and says here what it does to them. So a feature's type travels with
it, and is not guessed again from the values that happen to be left.
"""

import ast
import copy
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.model import Columns, Config, Declaration, Described, Disputed, StoredList
from tfrebuild.core.errors import ConfigError, DataError, nearest
from tfrebuild.core.expressions.categories import Ranked, require_no_comparison
from tfrebuild.core.expressions.functions import reduced_features
from tfrebuild.core.expressions.paths import leaves_of
from tfrebuild.core.expressions.python.loading import UserFunction
from tfrebuild.core.expressions.rules.nested_fields import fields_inside, shape_of_field
from tfrebuild.core.expressions.rules.probe import Probe, Shape, shape_of
from tfrebuild.core.expressions.rules.rule import ExpressionRule, FunctionRule, Rule, takes_whole_records
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.syntax import ORIGINS, Expression, parse
from tfrebuild.core.expressions.time_units import require_no_count_as_text, unit_of_times, with_time_units
from tfrebuild.core.expressions.values import Lists
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.class_names import Names
from tfrebuild.core.records.column_types import UUID, ColumnType, column_types
from tfrebuild.core.records.fields import Carried, Field, Fields, Whole
from tfrebuild.core.records.json_values import json_labels
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.records.plain import is_counted
from tfrebuild.core.records.resolve import detected_content, disputed, resolve, with_inherited
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId, FeatureStats, Schema
from tfrebuild.storage.local import Storage

RECORD_NUMBER = "_record"
BULKY_BYTES = 128  # for each record; more than this of text or lists does not go into the ledger
_PATH = re.compile(r"[^\W\d]\w*(/[^\W\d]\w*)+")
_NUMBERED_MEMBER = re.compile(r"(.+)_[0-9]+\.\w+")
_SCALAR_KINDS = {
    "bool": "int64",
    "int": "int64",
    "float32": "float",
    "float64": "float",
    "text": "bytes",
    "bytes": "bytes",
}


@dataclass(frozen=True)
class FeatureType:
    """What the records alone do not say of a feature. The default is that of new values."""

    declaration: Declaration | None = None
    names: Names = ()  # of its classes
    value_type: Any = None  # the Arrow type of its values, such as int8
    unit: str | None = None  # that its times are counted in
    hub: Any = None  # Hugging Face's description of a value, such as a sound's sampling rate
    carried: Carried = None
    origin: str | None = None  # the input's feature that it still is, though perhaps with other items
    untouched: bool = False  # it has that feature's items too
    is_fine: bool = False  # its values are float64 or decimals, though records that do not carry them round them
    is_text: bool = False  # whatever characters it holds
    has_empty_lists: bool = False  # a function gave lists for it, of which the empty ones may have no kind
    lost_empty_lists: bool = False  # those are absent instead, on their way to Examples
    had_rows: bool = False  # a rule made these values of its own earlier ones, which had a shape
    is_outdated: bool = False  # paths, beside a list of images that a function changed without them
    cut_by: tuple[int, ...] = ()  # the ids of the steps that changed its number of items
    type_if_null: Any = None  # of a column that has no value in any record, where values would show it
    type_if_text: Any = None  # of one whose bytes all look like text
    fields: tuple[tuple[str, "FeatureType"], ...] = ()  # of a copied whole value, by what follows its name in theirs

    @property
    def is_float32(self) -> bool:
        """Whether it is carried as float64, though a function gave only values that a float32 holds."""
        return self.carried == "float64" and self.value_type == pa.float32()

    @property
    def has_a_range(self) -> bool:
        """Whether its values are integers of which not every int64 is one."""
        kind = self.value_type or pa.int64()
        return bool(self.names) or (not self.carried and pa.types.is_primitive(kind) and kind != pa.int64())

    def as_list(self, is_list: bool, inner: tuple[int | None, ...] = ()) -> "FeatureType":
        """The same values, in lists whose items have the `inner` shape, or each by itself."""
        before = self.declaration or Declaration()
        if before.packs_numbers:
            return replace(self, untouched=False)
        form = Described if inner else StoredList
        shape = (None, *inner) if is_list else inner or None
        said = (form if shape else Declaration).model_validate({"as": before.content, "shape": shape})
        return replace(self, declaration=said, untouched=False)


def type_of_field(kind: ColumnType) -> FeatureType:
    """Of a field of a nested value."""
    is_fine = bool(carrier_of(kind.value))
    found = FeatureType(value_type=kind.restored, unit=kind.unit, is_fine=is_fine, is_text=is_string(kind.value))
    return found.as_list(True) if kind.sizes else found


class Target(NamedTuple):
    """A feature that a step gives new values."""

    label: str
    shape: Shape
    content: str | None  # what the config declares
    replaces: tuple[FeatureId, ...]  # whatever the label stood for before


@dataclass
class Types:
    config: Config
    paths: list[str]
    schema: Schema  # what was seen of the features when the pass began
    features: dict[str, FeatureType]
    given: dict[str, Declaration]  # by the config, as far as that still holds
    given_names: dict[str, Names]
    functions: dict[Any, UserFunction]  # the launcher loads them, so that a worker needs no file
    storage: Storage
    carries: bool  # the output holds float64, so a step should not round it
    exact: bool = False  # `schema` is of all records, and not of the first few
    probe: Probe | None = None  # only at the launcher
    seen: set[str] = field(default_factory=set)  # every name that a feature has had so far
    dropped: set[str] = field(default_factory=set)  # by a step
    replaced: set[FeatureId] = field(default_factory=set)  # in the stored records, which are left as they are
    stored_float64: tuple[FeatureId, ...] = ()  # the features that those records carry
    has_unseen: bool = True  # columns of the input that hold no value at all are still there
    stored_size: int | None = None  # of those records' features, if they are not the input's
    sizes: dict[str, int] = field(default_factory=dict)  # guesses of the bytes that new values take in a record
    weight_name: str | None = None  # of a weight that waits in the ledger, and that the writer appends
    # Every feature that the input's files list, though no record may show it, and its levels of lists.
    columns: dict[str, int] = field(default_factory=dict)
    arrow_types: dict[str, Any] = field(default_factory=dict)  # of the input's columns, if the output keeps them
    json_columns: frozenset[str] = frozenset()  # those of them that have Arrow's `json` type
    map_keys: frozenset[str] = frozenset()  # the input's features that are the keys of an Arrow map
    ranked: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # see expressions/categories.py
    uuids: frozenset[str] = frozenset()  # the input's features that hold the 16 bytes of one
    counted: dict[str, Any] = field(default_factory=dict)  # the types of the input's booleans and times
    spells_nulls: bool = False  # the input and the output tell a null from an absent field, as JSON does
    # If so: the fields that hold nulls, each with whether a record without a value had a null for certain.
    nulls: dict[str, bool] = field(default_factory=dict)
    passengers: dict[str, Any] = field(default_factory=dict)  # with their types; see records/passengers.py
    order: tuple[str, ...] = ()  # of the input's columns and their fields, if it has columns
    media: frozenset[str] = frozenset()  # those that hold Hugging Face images or sounds, with a path each
    structs: frozenset[str] = frozenset()  # those that the writer is to put together again from their fields
    # The rest is of the pass that is being bound.
    pending: dict[str, Shape] = field(default_factory=dict)  # features that have new values
    removed: set[FeatureId] = field(default_factory=set)
    taken_over: set[str] = field(default_factory=set)  # the names that now stand for another feature's values
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the stored features that are read
    reads: list[tuple[str, str]] = field(default_factory=list)  # where each of those is read, and its name
    origins: set[str] = field(default_factory=set)  # such as `_split`
    reads_whole_records: bool = False
    before_function: "Types | None" = None  # see `guessed`
    reads_unsettled: bool = False  # a function's results, or their fields, whose type shows only after the pass
    leaves: set[str] = field(default_factory=set)  # read only as fields of a whole nested value, so none need be there
    splits_named: set[str] = field(default_factory=set)  # the texts that `_split` is compared with
    reduced: list[tuple[str, str, str]] = field(default_factory=list)  # where, a function such as `sum`, and a feature

    def copy(self) -> "Types":
        containers: dict[str, Any] = {
            name: copy.copy(value) for name, value in vars(self).items() if isinstance(value, dict | set | list)
        }
        containers["functions"] = self.functions
        return replace(self, **containers)

    def of(self, label: str) -> FeatureType:
        root = self.root_of(label)
        if root and not self.features[root].untouched:
            names = self.features.get(label, FeatureType()).names
            return replace(type_of_field(self.fields_inside(root)[label]), names=names)
        return self.features.get(label) or FeatureType(origin=label, untouched=True)

    def is_whole(self, label: str) -> bool:
        return label in self.features and isinstance(self.features[label].carried, Whole)

    def fields_inside(self, label: str) -> dict[str, ColumnType]:
        """Of a nested value that records hold whole."""
        return fields_inside(label, self.shape(label))

    def root_of(self, label: str) -> str | None:
        """The whole value of which this is a field, unless it is a feature of its own."""
        for slash in re.finditer("/", label):
            root = label[: slash.start()]
            if self.is_whole(root) and label not in self.pending and not self.schema.find(label):
                return root if label in self.fields_inside(root) else None
        return None

    def with_fields(self, labels: Iterable[str]) -> set[str]:
        """Expressions know a whole value by its fields, as they know one that was opened."""
        whole = [label for label in self.features if self.is_whole(label)]
        others = {label for label in labels if label not in whole and not self._was_inside(label, whole)}
        return others.union(*map(self.fields_inside, whole))

    def _was_inside(self, label: str, whole: list[str]) -> bool:
        return any(label.startswith(f"{root}/") for root in whole) and label not in self.labels()

    def _require_own_feature(self, label: str) -> None:
        if root := self.root_of(label):
            raise ConfigError(
                f"{label!r} is a field of {root!r}, which a function gave as a whole.\n"
                f"Name {root!r}, or change the field in that function."
            )

    def may_be_parallel(self, label: str) -> bool:
        """To a list that a step cuts. A config whose last `columns` drops it has said that it is not wanted."""
        is_list = self.holds_lists(label) or self.shape(label).candidates[0].sequence
        return is_list and self.config.columns.keeps(label)

    def require_items(self, label: str, where: str) -> None:
        """For a step that cuts lists. Those in an object of the input are opened for it, but not a function's."""
        if isinstance(self.declaration(label), Disputed):
            raise disputed(label)
        if self.of(label).had_rows and not self.item_shape(label) and not self.given.get(label, Declaration()).shape:
            raise ConfigError(
                f"{where}: {label!r} had rows of several values before `derive` set it, and is now one flat list.\n"
                "Declare its `shape` under `schema.features`, such as [null, 7] for rows of seven, or [null]."
            )
        whole = self.of(label).carried
        is_list = self.holds_lists(label) or self.shape(label).candidates[0].sequence
        if self.exact and isinstance(whole, Whole) and pa.types.is_struct(whole.type) and not is_list:
            raise ConfigError(
                f"{where}: {label!r} is an object that a step made, and no list.\n"
                "Give a list of objects, or each list as a feature of its own."
            )

    def copy_of(self, label: str) -> FeatureType:
        """The type of a feature that gets this one's values."""
        feature_type = self.of(label)
        said = self.declaration(label)
        carried = feature_type.carried or None
        if not carried and self.carries and not said.content:
            carried = carrier_of(feature_type.value_type or pa.null())
        declared = replace(feature_type, value_type=None) if said.content or said.unit else feature_type
        names = self.class_names()
        inside = self.fields_inside(label).keys() - {label} if self.is_whole(label) else ()
        fields = tuple(
            (name.removeprefix(label), replace(self.of(name), names=names.get(name, ()))) for name in sorted(inside)
        )
        return replace(declared, declaration=said, names=names.get(label, ()), carried=carried, fields=fields)

    def labels(self) -> list[str]:
        kept = (self.schema.label(each) for each in sorted(self.schema.features) if each not in self.removed)
        return list(dict.fromkeys([*kept, *self.pending]))

    def in_order(self, labels: Collection[str]) -> list[str]:
        """As the input has its columns, where one that was renamed keeps its place. Others follow as they are given."""
        places = {label: place for place, label in enumerate(self.order)}
        free: dict[str | None, int] = {label: place for label, place in places.items() if label not in labels}
        return sorted(labels, key=lambda label: places.get(label, free.get(self.of(label).origin, len(places))))

    def current_names(self) -> set[str]:
        """With the input's columns that the records seen so far lack, or that no step has read."""
        unseen = self.columns.keys() - self.dropped if self.has_unseen else ()
        return {*self.labels(), *unseen}

    def _was_never_seen(self, name: str, kind: Any) -> bool:
        """Whether no record has had a value for this column of the input, whole or opened into features."""
        labels = [name] if self.is_whole(name) else [label for label, _ in column_types(name, kind)]
        return {*self.seen, *self.dropped, *self.labels()}.isdisjoint([name, *labels])

    def unseen_columns(self) -> dict[str, Any]:
        """The types of those that are null in every row. No record has them, but between tables they are written."""
        columns = self.arrow_types if self.has_unseen else {}
        return {
            name: kind
            for name, kind in columns.items()
            if name not in self.passengers and self._was_never_seen(name, kind)
        }

    def guesses_fields(self) -> bool:
        """Whether a nested value is read whole that may have other fields, or kinds, than the first records show."""
        return any(name not in self.columns or self.shape(name).kind is None for name in self.leaves)

    def declaration(self, label: str) -> Declaration:
        inherited = self.of(label).declaration
        given = {label: self.given[label]} if label in self.given else {}
        return with_inherited(given, {label: inherited} if inherited else {}).get(label, Declaration())

    def inherited(self) -> dict[str, Declaration]:
        return {
            label: feature_type.declaration for label, feature_type in self.features.items() if feature_type.declaration
        }

    def texts(self) -> set[str]:
        return {label for label, feature_type in self.features.items() if feature_type.is_text}

    def new_floats(self, label: str, sources: Iterable[str]) -> FeatureType:
        """They are float64, unless the floats that they come from are all float32."""
        said = self.given.get(label, Declaration()).content
        floats = [self.of(name) for name in sources if self.shape(name).kind == "float"]
        is_fine = any(each.carried or each.is_fine for each in floats)
        # On their way to Examples they are carried only if they come from float64, since that takes longer.
        if said == "float64" or (not said and (is_fine or (self.carries and not floats))):
            return FeatureType(value_type=pa.float64(), carried="float64")
        return FeatureType()

    def class_names(self) -> dict[str, Names]:
        stored = {label: feature_type.names for label, feature_type in self.features.items() if feature_type.names}
        return stored | self.given_names

    @property
    def needs_ranges(self) -> bool:
        """Whether anything depends on the range of new integers, which takes time to find."""
        config = self.config
        typed = any(feature_type.has_a_range for feature_type in self.features.values())
        return bool(
            typed or self.given_names or config.types.on_conflict == "widen" or not config.output or config.output.tfds
        )

    def shape(self, label: str) -> Shape:
        if label in self.pending:
            return self.pending[label]
        if root := self.root_of(label):
            shape = shape_of_field(label, self.fields_inside(root)[label], root)
            return replace(shape, value_type=self.counted_type(label))
        shape = shape_of(label, self.schema, {label: self.declaration(label)})
        if self.is_whole(label):
            return Shape(shape.candidates[:1], "bytes", shape.is_list, carried=self.of(label).carried)
        # Where the first records would have been taken for scalars, a rule may still expect one value.
        may_be_single = shape.may_be_single or (self.exact and not self.declaration(label).shape)
        carried = self.of(label).carried
        said = self.declaration(label)
        if self.of(label).untouched and not said.content and (isinstance(said, StoredList) or not said.shape):
            shape = replace(shape, levels=self.columns.get(self.of(label).origin or "", 0))
        shape = replace(shape, may_be_single=may_be_single, value_type=self.counted_type(label))
        shape = replace(shape, as_bytes=shape.as_bytes or self.holds_uuids(label))
        kind = "float" if carried else shape.kind
        return replace(shape, kind=kind, carried=carried, is_float32=self.of(label).is_float32)

    def counted_type(self, label: str) -> Any:
        """That of the booleans or the times that functions get for the feature's integers, or None."""
        kind = self.of(label).value_type
        return kind if is_counted(kind) and not self.given.get(label, Declaration()).given("content", "unit") else None

    def size(self, label: str) -> int:
        """A guess of the feature's bytes in a record, which decides only whether new values go into parts."""
        shape = self.shape(label)
        feature = self.schema.find(label)
        if shape.kind in ("int64", "float") and not shape.is_list and not shape.candidates[0].sequence:
            return 0
        if label in self.pending or feature is None:
            return self.sizes.get(label, BULKY_BYTES + 1)
        return self.schema.features[feature].size // self.schema.records

    def item_width(self, label: str) -> int:
        """How many values make one item of a list."""
        return math.prod(size or 1 for size in self.item_shape(label))

    def item_shape(self, label: str) -> tuple[int | None, ...]:
        said = self.declaration(label)
        return () if said.packs_numbers else (said.shape or ())[1:]

    def time_unit(self, rule: Rule) -> str | None:
        """If the rule is no more than a feature that holds times."""
        return self.unit_of(rule.bare_name) if rule.bare_name else None

    def counted_in(self, rule: ExpressionRule) -> str | None:
        """If the rule's values are times, however it computes them."""
        return unit_of_times(parse(rule.expression.text, rule.where, rule.names), self.unit_of)

    def key_unit(self, rule: Rule) -> str | None:
        """What a key that is written as text must be counted in, to equal the rule's values."""
        return UUID if self.may_hold_uuids(rule.bare_name or "") else self.time_unit(rule)

    def holds_uuids(self, label: str) -> bool:
        """As their 16 bytes."""
        known = self.of(label)
        is_uuid = known.origin in self.uuids or known.value_type == pa.uuid()
        return is_uuid and self.declaration(label).content != "text"

    def may_hold_uuids(self, label: str) -> bool:
        """Examples, and what a function copies, have no such type. There all values are 16 bytes that are no text."""
        feature = None if label in self.pending else self.schema.find(label)
        seen = self.schema.features[feature] if feature else FeatureStats()
        is_binary = detected_content(seen) != "text" and not self.of(label).is_text
        return self.holds_uuids(label) or (seen.value_size == (16, 16) and is_binary)

    def unit_of(self, label: str) -> str | None:
        """What a feature that was a column of times is counted in."""
        return self.declaration(label).unit or self.of(label).unit

    def read(self, where: str, names: Iterable[str]) -> None:
        names = list(names)
        unsettled = [label for label, shape in self.pending.items() if shape.kind is None]
        self.reads_unsettled |= any(f"{name}/".startswith(f"{label}/") for name in names for label in unsettled)
        stored = [name for name in names if name not in self.pending]
        for name, root in [(name, self.root_of(name)) for name in stored]:
            if root:
                stored.remove(name)
                stored += [] if root in self.pending or root in stored else [root]
                self.shapes[name] = self.shape(name)
        if RECORD_NUMBER in stored and not self.schema.find(RECORD_NUMBER):
            stored.remove(RECORD_NUMBER)
            self.origins.add(RECORD_NUMBER)
        if self.probe:
            self.probe.look_for(stored, everywhere=self.config.types.on_conflict == "widen")
            self.schema = self.probe.schema
        for name in stored:
            if name in self.dropped:
                raise ConfigError(f"{where}: an earlier step dropped or renamed {name!r}.\nUse it before that step.")
            self.shapes[name] = self.shape(name)
            self.reads.append((where, name))

    def matching(self, patterns: Sequence[str], where: str) -> list[str]:
        """The features with these names or globs. Only all records can show that one matches nothing.

        On their way to a column of images or sounds, the paths come with those.
        """
        known = self.labels()
        found = dict[str, None]()
        for pattern in patterns:
            matched = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
            matched = matched or leaves_of(pattern, known)
            if not matched and self.exact and self.schema.records:
                raise ConfigError(f"{where}: no feature matches {pattern!r}.\n{nearest(pattern, known, 'features')}")
            self._require_no_items_apart(pattern, [name for name in known if name not in matched], where)
            found |= dict.fromkeys(matched)
        paths = (f"{label}/path" for label in found if label in self.media and self.carries)
        return list(found | dict.fromkeys(path for path in paths if path in known))

    def _require_no_items_apart(self, pattern: str, others: list[str], where: str) -> None:
        """A tar has a list of masks as numbered members, which would no longer line up with the lists in its JSON."""
        for label in filter(self.config.columns.keeps, others):
            if (member := _NUMBERED_MEMBER.fullmatch(label)) and fnmatchcase(f"json/{unquote(member[1])}", pattern):
                raise ConfigError(
                    f"{where}: {label!r} is an item of a list that belongs with {pattern!r}, but a tar holds it apart."
                    "\nTake this step before writing the tar, or drop those members with `columns`."
                )

    def function(self, given: Function, where: str) -> UserFunction:
        if callable(given.python):
            return UserFunction.find(given, where, self.storage, self.config.written)
        if (key := (given.python, *(given.depends or ()))) not in self.functions:
            self.functions[key] = UserFunction.find(given, where, self.storage, self.config.written)
        return self.functions[key]

    def compiled(self, given: str | Function, where: str, numeric: bool = False, also: Collection[str] = ()) -> Rule:
        """Without reading anything. `also` are further names that there will be."""
        known = {*self.schema.labels(), *self.pending, *self.seen, *also}
        if isinstance(given, str):
            # With no records to look at, a key such as `image/class` is far likelier a name than a division.
            if not self.schema.records and not numeric and _PATH.fullmatch(given):
                known.add(given)
            expression = parse(given, where, self.with_fields(known), self.with_fields(self.current_names()))
            counted = {name: kind for name in expression.names if (kind := self._stored_as_integers(name))}
            require_no_count_as_text(expression, counted)
            undeclared = (name for name in expression.names if not self.given.get(name, Declaration()).content)
            of_json = frozenset(filter(self._holds_json, undeclared))
            map_keys = frozenset(filter(self.is_map_key, expression.leaves))
            expression = replace(with_time_units(expression, self.unit_of), of_json=of_json, map_keys=map_keys)
            return ExpressionRule(expression, ranked=self.ranked_features())
        function = self.function(given, where)
        args = given.args
        if args is None:
            args = function.parameters()
            if len(args) == 1 and args[0] not in (*known, *ORIGINS, RECORD_NUMBER, *self.given, *self.inherited()):
                args = None
        shapes = {label: self.shape(label) for label in self.labels()} if args is None else {}
        declarations = {label: self.declaration(label) for label in (*self.inherited(), *self.given)}
        names = None if args is None else tuple(args)
        item_shapes = {
            label: tuple(size or 1 for size in self.item_shape(label))
            for label, said in self.inherited().items()
            if self.order and (said.shape or ())[1:] and not self.shape(label).candidates[0].sequence
        }
        return FunctionRule(where, function, names, shapes, declarations, bool(self.order), item_shapes)

    def is_map_key(self, label: str) -> bool:
        """A function gets a map as a list of entries, so what it gives in that form is a map, under any name."""
        root = self.root_of(label) or label
        if (self.of(root).origin or root) + label.removeprefix(root) in self.map_keys:
            return True
        if not (self.map_keys and label.endswith("/key") and self.is_whole(root) and self.of(root).origin is None):
            return False
        stem = label.removesuffix("key")
        fields = self.fields_inside(root)
        members = {name.removeprefix(stem).partition("/")[0] for name in fields if name.startswith(stem)}
        return members == {"key", "value"} and bool(fields[label].sizes)

    def ranked_features(self) -> Ranked:
        """Declaring one as text says that its letters count."""
        return {name: each for name, each in self.ranked.items() if not self.given.get(name, Declaration()).content}

    def using(self, rule: Rule) -> Rule:
        self.read(rule.where, rule.names)
        self.origins |= rule.origins
        if isinstance(rule, ExpressionRule):
            self.reduced += [(rule.where, *each) for each in reduced_features(rule.expression.tree)]
            self.leaves.update(name for name in rule.expression.leaves if not self.root_of(name))
            for name in rule.expression.named:
                self._require_one_type(name, rule.where)
                self._require_no_uuid_as_text(name, rule.expression)
            as_read = {name: self.of(name).origin or "" for name in rule.names}
            require_no_comparison(rule.expression, rule.ranked, as_read)
            self.splits_named |= rule.expression.compared_with("_split")
        elif rule.keeps_empty:
            self._require_empty_lists_kept(self.labels() if takes_whole_records(rule) else rule.names, rule.where)
        self.reads_whole_records |= takes_whole_records(rule)
        return rule

    def _require_empty_lists_kept(self, labels: Iterable[str], where: str) -> None:
        if lost := [label for label in labels if self.of(label).lost_empty_lists]:
            raise DataError(
                f"{where} would get None for the empty lists that a function gave for {lost[0]!r}, since an Example "
                "needs their type.\nLet that function return None for them, or a NumPy array; or use an expression."
            )

    def _require_one_type(self, label: str, where: str) -> None:
        whole = self.of(self.root_of(label) or label).carried
        if isinstance(whole, Whole) and whole.as_written and self._holds_json(label):
            raise DataError(
                f"{where}: {label!r} has conflicting types, and an expression needs one.\n"
                f"Read it in a function, or declare `schema: {{features: {{{label}: {{as: text}}}}}}`."
            )

    def _require_no_uuid_as_text(self, label: str, expression: Expression) -> None:
        if self.holds_uuids(label) and expression.holds_text:
            raise expression.error(
                f"{label!r} holds the bytes of UUIDs, which equal no text. "
                f"Declare `schema: {{features: {{{self.of(label).origin}: {{as: text}}}}}}`."
            )

    def _stored_as_integers(self, label: str) -> Any:
        """Like `counted_type`, also where neither a function nor the output needs that type."""
        is_declared = self.given.get(label, Declaration()).given("content", "unit")
        return None if is_declared else self.counted_type(label) or self.counted.get(self.of(label).origin or "")

    def _holds_json(self, label: str) -> bool:
        root = self.root_of(label) or label
        whole = self.of(root).carried
        if isinstance(whole, Whole):
            return label in json_labels(root, whole.type)
        return self.of(label).origin in self.json_columns

    def rule(self, given: str | Function, where: str, numeric: bool = False, unrounded: bool = False) -> Rule:
        return self.using(replace(self.compiled(given, where, numeric), unrounded=unrounded))

    def rules(
        self, given: Iterable[str | Function] | None, where: str, unrounded: bool = False, composed: bool = False
    ) -> list[Rule]:
        return [replace(self.rule(part, where, unrounded=unrounded), composed=composed) for part in given or ()]

    def empty_view(self, names: Iterable[str] | None = None) -> View:
        """Evaluating a rule on no records shows its type, and its type errors, without a pass over the data."""
        known = {RECORD_NUMBER: Shape((FeatureId(RECORD_NUMBER, False),), "int64")} | self.shapes | self.pending
        shapes = known if names is None else {name: known[name] for name in names}
        shapes |= {shape.inside: known[shape.inside] for shape in shapes.values() if shape.inside}
        return View.decode(Batch.of_payloads([]), InputFile("", 0, 0), shapes)

    def result_shape(self, rule: ExpressionRule, name: str = "") -> Shape:
        """Of the feature that the rule's values would make."""
        value = rule.value(self.empty_view(rule.names), "nested")
        sequence = isinstance(value, Lists) and isinstance(value.items, Lists)
        is_list = isinstance(value, Lists) and not (value.items if sequence else value).single
        feature = FeatureId(name.removeprefix(LIST_PREFIX) if sequence else name, sequence)
        return Shape((feature,), _SCALAR_KINDS.get(value.kind), is_list, value.kind == "bytes")

    def key_kind(self, rule: ExpressionRule) -> str | None:
        """As a feature would store the rule's values, or `nested`."""
        view = self.empty_view(rule.names)
        return "nested" if rule.is_nested(view) else _SCALAR_KINDS.get(rule.value(view, "whole").kind)

    def put(self, label: str, shape: Shape, feature_type: FeatureType) -> Target:
        """The feature has new values from here on."""
        self._require_own_feature(label)
        if feature_type.origin != self.of(label).origin:
            self.taken_over.add(label)
        self._require_no_opened_struct(label)
        is_another = shape.kind in ("int64", "float") or feature_type.origin not in (None, self.of(label).origin)
        if label in self.media and is_another and (path := f"{label}/path") not in self.pending:
            self.features[path] = replace(self.of(path), is_outdated=True)
        self.forget_fields(label)
        self.features |= {label + suffix: field_type for suffix, field_type in feature_type.fields}
        self.dropped.difference_update(label + suffix for suffix, _ in feature_type.fields)
        feature_type = replace(feature_type, fields=())
        replaces = self.shape(label).candidates
        self.removed.update(replaces, shape.candidates)
        said = self.given.get(label, Declaration())
        if said.content == "float64" and shape.kind in ("int64", "float"):  # otherwise it describes a raw buffer
            self.given[label] = said = said.model_copy(update={"content": None})
            feature_type = replace(
                feature_type, declaration=None, value_type=pa.float64(), carried="float64", names=(), unit=None
            )
            shape = replace(shape, kind="float")
        feature_type = replace(feature_type, value_type=None, hub=None, carried=None) if said.content else feature_type
        has_shape = feature_type.declaration and feature_type.declaration.shape
        self.features[label] = feature_type.as_list(True) if shape.is_list and not has_shape else feature_type
        said = self.declaration(label)
        kind = "float" if said.content == "float32" and shape.kind == "int64" else shape.kind
        as_bytes = shape.as_bytes or said.content not in (None, "text")
        is_list = shape.is_list or bool(said.shape)
        counted = self.counted_type(label)
        shape = Shape(shape.candidates, kind, is_list, as_bytes, carried=feature_type.carried, value_type=counted)
        self.pending[label] = replace(shape, is_float32=feature_type.is_float32)
        self.seen.add(label)
        self.dropped.discard(label)
        return Target(label, self.pending[label], said.content, replaces)

    def _require_no_opened_struct(self, label: str) -> None:
        """Its fields would outlast it."""
        labels = self.labels() if label in self.structs else [label]
        if label not in labels and any(name.startswith(f"{label}/") for name in labels):
            raise ConfigError(
                f"a step would replace {label!r}, whose fields are features of their own here.\n"
                "Drop it in a `columns` step before, or choose another name."
            )

    def forget_fields(self, label: str) -> None:
        """Of a whole value that gives way to another."""
        if self.is_whole(label):
            for name in self.features.keys() - {*self.labels()}:
                if name.startswith(f"{label}/"):
                    self.features[name] = FeatureType()

    def feature_rule(self, label: str, where: str) -> Rule:
        """The rule that is just this feature, whatever its name."""
        return self.using(ExpressionRule(Expression(where, label, ast.Name(label), (label,)), unrounded=True))

    def is_always_there(self, label: str) -> bool:
        feature = None if label in self.pending else self.schema.find(label)
        seen = self.schema.features[feature] if feature else None
        if seen is None:
            return False
        lacking = seen.kindless if self.holds_lists(label) else seen.kindless + seen.empty
        return not lacking and seen.present == self.schema.records

    def may_lack_kind(self, feature: FeatureId, seen: FeatureStats) -> bool:
        """Whether records hold `empty_lists` of it, which statistics count as cells without a kind."""
        return bool(self.carries and seen.kindless and self.of(feature.name).has_empty_lists)

    def holds_lists(self, label: str) -> bool:
        """Whether a record, or a step of a feature list, holds a list and not one value."""
        said = self.declaration(label)
        feature = self.schema.find(label)
        if said.shape and not said.packs_numbers:
            return True
        if label in self.pending or feature is None:
            return self.shape(label).is_list
        return (self.schema.features[feature].length or (1, 1))[1] != 1

    def reshape(self, label: str, sequence: bool, sizes: tuple[int | None, ...], step: int) -> Target:
        """The feature keeps its values, as a feature list or not. A record or a step then has these sizes."""
        shape = self.shape(label)
        feature_type = self.copy_of(label)
        said = self.declaration(label)
        if label.startswith(LIST_PREFIX) and not sequence:
            raise ConfigError(
                f"two features would be called {label.removeprefix(LIST_PREFIX)!r}.\nRename one in a `columns` step."
            )
        if not said.packs_numbers:
            form = Described if any(sizes) else StoredList if sizes else Declaration
            declaration = form.model_validate({"as": said.content, "shape": sizes or None})
            feature_type = replace(feature_type, declaration=declaration)
            if label in self.given:
                self.given[label] = self.given[label].model_copy(update={"shape": sizes or None})
        is_alike = (shape.candidates[0].sequence, self.holds_lists(label)) == (sequence, sizes[:1] == (None,))
        origin = feature_type.origin if is_alike else None
        feature_type = replace(feature_type, unit=self.unit_of(label), origin=origin, untouched=False)
        feature_type = replace(feature_type, cut_by=(*feature_type.cut_by, step))
        feature = shape.candidates[0]._replace(sequence=sequence)
        return self.put(label, replace(shape, candidates=(feature,), is_list=bool(sizes)), feature_type)

    def add(self, label: str, kind: str, where: str) -> Target:
        """A new feature with one value in each record."""
        if label in self.labels():
            raise ConfigError(f"{where}: two features would be called {label!r}.\nDrop one, or choose another name.")
        return self.put(label, Shape((FeatureId(label, False),), kind), FeatureType())

    def drop(self, label: str) -> list[FeatureId]:
        self._require_own_feature(label)
        gone = list(self.shape(label).candidates)
        if self.is_whole(label):
            self.dropped.update(self.fields_inside(label))
            self.forget_fields(label)
        self.removed.update(gone)
        self.pending.pop(label, None)
        self.given.pop(label, None)
        self.given_names.pop(label, None)
        self.features[label] = FeatureType()
        self.dropped.add(label)
        self.seen.add(label)
        return gone

    def config_now(self, columns: Columns | None = None) -> Config:
        """With the declarations of the features that there are."""
        declared = {name: said for name, said in self.given.items() if self.schema.find(name)}
        types = self.config.types.model_copy(update={"features": declared})
        return self.config.model_copy(update={"columns": self.by_feature(columns or Columns()), "types": types})

    def by_feature(self, columns: Columns) -> Columns:
        """With features in place of the nested values that it names, and each image's or sound's path beside it.

        On the way to Examples a path is a feature like any other, so there it only goes when its image is dropped, or
        takes another image's name.
        """
        labels = self.labels()
        chosen = columns.opened(labels)
        paths = {label: f"{label}/path" for label in self.media if {label, f"{label}/path"} <= {*labels}}
        paths = {label: path for label, path in sorted(paths.items()) if path not in chosen.named}
        update: dict[str, Any] = {}
        if chosen.drop:
            update["drop"] = [*chosen.drop, *(paths[label] for label in chosen.drop if label in paths)]
        elif chosen.keep and self.carries:
            update["keep"] = [*chosen.keep, *(paths[label] for label in chosen.keep if label in paths)]
        chosen = chosen.model_copy(update=update)
        reuses_a_name = not self.media.isdisjoint(chosen.rename.values())
        following = {
            paths[old]: f"{new}/path"
            for old, new in chosen.rename.items()
            if old in paths and chosen.keeps(paths[old]) and (self.carries or reuses_a_name)
        }
        return chosen.model_copy(update={"rename": chosen.rename | following}) if following else chosen

    def fields(self) -> Fields:
        """Those that have new values in this pass are known only as far as their steps said."""
        kept = {each: stats for each, stats in self.schema.features.items() if each not in self.removed}
        types = replace(self, schema=replace(self.schema, features=kept))
        # A shape may describe what a later step makes of the values.
        shaped = (label for label, said in self.given.items() if said.shape and not said.content)
        types.given = self.given | {
            label: Described.model_validate({"shape": self.given[label].shape}) for label in shaped
        }
        settled = resolve(types.schema, types.config_now(), self.paths, self.inherited(), texts=self.texts()).fields
        fields = {
            field.id: replace(field, carried=self.of(label).carried) for label, field in settled.by_label().items()
        }
        for shape in self.pending.values():
            length = (0, 2) if shape.is_list else (1, 1)
            fields[shape.candidates[0]] = Field(*shape.candidates[0], shape.kind, length=length, carried=shape.carried)
        return replace(settled, fields=tuple(fields.values()))

    def begin_pass(self) -> None:
        self.shapes = {}
        self.reads = []
        self.origins = set()
        self.reads_whole_records = False
        self.reads_unsettled = False
        self.reduced = []
        self.leaves = set()
        self.splits_named = set()

    def guessed(self) -> "Types":
        """A copy, with the features as they are if the functions before have left them alone."""
        before = self.before_function or self
        features = before.features | self.features
        return replace(self.copy(), features=features, schema=before.schema, before_function=None)

    def forget_features(self) -> None:
        """After a function that may have done anything, until its results are seen."""
        self.before_function = self.guessed()
        self.seen.update(self.labels())
        self.dropped.clear()
        self.columns = {}
        self.schema = Schema()
        self.probe = None
        self.pending = {}
        self.removed = set()
        self.features = {}
