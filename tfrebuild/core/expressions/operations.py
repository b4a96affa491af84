"""Logic, comparisons, lists and strings over whole batches, with SQL's rules for what is unknown."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tfrebuild.core.expressions import arrow_forms, numbers, times
from tfrebuild.core.expressions.values import NUMBERS, STRINGS, Backend, Data, Lists, Scalars, Unfit, Value, lists_at

_COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}


@dataclass(frozen=True)
class _Text(Scalars):
    """A string literal, which some operations need whole."""

    value: bytes = b""


@dataclass(frozen=True)
class OneOfTexts(Scalars):
    """An item of a literal list of strings."""

    choices: tuple[bytes, ...] = ()


def _kind_of(literal: Any) -> str:
    if type(literal) is int and not -(2**63) <= literal < 2**63:
        raise Unfit("a whole number is too large for int64")
    return {bool: "bool", int: "int", float: "float64", bytes: "text", type(None): "null"}[type(literal)]


def _known(value: Value) -> Data:
    return True if value.known is None else value.known


class Operations:
    def __init__(self, ops: Backend) -> None:
        self.ops = ops

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        """Stops if the expression needs this value for one of these records."""
        raise NotImplementedError

    def certain(self, data: Data, kind: str = "bool") -> Scalars:
        return Scalars(kind, data, self.ops.full(True, "bool"))

    def unknown(self, kind: str = "null") -> Scalars:
        data = self.ops.full(b"" if kind in STRINGS else False, "bool" if kind == "null" else kind)
        return Scalars(kind, data, self.ops.full(False, "bool"))

    def constant(self, literal: Any) -> Scalars:
        kind = _kind_of(literal)
        if kind == "null":
            return self.unknown()
        parts = kind, self.ops.full(literal, kind), self.ops.full(True, "bool"), True
        return _Text(*parts, literal) if kind == "text" else Scalars(*parts)

    def constant_list(self, literals: list[Any]) -> Lists:
        kinds = set(map(_kind_of, literals)) or {"int"}
        if kinds != {"text"} and not kinds <= set(NUMBERS):
            raise Unfit("a list holds either numbers or strings")
        if "text" in kinds:
            kind = "text"
        elif "float64" in kinds:
            kind = "float64"
        else:
            kind = "int"
        return Lists(self.ops.array(literals, kind), kind, self.ops.full(0, "int"), self.ops.full(len(literals), "int"))

    def scalar(self, value: Value) -> Scalars:
        if isinstance(value, Scalars):
            return value
        if value.kind == "null":
            return self.unknown()
        if not (value.single or value.may_be_single):
            raise Unfit("a list stands where one value is needed; index it, or use len, min, max, sum or `in`")
        self.ops.require_single(value)
        return self._item(value, value.starts, value.lengths > 0)

    def _item(self, lists: Lists, indexes: Data, known: Data) -> Scalars:
        if lists.items_known is not None:
            known = known & self.ops.take(lists.items_known, indexes)
        return Scalars(lists.kind, self.ops.take(lists.items, indexes), known)

    def listed(self, value: Value) -> Lists:
        """As a list, even if it is a feature that is taken to be a scalar."""
        if isinstance(value, Lists):
            return replace(value, single=None)
        if value.kind != "null":
            raise Unfit(f"a list is needed, not {value.kind}")
        return replace(self.constant_list([]), kind="null")

    def packed(self, lists: Lists) -> Lists:
        """With no other items than its own, back to back at every level."""
        indexes, _ = self.ops.spread(lists.starts, lists.lengths)
        return self.lists_of(self.items_at(lists, indexes), lists.lengths, lists.known)

    def items_at(self, lists: Lists, indexes: Data) -> Value:
        if isinstance(lists.items, Lists):
            return lists_at(self.ops, lists.items, indexes)
        return self._item(lists, indexes, indexes >= 0)

    def lists_of(self, items: Value, lengths: Data, known: Data | None) -> Lists:
        """Each record gets the next so many of the items, which have a row each."""
        starts = self.ops.starts_of(lengths)
        if isinstance(items, Scalars):
            return Lists(items.data, items.kind, starts, lengths, known=known, items_known=items.known)
        inner = Operations(self.ops.for_items(self.ops.spread(starts, lengths)[1])).packed(items)
        return Lists(replace(inner, single=items.single), items.kind, starts, lengths, known=known)

    def _sequence(self, value: Value) -> Value:
        """A list to work on item by item, or a string to work on letter by letter."""
        if isinstance(value, Lists):
            return self.scalar(value) if value.single and value.kind in STRINGS else value
        if value.kind in NUMBERS:
            raise Unfit(f"a list or a string is needed, not {value.kind}")
        return value

    def flattened(self, lists: Lists) -> Lists:
        """The innermost values, such as a feature list's with its steps run together."""
        steps = lists.items
        if not isinstance(steps, Lists):
            return lists
        last = lists.starts + lists.lengths - 1
        starts = self.ops.take(steps.starts, lists.starts)
        ends = self.ops.take(steps.starts, last) + self.ops.take(steps.lengths, last)
        lengths = (ends - starts) * self.ops.cast(lists.lengths > 0, "int")
        merged = Lists(steps.items, lists.kind, starts, lengths, known=lists.known, items_known=steps.items_known)
        return self.flattened(merged)

    def without_none(self, lists: Lists) -> Lists:
        """Of lists that hold no further lists."""
        if lists.items_known is None:
            return lists
        indexes, records = self.ops.spread(lists.starts, lists.lengths)
        is_there = self.ops.take(lists.items_known, indexes)
        lengths = self.ops.reduce("sum", self.ops.cast(is_there, "int"), records)
        items = self.ops.take(lists.items, indexes[is_there])
        return replace(lists, items=items, starts=self.ops.starts_of(lengths), lengths=lengths, items_known=None)

    def truth(self, value: Value) -> Scalars:
        if isinstance(value, Lists) and not value.single:
            return Scalars("bool", value.lengths > 0, value.lengths > 0)
        value = self.scalar(value)
        if value.kind in STRINGS:
            return Scalars("bool", self.ops.string_length(value.data, "bytes") > 0, value.known)
        return Scalars("bool", value.data if value.kind in ("bool", "null") else value.data != 0, value.known)

    def negation(self, a: Scalars) -> Scalars:
        return Scalars("bool", ~a.data, a.known)

    @staticmethod
    def both(a: Scalars, b: Scalars) -> Scalars:
        false = (a.known & ~a.data) | (b.known & ~b.data)
        return Scalars("bool", ~false, false | (a.known & b.known))

    @staticmethod
    def either(a: Scalars, b: Scalars) -> Scalars:
        true = (a.known & a.data) | (b.known & b.data)
        return Scalars("bool", true, true | (a.known & b.known))

    def _alike(self, a: Scalars, b: Scalars) -> tuple[str, Data, Data]:
        if a.kind in STRINGS and b.kind in STRINGS:
            return "bytes" if "bytes" in (a.kind, b.kind) else "text", a.data, b.data
        kind = numbers.common_kind(a, b)
        return kind, self.ops.cast(a.data, kind), self.ops.cast(b.data, kind)

    def choice(self, condition: Scalars, a: Scalars, b: Scalars) -> Scalars:
        if a.kind == b.kind == "null":
            return a
        a = self.unknown(b.kind) if a.kind == "null" else a
        b = self.unknown(a.kind) if b.kind == "null" else b
        kind, x, y = self._alike(a, b)
        known = condition.known & self.ops.where(condition.data, a.known, b.known)
        return Scalars(kind, self.ops.where(condition.data, x, y), known, a.literal and b.literal)

    def binary(self, name: str, a: Scalars, b: Scalars, exponent: Any = None) -> Scalars:
        if "null" in (a.kind, b.kind):
            return self.unknown()
        if a.kind in STRINGS and b.kind in STRINGS:
            if name != "Add":
                raise Unfit("strings can only be added")
            return Scalars(self._alike(a, b)[0], self.ops.concatenate(a.data, b.data), a.known & b.known)
        return numbers.arithmetic(self.ops, name, a, b, exponent)

    def compare(self, name: str, a: Scalars, b: Scalars) -> Scalars:
        if "null" in (a.kind, b.kind):
            return self.unknown("bool")
        kind, x, y = self._alike(a, b)
        if kind in STRINGS and name not in ("Eq", "NotEq"):
            x = self._in_order(a, b)
            y = self._in_order(b, a)
        if kind in STRINGS:
            x, y = (y, x) if name in ("Gt", "LtE") else (x, y)
            holds = self.ops.compare_strings("eq" if name in ("Eq", "NotEq") else "lt", x, y)
            holds = ~holds if name in ("NotEq", "LtE", "GtE") else holds
        else:
            wide = kind.replace("bool", "int")
            holds = _COMPARISONS[name](self.ops.cast(x, wide), self.ops.cast(y, wide))
        return Scalars("bool", holds, a.known & b.known)

    def _in_order(self, text: Scalars, other: Scalars) -> Data:
        """The strings as they are to be ordered against the others: times by their instants."""
        matches = self.ops.matches
        misleads = text.known & matches(text.data, times.UNSORTABLE_TIME)
        self.refuse(misleads, times.SORTED_AS_TEXT, times.READ_THE_TIME, text.data)
        meets_time = text.known & other.known & matches(other.data, times.STARTS_AS_ISO + "(?s:.*)")
        is_word = ~matches(text.data, times.STARTS_WITH_DIGIT + "(?s:.*)")
        self.refuse(meets_time & is_word, times.AMONG_TIMES, times.READ_OR_PASS_OVER, text.data)
        return self.ops.in_time_order(text.data)

    def among(self, value: Scalars, literals: list[Any]) -> Scalars:
        choices = self.constant_list(literals)
        if value.kind == "null" or not literals:
            return Scalars("bool", self.ops.full(False, "bool"), value.known)
        _, data, items = self._alike(value, Scalars(choices.kind, choices.items, None, True))
        return Scalars("bool", self.ops.is_in(data, items), value.known)

    def contains(self, container: Value, wanted: Value) -> Scalars:
        """Nothing is in a list that is empty or absent. What is in an absent text is unknown."""
        container = self._sequence(container)
        wanted = self.scalar(wanted)
        known = wanted.known & _known(container)
        if isinstance(container, Lists) and container.kind == "null":
            return Scalars(
                "bool", self.ops.full(False, "bool"), known & (not container.single or wanted.kind in NUMBERS)
            )
        if "null" in (container.kind, wanted.kind):
            return self.unknown("bool")
        if isinstance(container, Scalars) and isinstance(wanted, OneOfTexts):
            choices = map(self.constant, wanted.choices)
            found = (self.both(self.compare("Eq", wanted, each), self.contains(container, each)) for each in choices)
            return reduce(self.either, found)
        if isinstance(container, Scalars):
            if not isinstance(wanted, _Text) or not wanted.value:
                raise Unfit("only a literal string that is not empty can be looked for in a string")
            return Scalars("bool", self.pieces(container, wanted.value, 1).lengths > 1, container.known)
        container, firsts = self._each_once(self.flattened(container))
        indexes, records = self.ops.spread(container.starts, container.lengths)
        items = Scalars(container.kind, self.ops.take(container.items, indexes), True)
        if firsts is not None:
            _, ours, theirs = self._alike(items, wanted)
            return Scalars("bool", arrow_forms.pairs_occur((firsts, theirs), (records, ours)), known)
        equal = self.compare(
            "Eq", items, Scalars(wanted.kind, self.ops.take(wanted.data, records), True, wanted.literal)
        )
        hits = self.ops.reduce("sum", self.ops.cast(equal.data, "int"), records)
        return Scalars("bool", hits > 0, known)

    def length(self, value: Value) -> Scalars:
        value = self._sequence(value)
        if isinstance(value, Lists):
            return self.certain(value.lengths, "int")
        if value.kind == "null":
            return self.certain(self.ops.full(0, "int"), "int")
        return self.certain(self.ops.string_length(value.data, value.kind) * self.ops.cast(value.known, "int"), "int")

    def reduction(self, how: str, value: Value) -> Scalars:
        is_sum_of_built = how == "sum" and isinstance(value, Lists) and value.is_built
        if value.kind == "null":
            return replace(self.constant(0), literal=False) if is_sum_of_built else self.unknown()
        if not isinstance(value, Lists) or value.kind not in NUMBERS:
            raise Unfit(f"{how}() needs a list of numbers; it works within one record, and not across records")
        lists, firsts = self._each_once(self.flattened(value))
        once = self._reduced(how, lists)
        if is_sum_of_built:
            once = replace(once, known=once.known | ((lists.lengths == 0) & _known(value)))
        return once if firsts is None else Scalars(once.kind, once.data[firsts], once.known[firsts])

    def _each_once(self, lists: Lists) -> tuple[Lists, Data | None]:
        """Records that share a list leave it to the first of them, so that the work grows with its length only once."""
        firsts = self.ops.first_with_list(lists.starts, lists.lengths)
        if firsts is not None:
            lists = replace(lists, lengths=lists.lengths * (firsts == np.arange(len(firsts))))
        return self.without_none(lists), firsts

    def _reduced(self, how: str, lists: Lists) -> Scalars:
        indexes, records = self.ops.spread(lists.starts, lists.lengths)
        items = self.ops.take(lists.items, indexes)
        known = lists.lengths > 0
        # Through float64, so that sums round alike in every back end, and NaN and overflow show.
        total = self.ops.reduce("sum", self.ops.cast(items, "float64"), records)
        if how == "mean":
            kind = "float32" if lists.kind == "float32" else "float64"
            return Scalars(kind, self.ops.cast(total / self.ops.cast(lists.lengths, "float64"), kind), known)
        if lists.kind in ("bool", "int"):
            result = self.ops.reduce(how, self.ops.cast(items, "int"), records)
            return Scalars(
                "int", result, known & numbers.not_wrapped(self.ops, result, total) if how == "sum" else known
            )
        if how != "sum":
            nans = self.ops.reduce("sum", self.ops.cast(items != items, "int"), records)
            total = self.ops.where(nans > 0, total, self.ops.cast(self.ops.reduce(how, items, records), "float64"))
        return Scalars(lists.kind, self.ops.cast(total, lists.kind), known)

    def _position(self, index: Scalars, length: Data) -> Data:
        if index.kind not in ("int", "bool", "null"):
            raise Unfit(f"an index is a whole number, not {index.kind}")
        position = self.ops.cast(index.data, "int")
        return self.ops.where(position < 0, position + length, position)

    def _clamped(self, data: Data, low: Data, high: Data) -> Data:
        return self.ops.where(data < low, low, self.ops.where(data > high, high, data))

    def index(self, target: Value, index: Scalars) -> Value:
        target = self._sequence(target)
        length = self.length(target).data
        position = self._position(index, length)
        known = index.known & (position >= 0) & (position < length)
        count = self.ops.cast(known, "int")
        position *= count
        if target.kind == "null" and not (isinstance(target, Lists) and isinstance(target.items, Lists)):
            return self.unknown()
        if isinstance(target, Scalars):
            return Scalars(target.kind, self.ops.substring(target.data, target.kind, position, count), known)
        items = target.items
        at = target.starts + position
        if isinstance(items, Lists):
            starts = self.ops.take(items.starts, at)
            lengths = self.ops.take(items.lengths, at) * count
            return replace(items, starts=starts, lengths=lengths, known=known)
        return self._item(target, at, known)

    def slice(self, target: Value, lower: Scalars | None = None, upper: Scalars | None = None) -> Value:
        target = self._sequence(target)
        length = self.length(target).data
        zero = self.ops.full(0, "int")
        start = zero if lower is None else self._clamped(self._position(lower, length), zero, length)
        end = length if upper is None else self._clamped(self._position(upper, length), start, length)
        known = (lower or self.constant(0)).known & (upper or self.constant(0)).known
        if target.kind == "null" and isinstance(target, Scalars):
            return target
        if isinstance(target, Scalars):
            data = self.ops.substring(target.data, target.kind, start, end - start)
            return Scalars(target.kind, data, target.known & known)
        lengths = (end - start) * self.ops.cast(known, "int")
        target = replace(target, single=None, may_be_single=None)
        return replace(target, starts=target.starts + start, lengths=lengths, known=known & _known(target))

    def pieces(self, text: Scalars, separator: bytes | None, most: int) -> Lists:
        items, starts, lengths = self.ops.split(text.data, separator, most)
        return Lists(items, text.kind, starts, lengths * self.ops.cast(text.known, "int"), known=text.known)

    def has_affix(self, text: Scalars, affix: Scalars, at_end: bool) -> Scalars:
        if affix.kind == "null":
            return self.unknown("bool")
        if affix.kind not in STRINGS:
            raise Unfit(f"a string starts and ends with a string, not with {affix.kind}")
        length = self.ops.string_length(text.data, "bytes")
        zero = self.ops.full(0, "int")
        count = self._clamped(self.ops.string_length(affix.data, "bytes"), zero, length)
        part = self.ops.substring(text.data, "bytes", length - count if at_end else zero, count)
        return Scalars("bool", self.ops.compare_strings("eq", part, affix.data), text.known & affix.known)
