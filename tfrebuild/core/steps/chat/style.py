"""What a template puts around an assistant's words, as its renderings of one made-up chat show it."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from tfrebuild.core.steps.chat.template import ChatError, Message, Template, Tools

_TAG = r"<[^<>\n]{1,60}>|\[/?[A-Za-z_]{1,40}\]"
_PIECE = re.compile(rf"{_TAG}|\w+|.", re.DOTALL)
_THOUGHT = re.compile(r"</?\w*:?think>|<\|channel>thought")
_WORDS = ("Zq1question", "Zq2answer", "Zq3question", "Zq4answer")
_PARAMETERS = {"type": "object", "properties": {}, "required": []}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "f", "parameters": _PARAMETERS}}]


def unclear(cause: str) -> ChatError:
    return ChatError(
        f"the assistant's turns cannot be found, since {cause}.\nCopy the template, put `{{% generation %}}` and "
        "`{% endgeneration %}` around what the assistant says, and name the copy under `template`."
    )


def shared_start(one: str, other: str) -> str:
    """In whole words and tags, so that `<think>` and `<tool_call>` have nothing in common."""
    if other.startswith(one):
        return one
    end = 0
    for first, second in zip(_PIECE.finditer(one), _PIECE.finditer(other), strict=False):
        if first[0] != second[0]:
            break
        end = first.end()
    return one[:end]


def last_piece(text: str) -> str:
    """Its last word, tag or sign."""
    return "".join(_PIECE.findall(text[-100:])[-1:])


@dataclass(frozen=True)
class Style:
    header: str  # begins an assistant's turn
    prompts: bool  # the template gives that header as its generation prompt
    opening: str  # ends the generation prompt, though an earlier turn lacks it, such as `<think>`
    last_marker: str  # ends an assistant's turn that is the last
    earlier_marker: str  # and one that is not
    trailer: str  # follows the last marker

    @property
    def bare_header(self) -> str:
        thought = _THOUGHT.search(self.header)
        return self.header[: thought.start()] if thought and self.header[: thought.start()].strip() else ""


def style_of(template: Template, stops: Collection[str]) -> Style:
    """`stops` are the tokens at which the model stops generating."""
    for tools, in_parts in product((None, _TOOLS), (False, True)):
        contents = [[{"type": "text", "text": word}] if in_parts else word for word in _WORDS]
        roles = ("user", "assistant") * 2
        chat = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        with suppress(ChatError):
            return _style(template, chat, tools, stops)
    raise unclear("the template does not show a plain chat of four turns in order")


def _style(template: Template, chat: list[Message], tools: Tools, stops: Collection[str]) -> Style:
    question, answer, next_question, _ = _WORDS
    whole = template.render(chat, tools).text
    asked = _between(template.render(chat[:1], tools).text, question)
    prompted = _between(template.render(chat[:1], tools, add_generation_prompt=True).text, question)
    lead = _between(whole, question, answer)
    last_closing = _between(template.render(chat[:2], tools).text, answer)
    earlier_closing = _between(whole, answer, next_question)

    prompts = prompted != asked
    prompt = shared_start(prompted, lead)
    header = (prompt if prompts else lead).removeprefix(shared_start(asked, lead))
    last_marker, earlier_marker = _markers(last_closing, earlier_closing, asked, stops)
    return Style(
        header if header.strip() else "",
        prompts,
        prompted.removeprefix(prompt),
        last_marker,
        earlier_marker,
        last_closing.removeprefix(last_marker),
    )


def _between(text: str, first: str, second: str | None = None) -> str:
    _, found, rest = text.rpartition(first)
    if not found or (second and second not in rest):
        raise ChatError
    return rest.partition(second)[0] if second else rest


def _markers(last_closing: str, earlier_closing: str, users_closing: str, stops: Collection[str]) -> tuple[str, str]:
    shared = shared_start(last_closing, earlier_closing)
    if shared.strip():
        ends = [shared.index(stop) + len(stop) for stop in stops if stop in shared]
        marker = shared[: min(ends)] if ends else _through_tag(shared) or shared.rstrip()
        return marker, marker
    # What follows an earlier turn may begin the next one. It ends this one if it ends the user's too.
    following = _through_tag(earlier_closing)
    is_marker = following.strip() in stops or users_closing.startswith(following)
    return last_closing.rstrip(), following if is_marker else ""


def _through_tag(text: str) -> str:
    found = re.match(rf"\s*(?:{_TAG})", text)
    return found[0] if found else ""
