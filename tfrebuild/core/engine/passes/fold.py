"""A step that makes new records of several. Its rounds decide where each record goes, and there it folds them."""

import json
from typing import Any, NamedTuple

import numpy as np

from tfrebuild.core.config.base import as_list
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import packed
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.json_values import is_json
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class Placed(NamedTuple):
    rows: Array  # ascending; one that goes to several buckets comes once for each
    buckets: Array  # their numbers rise with the order of the new records
    columns: dict[str, Any]  # that travel with each


class Folded(NamedTuple):
    records: Batch
    numbers: Array  # which seeds act on, so they must not depend on the buckets
    sources: Array  # for each, one of the records that it was made of
    made: int  # how many of them count as new


class Fold(Select):
    reshapes = ends_pass = each_copy = needs_all_features = needs_records = True
    features: list[FeatureId]  # that it folds; set when it is bound

    def leaving(self, ledger: Ledger) -> Ledger:
        """The columns are still needed for routing."""
        return ledger

    def placed(self, ledger: Ledger, bucket_bytes: int) -> Placed:
        raise NotImplementedError

    def order(self, columns: dict[str, Any]) -> Array:
        """In which `fold` wants a bucket's records."""
        raise NotImplementedError

    def fold(self, records: Batch, columns: dict[str, Any]) -> Folded:
        raise NotImplementedError

    def made_of(self, columns: dict[str, Any], folded: Folded) -> tuple[Array, Array]:
        """For `why`: pairs of a new record and one that went into it. Unless it says more, each is made of a run."""
        every = np.arange(len(columns["split"]))
        return np.searchsorted(folded.sources, every, "right") - 1, every


def stored_constant(types: Types, label: str, value: Any, where: str) -> Column:
    """One cell with a value or a list from the config, as the feature stores it."""
    values = as_list(value)
    feature_type = types.of(label)
    if is_json(feature_type.value_type):
        values = list(map(json.dumps, values))
    kind = types.shape(label).kind
    allowed = {"bytes": (str,), "int64": (int, bool), "float": (int, float), None: (str, int, bool, float)}[kind]
    fits = all(type(each) in allowed and (kind != "int64" or abs(each) < 2**63) for each in values)
    if not fits or (len(values) > 1 and types.exact and not types.holds_lists(label)):
        raise ConfigError(f"{where}: {value!r} does not fit {label!r}, which holds {kind} values.\nGive one that does.")
    if feature_type.carried == "decimal" or kind == "bytes":
        data = arrays.binary_of(str(each).encode() for each in values)
    elif kind == "int64":
        data = np.array(values, np.int64)
    else:
        data = np.array(values, np.float64 if kind else object)
    lengths = np.array([len(values)])
    column = column_of(data if kind else None, lengths, np.ones(1, bool), None, bool(feature_type.carried))
    return packed(column, feature_type.carried)
