"""From a file or a dict, and `--set` overrides, to a validated config."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from pydantic import ValidationError

from tfrebuild.core import limits
from tfrebuild.core.config.base import Function
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Config, Output
from tfrebuild.core.config.steps import STEPS, TOP_LEVEL, StepConfig, spec_adapter
from tfrebuild.core.config.yaml_text import parse_yaml
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.storage.local import Storage

ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_LONG_FORMS = {"input": Input.long_form, "output": Output.long_form}
# Setting one of these on the command line replaces its rivals from the file.
_RIVALS = [
    {"shards", "shard_size"},
    {"balance", "weight"},
    {"keep", "drop"},
    {"fractions", "folds", "by"},
    {"resize", "max_side"},
]


def load_config(
    source: ConfigSource,
    overrides: Iterable[str] = (),
    needs: Iterable[str] = ("input", "output"),
    storage: Storage | None = None,
) -> Config:
    if isinstance(source, Mapping):
        data = dict(source)
        origin = "config"
        folder = os.getcwd()
    else:
        origin = os.fspath(source)
        # A pipe has no folder of its own for paths to be relative to.
        beside = os.path.isfile(origin) and not origin.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
        data = _read(origin, storage or Storage())
        folder = os.path.dirname(origin) if beside else "."
    for override in overrides:
        data = _overridden(data, override)
    steps = _steps(data, origin, folder)
    with explaining(origin):
        sections = {key: value for key, value in data.items() if key not in TOP_LEVEL}
        config = Config.model_validate(sections | {"steps": steps}, context={"folder": folder})
    if steps and steps[-1].name == "columns" and not data.get("columns"):
        config = config.model_copy(update={"columns": steps[-1].spec})  # the writer applies it, at no cost
    for key in needs:
        if getattr(config, key) is None:
            raise ConfigError(f"{origin}: `{key}` is missing.\nAdd a line such as `{key}: some/folder`.")
    return config


def _steps(data: dict[str, Any], origin: str, folder: str) -> list[StepConfig]:
    given = [(name, data[name], name) for name in TOP_LEVEL if data.get(name) is not None]
    for name in STEPS.keys() - {*TOP_LEVEL, "columns"} & data.keys():
        raise ConfigError(f"{origin}: `{name}` exists only in a list of steps.\nWrite `steps: [{{{name}: ...}}]`.")
    if (items := data.get("steps")) is not None:
        if given:
            raise ConfigError(f"{origin}: `{given[0][0]}` cannot stand beside `steps`.\nMove it into that list.")
        if not isinstance(items, list | tuple):
            raise ConfigError(f"{origin}: steps: should be a list.\nBegin each step with a dash: `- filter: x > 0`.")
        given = [_listed_step(item, f"steps.{number}", origin) for number, item in enumerate(items)]
    steps = []
    for name, value, where in given:
        with explaining(origin, where):
            spec = spec_adapter(name).validate_python(value, context={"folder": folder})
        if spec:  # `dedupe: false` and an empty `derive` do nothing
            steps.append(StepConfig(name, spec, listed=items is not None))
    return steps if items is not None else _filter_before_files(steps)


def _filter_before_files(steps: list[StepConfig]) -> list[StepConfig]:
    """A filter that cannot see what `derive` makes goes first, so that no file is read for a record that it drops."""
    at = next((at for at, step in enumerate(steps) if step.name == "derive"), len(steps))
    if [step.name for step in steps[at : at + 2]] != ["derive", "filter"]:
        return steps
    derive = steps[at]
    rules = list(steps[at + 1].values())
    reads_files = any(getattr(spec, "file", None) for spec in derive.spec.values())
    derived = re.compile("|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in derive.spec))
    if not reads_files or any(
        isinstance(rule, Function) or (isinstance(rule, str) and derived.search(rule)) for rule in rules
    ):
        return steps
    return [*steps[:at], steps[at + 1], derive, *steps[at + 2 :]]


def _listed_step(item: Any, where: str, origin: str) -> tuple[str, Any, str]:
    if not isinstance(item, Mapping) or len(item) != 1:
        raise ConfigError(
            f"{origin}: {where}: should be one step, such as `- filter: x > 0`, not {item!r:.80}.\n"
            "Give each step a dash of its own, and indent a step's keys further than its name."
        )
    ((name, value),) = item.items()
    if name not in STEPS:
        raise ConfigError(f"{origin}: {where}: there is no step {name!r}. {nearest(str(name), STEPS, 'steps')}")
    return name, value, f"{where}.{name}"


@contextmanager
def explaining(origin: str, *where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ConfigError("\n".join(f"{origin}: {_explain(item, where)}" for item in error.errors()[:5])) from None


def _read(path: str, storage: Storage) -> dict[str, Any]:
    try:
        text = storage.read(path, limits.YAML_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror or error}.") from None
    if b"\0\0\0" in text[:16] or text.startswith((b"\x1f\x8b", b"PAR1")):
        raise ConfigError(f"{path} looks like data, and a config is needed.\n`tfrebuild init {path}` writes one.")
    data = parse_yaml(text, path)
    if not isinstance(data, dict):
        raise ConfigError(f"{path} is no config: it should have the keys `input` and `output`.")
    return data


def _overridden(data: dict[str, Any], override: str) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise ConfigError(f"--set {override}: expected KEY=VALUE, as in --set output.shards=4.")
    keys = path.strip().split(".")
    if keys[:2] == ["schema", "features"] and len(keys) > 3 and keys[-1] in ("as", "shape"):
        keys[2:-1] = [".".join(keys[2:-1])]  # a feature's name may hold dots
    if keys[:2] == ["columns", "rename"] and len(keys) > 2:
        keys[2:] = [".".join(keys[2:])]
    try:
        value = parse_yaml(text, f"--set {path}")
    except ConfigError:
        if text.lstrip()[:1] in "{[" and keys[-1] != "name":
            raise
        value = text  # an expression that YAML would want quoted
    return dict(_with(data, keys, value))


def _with(data: Any, keys: list[str], value: Any) -> Any:
    if isinstance(data, list) and keys[0].isdecimal():
        number = int(keys[0])
        if number >= len(data):
            raise ConfigError(f"--set: there is no item {number} in a list of {len(data)}. They are numbered from 0.")
        item = _with(data[number], keys[1:], value) if keys[1:] else value
        return [*data[:number], *([item] if item else []), *data[number + 1 :]]
    section = dict(data) if isinstance(data, Mapping) else {}
    key, *rest = keys
    for rivals in _RIVALS:
        if key in rivals:
            section = {name: item for name, item in section.items() if name == key or name not in rivals}
    if rest:
        inner = section.get(key)
        section[key] = _with(_LONG_FORMS[key](inner) if key in _LONG_FORMS and inner else inner, rest, value)
    elif value is None:
        section.pop(key, None)
    else:
        section[key] = value
    return section


def _explain(item: Any, where: tuple[str, ...]) -> str:
    path = ".".join(str(part) for part in (*where, *item["loc"]) if not str(part).startswith(("<", "[key]")))
    given = item["input"]
    if item["type"] == "value_error":
        problem = str(item["ctx"]["error"])
    elif item["type"] == "missing":
        problem = "is missing"
    elif item["type"] == "too_short":
        problem = "should not be empty"
    elif item["type"] in ("model_type", "dict_type"):
        problem = f"should be a section with keys of its own, not {given!r:.60}"
    else:
        problem = f"{item['msg'].removeprefix('Input ')}, not {given!r:.60}"
        if item["type"] == "literal_error" and isinstance(given, str):
            hint = nearest(given, item["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", "))
            problem += f". {hint}" if hint.endswith("?") else ""
    return (f"{path}: " if path else "") + problem + ("" if problem.endswith((".", "?")) else ".")
