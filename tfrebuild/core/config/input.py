"""The config's `input`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from tfrebuild.core.config.base import Name, Names, Path, Paths, Section, SplitName, check, number_as_text
from tfrebuild.core.config.formats import FORMATS

if TYPE_CHECKING:
    InputFormat = str
else:
    InputFormat = Literal[*FORMATS]
_ColumnName = Annotated[Name, BeforeValidator(number_as_text)]


def _delimiter(value: Any) -> Any:
    value = "\t" if value in ("tab", "\\t") else value
    is_one = isinstance(value, str) and len(value) == 1 and value.isascii()
    check(is_one and value not in '"\r\n\0', "should be one ASCII character other than a quote, or `tab`")
    return value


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
    format: InputFormat | None = None  # where names do not say it
    field: Name | None = None  # of a JSON object, which holds the list of records
    header: (
        Annotated[
            Annotated[bool, Tag("<switch>")] | Annotated[list[_ColumnName], Field(min_length=1), Tag("<names>")],
            Discriminator(lambda value: "<names>" if isinstance(value, list | tuple) else "<switch>"),
        ]
        | None
    ) = None
    delimiter: Annotated[str, BeforeValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] | None = None
    quoted: bool | None = None  # false: a quote in a CSV is a character like any other
    masks: bool | None = None  # true: the objects of COCO, VOC and YOLO get their masks
    images: Path | None = None  # the folder that the names in a COCO file start from

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Section) else {"files": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = len(self.given("files", "sources")) + isinstance(self.splits, dict)
        check(forms == 1, "give exactly one of files, sources, and splits with their files")
        names = self.header if isinstance(self.header, list) else []
        check(len(set(names)) == len(names), "header lists a name twice")
        return self

    @property
    def patterns(self) -> list[str]:
        groups = self.splits if isinstance(self.splits, dict) else self.sources or {"": self.files or []}
        return [pattern for patterns in groups.values() for pattern in patterns]
