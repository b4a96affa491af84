"""`images` and `map`, for a batch of the records that are kept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.edits.columns import decoded, encoded
from tfrebuild.core.edits.results import ResultType, is_nested
from tfrebuild.core.errors import RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.rules.functions import UserFunction, user_traceback
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.plain import PlainDecoder
from tfrebuild.core.schema.stats import FeatureId


def changed_features(before: Batch, after: Batch, fields: Fields) -> frozenset[str]:
    """The labels of those whose values differ."""

    def contents(batch: Batch) -> Iterator[list[Any]]:
        for column in decoded(batch, [field.id for field in fields.fields]):
            values = column.values if isinstance(column.values, tuple) else [column.values]
            yield [column.offsets.tobytes(), *(part.tobytes() for part in values if part is not None)]

    both = zip(fields.by_label(), contents(before), contents(after), strict=True)
    return frozenset(label for label, old, new in both if old != new)


@dataclass(frozen=True)
class MapFunction:
    function: UserFunction
    declarations: dict[str, Declaration]

    def apply(self, batch: Batch, fields: Fields) -> tuple[Batch, dict[FeatureId, Column]]:
        known, function = fields.by_label(), self.function.load()
        results: dict[FeatureId, list[Any]] = {}
        like = {field.id: field for field in fields.fields}
        for row, record in enumerate(PlainDecoder(known).records(batch.data, batch.starts)):
            try:
                result = function(record)
            except (Exception, SystemExit) as error:
                raise RowError(
                    row, f"map: {self.function.name} raised an exception:\n{user_traceback(error)}"
                ) from None
            if not isinstance(result, Mapping) or not all(isinstance(name, str) and name for name in result):
                raise RowError(
                    row,
                    f"map: {self.function.name} returned {result!r:.80}.\n"
                    "Return the record, as a dict by feature name. To drop records, use `filter`.",
                )
            for name, value in result.items():
                feature = (
                    known[name].id if name in known else FeatureId(name, self._is_feature_list(name, value, fields))
                )
                if feature not in results:
                    results[feature] = [None] * len(batch)
                results[feature][row] = value
        columns = {}
        for feature, values in sorted(results.items()):
            floats = self.declarations.get(feature.name, Declaration()).content == "float32"
            field = like.get(feature)
            stored = ResultType("map", feature.name, feature.sequence, field, floats and not (field and field.dtype))
            columns[feature] = stored.column(values)
        new = encoded(columns, len(batch))
        return replace(batch, data=new.data, starts=new.starts, sizes=new.sizes, crcs=new.crcs), columns

    def _is_feature_list(self, name: str, value: Any, fields: Fields) -> bool:
        """Among Examples an array of several dimensions is flattened, as TensorFlow has it."""
        if self.declarations.get(name, Declaration()).shape or not is_nested(value):
            return False
        return fields.kind == "sequence_example" or not isinstance(value, np.ndarray)
