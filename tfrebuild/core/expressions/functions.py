"""Every function that expressions have, one row each. docs/expressions.md describes them.

A row's `apply` checks types and decides what is unknown, with the operations that both back ends have. Where those
are not enough, it runs the row's forms, which see only plain arrays.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from tfrebuild.core.expressions import arrow_forms, numbers, tensorflow_forms, times
from tfrebuild.core.expressions.operations import Operations
from tfrebuild.core.expressions.values import STRINGS, Backend, Data, Form, Lists, Scalars, Unfit, Value
from tfrebuild.native import arrays

NOT_LITERAL = object()
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Those at which Python splits text, and neither Arrow nor TensorFlow does.
_OTHER_SPACES = "[" + "".join(f"\\x{{{ord(each):x}}}" for each in _WHITESPACE if not each.encode().isspace()) + "]"
_MOST_DIGITS = 18
_LARGEST_EXPONENT = 709.782712893384  # beyond it, Python's `exp` overflows


@dataclass(frozen=True)
class Function:
    apply: Callable[["Call"], Value]
    least: int = 1  # arguments, counting a method's string
    most: int = 1
    method: bool = False  # may be written `text.name(...)`
    spreads: bool = False  # a tuple stands for several arguments
    reads_text: bool = False  # it takes `default=`, for where it gives nothing
    arrow: Form | None = None
    tensorflow: Form | None = None


@dataclass(frozen=True)
class Call:
    name: str
    do: Operations
    arguments: list[Value]
    literals: list[Any]  # each argument's value, or NOT_LITERAL
    default: Scalars | None = None

    def first(self) -> Scalars:
        return self.do.scalar(self.arguments[0])

    def literal(self, position: int, default: Any = None) -> Any:
        return self.literals[position] if position < len(self.literals) else default

    def form(self, *operands: Any) -> Data:
        row = FUNCTIONS[self.name]
        form = {"Arrow": row.arrow, "TensorFlow": row.tensorflow}[self.do.ops.name]
        if form is None:
            raise Unfit(f"{self.name}() has no form in {self.do.ops.name}")
        return self.do.ops.run(form, *operands)


def _of(wanted: str, apply: Callable[[Call, Scalars], Value]) -> Callable[[Call], Value]:
    """A function of one `string`, `number` or `value`. It is unknown for a feature that has no type."""

    def checked(call: Call) -> Value:
        value = call.first()
        if value.kind == "null":
            return call.default or value
        if wanted not in ("value", "string" if value.kind in STRINGS else "number"):
            raise Unfit(f"{call.name}() needs a {wanted}, not {'a string' if wanted == 'number' else value.kind}")
        return apply(call, value)

    return checked


def _read(call: Call, text: Scalars, result: Scalars, remedy: str = "Clean it up, as with `replace`") -> Scalars:
    """What a function made of its argument. Text that it could not read is an error, unless it is blank."""
    if call.default is not None:
        return call.do.choice(call.do.certain(result.known), result, call.default)
    if text.kind not in STRINGS:
        return result
    unread = text.known & ~result.known
    remedy += f"; or say what such text gives, as in `{call.name}(NAME, default=None)`."
    is_blank = call.do.ops.matches(text.data, r"^\s*$")
    call.do.refuse(unread & ~is_blank, f"{call.name}() cannot read", remedy, text.data)
    return result


def _reduction(call: Call) -> Scalars:
    if len(call.arguments) == 1:
        return call.do.reduction(call.name, call.arguments[0])
    best, *others = map(call.do.scalar, call.arguments)
    for other in others:
        best = call.do.choice(call.do.compare("Lt" if call.name == "min" else "Gt", other, best), other, best)
    return best


def _any_or_all(call: Call) -> Scalars:
    """`paths.py` makes its argument a list of truths."""
    truths = call.do.listed(call.arguments[0])
    count = call.do.reduction("sum", truths)
    return Scalars("bool", count.data > 0 if call.name == "any" else count.data == truths.lengths, count.known)


def _join(call: Call) -> Scalars:
    do = call.do
    separator = call.literal(0)
    if not isinstance(separator, bytes):
        raise Unfit('join() takes a literal separator, as in `" ".join(words)`')
    items = call.arguments[1]
    if isinstance(items, Lists) and items.single and items.kind in STRINGS and not isinstance(items.items, Lists):
        raise Unfit(f"join() needs a list, and {items.single!r} is one text; if it is a list, declare `shape: [null]`")
    lists = do.flattened(do.listed(items))
    known = do.ops.full(True, "bool") if lists.known is None else lists.known
    if lists.kind == "null":
        return Scalars("text", do.ops.full(b"", "text"), known)
    if lists.kind not in STRINGS:
        raise Unfit("join() needs a list of strings, such as `[str(x) for x in numbers]`")
    lists = do.without_none(lists)
    texts = do.ops.take(lists.items, do.ops.spread(lists.starts, lists.lengths)[0])
    return Scalars(lists.kind, call.form(texts, lists.lengths, separator), known)


def _abs(call: Call, x: Scalars) -> Scalars:
    do = call.do
    return do.choice(do.compare("Lt", x, do.constant(0)), do.binary("Mult", do.constant(-1), x), x)


def _error_of_product(ops: Backend, a: Data, b: Data) -> Data:
    """What float64 rounds off `a * b`, by Dekker's method: halves of 26 bits multiply exactly."""

    def halves(number: Data) -> tuple[Data, Data]:
        shifted = number * ops.full(2**27 + 1, "float64")
        high = shifted - (shifted - number)
        return high, number - high

    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


def _round(call: Call, x: Scalars) -> Scalars:
    ops = call.do.ops
    digits = call.literal(1)
    if digits is not None and (type(digits) is not int or abs(digits) > _MOST_DIGITS):
        raise Unfit(f"round() takes a literal number of digits, from -{_MOST_DIGITS} to {_MOST_DIGITS}")
    if x.kind in ("bool", "int"):
        return numbers.rounded_integer(ops, numbers.to_int(ops, x, downwards=False), 10 ** max(0, -(digits or 0)))
    wide = ops.cast(x.data, "float64")
    if digits is None:
        return numbers.to_int(ops, Scalars("float64", call.form(wide), x.known, x.literal), downwards=False)
    scale = ops.full(10 ** abs(digits), "float64")
    scaled = wide * scale if digits >= 0 else wide / scale
    # Scaling rounds too, and can make a half of what is just beside one, as 2.675 is. What it lost then decides.
    if digits >= 0:
        lost = _error_of_product(ops, wide, scale)
    else:
        lost = (wide - scaled * scale) - _error_of_product(ops, scaled, scale)
    below = ops.floor(scaled)
    is_false_half = (scaled - below == 0.5) & (lost != 0)
    whole = ops.where(is_false_half, below + ops.cast(lost > 0, "float64"), call.form(scaled))
    rounded = whole / scale if digits >= 0 else whole * scale
    return replace(x, data=ops.cast(ops.where(abs(scaled) < 2.0**53, rounded, wide), x.kind))


def _real(call: Call, x: Scalars, refused: Callable[[Data], Data]) -> Scalars:
    """Through float64, so that a float32 result rounds alike in both back ends."""
    ops = call.do.ops
    kind = "float32" if x.kind == "float32" else "float64"
    wide = ops.cast(x.data, "float64")
    return Scalars(kind, ops.cast(call.form(wide), kind), x.known & ~refused(wide), x.literal)


def _hash(call: Call, x: Scalars) -> Scalars:
    """The definition is pinned by golden values: datasets are split by it."""
    ops = call.do.ops
    if x.kind in STRINGS:
        return Scalars("int", call.form(x.data), x.known)
    whole = numbers.to_int(ops, x, downwards=True)
    hashed = call.form(whole.data)
    if x.kind not in ("bool", "int"):  # 1.0 is 1, so that widening a feature moves no record
        is_whole = whole.known & (ops.floor(x.data) == x.data)
        hashed = ops.where(is_whole, hashed, call.form(ops.cast(x.data, "float32")))
    return Scalars("int", hashed, x.known)


def _str(call: Call, x: Scalars) -> Scalars:
    if x.kind == "bool":
        return call.do.choice(x, call.do.constant(b"True"), call.do.constant(b"False"))
    return Scalars("text", x.data if x.kind in STRINGS else call.form(x.data), x.known)


def _mapped(call: Call, text: Scalars, *operands: Any) -> Scalars:
    return Scalars(text.kind, call.form(text.data, *operands), text.known)


def _text(literal: Any, problem: str) -> str:
    try:
        return str(literal, "utf-8")
    except (TypeError, UnicodeError):
        raise Unfit(problem) from None


def _strip(call: Call, text: Scalars) -> Scalars:
    given = call.literal(1)
    letters = _WHITESPACE if given is None else _text(given, "strip() takes the characters to remove as literal text")
    return _mapped(call, text, letters)


def _replace(call: Call, text: Scalars) -> Scalars:
    old = call.literal(1)
    new = call.literal(2)
    most = call.literal(3, -1)
    if not (isinstance(old, bytes) and old and isinstance(new, bytes) and isinstance(most, int) and most < 2**31):
        raise Unfit("replace() takes a literal string that is not empty, a literal replacement, and perhaps a count")
    return _mapped(call, text, old, new, max(int(most), -1)) if most else text


def _matches(call: Call, text: Scalars) -> Scalars:
    pattern = _text(call.literal(1), "matches() takes its pattern as literal text")
    arrow_forms.check_pattern(pattern)
    found, is_text = call.form(text.data, pattern)
    return Scalars("bool", found, text.known & is_text)


def _split(call: Call, text: Scalars) -> Value:
    separator = call.literal(1)
    most = call.literal(2, -1)
    if not isinstance(separator, bytes | None) or separator == b"" or not isinstance(most, int) or most >= 2**31:
        raise Unfit(".split() takes a literal separator that is not empty, and perhaps a count")
    if separator is None and most >= 0:
        raise Unfit(".split() takes a count only with a separator")
    if separator is None:
        text = replace(text, data=call.form(text.data, _OTHER_SPACES))
    return call.do.pieces(text, separator, max(most, -1))


def _affix(call: Call, text: Scalars, at_end: bool) -> Scalars:
    found = (call.do.has_affix(text, call.do.scalar(choice), at_end) for choice in call.arguments[1:])
    return reduce(call.do.either, found, replace(call.do.constant(False), known=text.known))


def _side(call: Call, image: Scalars, axis: int) -> Scalars:
    pixels = call.form(image.data, axis)
    return Scalars("int", pixels, image.known & (pixels > 0))


def _timestamp(call: Call, x: Scalars) -> Scalars:
    """`time_units.py` adds a second argument for a column of times: the nanoseconds in its unit."""
    if x.kind == "int" and isinstance(call.literal(1), bytes):  # such as 20310310
        x = _str(replace(call, name="str"), x)
    if x.kind in STRINGS:
        return _timestamp_of_text(call, x)
    do = call.do
    unit = call.literal(1)
    if not isinstance(unit, int) or unit < 1:
        raise Unfit("timestamp() cannot know what these numbers count; declare a `unit` under schema.features")
    x = numbers.to_int(do.ops, x, downwards=True)
    name, factor = ("Mult", unit // 10**9) if unit >= 10**9 else ("FloorDiv", 10**9 // unit)
    return _read(call, x, do.binary(name, x, do.constant(factor), factor))


def _timestamp_of_text(call: Call, text: Scalars) -> Scalars:
    pattern = times.ISO_8601
    if call.literal(1) is not None:
        pattern = times.pattern_of(_text(call.literal(1), "timestamp() takes its format as literal text"))
    literal = call.literal(0)
    if isinstance(literal, bytes) and not times.parse_times(arrays.binary_of([literal]), pattern)[2][0]:
        raise Unfit("timestamp() takes a date such as 2031-03-10, a time such as 2031-03-10T14:30:00Z, or a format")
    seconds = call.form(text.data, pattern)
    result = Scalars("int", seconds, text.known & (seconds != arrow_forms.NO_TIME))
    return _read(call, text, result, 'Give its format, as in `timestamp(NAME, "%m/%d/%Y")`')


def _part_of_time(call: Call, time: Scalars, seconds: int, count: int, first: int = 0) -> Scalars:
    """Which of `count` recurring spans of so many `seconds` the time is in. The year 1970 began in the `first`."""
    instant = _timestamp(replace(call, name="timestamp"), time)
    return Scalars("int", (instant.data // seconds + first) % count, instant.known)


def _duration(call: Call, sound: Scalars) -> Scalars:
    seconds = call.form(sound.data)
    return Scalars("float64", seconds, sound.known & (seconds >= 0))


def reduced_features(tree: ast.expr) -> list[tuple[str, str]]:
    """Each `sum`, `min`, `max` or `mean` of just a feature, with that feature. Of a scalar, it is only the value."""
    found: list[tuple[str, str]] = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("sum" | "min" | "max" | "mean" as function), [ast.Name(feature)]):
                found.append((function, feature))
    return found


FUNCTIONS = {
    "len": Function(lambda call: call.do.length(call.arguments[0])),
    "min": Function(_reduction, most=99),
    "max": Function(_reduction, most=99),
    "sum": Function(_reduction),
    "mean": Function(_reduction),
    "any": Function(_any_or_all),
    "all": Function(_any_or_all),
    "join": Function(_join, 2, 2, method=True, arrow=arrow_forms.joined, tensorflow=tensorflow_forms.joined),
    "abs": Function(_of("number", _abs)),
    "int": Function(
        _of("value", lambda call, x: _read(call, x, numbers.to_int(call.do.ops, x, downwards=False))), reads_text=True
    ),
    "float": Function(_of("value", lambda call, x: _read(call, x, numbers.to_float(call.do.ops, x))), reads_text=True),
    "floor": Function(_of("number", lambda call, x: numbers.to_int(call.do.ops, x, downwards=True))),
    "round": Function(_of("number", _round), most=2, arrow=arrow_forms.rint, tensorflow=lambda tf, x: tf.math.rint(x)),
    "log": Function(
        _of("number", partial(_real, refused=lambda x: x <= 0)),
        arrow=arrow_forms.log,
        tensorflow=lambda tf, x: tf.math.log(x),
    ),
    "log1p": Function(
        _of("number", partial(_real, refused=lambda x: x <= -1)),
        arrow=arrow_forms.log1p,
        tensorflow=lambda tf, x: tf.math.log1p(x),
    ),
    "exp": Function(
        _of("number", partial(_real, refused=lambda x: x > _LARGEST_EXPONENT)),
        arrow=arrow_forms.exp,
        tensorflow=lambda tf, x: tf.exp(x),
    ),
    "sqrt": Function(
        _of("number", partial(_real, refused=lambda x: x < 0)),
        arrow=arrow_forms.sqrt,
        tensorflow=lambda tf, x: tf.sqrt(x),
    ),
    "hash": Function(_of("value", _hash), arrow=arrow_forms.hashed, tensorflow=tensorflow_forms.hashed),
    "str": Function(_of("value", _str), arrow=arrow_forms.spelt, tensorflow=tensorflow_forms.spelt),
    "startswith": Function(_of("string", partial(_affix, at_end=False)), 2, 2, method=True, spreads=True),
    "endswith": Function(_of("string", partial(_affix, at_end=True)), 2, 2, method=True, spreads=True),
    "split": Function(
        _of("string", _split), most=3, method=True, arrow=arrow_forms.blanked, tensorflow=tensorflow_forms.blanked
    ),
    "lower": Function(_of("string", _mapped), method=True, arrow=arrow_forms.lower, tensorflow=tensorflow_forms.lower),
    "upper": Function(_of("string", _mapped), method=True, arrow=arrow_forms.upper, tensorflow=tensorflow_forms.upper),
    "strip": Function(
        _of("string", _strip), most=2, method=True, arrow=arrow_forms.strip, tensorflow=tensorflow_forms.strip
    ),
    "replace": Function(
        _of("string", _replace), 3, 4, method=True, arrow=arrow_forms.replace, tensorflow=tensorflow_forms.replace
    ),
    "matches": Function(
        _of("string", _matches), 2, 2, method=True, arrow=arrow_forms.matches, tensorflow=tensorflow_forms.matches
    ),
    "timestamp": Function(
        _of("value", _timestamp),
        most=2,
        reads_text=True,
        arrow=arrow_forms.seconds,
        tensorflow=tensorflow_forms.seconds,
    ),
    "hour": Function(_of("value", partial(_part_of_time, seconds=3600, count=24)), most=2),
    "weekday": Function(_of("value", partial(_part_of_time, seconds=86_400, count=7, first=3)), most=2),
    "width": Function(_of("string", partial(_side, axis=0)), arrow=arrow_forms.side, tensorflow=tensorflow_forms.side),
    "height": Function(_of("string", partial(_side, axis=1)), arrow=arrow_forms.side, tensorflow=tensorflow_forms.side),
    "duration": Function(_of("string", _duration), arrow=arrow_forms.duration, tensorflow=tensorflow_forms.duration),
    "decodes": Function(
        _of("string", lambda call, image: Scalars("bool", call.form(image.data), image.known)),
        arrow=arrow_forms.decodes,
        tensorflow=tensorflow_forms.decodes,
    ),
}
