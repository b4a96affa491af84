"""What the config's sections are made of."""

import json
import os
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from tfrebuild.core.errors import nearest
from tfrebuild.storage.local import absolute

_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def check(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def not_a_switch(value: Any) -> Any:
    check(not isinstance(value, bool), "should be a number, not true or false")
    return value


def switch(value: Any) -> Any:
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _resolve(value: Any, info: ValidationInfo) -> str:
    check(isinstance(value, str | os.PathLike) and os.fspath(value), "should be a path (quote one that is a number)")
    return absolute(os.fspath(value), (info.context or {}).get("folder", "."))


def _split_name(name: str) -> str:
    check(re.fullmatch(r"\w+", name), f"a split's name holds only letters, digits and _, unlike {name!r}")
    return name


def _key_text(key: Any) -> str:
    if isinstance(key, tuple):
        return json.dumps([_key_text(part) for part in key])
    return key.decode(errors="surrogateescape") if isinstance(key, bytes) else str(key)


def text_keys(mapping: Any) -> Any:
    if not isinstance(mapping, dict):
        return mapping
    texts = {_key_text(key): value for key, value in mapping.items()}
    check(len(texts) == len(mapping), "two keys are spelt the same")
    return texts


Count = Annotated[int, BeforeValidator(not_a_switch), Field(gt=0, lt=2**62)]
Seed = Annotated[int, BeforeValidator(not_a_switch)]
Amount = Annotated[float, BeforeValidator(not_a_switch), Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[Amount, Field(gt=0)]
Path = Annotated[str, BeforeValidator(_resolve)]
Paths = Annotated[list[Path], BeforeValidator(as_list), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(as_list)]
Name = Annotated[str, Field(min_length=1)]
SplitName = Annotated[str, AfterValidator(_split_name)]
ByKey = Annotated[dict[str, Amount], BeforeValidator(text_keys), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)
    packages: ClassVar[tuple[str, ...]] = ()  # the optional ones that a worker needs for it

    def read_by_workers(self) -> list[str]:
        """The paths that workers open themselves, and that are no input."""
        return []

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.long_form(value)
        if isinstance(value, dict):
            known = cls.known_keys()
            for key in value:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}. {nearest(str(key), known, 'keys')}")
        return value

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def exactly_one(self, *names: str) -> None:
        check(len(self.given(*names)) == 1, f"give exactly one of {', '.join(names)}")


class Function(Section):
    python: Any
    args: Names | None = None
    depends: Paths | None = None  # files and folders that it uses where Python cannot see it

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {"python": value} if callable(value) else value

    @field_validator("python")
    @classmethod
    def _locate(cls, value: Any, info: ValidationInfo) -> str | Callable[..., Any]:
        if callable(value):
            return value  # type: ignore[no-any-return]
        module, _, name = str(value).rpartition(":")
        check(module and name, "should be file.py:function or package.module:function")
        return f"{_resolve(module, info) if module.endswith('.py') else module}:{name}"

    @field_serializer("python")
    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', type(value).__name__)}"


def form_of(value: Any) -> str:
    if isinstance(value, Section):
        return f"<{type(value).__name__}>"
    return "<Function>" if isinstance(value, dict) or callable(value) else "<text>"


def number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


TextForm = Annotated[str, BeforeValidator(number_as_text), Field(min_length=1), Tag("<text>")]
FunctionForm = Annotated[Function, Tag("<Function>")]
Rule = Annotated[TextForm | FunctionForm, Discriminator(form_of)]
Rules = Annotated[list[Rule], BeforeValidator(as_list), Field(min_length=1)]
