"""`dedupe`: of records with the same key one stays, a held-out one before one in train."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tfrebuild.core.config.base import Count, Name, Positive, Rules, Section, check, switch
from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.partitions import names_split
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.key_columns import RecordDigests, digest_columns, order_keys
from tfrebuild.core.passes.step import Conclusion, Position, Round, Select, Setup, Step
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.words import wording_of
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.steps.dedupe.best import BestOfEach, Extreme
from tfrebuild.core.steps.dedupe.near import Bands, BestOfBands, shown_pairs


class DedupeSpec(Section):
    key: Rules | None = None  # None compares whole records
    keep: (
        Annotated[
            Annotated[Literal["first", "last"], Tag("<word>")] | Annotated[Extreme, Tag("<rule>")],
            Discriminator(lambda value: "<rule>" if isinstance(value, dict | Section) else "<word>"),
        ]
        | None
    ) = None
    near: Name | None = None
    threshold: Annotated[Positive, Field(ge=0.1, le=1)] | None = None
    ngram: Annotated[Count, Field(le=1000)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check(not (self.key and self.near), "give key or near, not both; for both, list two steps")
        check(self.near or not self.given("threshold", "ngram"), "threshold and ngram go with `near`")
        return self


def _short_form(value: Any) -> Any:
    check(isinstance(value, bool | str), "should be true, one feature or expression, or a section with `key`")
    return switch(value)


class Dedupe(Select):
    spec_type = Annotated[
        Annotated[bool | str, BeforeValidator(_short_form), Tag("<short>")] | Annotated[DedupeSpec, Tag("<section>")],
        Discriminator(lambda value: "<section>" if isinstance(value, dict | Section) else "<short>"),
    ]
    spec: DedupeSpec
    keeps_types = needs_intact_records = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        spec = spec if isinstance(spec, DedupeSpec) else DedupeSpec(key=None if spec is True else [spec])
        return [(NearDedupe if spec.near else Dedupe)(spec, position)]

    def __init__(self, spec: DedupeSpec, position: Position) -> None:
        super().__init__(spec, position)
        self.compares_records = not spec.given("key", "near")

    def prepare(self, setup: Setup, types: Types) -> None:
        if self.compares_records:
            # A record in `split=train/` is a duplicate of the same one in `split=test/`.
            folders = {name for file in setup.source.dataset.files for name, _ in file.partition if names_split(name)}
            self._not_compared = [FeatureId(name, False) for name in sorted(folders)]
            setup.compares_rows.append(frozenset({*types.pending, *folders}))

    def bind(self, types: Types) -> None:
        self._key, keep = types.rules(self.spec.key, self.where, unrounded=True), self.spec.keep
        if self.compares_records:
            self._digests = RecordDigests(types, self.where, self._not_compared)
        self._order = None
        if isinstance(keep, Extreme):
            self._order = types.rule(keep.max or keep.min or "", f"{self.where}.keep", unrounded=True)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = self.key_columns(batch)
        if self._order:
            columns["order"] = order_keys(self._order, batch.view, batch.rows)
            columns["has_order"] = ~keys.is_missing(columns["order"])
        return columns

    def key_columns(self, batch: WorkingBatch) -> dict[str, Any]:
        if self._key:
            return digest_columns(self._key, batch)
        return {"digest": self._digests.of(batch), "has_digest": np.ones(len(batch.rows), bool)}

    def rounds(self) -> list[Round]:
        return [BestOfEach(self.spec.keep)]


class NearDedupe(Dedupe):
    reasons = ("near_duplicate",)

    def prepare(self, setup: Setup, types: Types) -> None:
        self._bands = Bands.for_threshold(self.spec.threshold or 0.8, self.spec.ngram or 5)
        self.records_per_key = 1 / self._bands.count

    def bind(self, types: Types) -> None:
        super().bind(types)
        self._text = types.rule(self.spec.near or "", f"{self.where}.near")

    def key_columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return self._bands.columns(*wording_of(self._text, batch.view, batch.rows), len(batch.rows))

    def rounds(self) -> list[Round]:
        return [BestOfBands(self.spec.keep, self.id)]

    def conclude(self, conclusion: Conclusion) -> None:
        conclusion.manifest.setdefault("near_duplicates", []).extend(shown_pairs(conclusion.stats))


STEP = Dedupe
