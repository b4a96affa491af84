"""Checks a record's messages and tools, and gives them the form in which `transformers` hands them to a template."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.errors import listed
from tfrebuild.core.steps.chat.template import ChatError, Message, Tools

ASSISTANT = "assistant"
ROLES = ("system", "developer", "user", ASSISTANT, "tool", "ipython")
_SHAREGPT = "`fields: {from: role, value: content}` and `roles: {human: user, gpt: assistant}`"
_REASONING = ("reasoning_content", "thinking", "reasoning")


@dataclass(frozen=True)
class Spelling:
    fields: Mapping[str, str]  # the template's name for each of the input's that differs
    roles: Mapping[str, str]  # likewise

    def messages(self, value: Any) -> list[Message]:
        """An absent list is a chat without turns."""
        given = _objects(value, "messages") or []
        return [self._message(message, number) for number, message in enumerate(given)]

    def _message(self, message: Message, number: int) -> Message:
        # As in `transformers`, a null field is an absent one. Deeper nulls stay.
        if self.fields or None in message.values():
            message = {self.fields.get(key, key): value for key, value in message.items() if value is not None}
        role = message.get("role")
        if not isinstance(role, str):
            raise ChatError(
                f"message {number} has no text under `role`; its fields are {listed(map(repr, message), 10) or 'none'}."
                f"\nSay how they are spelt, as for ShareGPT: {_SHAREGPT}."
            )
        if role in self.roles:
            message = message | {"role": self.roles[role]}
        elif role not in ROLES:
            raise ChatError(_unknown_role(role, number, [*ROLES, *self.roles]))
        if len(message) == 2 and "content" in message:
            return message
        if message.keys().isdisjoint(("content", "tool_calls", "function_call", *_REASONING)) and len(message) > 1:
            self._require_no_other_words(message, number)
        reasoning = next((message[key] for key in _REASONING if key in message), None)
        return message if reasoning is None else {"thinking": reasoning, **message, "reasoning_content": reasoning}

    def _require_no_other_words(self, message: Message, number: int) -> None:
        """Many templates would show such a message as an empty one."""
        for key in ("value", "text", "message", "parts"):
            if key in message:
                raise ChatError(f"message {number} has {key!r} and no `content`.\nAdd `fields: {{{key}: content}}`.")


def _unknown_role(role: str, number: int, known: Collection[str]) -> str:
    return (
        f"message {number} has the unknown role {role!r:.80}; the known ones are {listed(dict.fromkeys(known))}.\n"
        "Say which is meant, as in `roles: {human: user, gpt: assistant}`. To keep a role, map it to itself."
    )


def require_no_parts_as_text(messages: list[Message]) -> None:
    """`as: text` makes JSON of a list of parts, which a template would show as the message's words."""
    for number, message in enumerate(messages):
        content = message.get("content")
        parts = _parsed(content) if isinstance(content, str) and content.startswith("[") else None
        if isinstance(parts, list) and parts and all(isinstance(part, dict) and "type" in part for part in parts):
            raise ChatError(
                f"message {number} has a list of parts, of which `as: text` makes JSON that a model would learn.\n"
                "Remove that declaration, and read the content in a function where an expression needs it."
            )


def require_parts_understood(messages: list[Message], rendered: str) -> None:
    """A template that expects text prints a list of parts as Python does."""
    for number, message in enumerate(messages):
        content = message.get("content")
        if isinstance(content, list) and content and isinstance(content[0], dict) and str(content) in rendered:
            raise ChatError(
                f"message {number} has a list of parts, which the template writes with its brackets and keys.\n"
                "Join their texts in a `map` before, or name a `template` that takes parts."
            )


def with_system_prompt(messages: list[Message], prompt: Any) -> list[Message]:
    """A chat that begins with a system message keeps that one."""
    if prompt is not None and not isinstance(prompt, str):
        raise ChatError(f"the system prompt is no text, but {prompt!r:.80}.\nMend the record, or filter it out.")
    if not prompt or (messages and messages[0]["role"] == "system"):
        return messages
    return [{"role": "system", "content": prompt}, *messages]


def tools_of(value: Any) -> Tools:
    return _objects(value, "tools")


def _objects(value: Any, what: str) -> list[dict[str, Any]] | None:
    """Datasets often store such a list, or each of its items, as JSON text."""
    if value is None or value == "":
        return None
    items = _parsed(value)
    if isinstance(items, list):
        if set(map(type, items)) <= {dict}:
            return items
        items = list(map(_parsed, items))
        if all(isinstance(item, dict) for item in items):
            return items
    raise ChatError(f"the {what} are no list of objects, but {value!r:.80}.\nMend the record, or filter it out.")


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _functions(message: Message) -> Iterator[dict[str, Any]]:
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else [message.get("function_call")]:
        function = call.get("function") or call if isinstance(call, dict) else None
        if isinstance(function, dict):
            yield function


def require_arguments_encoded_once(messages: list[Message], rendered: str) -> None:
    """OpenAI's form and pandas have them as JSON text, of which many templates make a quoted string."""
    for number, message in enumerate(messages):
        for function in _functions(message) if len(message) > 2 or "content" not in message else ():
            arguments = function.get("arguments")
            is_text = isinstance(arguments, str) and isinstance(_parsed(arguments), dict)
            if is_text and json.dumps(arguments, ensure_ascii=False) in rendered:
                raise ChatError(
                    f"message {number} has `arguments` as JSON text, which the template encodes again, so that a model "
                    "would learn to write a quoted string.\nParse them in a `map` before, with `json.loads`; or name a "
                    "`template` that writes such text as it is."
                )


def called_tools(message: Message) -> Iterator[str]:
    """Their names, as far as those are plain enough to look the same in any template."""
    for function in _functions(message):
        name = function.get("name")
        if isinstance(name, str) and json.dumps(name)[1:-1] == name:
            yield name
