"""pandas stores an index of evenly spaced integers as its ends. One with a name is data, so it becomes a column."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.records.pandas_metadata import PANDAS_KEY, said_by_pandas
from tfrebuild.native import arrays


def _named_range(parquet: Any) -> tuple[str, range] | None:
    """Another tool may have changed the rows and kept the metadata. pandas too goes by their number."""
    match said_by_pandas(parquet.metadata).get("index_columns"):
        case [{"kind": "range", "name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            numbers = range(start, stop, step)
            if name not in parquet.schema_arrow.names and len(numbers) == parquet.metadata.num_rows:
                return name, numbers
    return None


def schema_of(parquet: Any) -> Any:
    schema = parquet.schema_arrow
    if (found := _named_range(parquet)) is None:
        return schema
    name, _ = found
    said = said_by_pandas(parquet.metadata)
    column = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    said |= {"index_columns": [name], "columns": [*said.get("columns", ()), column]}
    metadata = (schema.metadata or {}) | {PANDAS_KEY: json.dumps(said)}
    return schema.append(pa.field(name, pa.int64())).with_metadata(metadata)


def batches_of(parquet: Any, size: int, groups: list[int] | None, row: int, names: list[str] | None) -> Iterator[Any]:
    """`row` is the number of the first in the file. None stands for all groups, and for all columns."""
    name, numbers = _named_range(parquet) or (None, range(0))
    stored = names and [each for each in names if each != name]
    for batch in parquet.iter_batches(size, groups, stored, use_threads=False):
        if name is None or (names is not None and name not in names):
            yield batch
        else:
            index = numbers.start + numbers.step * np.arange(row, row + batch.num_rows)
            yield batch.append_column(name, arrays.to_arrow(index))
        row += batch.num_rows
