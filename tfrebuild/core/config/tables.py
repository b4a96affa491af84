"""The sections that name a table. The readers of tables need them, so they lie below the steps."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from tfrebuild.core.config.base import Amount, Name, Names, Path, Rules, Section, check
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.near import Near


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
    exact: bool | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None


class Exclude(Near):
    key: Rules = Field(default_factory=list)  # with `near`, it is that
    input: Input | None = None
    table: Path | None = None
    key_column: Names | None = None
    header: bool | None = None
    other_key: Rules | None = None
    exact: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _near_as_key(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("near"), str):
            return {"key": given["near"], **given}
        return given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self.exactly_one("input", "table")
        check(self.key == [self.near] if self.near else self.key, "give either key or near")
        check(self.input or not self.near, "near goes with `input`, which reads tables too")
        check(
            self.table or not self.given("key_column", "header", "exact"),
            "key_column, header and exact go with `table`",
        )
        check(self.input or not self.other_key, "other_key goes with `input`; in a table it is `key_column`")
        check(self.input or not self.ngram, "ngram goes with `input`, which reads tables too")
        check(
            (self.ngram and not self.near) or len(self.other_key or self.key) == len(self.key),
            "other_key needs as many parts as key",
        )
        return self


class Table(Section):
    table: Path
    key_column: Names | None = None
    weight_column: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    default: Amount | None = None
    exact: bool | None = None
