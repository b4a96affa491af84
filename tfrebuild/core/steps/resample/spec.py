"""The keys of `resample`."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tfrebuild.core.config.base import (
    Amount,
    ByKey,
    Count,
    FunctionForm,
    Name,
    Positive,
    Rule,
    Rules,
    Section,
    Seed,
    SplitName,
    TextForm,
    as_list,
    check,
    form_of,
)
from tfrebuild.core.config.tables import Table


def _no_bare_rule(value: Any) -> Any:
    check(not isinstance(value, str) or value not in Balance.model_fields, f"needs its value, as in {{{value}: ...}}")
    return value


class Values(Section):
    values: ByKey
    default: Amount | None = None


def _weight_form(value: Any) -> str:
    if not isinstance(value, dict) or "python" in value:
        return form_of(value)
    return "<Table>" if "table" in value else "<Values>"


Weight = Annotated[
    TextForm | FunctionForm | Annotated[Values, Tag("<Values>")] | Annotated[Table, Tag("<Table>")],
    Discriminator(_weight_form),
]


class Balance(Section):
    temperature: Positive | None = None
    effective_number: Annotated[Amount, Field(lt=1)] | None = None
    repeat_factor: Annotated[Positive, Field(le=1)] | None = None
    unimax: Positive | None = None
    target: ByKey | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        self.exactly_one(*type(self).model_fields)
        if self.target:
            total = math.fsum(self.target.values())
            whole = total > 0 and all(share.is_integer() for share in self.target.values())
            check(
                whole or abs(total - 1) < 0.0101, f"target shares must sum to 1 or be whole numbers, not to {total:g}"
            )
        return self


class ResampleSpec(Section):
    key: Rules | None = None
    balance: (
        Annotated[
            Annotated[Literal["equal", "none"], Tag("<word>")] | Annotated[Balance, Tag("<rule>")],
            Discriminator(lambda value: "<rule>" if isinstance(value, dict | Section) else "<word>"),
            BeforeValidator(_no_bare_rule),
        ]
        | None
    ) = None
    weight: Weight | None = None
    size: (
        Annotated[
            Annotated[Literal["same", "undersample", "oversample"], Tag("<word>")] | Annotated[Count, Tag("<count>")],
            Discriminator(lambda value: "<word>" if isinstance(value, str) and value[:1].isalpha() else "<count>"),
        ]
        | None
    ) = None
    min_count: Count | None = None
    max_count: Count | None = None
    max_copies: Count | None = None
    measure: Rule | None = None
    missing: Literal["fail", "drop", "keep"] = "fail"
    splits: Annotated[list[SplitName], BeforeValidator(as_list), Field(min_length=1)] | None = None
    write_weight: Name | None = None
    write_inverse: Name | None = None
    seed: Seed | None = None

    @property
    def repeat_factor(self) -> float | None:
        return self.balance.repeat_factor if isinstance(self.balance, Balance) else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.exactly_one("balance", "weight")
        check(not (self.write_weight and self.write_inverse), "write_weight resamples nothing, so it has no inverse")
        by_key = self.balance or isinstance(self.weight, Values | Table)
        check(self.key or not by_key, "`key` is needed: the feature or expression whose values are weighed")
        per_key = self.given("size", "min_count", "max_count", "measure")
        check(self.balance or not per_key, f"{' and '.join(per_key)} can only go with `balance`, not with `weight`")
        check(not (self.repeat_factor and self.size), "repeat_factor takes no size")
        check(not (self.repeat_factor and self.measure), "repeat_factor counts records, and takes no measure")
        check((self.min_count or 0) <= (self.max_count or math.inf), "min_count is above max_count")
        return self
