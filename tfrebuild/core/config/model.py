"""The config as a validated model. docs/config.md is its reference. Short forms become long ones here."""

import re
import string
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    InstanceOf,
    Tag,
    field_validator,
    model_validator,
)

from tfrebuild.core import limits
from tfrebuild.core.config.base import (
    Count,
    Function,
    Name,
    Names,
    Path,
    Section,
    Seed,
    check,
    number_as_text,
    switch,
)
from tfrebuild.core.config.formats import CODECS, DEFAULT_FORMAT
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.steps import TOP_LEVEL, StepConfig

RAW_DTYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
)
CONTENTS = ("text", "bytes", "image", "audio", "tensor", *RAW_DTYPES)


def _byte_count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(?:([kmgt])(i?))?b?\s*", value.lower())
    if not match:
        raise ValueError("should be a size such as 256MB or 1GiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return round(float(match[1]) * (1024 if match[3] else 1000) ** power)


if TYPE_CHECKING:
    FormatName = str
    Codec = str
else:
    FormatName = Literal[*CODECS]
    Codec = Literal[*(codec for codecs in CODECS.values() for codec in codecs)]


ClassList = Annotated[tuple[Annotated[Name, BeforeValidator(number_as_text)], ...], Field(min_length=1)]
ClassNamesOrPath = Annotated[
    Annotated[ClassList, Tag("<list>")] | Annotated[Path, Tag("<path>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<path>"),
]


class Declaration(Section):
    content: str | None = Field(default=None, alias="as")
    shape: tuple[Count | None, ...] | None = None
    unit: Literal["s", "ms", "us", "ns"] | None = None  # of a Parquet column of times
    names: ClassNamesOrPath | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        check(self.content in (None, *CONTENTS), f"`as` takes one of {', '.join(CONTENTS)}")
        check(
            self.content == "tensor" or None not in (self.shape or ())[1:], "only the first size of a shape may be null"
        )
        return self

    @property
    def packs_numbers(self) -> bool:
        """Whether each value is bytes that hold an array. The shape then describes that array, and no list."""
        return self.content in (*RAW_DTYPES, "tensor")


class StoredList(Declaration):
    """`shape: [null]`, said by the type of a file's column rather than by the user."""


class Described(StoredList):
    """Said by a file beside the data, so it holds only as far as the values agree."""


class Disputed(StoredList):
    """The inputs give the feature different shapes, so only the config can say which it has."""


class SchemaSection(Section):
    on_conflict: Literal["fail", "widen"] = "fail"
    features: dict[str, Declaration] = Field(default_factory=dict)


class Columns(Section):
    keep: Annotated[Names, Field(min_length=1)] | None = None
    drop: Names | None = None
    rename: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        check(len(self.given("keep", "drop")) < 2, "give keep or drop, not both")
        return self

    def opened(self, labels: Collection[str]) -> Self:
        """With the labels of a nested value's features in place of its name."""

        def leaves(name: str) -> list[str]:
            inside = [] if name in labels else [label for label in labels if label.startswith(f"{name}/")]
            return inside or [name]

        lists = {key: getattr(self, key) for key in ("keep", "drop")}
        opened = {key: [leaf for name in names for leaf in leaves(name)] for key, names in lists.items() if names}
        chosen = self.model_copy(update=opened)
        rename: dict[str, str] = {}
        for old, new in sorted(self.rename.items()):  # so a field's own new name wins over that of its parent
            kept = list(filter(chosen.keeps, leaves(old))) or leaves(old)
            rename |= {leaf: new + leaf.removeprefix(old) for leaf in kept}
        return chosen if rename == self.rename else chosen.model_copy(update={"rename": rename})

    @property
    def named(self) -> list[str]:
        return [*(self.keep or self.drop or ()), *self.rename]

    def name_after(self, name: str) -> str | None:
        """None if it gives that name to another."""
        if name in self.rename:
            return self.rename[name]
        return None if name in self.rename.values() else name

    def keeps(self, name: str) -> bool:
        return name not in (self.drop or ()) if self.keep is None else name in self.keep


class Output(Section):
    path: Path
    format: FormatName = DEFAULT_FORMAT
    compression: Codec | None = None
    shards: Annotated[Count, Field(le=limits.SHARDS)] | None = None
    shard_size: Annotated[Count, BeforeValidator(_byte_count)] | None = None
    shuffle: (
        Annotated[
            Annotated[bool, Tag("<switch>")] | Annotated[Names, Tag("<names>")],
            Discriminator(lambda value: "<switch>" if isinstance(switch(value), int) else "<names>"),
        ]
        | None
    ) = None
    name: str | None = None
    samples: bool = True
    rejects: bool | None = None
    tfds: str | None = None
    may_omit_nulls: bool | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Section) else {"path": value}

    @property
    def codec(self) -> str:
        return self.compression or CODECS[self.format][0]

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str | None) -> str | None:
        if name is not None:
            fields = {"split": "train", "shard": 0, "shards": 1, "records": 1}
            for _, field, layout, _ in string.Formatter().parse(name):
                check(field is None or field in fields, f"{{{field}}} is not one of {', '.join(fields)}")
                check(not re.search(r"[0-9]{3}|\{", layout or ""), f"the format {layout!r} is too wide")
            check(re.fullmatch(r"[^./_][^/\0]*", name.format(**fields)), "should not hold / or start with . or _")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        codecs = CODECS[self.format]
        check(self.codec in codecs, f"the compression of {self.format} is one of {', '.join(codecs)}")
        check(len(self.given("shards", "shard_size")) < 2, "give shards or shard_size, not both")
        if self.tfds is not None:
            check(re.fullmatch(r"[a-z][a-z0-9_]*", self.tfds), "tfds is a name in lower case, such as my_dataset")
            readable = self.format == "array_record" or (self.format, self.codec) == ("tfrecord", "none")
            check(readable, "tfds goes with uncompressed tfrecord, or with array_record")
            check(self.name is None, "tfds decides the shards' names, so it cannot go with `name`")
        return self


class Config(Section):
    """`load_config` validates the steps, and knows which commands need `input` and `output`."""

    input: Input | None = None
    types: SchemaSection = Field(default_factory=SchemaSection, alias="schema")
    steps: tuple[InstanceOf[StepConfig], ...] = Field(default=(), exclude=True)
    columns: Columns = Field(default_factory=Columns)
    output: Output | None = None
    seed: Seed = 0
    fitted: Path | None = None
    cache: Path | None = Field(default=None, exclude=True)  # it never changes what is written

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*super().known_keys(), *TOP_LEVEL]

    @property
    def skips_damage(self) -> bool:
        return self.input is not None and self.input.on_damage == "skip"

    @property
    def filters_records(self) -> bool:
        return bool(self.specs("filter") or self.specs("exclude"))

    @property
    def calls_functions(self) -> bool:
        return any(isinstance(value, Function) for value in self.step_values())

    @property
    def written(self) -> tuple[str, ...]:
        """The folders that a run fills."""
        return tuple(path for path in (self.output and self.output.path, self.cache) if isinstance(path, str))

    @property
    def earlier_columns(self) -> list[Columns]:
        """The `columns` steps but for the last of all, which is left to the writer."""
        return [each for each in self.specs("columns") if each is not self.columns]

    def specs(self, name: str) -> list[Any]:
        """The values of the steps that have this name."""
        return [step.spec for step in self.steps if step.name == name]

    def step_values(self) -> Iterator[Any]:
        return (value for step in self.steps for value in step.values())

    def resolved(self) -> dict[str, Any]:
        """Plain data, with absolute paths, that loads back as this config."""
        data = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        if self.steps and self.steps[0].listed:
            steps: dict[str, Any] = {"steps": [{step.name: step.resolved()} for step in self.steps]}
            if self.steps[-1].spec is self.columns:
                del data["columns"]
        else:
            given = {step.name: step.resolved() for step in self.steps}
            steps = {name: given[name] for name in TOP_LEVEL if name in given}
        return {key: data[key] for key in ("input", "schema") if key in data} | steps | data
