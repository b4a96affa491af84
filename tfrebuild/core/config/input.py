"""The config's `input`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from tfrebuild.core.config.base import Names, Paths, Section, SplitName, check, number_as_text


class Input(Section):
    files: Paths | None = None
    sources: Annotated[dict[str, Paths], Field(min_length=1)] | None = None
    splits: Annotated[
        Annotated[Literal["auto", "merge"], Tag("<word>")]
        | Annotated[dict[SplitName, Paths], Field(min_length=1), Tag("<named>")],
        Discriminator(lambda value: "<named>" if isinstance(value, dict) else "<word>"),
    ] = "auto"
    only: Annotated[Names, Field(min_length=1)] | None = None  # the splits to read
    kind: Literal["elwc"] | None = None
    on_damage: Literal["fail", "skip"] = "fail"
    config: Annotated[str, BeforeValidator(number_as_text), Field(min_length=1)] | None = None  # of a dataset card

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Section) else {"files": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = len(self.given("files", "sources")) + isinstance(self.splits, dict)
        check(forms == 1, "give exactly one of files, sources, and splits with their files")
        return self

    @property
    def patterns(self) -> list[str]:
        groups = self.splits if isinstance(self.splits, dict) else self.sources or {"": self.files or []}
        return [pattern for patterns in groups.values() for pattern in patterns]
