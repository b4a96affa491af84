"""The sections that change records, or drop them by something other than a filter."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tfrebuild.core.config.base import (
    FunctionForm,
    Name,
    Names,
    Path,
    Rule,
    Rules,
    Section,
    TextForm,
    as_list,
    check,
    form_of,
    text_keys,
)
from tfrebuild.core.config.input import Input

_Value = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | str


class Join(Section):
    table: Path
    key: Rules
    key_column: Names | None = None
    columns: (
        Annotated[
            Annotated[Annotated[Names, Field(min_length=1)], Tag("<names>")]
            | Annotated[Annotated[dict[str, Name], Field(min_length=1)], Tag("<renamed>")],
            Discriminator(lambda value: "<renamed>" if isinstance(value, dict) else "<names>"),
        ]
        | None
    ) = None
    missing: Literal["fail", "drop", "keep"] = "fail"
    header: bool | None = None
    decimal: Literal[".", ","] | None = None


class Mapped(Section):
    of: Rule
    values: Annotated[dict[str, _Value], BeforeValidator(text_keys), Field(min_length=1)]
    default: _Value | None = None


def _derive_form(value: Any) -> str:
    return "<Mapped>" if isinstance(value, dict) and "python" not in value else form_of(value)


Derived = Annotated[TextForm | FunctionForm | Annotated[Mapped, Tag("<Mapped>")], Discriminator(_derive_form)]


class Prune(Section):
    features: Annotated[Names, Field(min_length=1)]
    keep: Name


class AllOf(Section):
    # A rule's name becomes a folder's.
    all: Annotated[dict[Annotated[str, Field(pattern=r"^[^\W_][\w -]{0,99}$")], Rule], Field(min_length=1)]


def _filter_form(value: Any) -> str:
    return "<AllOf>" if isinstance(value, dict) and "all" in value else form_of(value)


Filter = Annotated[TextForm | FunctionForm | Annotated[AllOf, Tag("<AllOf>")], Discriminator(_filter_form)]


class Exclude(Section):
    key: Rules
    input: Input | None = None
    table: Path | None = None
    key_column: Names | None = None
    header: bool | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self.exactly_one("input", "table")
        check(self.table or not self.given("key_column", "header"), "key_column and header go with `table`")
        return self


def _share_or_count(value: Any) -> Any:
    is_share = isinstance(value, float) and 0 < value <= 1
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < 2**62 and value % 1 == 0
    check(is_share or is_count, "should be a share such as 0.01, or a whole number of records")
    return value if is_share else int(value)


Sample = Annotated[int | float, BeforeValidator(_share_or_count)]
Joins = Annotated[list[Join], BeforeValidator(as_list), Field(min_length=1)]
Prunes = Annotated[list[Prune], BeforeValidator(as_list), Field(min_length=1)]
Excludes = Annotated[list[Exclude], BeforeValidator(as_list), Field(min_length=1)]
