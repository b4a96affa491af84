"""What an expression's parts evaluate to, and the array operations that a back end supplies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

Data: TypeAlias = Any  # a back end's array
Form: TypeAlias = Callable[..., Data]  # a function's work in one back end

NUMBERS = ("bool", "int", "float32", "float64")
STRINGS = ("text", "bytes")  # text counts in characters where it is valid UTF-8, bytes never does
HASH_SEEDS = {"string": 0, "int64": 1, "float32": 2}  # `hash` can never change


def anywhere(pattern: str) -> str:
    """A pattern that matches the whole of any text in which `pattern` is found."""
    return f"(?s:.*)(?:{pattern})(?s:.*)"


@dataclass(frozen=True)
class Scalars:
    """One value a record. The kind `null` has no type: it is unknown everywhere."""

    kind: str
    data: Data
    known: Data
    literal: bool = False


@dataclass(frozen=True)
class Lists:
    """Record `r` has the items [starts[r], starts[r] + lengths[r]). An absent list is an empty one."""

    items: "Data | Lists"  # lists, in a feature list; those lie back to back
    kind: str
    starts: Data
    lengths: Data
    single: str | None = None  # the feature's name, if it is taken to be a scalar
    may_be_single: str | None = None  # its name, if its file declares a list, but the first records have one value
    known: Data | None = None  # for a list made from what may be unknown
    items_known: Data | None = None  # if some of the items are None; only the innermost lists have it
    is_built: bool = False  # by a comprehension, so that an empty one is not an absent one


Value: TypeAlias = Scalars | Lists


@dataclass(frozen=True)
class Nested:
    """An object, as the values of its innermost fields by their paths. In a list of objects, each is a list."""

    fields: dict[str, Value]
    of_json: frozenset[str] = frozenset()  # the paths of those that are JSON texts
    map_keys: frozenset[str] = frozenset()  # and of those that are the keys of a map, beside its `value`

    def mapped(self, change: Callable[[Value], Value]) -> "Nested":
        return replace(self, fields={path: change(field) for path, field in self.fields.items()})


class Backend(Protocol):
    """Numeric arrays also have Python's operators. No operation may fail on a value that is unknown."""

    name: str

    def run(self, form: Form, *operands: Any) -> Data: ...
    def feature(self, name: str) -> Value: ...
    def require_single(self, lists: Lists) -> None: ...

    def for_items(self, records: Data) -> "Backend":
        """With a row for each item of some lists. `records` are their rows here, whose features they have."""

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        """Stops at the first faulty record. The message shows its string in `shown`, after the problem."""

    def full(self, value: Any, kind: str) -> Data:
        """One copy of `value` for each record."""

    def array(self, values: list[Any], kind: str) -> Data: ...
    def cast(self, data: Data, kind: str) -> Data: ...
    def where(self, condition: Data, a: Data, b: Data) -> Data: ...
    def floor(self, data: Data) -> Data: ...
    def power(self, bases: Data, exponents: Data) -> Data: ...
    def is_in(self, data: Data, choices: Data) -> Data: ...

    def take(self, data: Data, indexes: Data) -> Data:
        """An index out of range gives any value."""

    def first_with_list(self, starts: Data, lengths: Data) -> Data | None:
        """For each record, the first of a run that has the very same list, as in `prune`. None if there is no run."""

    def spread(self, starts: Data, lengths: Data) -> tuple[Data, Data]:
        """The index of every item, and its record."""

    def starts_of(self, lengths: Data) -> Data:
        """Of lists that lie back to back."""

    def reduce(self, how: str, data: Data, records: Data) -> Data:
        """Each record's `sum`, `min` or `max`; any value where it has no items."""

    def compare_strings(self, how: str, a: Data, b: Data) -> Data:
        """`how` is `eq` or `lt`."""

    def in_time_order(self, data: Data) -> Data: ...
    def string_length(self, data: Data, kind: str) -> Data: ...
    def substring(self, data: Data, kind: str, starts: Data, lengths: Data) -> Data: ...
    def concatenate(self, a: Data, b: Data) -> Data: ...
    def matches(self, data: Data, pattern: str) -> Data: ...
    def parse_number(self, data: Data, kind: str) -> Data: ...

    def split(self, data: Data, separator: bytes | None, most: int) -> tuple[Data, Data, Data]:
        """The pieces, and each record's start and count."""


def at_rows(ops: Backend, value: Value, rows: Data) -> Value:
    """The values of these rows, which may repeat."""
    if isinstance(value, Scalars):
        return replace(value, data=ops.take(value.data, rows), known=ops.take(value.known, rows))
    return lists_at(ops, value, rows)


def lists_at(ops: Backend, lists: Lists, rows: Data) -> Lists:
    known = None if lists.known is None else ops.take(lists.known, rows)
    return replace(lists, starts=ops.take(lists.starts, rows), lengths=ops.take(lists.lengths, rows), known=known)


class Unfit(Exception):
    """An operation does not suit its operands' types."""
