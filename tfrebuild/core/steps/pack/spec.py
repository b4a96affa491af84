"""The keys of `pack`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tfrebuild.core.config.base import Count, Name, Section, Seed, as_list, check, not_a_switch, switch

_Item = Annotated[int | float | str, BeforeValidator(not_a_switch)]


def _form(value: Any) -> str:
    if isinstance(value, dict):
        return "<dict>"
    return "<list>" if isinstance(value, list | tuple) else "<one>"


class PackSpec(Section):
    feature: Annotated[
        Annotated[Name, Tag("<one>")] | Annotated[list[Name], Field(min_length=1), Tag("<list>")],
        Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<one>"),
    ]
    length: Annotated[Count, Field(le=100_000_000)]
    separator: (
        Annotated[
            Annotated[_Item, Tag("<one>")]
            | Annotated[list[_Item], Tag("<list>")]
            | Annotated[dict[Name, _Item], Tag("<dict>")],
            Discriminator(_form),
        ]
        | None
    ) = None
    shuffle: Annotated[bool, BeforeValidator(switch)] = False
    seed: Seed | None = None
    whole: Annotated[bool, BeforeValidator(switch)] | None = None
    too_long: Literal["fail", "drop", "truncate"] | None = None

    @property
    def features(self) -> list[str]:
        return list(as_list(self.feature))

    @property
    def separators(self) -> dict[str, Any]:
        if isinstance(self.separator, dict):
            return self.separator
        return {} if self.separator is None else dict(zip(self.features, as_list(self.separator), strict=False))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        features = self.features
        check(len(set(features)) == len(features), "`feature` names one twice")
        check(self.whole or not self.too_long, "`too_long` needs `whole: true`, since other records are cut anyway")
        if self.separator is not None:
            given = self.separator if isinstance(self.separator, dict) else as_list(self.separator)
            form = ", ".join(f"{name}: VALUE" for name in features)
            check(
                len(given) == len(features) and self.separators.keys() == set(features),
                f"each feature needs a separator of its own, as in `separator: {{{form}}}`",
            )
        return self
