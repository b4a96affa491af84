"""The file that `diff --rules` reads."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tfrebuild.core import limits
from tfrebuild.core.config.base import Amount, Section, check, not_a_switch, text_keys
from tfrebuild.core.config.load import ConfigSource, explaining
from tfrebuild.core.config.yaml_text import parse_yaml
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.storage.local import Storage

_Number = Annotated[float, BeforeValidator(not_a_switch), Field(allow_inf_nan=False)]


class Bounds(Section):
    change: Amount | None = None  # as a share of the old figure
    min: _Number | None = None
    max: _Number | None = None

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        check(any(value is not None for value in vars(self).values()), "give change, min or max")
        check(self.min is None or self.max is None or self.min <= self.max, "min is above max")
        return self

    @property
    def limits_a_fall(self) -> bool:
        return self.min is not None or self.change is not None

    def broken_by(self, old: float | None, new: float | None, slack: float = 0) -> str | None:
        """None stands for a figure that a dataset does not have. `slack` allows for rounding."""
        if new is None:
            return "the rule needs one"
        if self.min is not None and new < self.min - slack:
            return f"the least allowed is {self.min:,.12g}"
        if self.max is not None and new > self.max + slack:
            return f"the most allowed is {self.max:,.12g}"
        if (
            self.change is not None
            and old is not None
            and abs(new - old) > self.change * abs(old) * (1 + 1e-12) + slack
        ):
            return f"it may change by {100 * self.change:.6g}%"
        return None


class RecordsRule(Bounds):
    splits: Annotated[dict[str, Bounds], BeforeValidator(text_keys), Field(min_length=1)] | None = None

    def of_split(self, split: str | None) -> Bounds:
        return (self.splits or {}).get(split or "", self)


class FeatureRule(Section):
    """With nothing in it, the feature is ignored."""

    distance: Annotated[Amount, Field(lt=1)] | None = None
    mean: Bounds | None = None
    presence: Bounds | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value == "ignore":
            return {}
        is_rule = isinstance(value, dict) and any(each is not None for each in value.values())
        check(is_rule, f"should be `ignore`, or have distance, mean or presence, not {value!r:.60}")
        return value

    @model_validator(mode="after")
    def _presence_is_a_share(self) -> Self:
        bounds = (self.presence.min, self.presence.max) if self.presence else ()
        check(all(0 <= (each or 0) <= 1 for each in bounds), "presence is a share of the records, from 0 to 1")
        return self

    @property
    def ignores(self) -> bool:
        return not self.given("distance", "mean", "presence")


class GateRules(Section):
    records: RecordsRule | None = None
    features: Annotated[dict[str, FeatureRule], BeforeValidator(text_keys)] = Field(default_factory=dict)

    def by_feature(self, labels: Sequence[str]) -> dict[str, FeatureRule]:
        """A feature's own name wins over globs, and an earlier glob over a later one."""
        known = set(labels)
        found = dict[str, FeatureRule]()
        for pattern, rule in self.features.items():
            if pattern in known:
                found[pattern] = rule
            elif matching := [label for label in labels if fnmatchcase(label, pattern)]:
                found = dict.fromkeys(matching, rule) | found
            else:
                hint = nearest(pattern, labels, "features")
                raise ConfigError(f"rules: features: neither dataset has a feature {pattern!r}.\n{hint}")
        return found


def load_rules(source: ConfigSource, storage: Storage) -> GateRules:
    if isinstance(source, Mapping):
        data = dict(source)
        origin = "rules"
    else:
        origin = os.fspath(source)
        try:
            data = parse_yaml(storage.read(origin, limits.YAML_BYTES + 1), origin)
        except OSError as error:
            raise ConfigError(f"cannot read the rules {origin}: {error.strerror or error}.") from None
        if not isinstance(data, dict):
            raise ConfigError(f"{origin} holds no rules: it should have the key `records` or `features`.")
    with explaining(origin):
        return GateRules.model_validate(data)
