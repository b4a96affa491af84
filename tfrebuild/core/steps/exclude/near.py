"""`exclude` with `near`: drops the records whose text or image is nearly one of another dataset's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Conclusion, Position, Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import RankRequest, RankResult, matching
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.steps.dedupe.near import band_keys
from tfrebuild.core.steps.dedupe.near_images import best_matches, image_request, without_damaged
from tfrebuild.core.steps.dedupe.nearness import Nearness
from tfrebuild.core.steps.exclude.other import AgainstOther, NotInOther
from tfrebuild.native.arrays import Array


class NearColumns(Select):
    """Only makes the columns, for the other dataset. Its spec is the rule."""

    def __init__(self, rule: Any, position: Position, nearness: Nearness) -> None:
        super().__init__(rule, position)
        self._nearness = nearness

    def bind(self, types: Types) -> None:
        self._rule = types.rule(self.spec, self.where)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return self._nearness.columns(self._rule, batch)


class ExcludeNear(AgainstOther, Select):
    def prepare(self, setup: Setup, types: Types) -> None:
        other = self.other_dataset(setup, types)
        self._nearness = Nearness(self.spec, self.where)
        self.records_per_key = 1 / self._nearness.bands.count
        columns = NearColumns(other.key[0], replace(self.position, where=other.where), self._nearness)
        columns.id = self.id
        setup.other_inputs[self.id] = other.scanned_with(columns)
        self._spared = other.spared

    def bind(self, types: Types) -> None:
        self._rule = types.rule(self.spec.key[0], f"{self.where}.near")

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return self._nearness.columns(self._rule, batch)

    def rounds(self) -> list[Round]:
        return [_NoBandInOther(self._spared), _NoImageInOther(self._spared, self.id, self._nearness.distance)]

    def conclude(self, conclusion: Conclusion) -> None:
        super().conclude(conclusion)
        kinds = conclusion.stats.compared
        if kinds in ({(False, "image"), (True, "text")}, {(False, "text"), (True, "image")}):
            raise ConfigError(
                f"{self.where}.near holds images in one input and text in the other, so nothing could match.\n"
                "Name the other input's feature with `other_key`, or read the files that it names with `derive`."
            )


class _NoBandInOther(NotInOther):
    def keys(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        return band_keys(ledger, rows)


@dataclass(frozen=True)
class _NoImageInOther(NotInOther):
    step: int  # its id
    distance: int

    def prepare(self, ledger: Ledger) -> Ledger:
        found = {"text": ledger["has_text"], "image": ledger["image_state"]}
        kinds = {(ledger.branch == OTHER_INPUT, kind) for kind, has in found.items() if has[ledger.rows_in()].any()}
        return without_damaged(ledger.with_stats(ScanStats(steps={self.step: EditStats(compared=kinds)})), self.step)

    def ask(self, ledger: Ledger) -> RankRequest | None:
        is_other = np.full(ledger.rows, ledger.branch == OTHER_INPUT)
        return image_request(ledger, self.compared_rows(ledger), self.distance, {"is_other": is_other})

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        is_other = counts.columns["is_other"]
        matches = best_matches(codes, counts.columns["bits"], ~is_other, is_other, self.distance)
        return {"lost": matches >= 0} | matching(counts, lambda: matches)

    def losses(self, result: RankResult) -> Array:
        return result.by_key["lost"]
