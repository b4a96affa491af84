"""The config as a validated model. docs/config.md is its reference. Short forms become long ones here."""

import math
import re
import string
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from tfrebuild.core import limits
from tfrebuild.core.config.base import (
    Amount,
    ByKey,
    Count,
    FunctionForm,
    Name,
    Names,
    Path,
    Positive,
    Rule,
    Rules,
    Section,
    SplitName,
    TextForm,
    as_list,
    check,
    form_of,
    not_a_switch,
    number_as_text,
    switch,
)
from tfrebuild.core.config.base import Function as Function
from tfrebuild.core.config.edits import AllOf, Derived, Excludes, Filter, Joins, Mapped, Prunes, Sample
from tfrebuild.core.config.formats import CODECS, DEFAULT_FORMAT
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.config.input import Input as Input

RAW_DTYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
)
CONTENTS = ("text", "bytes", "image", "audio", "tensor", *RAW_DTYPES)


def _one_feature(value: Any) -> Any:
    check(isinstance(value, bool | str), "should be true, or one feature or expression")
    return switch(value)


def _no_bare_rule(value: Any) -> Any:
    check(not isinstance(value, str) or value not in Balance.model_fields, f"needs its value, as in {{{value}: ...}}")
    return value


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


class Values(Section):
    values: ByKey
    default: Amount | None = None


class Table(Section):
    table: Path
    key_column: Names | None = None
    weight_column: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    default: Amount | None = None


def _weight_form(value: Any) -> str:
    if not isinstance(value, dict) or "python" in value:
        return form_of(value)
    return "<Table>" if "table" in value else "<Values>"


Weight = Annotated[
    TextForm | FunctionForm | Annotated[Values, Tag("<Values>")] | Annotated[Table, Tag("<Table>")],
    Discriminator(_weight_form),
]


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


class StoredList(Declaration):
    """`shape: [null]`, said by the type of a file's column rather than by the user."""


class Described(StoredList):
    """Said by a file beside the data, so it holds only as far as the values agree."""


class SchemaSection(Section):
    on_conflict: Literal["fail", "widen"] = "fail"
    features: dict[str, Declaration] = Field(default_factory=dict)


class Split(Section):
    fractions: dict[SplitName, Positive] | None = None
    folds: Annotated[Count, Field(ge=2, le=limits.SPLITS)] | None = None
    holdout: Annotated[int, BeforeValidator(not_a_switch), Field(ge=0)] | None = None
    by: Rule | None = None
    stratify: Rules | None = None
    group: Rules | None = None
    hash: Rules | None = None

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
        return self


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


class Resample(Section):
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
    write_weight: Annotated[str, Field(min_length=1)] | None = None

    @property
    def repeat_factor(self) -> float | None:
        return self.balance.repeat_factor if isinstance(self.balance, Balance) else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.exactly_one("balance", "weight")
        by_key = self.balance or isinstance(self.weight, Values | Table)
        check(self.key or not by_key, "`key` is needed: the feature or expression whose values are weighed")
        per_key = self.given("size", "min_count", "max_count", "measure")
        check(self.balance or not per_key, f"{' and '.join(per_key)} can only go with `balance`, not with `weight`")
        check(not (self.repeat_factor and self.size), "repeat_factor takes no size")
        check(not (self.repeat_factor and self.measure), "repeat_factor counts records, and takes no measure")
        check((self.min_count or 0) <= (self.max_count or math.inf), "min_count is above max_count")
        return self


class Columns(Section):
    keep: Annotated[Names, Field(min_length=1)] | None = None
    drop: Names | None = None
    rename: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        check(len(self.given("keep", "drop")) < 2, "give keep or drop, not both")
        return self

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
    """`load_config` knows which commands need `input` and `output`."""

    input: Input | None = None
    types: SchemaSection = Field(default_factory=SchemaSection, alias="schema")
    sample: Sample | None = None
    join: Joins | None = None
    derive: dict[Name, Derived] | None = None
    prune: Prunes | None = None
    filter: Filter | None = None
    exclude: Excludes | None = None
    dedupe: Annotated[bool | str, BeforeValidator(_one_feature)] = False
    split: Split | None = None
    resample: Resample | None = None
    images: dict[Name, ImageEdit] | None = None
    map: Function | None = None
    columns: Columns = Field(default_factory=Columns)
    output: Output | None = None
    seed: Annotated[int, BeforeValidator(not_a_switch)] = 0

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    @property
    def skips_damage(self) -> bool:
        return self.input is not None and self.input.on_damage == "skip"

    @property
    def filters_records(self) -> bool:
        return bool(self.filter or self.exclude)

    def rules(self) -> list[tuple[str, Any]]:
        """Every expression, function and table, with its key."""
        given: dict[str, Any] = {
            "filter": list(self.filter.all.values()) if isinstance(self.filter, AllOf) else self.filter
        }
        given |= {
            f"derive.{name}": rule.of if isinstance(rule, Mapped) else rule
            for name, rule in (self.derive or {}).items()
        }
        for name, specs in (("join", self.join), ("exclude", self.exclude)):
            given[name] = [part for spec in specs or () for part in (spec, *spec.key)]
        given |= {"prune": [spec.keep for spec in self.prune or ()], "map": self.map}
        for name, keys in (("split", ("by", "stratify", "group", "hash")), ("resample", ("key", "weight", "measure"))):
            given |= {f"{name}.{key}": getattr(getattr(self, name), key, None) for key in keys}
        return [(where, rule) for where, rules in given.items() if rules is not None for rule in as_list(rules)]

    def resolved(self) -> dict[str, Any]:
        """Plain data, with absolute paths, that loads back as this config."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
