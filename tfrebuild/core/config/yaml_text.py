"""Reads YAML without its surprises: `no` and `007` stay text, `1e-3` is a number, and keys stay as typed."""

import json
import re
from typing import Any

import yaml

from tfrebuild.core import limits
from tfrebuild.core.errors import ConfigError

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# These are left empty when all their lines are commented out. Any other empty value was forgotten.
_OPTIONAL_SECTIONS = ("schema", "split", "resample", "columns")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > limits.YAML_DEPTH:
            raise _at(self.get_mark(), f"nesting passes the limit of {limits.YAML_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _at(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _scalar(node: yaml.ScalarNode) -> Any:
    text = node.value
    if node.style:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


class _Builder:
    values = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.values += 1
        if self.values > limits.YAML_VALUES or depth > limits.YAML_DEPTH:
            limit = f"{limits.YAML_VALUES:,} values or {limits.YAML_DEPTH} levels"
            raise _at(node.start_mark, f"with its aliases expanded, the file passes the limit of {limit}")
        if node.tag not in ("tag:yaml.org,2002:str", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map"):
            raise _at(node.start_mark, f"tags such as {node.tag} are not supported; quote the value")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = self._key(key_node)
            value = self.build(value_node, depth + 1)
            if key in explicit:
                raise _at(key_node.start_mark, f"the key {key!r} is given twice; keep one")
            if value is None and not value_node.value and key not in _OPTIONAL_SECTIONS:
                raise _at(key_node.start_mark, f"the key {key!r} has no value; give it one, or remove the line")
            if key == "<<" and isinstance(value, dict):
                merged |= value
            else:
                explicit[key] = value
        return merged | explicit

    def _key(self, node: yaml.Node) -> str:
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        if isinstance(node, yaml.SequenceNode) and all(isinstance(part, yaml.ScalarNode) for part in node.value):
            return json.dumps([part.value for part in node.value])
        raise _at(node.start_mark, "a key must be a word or a list of words; quote a value that starts with {")


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > limits.YAML_BYTES:
        raise ConfigError(f"{origin} passes the limit of {limits.YAML_BYTES >> 20} MiB for a config.")
    try:
        node = yaml.compose(text, _Composer)
        return None if node is None else _Builder().build(node)
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "there is a tab here, which YAML does not allow; use spaces"
        elif "cannot start any token" in problem or "mapping values are not allowed" in problem:
            problem += "; check the indentation, or put the value in quotes"
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line}: {problem}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{origin} is not UTF-8 text ({str(error).splitlines()[0]}).\nSave it as UTF-8.") from None
