"""The keys of `split`."""

import math
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tfrebuild.core import limits
from tfrebuild.core.config.base import (
    Count,
    Positive,
    Rule,
    Rules,
    Section,
    Seed,
    SplitName,
    check,
    not_a_switch,
    switch,
)


class SplitSpec(Section):
    fractions: dict[SplitName, Positive] | None = None
    folds: Annotated[Count, Field(ge=2, le=limits.SPLITS)] | None = None
    holdout: Annotated[int, BeforeValidator(not_a_switch), Field(ge=0)] | None = None
    by: Rule | None = None
    stratify: Rules | None = None
    group: Rules | None = None
    hash: Rules | None = None
    measure: Rule | None = None
    independent: Annotated[bool, BeforeValidator(switch)] | None = None
    seed: Seed | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.exactly_one("fractions", "folds", "by")
        if self.fractions is not None:
            total = math.fsum(self.fractions.values())
            check(abs(total - 1) < 1e-6, f"fractions must sum to 1, and sum to {total:g}")
            check(len(self.fractions) <= limits.SPLITS, f"the limit is {limits.SPLITS:,} splits")
        check(self.holdout is None or self.holdout < (self.folds or 0), "holdout numbers one of the folds, from 0")
        check(not (self.by and self.given("stratify", "group")), "`by` leaves nothing for stratify or group to decide")
        check(
            not (self.hash and self.given("by", "stratify", "group")),
            "`hash` decides alone, without by, stratify or group",
        )
        check(not (self.measure and self.given("by", "hash")), "`by` and `hash` count nothing, so they take no measure")
        check(not (self.independent and self.given("by", "hash", "group")), "`independent` goes without a key")
        return self
