"""The table of steps. The row `name` stands for the `STEP` of the module `tfrebuild.core.steps.name`.

A step's module is imported only when a config names it, so that a command loads no more than it needs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter

from tfrebuild.core.config.base import Function, Section

# What each step does, for editors to show.
STEPS = {
    "sample": "Keeps a share of the records, or a number of them, in each split.",
    "join": "Adds the columns of a table to the records, by key.",
    "derive": "Makes new features, or new values for old ones.",
    "prune": "Drops items from parallel lists, such as boxes.",
    "filter": "Keeps the records for which this holds.",
    "exclude": "Drops the records whose key is in another dataset or a table.",
    "dedupe": "Keeps one of equal records, or of those with one value of this key.",
    "split": "Divides train into new splits or folds.",
    "resample": "Balances or weighs the records, by dropping and copying.",
    "images": "Resizes or re-encodes images, by feature.",
    "map": "Passes each record through a Python function.",
    "explode": "Makes one record for each item of parallel lists.",
    "window": "Makes one record for each window of parallel lists.",
    "group": "Makes one record of all those that share a key.",
    "chat": "Adds the token ids of a conversation, and labels that hide all but the assistant's turns.",
    "pack": "Lays the records' lists end to end, and cuts them into equal lengths or keeps them whole.",
    "aggregate": "Gives each record a count, sum, mean, deviation, extreme, quantile or rank of its key's records.",
    "vocabulary": "Replaces values by ids, the commonest first.",
    "columns": "Keeps, drops or renames features.",
}
# These can be keys of the config itself, and then apply in this order.
TOP_LEVEL = ("sample", "join", "derive", "prune", "filter", "exclude", "dedupe", "split", "resample", "images", "map")


def step_class(name: str) -> Any:
    return import_module(f"tfrebuild.core.steps.{name}").STEP


@cache
def spec_adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(step_class(name).spec_type)


@dataclass(frozen=True)
class StepConfig:
    name: str
    spec: Any  # the validated value
    listed: bool = True  # it stands under `steps`, and not as a top-level key

    def resolved(self) -> Any:
        return spec_adapter(self.name).dump_python(self.spec, mode="json", by_alias=True, exclude_none=True)

    def values(self) -> Iterator[Any]:
        return sections_in(self.spec)


def sections_in(value: Any) -> Iterator[Any]:
    """The value, and every value and section inside it."""
    yield value
    if isinstance(value, Function):
        return
    inner = dict(value) if isinstance(value, Section) else value
    if isinstance(inner, dict):
        inner = list(inner.values())
    if isinstance(inner, list | tuple):
        for item in inner:
            yield from sections_in(item)


def resolved_steps(config: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The name and the value of each step of a manifest's config, in order."""
    listed = [pair for step in config.get("steps", ()) for pair in step.items()]
    return listed or [(name, config[name]) for name in TOP_LEVEL if config.get(name)]


def resolved_specs(config: Mapping[str, Any], name: str) -> list[Any]:
    return [spec for step_name, spec in resolved_steps(config) if step_name == name]
