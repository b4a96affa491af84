"""Renders a chat template as `transformers` does, in Jinja's sandbox, with limits on its work and its memory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from datetime import date
from typing import Any, NamedTuple, NoReturn, TypeAlias

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tfrebuild.core.errors import shortened

Message: TypeAlias = dict[str, Any]
Tools: TypeAlias = list[dict[str, Any]] | None
Span: TypeAlias = tuple[int, int]  # of characters

# Work is counted and not timed, so that every machine stops at the same record.
_STEPS = 500_000
_STEPS_FOR_A_PAIR = 4  # of messages, since many templates look through all of them for each
_LONGEST = 1 << 26  # characters or items in one value
_LARGEST_BITS = 4096  # of a number
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["first", "last", "index", "index0", "length"])


class ChatError(Exception):
    """What is wrong with one chat, and on a second line the remedy."""


class Rendered(NamedTuple):
    text: str
    generated: list[Span] | None  # by the `generation` blocks; None without any, or if their text was moved


class _Refusal(Exception):
    """The template's own `raise_exception`."""


class _Excess(Exception):
    pass


def _raise_exception(message: object) -> NoReturn:
    raise _Refusal(message)


def _tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own would sort the keys, and escape the characters of HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _limited(value: Any) -> Any:
    if isinstance(value, str | list | tuple) and len(value) > _LONGEST:
        raise _Excess(f"makes a value of more than {_LONGEST:,} characters or items")
    return value


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        note = nodes.Call(nodes.EnvironmentAttribute("note_generated"), [], [], None, None)
        return nodes.CallBlock(note, [], [], body).set_lineno(line)


class _Sandbox(ImmutableSandboxedEnvironment):
    """It holds the state of one rendering, so only one thread may use it."""

    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        self.has_blocks = False
        self.steps_left = 0
        self.written = 0  # characters so far
        self.generated: list[tuple[int, str]] = []
        self._is_safe: dict[tuple[type, str], bool] = {}
        # With a context, Jinja does not call these while it compiles.
        self.filters["_counted"] = jinja2.pass_context(lambda _, items: self._counted(items))
        self.filters["_limited"] = jinja2.pass_context(lambda _, value: _limited(value))
        self.filters["tojson"] = _tojson
        self.globals["raise_exception"] = _raise_exception
        # These would give other text on each run.
        del self.filters["random"]
        del self.globals["lipsum"]

    def compiled(self, source: str) -> jinja2.Template:
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        for assignment in list(tree.find_all(nodes.Assign)):
            assignment.node = nodes.Filter(assignment.node, "_limited", [], [], None, None, lineno=assignment.lineno)
        tree.set_environment(self)
        self.has_blocks = any(node.name == "note_generated" for node in tree.find_all(nodes.EnvironmentAttribute))
        return self.from_string(tree)

    def note_generated(self, caller: Callable[[], str]) -> str:
        text = caller()
        self.generated.append((self.written, text))
        return text

    def _spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise _Excess("does not come to an end")

    def _counted(self, items: Iterable[Any]) -> Iterable[Any]:
        if isinstance(items, Sized):
            self._spend(len(items))
            return items
        return self._counted_lazily(items)

    def _counted_lazily(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._spend(1)
            yield item

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._spend(1)
        return _limited(super().call(context, function, *map(_limited, args), **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _LARGEST_BITS:
                raise _Excess("makes too large a number")
        for items, times in ((left, right), (right, left)):
            if isinstance(items, Sized) and isinstance(times, int) and len(items) * times > _LONGEST:
                raise _Excess(f"makes a value of more than {_LONGEST:,} characters or items")
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The two commonest cases need none of the sandbox's checks, which take most of a rendering's time."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES and attribute in obj:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, type):
            return super().is_safe_attribute(obj, attr, value)
        key = type(obj), attr
        if key not in self._is_safe:
            self._is_safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._is_safe[key]

    def unsafe_undefined(self, obj: Any, attribute: str) -> jinja2.Undefined:
        """Jinja would print such an attribute as nothing, and go on."""
        if attribute.startswith("_"):
            raise SecurityError(f"the attribute {attribute!r} is Python's own")
        return super().unsafe_undefined(obj, attribute)


class Template:
    """For one thread. Making it raises Jinja's error if the source does not compile."""

    def __init__(self, source: str, variables: Mapping[str, Any], today: date) -> None:
        self._sandbox = _Sandbox()
        self._sandbox.globals["strftime_now"] = lambda format: today.strftime(format)
        self._template = self._sandbox.compiled(source)
        self._variables = {**self._sandbox.globals, "documents": None, **variables}

    def render(self, messages: list[Message], tools: Tools, add_generation_prompt: bool = False) -> Rendered:
        sandbox = self._sandbox
        sandbox.steps_left = _STEPS + _STEPS_FOR_A_PAIR * len(messages) ** 2
        sandbox.written = 0
        sandbox.generated = []
        given = {"messages": messages, "tools": tools, "add_generation_prompt": add_generation_prompt}
        # A shared context does not copy the globals again, which would take as long as a short chat does.
        context = self._template.new_context(self._variables | given, shared=True)
        pieces = []
        try:
            for piece in self._template.root_render_func(context):
                pieces.append(piece)
                sandbox.written += len(piece)
                if sandbox.written > _LONGEST:
                    raise _Excess(f"gives more than {_LONGEST:,} characters")
        except Exception as error:  # a template can bring on any of Python's
            raise _explained(error) from None
        text = "".join(pieces)
        if sandbox.has_blocks and all(text.startswith(block, start) for start, block in sandbox.generated):
            return Rendered(text, [(start, start + len(block)) for start, block in sandbox.generated if block])
        return Rendered(text, None)


def _explained(error: Exception) -> ChatError:
    said = shortened(str(error), 500)
    if isinstance(error, _Refusal):
        return ChatError(f"the template refuses this chat: {said}\nMend the chat, or filter such records out.")
    if isinstance(error, _Excess | RecursionError):
        cause = said if isinstance(error, _Excess) else "does not come to an end"
        return ChatError(f"the template {cause}, and was stopped.\nMend it, or name another under `template`.")
    if isinstance(error, SecurityError):
        return ChatError(f"the template reaches beyond its sandbox, and was stopped: {said}\nDo not trust it.")
    return ChatError(
        f"the template fails on this chat: {type(error).__name__}: {said}\n"
        "Give the messages the fields that it expects, or name another under `template`."
    )
