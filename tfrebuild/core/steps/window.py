"""`window`: one record for each window of parallel lists."""

from typing import Any, Literal

import numpy as np

from tfrebuild.core.config.base import Count
from tfrebuild.core.engine.edits.items import ParallelItems
from tfrebuild.core.engine.passes.feature_types import Target, Types
from tfrebuild.core.engine.passes.step import Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.records.columns import Column
from tfrebuild.core.steps.explode import Explode, ExplodeSpec, Pieces
from tfrebuild.native import _native, arrays


class WindowSpec(ExplodeSpec):
    size: Count
    stride: Count | None = None
    remainder: Literal["drop", "keep"] = "drop"


class Window(Explode):
    spec_type = WindowSpec
    spec: WindowSpec
    counts = ("items_dropped",)

    @property
    def items_per_piece(self) -> int:
        return self.spec.stride or self.spec.size

    def prepare(self, setup: Setup, types: Types) -> None:
        super().prepare(setup, types)
        cut = types.matching(self.spec.features, self.where)
        # `chat` says how its labels are padded, in this run or in an input's manifest.
        padded = {*setup.source.dataset.sidecars.padding, *(name for step in setup.earlier for name in step.padding)}
        if "input_ids" in cut and "labels" not in cut and "labels" in padded & types.current_names():
            raise ConfigError(
                f"{self.where} would cut 'input_ids' and leave their 'labels' whole.\n"
                "List both under `features`, or drop the labels in a `columns` step before."
            )

    def whole_type_after(self, column: str, kind: Any) -> Any:
        return kind

    def reshaped(self, types: Types, name: str) -> Target:
        if types.shape(name).candidates[0].sequence:
            step_shape = types.declaration(name).shape
            if not step_shape:
                step_shape = (None,) if types.holds_lists(name) else ()
            return types.reshape(name, True, step_shape, self.id)
        return types.reshape(name, False, (None, *types.item_shape(name)), self.id)

    def pieces(self, items: ParallelItems, batch: WorkingBatch) -> Pieces:
        size = self.spec.size
        stride = self.items_per_piece
        lengths = items.counts
        windows = np.maximum((lengths - size) // stride + 1, 0)
        if self.spec.remainder == "keep":
            windows += lengths > np.maximum(windows * stride, ((windows - 1) * stride + size) * (windows > 0))
        records = np.repeat(np.arange(len(windows)), windows)
        numbers = arrays.spans(np.zeros_like(windows), windows)
        counts = np.minimum(size, lengths[records] - numbers * stride)
        unseen = counts - max(0, size - stride) * (numbers > 0)  # by the window before
        held = _native.running_totals(records, unseen, len(lengths))[1]
        batch.count("items_dropped", batch.rows, (lengths - held)[batch.rows])
        return Pieces(records, numbers, numbers * stride, counts)

    def column(self, items: ParallelItems, name: str, pieces: Pieces) -> Column:
        return items.lists(name, pieces.records, pieces.counts, arrays.spans(pieces.starts, pieces.counts))


STEP = Window
