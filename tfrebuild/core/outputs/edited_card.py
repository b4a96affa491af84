"""Brings a dataset card up to date, and keeps whatever its owner wrote in it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import yaml

from tfrebuild.core.errors import ConfigError

Blocks: TypeAlias = dict[str, str]  # the headings, paragraphs and tables that tfrebuild writes, in order, by name

TITLE = "title"
DATASETS_USAGE = '```python\ndatasets.load_dataset("path/to/this/folder")\n```'  # only cards with our `configs` have it
_FINGERPRINT = re.compile(r"\s*Shards [0-9a-f]{32}")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_TOP_LEVEL_KEY = re.compile(r"^(?=[^\s#-])", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*(#.*\n)", re.MULTILINE)
_OUR_INFO = ("features", "splits")


def card_text(front: dict[str, Any], blocks: Blocks) -> str:
    return f"---\n{_yaml(front)}---\n\n" + "\n\n".join(blocks.values()) + "\n"


def updated_card(path: str, card: str, earlier: Sequence[Blocks], front: dict[str, Any], blocks: Blocks) -> str:
    """`earlier` has what tfrebuild may have put into `card`."""
    card = card.replace("\r\n", "\n")
    if found := _FRONT_MATTER.match(card):
        has_our_configs = any(DATASETS_USAGE in each.values() for each in (*earlier, blocks))
        head = _updated_front(path, found[1], front) if has_our_configs else found[1]
        body = card[found.end() :]
    else:
        head = _yaml(front)
        body = f"\n{card}"
    return f"---\n{head}---\n{_updated_body(path, body, earlier, blocks)}"


def _yaml(value: dict[str, Any]) -> str:
    return yaml.safe_dump(value, sort_keys=False) if value else ""


def _updated_front(path: str, text: str, front: dict[str, Any]) -> str:
    """Only the two keys that describe the data are written anew, so the rest keeps its spelling."""
    updates: dict[str, Callable[[Any, Any], Any]] = {"configs": _updated_configs, "dataset_info": _updated_info}
    lacking = {key: value for key, value in front.items() if key in updates}
    result = ""
    for entry in _TOP_LEVEL_KEY.split(text):
        key = entry.partition(":")[0].strip("\"' ")
        if key not in updates:
            result += entry
            continue
        try:
            value = updates[key](yaml.safe_load(entry)[key], lacking.pop(key, None))
        except (yaml.YAMLError, TypeError, AttributeError, LookupError, ValueError):
            raise ConfigError(
                f"`{key}` in {path} does not read, so it cannot be brought up to date.\nMend it, or remove that key."
            ) from None
        result += _yaml({key: value} if value else {}) + "".join(_COMMENT.findall(entry))
    return result + _yaml(lacking)


def _updated_configs(configs: list[dict[str, Any]] | None, ours: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    others = [config for config in configs or () if config["config_name"] != "default"]
    if not ours:
        return others
    default = next((config for config in configs or () if config["config_name"] == "default"), {})
    # `datasets` notices new shards only by the description, so the owner's words cannot take its place.
    words = _FINGERPRINT.sub("", str(default.get("description", "")))
    added = {key: value for key, value in default.items() if key not in ours[0]}
    return [ours[0] | added | {"description": f"{words} {ours[0]['description']}".strip()}, *others]


def _updated_info(info: Any, ours: dict[str, Any] | None) -> Any:
    if isinstance(info, list):  # one for each config
        others = [each for each in info if each.get("config_name", "default") != "default"]
        default = next((each for each in info if each not in others), {"config_name": "default"})
        return [_updated_info(default, ours), *others]
    return (ours or {}) | {key: value for key, value in (info or {}).items() if key not in _OUR_INFO}


def _updated_body(path: str, body: str, earlier: Sequence[Blocks], blocks: Blocks) -> str:
    """Each of our blocks is replaced where it stands. One that is new, or is not found, follows the one before it."""
    places = _places(body, earlier)
    _require_no_edited_table(path, body, earlier, places)
    texts = {name: blocks.get(name, "") for name in places}
    previous = None
    first = ""
    for name, text in blocks.items():
        if name in places:
            previous = name
        elif name == TITLE and re.search(r"^# ", body, re.MULTILINE):
            continue  # the owner has chosen another
        elif previous:
            texts[previous] += f"\n\n{text}"
        else:
            first += f"\n{text}\n"
    result = ""
    end = 0
    for name, place in sorted(places.items(), key=lambda item: item[1].start):
        between = body[end : place.start]
        result += between + texts[name] if texts[name] else between.rstrip("\n")
        end = place.stop
    return result + body[end:] + first


def _places(body: str, earlier: Sequence[Blocks]) -> dict[str, range]:
    """Where each of our blocks still is. Two splits may have equal tables, so they are looked for in order."""
    places: dict[str, range] = {}
    for blocks in earlier:
        end = 0
        for name, text in blocks.items():
            found = (range(*match.span()) for match in re.finditer(_pattern(text), body, re.MULTILINE))
            free = [place for place in found if not any(place.start in taken for taken in places.values())]
            if free and name not in places:
                places[name] = next((place for place in free if place.start >= end), free[0])
                end = places[name].stop
    return places


def _pattern(block: str) -> str:
    """It finds the block after a formatter has wrapped its lines or aligned its table, or words were put behind it."""
    pattern = re.escape(block)
    if block.startswith("|"):
        return "^" + pattern.replace(r"\-\-\-", ":?-+:?").replace(r"\ ", " *") + "$"
    return "^" + pattern.replace(r"\ ", r"\s+") + ("" if block.endswith(".") else "$")


def _require_no_edited_table(path: str, body: str, earlier: Sequence[Blocks], places: dict[str, range]) -> None:
    """Its figures would be wrong if it stayed, and the owner's words lost if it went."""
    tables = {name: text for blocks in earlier for name, text in blocks.items() if text.startswith("|")}
    for header in (text.partition("\n")[0] for name, text in tables.items() if name not in places):
        pattern = "^" + re.escape(header).replace(r"\ ", " *")
        starts = (match.start() for match in re.finditer(pattern, body, re.MULTILINE))
        if any(all(start not in place for place in places.values()) for start in starts):
            raise ConfigError(
                f"the table `{header}` in {path} was edited, and must be written anew.\n"
                "Move your words out of it and remove the table. Text anywhere else is kept."
            )
