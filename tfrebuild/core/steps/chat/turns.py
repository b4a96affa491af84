"""Finds the assistant's turns in a rendered chat.

A turn begins where the generation prompt before it ends. It ends as the chat does that is cut off after it. But a
template may render a turn differently once another follows, so those shorter chats need not be beginnings of the whole.
The words of the others therefore get marks, and texts are compared only from the nearest mark on. That also keeps
those words out of every turn.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from tfrebuild.core.steps.chat.messages import ASSISTANT, called_tools
from tfrebuild.core.steps.chat.style import Style, last_piece, shared_start, style_of, unclear
from tfrebuild.core.steps.chat.template import ChatError, Message, Span, Template, Tools

# Letters and digits pass unchanged through `tojson` and `trim`.
_MARK = re.compile(r"Zq7[BE]([0-9]+)qZ")
_PLACEHOLDER = re.compile(r"Zq7W([0-9]+)qZ")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CALLS = "tool calls"
_SHAPES_KEPT = 1024


class Turns(NamedTuple):
    text: str
    spans: list[Span]
    left_out: frozenset[str] = frozenset()  # what the chat has and the template does not show


@dataclass(frozen=True)
class _Shape:
    """What all chats look like that have these roles, if the template only copies their words."""

    format: str  # with a field for each message's words
    order: list[int]  # of those messages in the text
    edges: list[tuple[int, int]]  # of the spans: the template's characters before each, and the number of fields
    left_out: frozenset[str]

    def spans(self, text: str, words: list[str]) -> list[Span] | None:
        if self.format.format(*words) != text:
            words = [each.strip() for each in words]
            if self.format.format(*words) != text:
                return None
        before = [0, *accumulate([len(words[number]) for number in self.order])]
        edges = [characters + before[fields] for characters, fields in self.edges]
        return list(zip(edges[::2], edges[1::2], strict=True))


class TurnFinder:
    """For one thread."""

    def __init__(self, template: Template, stops: Collection[str]) -> None:
        self._template = template
        self._stops = sorted(stops)
        self._shape = lru_cache(_SHAPES_KEPT)(self._shape_of)

    @cached_property
    def _style(self) -> Style:
        return style_of(self._template, self._stops)

    def find(self, messages: list[Message], tools: Tools) -> Turns:
        text, generated = self._template.render(messages, tools)
        if not text.isascii() and _SURROGATE.search(text):
            raise ChatError("the chat has half of a surrogate pair, which is no text.\nMend it, or filter it out.")
        if generated is not None:
            return Turns(text, _learnt(generated, messages))
        turns = self._by_shape(text, messages) or self._by_marks(text, messages, tools)
        spans = _learnt(turns.spans, messages)
        if opening := self._style.opening:
            spans = [
                (start + len(opening) if text.startswith(opening, start, end) else start, end) for start, end in spans
            ]
        return turns._replace(spans=spans)

    def _by_shape(self, text: str, messages: list[Message]) -> Turns | None:
        """Most chats show only roles and words, and need no further rendering."""
        words: list[Any] = [message.get("content") for message in messages]
        if set(map(type, words)) != {str}:
            return None
        shape = self._shape(tuple([message["role"] for message in messages]))
        if shape is None or (spans := shape.spans(text, words)) is None:
            return None
        has_calls = any(message.get("tool_calls") or message.get("function_call") for message in messages)
        return Turns(text, spans, shape.left_out | {_CALLS} if has_calls else shape.left_out)

    def _shape_of(self, roles: tuple[str, ...]) -> _Shape | None:
        messages = [{"role": role, "content": f"Zq7W{number}qZ"} for number, role in enumerate(roles)]
        try:
            text, spans, left_out = self._by_marks(self._template.render(messages, None).text, messages, None)
        except ChatError:
            return None
        fields = list(_PLACEHOLDER.finditer(text))
        edges = [_without(fields, edge) for span in spans for edge in span]
        form = _PLACEHOLDER.sub(r"{\1}", text.replace("{", "{{").replace("}", "}}"))
        return _Shape(form, [int(field[1]) for field in fields], edges, left_out)

    def _by_marks(self, text: str, messages: list[Message], tools: Tools) -> Turns:
        marked = [
            message if message["role"] == ASSISTANT else _marked(message, number, f"Zq7B{number}qZ")
            for number, message in enumerate(messages)
        ]
        whole = self._template.render(marked, tools).text
        if _MARK.sub("", whole) != text:  # the template looks at how the words begin or end
            marked = messages
            whole = text
        marks = list(_MARK.finditer(whole)) if marked is not messages else []
        shown = {int(mark[1]) for mark in marks}
        left_out = set()
        spans: list[Span] = []
        for number, message in enumerate(messages):
            if message["role"] != ASSISTANT:
                if number not in shown and marked[number] != message:
                    left_out.add(f"messages of the role {message['role']}")
                continue
            start, end, alone = self._turn(whole, marks, marked[: number + 1], tools, spans[-1][1] if spans else 0)
            spans.append((start, end))
            for name in called_tools(message):
                if name not in alone:
                    left_out.add(_CALLS)
                elif name not in whole[start:end]:
                    raise unclear(f"the call of {name!r} is not in the turn of message {number}")
        plain = [(_without(marks, start)[0], _without(marks, end)[0]) for start, end in spans]
        if not self._shows_all_answers(text, plain, messages, tools):
            left_out.add("the words of some of the assistant's messages")
        return Turns(text, plain, frozenset(left_out))

    def _shows_all_answers(self, text: str, spans: list[Span], messages: list[Message], tools: Tools) -> bool:
        """Checks the finding in another way: the assistant's words get marks, which must lie inside the turns."""
        marked = [
            _marked(message, number, "") if message["role"] == ASSISTANT else message
            for number, message in enumerate(messages)
        ]
        whole = self._template.render(marked, tools).text
        if _MARK.sub("", whole) != text:
            return True
        marks = list(_MARK.finditer(whole))
        for mark in marks:
            end = _without(marks, mark.start())[0]
            if not any(first < end <= last for first, last in spans):
                raise unclear(f"the template puts the words of message {mark[1]} outside its turn")
        shown = {int(mark[1]) for mark in marks}
        return all(number in shown for number, message in enumerate(messages) if marked[number] != message)

    def _turn(
        self, whole: str, marks: list[re.Match[str]], messages: list[Message], tools: Tools, earliest: int
    ) -> tuple[int, int, str]:
        """Where the last of these messages starts and ends in `whole`, and what it is when nothing follows."""
        number = len(messages) - 1
        earlier = (mark for mark in marks if int(mark[1]) < number)
        anchor = max(earlier, key=lambda mark: (int(mark[1]), mark.end()), default=None)
        origin = anchor.end() if anchor else 0
        limit = next((mark.start() for mark in marks if mark.start() >= origin), len(whole))

        def rendered(chat: list[Message], add_generation_prompt: bool = False) -> str | None:
            """From the anchor on. None if the template takes no such chat, as some take none without a user."""
            try:
                text = self._template.render(chat, tools, add_generation_prompt).text if chat else None
            except ChatError:
                return None
            if text is not None and anchor and anchor[0] not in text:
                raise unclear(f"the template shows message {anchor[1]} only once others follow")
            return text.rpartition(anchor[0])[2] if text and anchor else text

        style = self._style
        prompt = rendered(messages[:-1], add_generation_prompt=True)
        if prompt is not None:
            prompt = prompt.removesuffix(style.opening) + ("" if style.prompts else style.header)
        if prompt is not None and whole.startswith(prompt, origin):
            start = origin + len(prompt)
        else:
            start = self._start_by_header(whole, max(origin, earliest), limit, messages)
        alone = rendered(messages)
        if alone is None:
            alone = self._through_marker(whole[start:limit], messages)
        else:
            alone = alone.removeprefix(shared_start(whole[origin:start], alone))
        if start < earliest or start > limit or (length := self._length(alone, whole[start:limit])) is None:
            raise unclear(f"message {number} ends in one way when it is the last, and in another here")
        return start, start + length, alone

    def _start_by_header(self, whole: str, earliest: int, limit: int, messages: list[Message]) -> int:
        """Where no generation prompt leads up to a turn, as for the first message or the second of the assistant's."""
        header = self._style.header
        # A prompt may end with an empty thought, where this turn has a real one.
        for sought in filter(None, (header, self._style.bare_header)):
            if (found := whole.find(sought, earliest, limit)) >= 0:
                return found + len(shared_start(whole[found:limit], header))
        if len(messages) > 1 and messages[-2]["role"] == ASSISTANT:  # the template joins them
            return earliest
        raise unclear(f"the template's generation prompt does not lead up to message {len(messages) - 1}")

    def _through_marker(self, text: str, messages: list[Message]) -> str:
        """The turn with which `text` begins, where the template cannot show it as the last."""
        marker = self._style.earlier_marker
        if not marker or marker not in text or marker.strip() in str(messages[-1]):
            raise unclear(f"the template takes no chat that ends with message {len(messages) - 1}")
        return text[: text.index(marker) + len(marker)]

    def _length(self, alone: str, text: str) -> int | None:
        """Of the turn with which `text` begins. Its start may differ from that of `alone`, but not its end."""
        style = self._style
        alone = alone.removesuffix(style.trailer)
        if style.last_marker and alone.endswith(style.last_marker):
            body = alone.removesuffix(style.last_marker)
            endings = [(body + marker, len(marker)) for marker in (style.last_marker, style.earlier_marker)]
        else:
            endings = [(alone.rstrip(), 0)]
        matches = []
        for ending, least in endings:
            lacking = bisect_left(range(len(ending)), True, key=lambda cut: ending[cut:] in text)
            found = ending[lacking:]
            # Without a marker to go by, at least its last word must be there.
            if len(found) >= (least or len(last_piece(ending))):
                matches.append((len(found), text.index(found) + len(found), bool(least)))
        if not matches:
            return None
        _, length, has_marker = max(matches)
        if has_marker or text[:length].endswith(tuple(self._stops)):
            return length
        # Some models stop by beginning the next turn.
        rest = text[length:].lstrip()
        return next((len(text) - len(rest) + len(stop) for stop in self._stops if rest.startswith(stop)), length)


def _learnt(spans: list[Span], messages: list[Message]) -> list[Span]:
    """In OpenAI's format, `weight: 0` marks an answer that is only context, often because it is a bad one."""
    weights = [message.get("weight") for message in messages if message["role"] == ASSISTANT]
    if 0 not in weights:
        return spans
    if len(weights) != len(spans):
        raise ChatError(
            "a message has `weight: 0`, and the template's `generation` blocks do not show which turn is its own.\n"
            "Name a template with one block for each of the assistant's messages, or with none, under `template`."
        )
    return [span for span, weight in zip(spans, weights, strict=True) if weight != 0]


def _marked(message: Message, number: int, first: str) -> Message:
    if "content" not in message:
        return message
    return message | {"content": _with_marks(message["content"], first, f"Zq7E{number}qZ")}


def _with_marks(content: Any, first: str, last: str) -> Any:
    """The marks go inside any white space, which a template may trim."""
    if isinstance(content, str) and (words := content.strip()):
        return content.replace(words, f"{first}{words}{last}", 1)
    if isinstance(content, list):
        return [_with_marks(part, first, last) for part in content]
    if isinstance(content, dict) and "text" in content:
        return content | {"text": _with_marks(content["text"], first, last)}
    return content


def _without(found: list[re.Match[str]], position: int) -> tuple[int, int]:
    """The position once these are taken out of the text, and how many of them come before it."""
    count = bisect_right(found, position, key=re.Match.end)
    return position - sum(len(each[0]) for each in found[:count]), count
