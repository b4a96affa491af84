"""The objects that Python callers give in place of a path, as Arrow record batches. No library is imported for them."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.errors import ConfigError, RowError
from tfrebuild.core.inputs.python_rows import batch_of, column_of, is_row

_DATASET_ROWS_AT_ONCE = 1000


def _is_a(value: Any, library: str, *names: str) -> bool:
    """Whoever has such an object has imported its library."""
    classes = (getattr(sys.modules.get(library), name, None) for name in names)
    return any(isinstance(each, type) and isinstance(value, each) for each in classes)


def has_splits(value: Any) -> bool:
    return _is_a(value, "datasets", "DatasetDict", "IterableDatasetDict")


def is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and is_row(value[0]) and not has_splits(value[0])
    is_dataset = has_splits(value) or _is_a(value, "datasets", "Dataset", "IterableDataset")
    return is_dataset or hasattr(type(value), "__arrow_c_stream__")


def reader_of(value: Any, where: str) -> Any:
    """A `pyarrow.RecordBatchReader`. Raises a RowError if a value would change."""
    if isinstance(value, list | tuple):
        return pa.Table.from_batches([batch_of(value)]).to_reader()
    if _is_a(value, "datasets", "IterableDataset"):
        raise ConfigError(f"{where}: an IterableDataset may never end.\nLoad it without streaming, or give its list().")
    if _is_a(value, "datasets", "Dataset"):
        return _dataset_reader(value, where)
    if _is_a(value, "pandas", "DataFrame"):
        return _frame_table(value).to_reader()
    try:
        return pa.RecordBatchReader.from_stream(value)
    except pa.ArrowInvalid as error:
        raise ConfigError(f"{where}: this {type(value).__name__} is no table ({error}).\nGive a DataFrame.") from None


def _dataset_reader(dataset: Any, where: str) -> Any:
    from datasets.table import embed_table_storage

    shown = dataset.format
    if shown["type"] == "custom":
        raise ConfigError(
            f"{where}: this Dataset has a transform, which its stored rows lack.\n"
            "Apply it with Dataset.map, or remove it with with_format(None)."
        )
    if not shown["output_all_columns"] and shown["columns"] != dataset.column_names:
        dataset = dataset.select_columns(shown["columns"])
    schema = dataset.features.arrow_schema

    def batches() -> Iterator[Any]:
        # Unlike `dataset.data`, this follows `select`, `shuffle` and `filter`. Images that are only named are read.
        for table in dataset.with_format("arrow").iter(_DATASET_ROWS_AT_ONCE):
            embedded = embed_table_storage(table.select(schema.names).replace_schema_metadata(schema.metadata))
            yield from embedded.combine_chunks().cast(schema).to_batches()

    return pa.RecordBatchReader.from_batches(schema, batches())


def _frame_table(frame: Any) -> Any:
    """An index is data unless it only numbers the rows, as it does after a filter, or repeats a column."""
    columns = []
    for number, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number).to_series()
        is_numbering = name is None and level.dtype.kind in "iu"
        is_repeated = name in frame.columns and level.array.equals(frame[name].array)
        if not is_numbering and not is_repeated:
            unnamed = "index" if frame.index.nlevels == 1 else f"level_{number}"
            columns.append((unnamed if name is None else name, level))
    columns += frame.items()
    names = [str(name) for name, _ in columns]
    return pa.table([_series_column(str(name), series) for name, series in columns], names)


def _series_column(name: str, series: Any) -> Any:
    """To pandas, NaN is a missing value."""
    if series.dtype == object:
        return column_of(name, series.where(series.notna(), None).tolist())
    if series.dtype == "category" and series.cat.categories.inferred_type == "interval":
        series = series.cat.rename_categories(str)  # The bins of `pandas.cut` become labels such as "(0, 5]".
    try:
        return pa.array(series)
    except (pa.ArrowException, TypeError) as error:
        problem = f"{name!r} is {series.dtype}, which no Arrow column holds ({error})"
        raise RowError(0, f"{problem}.\nConvert it with astype, or drop it.") from None
