"""One settled type per feature: what loaders, specs and writers work from, and what a manifest stores."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tfrebuild.core.config.model import RAW_DTYPES, Declaration, Disputed, StoredList
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId, TensorType

# TensorFlow's DataType numbers, for the types that both Arrow and NumPy have.
TENSOR_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
    22: "uint32",
    23: "uint64",
}


@dataclass(frozen=True)
class Whole:
    """A nested value that a record holds as JSON text. A list is a feature with one text for each item."""

    type: Any  # the Arrow type of one text
    as_written: bool = False  # the text says more than the type can: which keys an object has, and their order


Carried: TypeAlias = Literal["float64", "decimal"] | Whole | None  # see carrying.py


@dataclass(frozen=True)
class Field:
    name: str
    sequence: bool = False
    kind: str | None = None  # bytes, float or int64; None if no record gives one
    always: bool = False  # every record has the key
    gaps: bool = False  # some cell has no kind
    length: tuple[int, int] | None = None  # values in a typed cell
    content: str | None = None  # of bytes: text, bytes, image, audio, tensor, or a raw buffer's dtype
    declared: bool = False  # the user gave `content`
    shape: tuple[int | None, ...] | None = None  # as the user gave it
    tensor: TensorType | None = None
    names: tuple[str, ...] | None = None  # of its classes, by number
    carried: Carried = None  # never in a published dataset

    @property
    def id(self) -> FeatureId:
        return FeatureId(self.name, self.sequence)

    @property
    def dtype(self) -> str | None:
        """The NumPy dtype of the numbers inside each bytes value, if it holds any."""
        if self.content == "tensor" and self.tensor:
            return TENSOR_DTYPES[self.tensor[0]]
        return self.content if self.content in RAW_DTYPES else None

    @property
    def is_list(self) -> bool:
        """Whether a cell is a list of values. The shape of a raw buffer describes the buffer instead."""
        return self.length not in (None, (1, 1)) or (bool(self.shape) and self.dtype is None)

    @property
    def fixed_length(self) -> int | None:
        """How many values each cell has, if that never varies and is not zero."""
        if self.gaps or not self.length or self.length[0] != self.length[1]:
            return None
        return None if self.shape and self.shape[0] is None and self.dtype is None else self.length[0] or None

    @property
    def inner_sizes(self) -> tuple[int | None, ...]:
        """Of the innermost axes, from a tensor or a declared shape; None varies."""
        return tuple(None if size < 0 else size for size in self.tensor[1]) if self.tensor else self.shape or ()

    def cell_shape(self) -> list[int]:
        """Of a cell with a fixed length."""
        if self.shape and self.dtype is None:
            return [size or 0 for size in self.shape]
        return [self.fixed_length or 0] if self.is_list else []

    def without_statistics(self) -> "Field":
        """What decides how a record's values are decoded, and so does not change with most new files."""
        return replace(self, always=False, gaps=False, length=(0, 2) if self.is_list else (1, 1))

    def declaration(self) -> Declaration:
        """What the user said and whether it is a list, so that a rebuild of the result need not guess."""
        content = self.content if self.declared else None
        if self.shape is None and self.dtype is None and self.length and self.length[1] > 1:
            return StoredList.model_validate({"as": content, "shape": (None,)})
        return Declaration.model_validate({"as": content, "shape": self.shape})

    def to_json(self) -> dict[str, Any]:
        known = {name: value for name, value in vars(self).items() if value or name not in ("names", "carried")}
        return dict(json.loads(json.dumps(known)))  # tuples become lists

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Field":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in data.items() if name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class Fields:
    kind: str  # example, sequence_example or other
    fields: tuple[Field, ...] = ()
    arrow_schema: Any = None  # if the output gets back types of the input that features do not have
    categories: dict[str, Any] | None = None  # of its dictionary columns, as the input has them

    @property
    def come_from_columns(self) -> bool:
        return self.categories is not None

    def by_label(self) -> dict[str, Field]:
        """Every caller gets the same dict, and must not change it."""
        return self._by_label

    @cached_property
    def _by_label(self) -> dict[str, Field]:
        context = {field.name for field in self.fields if not field.sequence}
        return {
            (LIST_PREFIX + field.name if field.sequence and field.name in context else field.name): field
            for field in self.fields
        }

    def sometimes_missing(self) -> set[str]:
        """The labels of the features that some record lacks, or has no value of."""
        return {
            label
            for label, field in self.by_label().items()
            if not field.always or field.gaps or not field.length or not field.length[0]
        }

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "fields": [field.to_json() for field in self.fields]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Fields":
        return cls(data["kind"], tuple(map(Field.from_json, data["fields"])))


def without_disputed_shapes(
    merged: dict[str, Declaration], said: Iterable[tuple[str, Declaration]]
) -> dict[str, Declaration]:
    """One input's shape would regroup the values of another, and its dtype misread them. So then none holds."""
    shapes = defaultdict(set)
    dtypes = defaultdict(set)
    for label, each in said:
        if each.shape and each.shape[1:]:
            shapes[label].add(each.shape[1:])
        if each.packs_numbers:
            dtypes[label].add(each.content)
    disputed = {label: merged[label].content for label, found in shapes.items() if len(found) > 1}
    disputed |= {label: None for label, found in dtypes.items() if len(found) > 1}
    return merged | {
        label: Disputed.model_validate({"as": content, "shape": (None,)}) for label, content in disputed.items()
    }
