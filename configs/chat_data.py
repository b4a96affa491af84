"""Writes 500 made-up chats for chat.yaml, in some of which the assistant calls a tool.

usage: chat_data.py FILE
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

CITIES = ("Oslo", "Lima", "Accra", "Hanoi", "Kraków", "São Paulo")
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": {"value": {"type": "string"}}}},
    {"type": "function", "function": {"name": "square", "parameters": {"value": {"type": "integer"}}}},
]


def exchange(rng: random.Random, has_tools: bool) -> list[dict[str, Any]]:
    city = rng.choice(CITIES)
    number = rng.randrange(2, 1000)
    if not has_tools:
        question, answer = f"What comes after {number}?", f"After {number} comes {number + 1}."
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    name, value, question, result = rng.choice(
        [
            ("weather", city, f"How warm is it in {city}?", f"{number % 35} °C"),
            ("square", number, f"What is {number} squared?", str(number**2)),
        ]
    )
    call = {"type": "function", "function": {"name": name, "arguments": {"value": value}}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": result},
        {"role": "assistant", "content": f"It is {result}."},
    ]


def write_chats(path: Path, count: int = 500) -> None:
    rng = random.Random(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for _ in range(count):
            has_tools = rng.random() < 0.3
            messages = [message for _ in range(rng.randint(1, 4)) for message in exchange(rng, has_tools)]
            print(json.dumps({"messages": messages} | ({"tools": TOOLS} if has_tools else {})), file=file)


if __name__ == "__main__":
    write_chats(Path(sys.argv[1]))
