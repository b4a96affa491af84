"""Which features a config speaks of, as far as its text shows."""

import re
from collections.abc import Iterable

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.model import Config
from tfrebuild.core.config.steps import StepConfig

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")


def mentioned(features: Iterable[str], config: Config) -> set[str]:
    columns = config.columns
    features = set(features)
    listed = {*(columns.keep or columns.drop or ()), *columns.rename, *config.types.features}
    return (features & listed) | mentioned_by(features, config.steps)


def mentioned_by(features: Iterable[str], steps: Iterable[StepConfig]) -> set[str]:
    values = [value for step in steps for value in step.values()]
    arguments = [name for value in values if isinstance(value, Function) for name in value.args or ()]
    text = "\n".join([*arguments, *(_QUOTED.sub("", value) for value in values if isinstance(value, str))])
    return {name for name in features if name in text and re.search(rf"(?<![\w/]){re.escape(name)}(?![\w/(])", text)}
