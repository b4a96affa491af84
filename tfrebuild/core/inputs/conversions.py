"""Which columns of a columnar input become features, and how exactly."""

from dataclasses import replace

from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.stats import LIST_PREFIX


def for_probe(source: Source) -> Source:
    """It only tells lists from scalars, so a column that no feature holds exactly is no obstacle."""
    return replace(source, conversion=replace(source.conversion, lossy=True))


def scanning_only(source: Source, names: list[str] | None, row_digests: frozenset[str] | None = None) -> Source:
    """For rules, which see float64 and decimals in full. None is every feature.

    INT96 columns are read too, to check their range.
    """
    conversion = source.conversion
    # Parquet's path of a nested column is not its label, so all times that could be such are taken.
    int96 = [label for label, kind in conversion.types.items() if conversion.files.int96 and kind.unit == "ns"]
    needed = None if names is None else frozenset({*(name.removeprefix(LIST_PREFIX) for name in names), *names, *int96})
    columns = None
    if needed is not None and row_digests is None and not source.recover:  # damage anywhere in a row drops it
        fields = (field for schema in conversion.files.schemas for field in schema)
        columns = sorted(
            {f.name for f in fields if not needed.isdisjoint([f.name, *dict(column_types(f.name, f.type))])}
        )
    conversion = replace(conversion, needed=needed, for_rules=True, scanned_columns=columns, row_digests=row_digests)
    return replace(source, conversion=conversion)
