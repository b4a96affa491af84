"""`dedupe`: of records with the same key one stays, a held-out one before one in train."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tfrebuild.core.config import base as base
from tfrebuild.core.config.base import Count, Name, Positive, Rules, Section, check, switch
from tfrebuild.core.expressions import keys as keys
from tfrebuild.core.ledger.ledger import Ledger as Ledger
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.key_columns import digest_columns, order_keys
from tfrebuild.core.passes.step import Conclusion, Position, Round, Select, Setup, Step
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.words import texts_of
from tfrebuild.core.selection.counts import KeyCounts as KeyCounts
from tfrebuild.core.selection.counts import counted_digests as counted_digests
from tfrebuild.core.selection.ranking import Ranking as Ranking
from tfrebuild.core.selection.ranking import RankRequest as RankRequest
from tfrebuild.core.selection.ranking import RankResult as RankResult
from tfrebuild.core.steps.dedupe.best import BestOfEach, Extreme
from tfrebuild.core.steps.dedupe.near import Bands, BestOfBands, shown_pairs
from tfrebuild.native import _native
from tfrebuild.native import arrays as arrays
from tfrebuild.native.arrays import Array as Array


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
    keeps_types = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        spec = spec if isinstance(spec, DedupeSpec) else DedupeSpec(key=None if spec is True else [spec])
        return [(NearDedupe if spec.near else Dedupe)(spec, position)]

    def __init__(self, spec: DedupeSpec, position: Position) -> None:
        super().__init__(spec, position)
        self.compares_records = not spec.given("key", "near")

    def prepare(self, setup: Setup, types: Types) -> None:
        if self.compares_records:
            setup.compares_rows.append(frozenset(types.pending))

    def bind(self, types: Types) -> None:
        self._key, keep = types.rules(self.spec.key, self.where, unrounded=True), self.spec.keep
        types.reads_whole_records |= self.compares_records
        self._order = None
        if isinstance(keep, Extreme):
            self._order = types.rule(keep.max or keep.min or "", f"{self.where}.keep", unrounded=True)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = self.key_columns(batch)
        if self._order:
            columns["order"] = order_keys(self._order, batch.view, batch.rows)
        return columns

    def key_columns(self, batch: WorkingBatch) -> dict[str, Any]:
        if self._key:
            return digest_columns(self._key, batch)
        records = batch.view.batch
        digests = _native.Scanner([], digests=True).scan(records.data, records.starts[batch.rows])[2]
        return {"digest": digests.view(np.uint64).reshape(-1, 2), "has_digest": np.ones(len(batch.rows), bool)}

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
        return self._bands.columns(*texts_of(self._text, batch.view, batch.rows), len(batch.rows))

    def rounds(self) -> list[Round]:
        return [BestOfBands(self.spec.keep, self.id)]

    def conclude(self, conclusion: Conclusion) -> None:
        conclusion.manifest.setdefault("near_duplicates", []).extend(shown_pairs(conclusion.stats))


STEP = Dedupe
