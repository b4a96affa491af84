"""The parser that TFDS has for ArrayRecord has no default for a feature that a record lacks."""

from typing import Self

import numpy as np

from tfrebuild.core.config.model import Config
from tfrebuild.core.config.steps import StepConfig
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Position, RecordStep
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import RowError


class RequireEveryFeature(RecordStep):
    """It comes last, and so sees just the records that are written. It reads only features that some record lacks."""

    needs_all_features = needs_settled_types = keeps_types = True
    reads_weight = False

    @classmethod
    def after(cls, config: Config) -> Self:
        return cls(None, Position(StepConfig("tfds", None), len(config.steps), "output.tfds", config.seed))

    def bind(self, types: Types) -> None:
        labels = types.labels() if types.exact else []
        kept = (label for label in labels if types.config.columns.keeps(label))
        self._unsure = [label for label in kept if not types.is_always_there(label)]
        types.read(self.where, self._unsure)

    def apply(self, batch: WorkingBatch) -> None:
        for label in self._unsure:
            column = batch.view.column(label)[0]
            if column.steps is None and not (has_it := column.typed[batch.rows]).all():
                raise RowError(
                    batch.rows[np.argmin(has_it)],
                    f"{self.where}: this record lacks {label!r}, and TFDS cannot read such a record from ArrayRecord.\n"
                    "Write `format: tfrecord`, give the feature a default with `derive`, or drop it.",
                )
