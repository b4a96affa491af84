"""The keys that `dedupe` and `exclude` share."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from tfrebuild.core.config.base import Count, Name, Positive, Section, check


class Near(Section):
    near: Name | None = None
    threshold: Annotated[Positive, Field(ge=0.1, le=1)] | None = None
    ngram: Annotated[Count, Field(le=1000)] | None = None
    distance: Annotated[StrictInt, Field(ge=0, le=16)] | None = None

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        is_for_text = self.given("threshold", "ngram")
        check(self.near or not self.given("threshold", "distance"), "threshold and distance go with `near`")
        check(self.distance is None or not is_for_text, "distance is for images, and threshold and ngram are for text")
        return self
