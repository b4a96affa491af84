"""`dedupe`: of records with the same key one stays, a held-out one before one in train."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Tag, model_validator

from tfrebuild.core.config.base import Rules, Section, check, switch
from tfrebuild.core.config.near import Near
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import RecordDigests, compare_records, digest_columns, order_keys
from tfrebuild.core.engine.passes.step import Conclusion, Position, Round, Select, Setup, Step
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.expressions import keys
from tfrebuild.core.steps.dedupe.best import BestOfEach, Extreme
from tfrebuild.core.steps.dedupe.near import BestOfBands, shown_pairs
from tfrebuild.core.steps.dedupe.near_images import BestOfNearImages, shown_images
from tfrebuild.core.steps.dedupe.nearness import Nearness

# After these steps an image still shows what it showed, so the report may have it as it was before them.
_KEEP_PICTURES = {"images", "sample", "filter", "prune", "exclude", "dedupe", "split", "resample"}


class DedupeSpec(Near):
    key: Rules | None = None  # None compares whole records
    keep: (
        Annotated[
            Annotated[Literal["first", "last"], Tag("<word>")] | Annotated[Extreme, Tag("<rule>")],
            Discriminator(lambda value: "<rule>" if isinstance(value, dict | Section) else "<word>"),
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check(not (self.key and self.near), "give key or near, not both; for both, list two steps")
        check(self.near or not self.ngram, "ngram goes with `near`")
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
            self._not_compared = compare_records(setup, types)

    def bind(self, types: Types) -> None:
        self._key = types.rules(self.spec.key, self.where, unrounded=True)
        keep = self.spec.keep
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
        self._nearness = Nearness(self.spec, self.where)
        self.records_per_key = 1 / self._nearness.bands.count
        self._shows_samples = bool(setup.config.output and setup.config.output.samples)

    def bind(self, types: Types) -> None:
        super().bind(types)
        self._near = types.rule(self.spec.near or "", f"{self.where}.near")

    def key_columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return self._nearness.columns(self._near, batch, self._shows_samples)

    def rounds(self) -> list[Round]:
        keep = self.spec.keep
        return [BestOfBands(keep, self.id), BestOfNearImages(keep, self.id, self._nearness.distance)]

    def conclude(self, conclusion: Conclusion) -> None:
        config = conclusion.config
        names = self._near.names
        later = {step.name for step in config.steps[self.number + 1 :]}
        is_only_resized = later <= _KEEP_PICTURES and all(map(config.columns.keeps, names))
        may_show = is_only_resized or not conclusion.lineage.is_dropped(names, self.id)
        pairs = [*shown_pairs(conclusion.stats), *shown_images(conclusion.stats, may_show)]
        conclusion.manifest.setdefault("near_duplicates", []).extend(pairs)


STEP = Dedupe
