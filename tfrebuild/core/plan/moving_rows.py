"""Whether a rebuild's rows can move as Arrow, and what the scan then reads."""

from dataclasses import replace

from tfrebuild.core.config.model import Config
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.schema.column_types import column_types
from tfrebuild.core.schema.stats import LIST_PREFIX


def with_rows(config: Config, source: Source) -> Source:
    """Where they cannot although the formats would allow it, a warning says why."""
    by_format, output, choice = source.dataset.by_format(), config.output, config.columns
    if output is None or list(by_format) != [output.format] or not format_named(output.format).columnar:
        return source

    def wanted(name: str, labels: list[str]) -> bool:
        if output.rejects:
            return True
        return not {name, *labels}.isdisjoint(choice.keep) if choice.keep else name not in (choice.drop or ())

    rows: Rows | str | None
    if rewriting := config.given("prune", "images", "map"):
        rows = f"`{rewriting[0]}` works on records"
    else:
        widen = config.types.on_conflict == "widen"
        rows = format_named(output.format).rows(source.storage, source.dataset.files, source.conversion, wanted, widen)
    if isinstance(rows, str) and source.conversion.files.schemas:
        source.dataset.warnings.append(f"{rows}, so the columns get the types of features: int64, float32 and strings")
    return source if rows is None or isinstance(rows, str) else replace(source, rows=rows)


def for_probe(source: Source) -> Source:
    """It only tells lists from scalars, so a column that no feature holds exactly is no obstacle."""
    return replace(source, conversion=replace(source.conversion, lossy=True)) if source.rows else source


def with_declared_derived(config: Config, source: Source) -> Config:
    """A column with a declared type gets that type by passing through its feature, as if derived from itself."""
    declared = [
        name
        for name, said in config.types.features.items()
        if source.rows and (said.content or said.shape or said.names) and name in source.conversion.types
    ]
    return (
        config.model_copy(update={"derive": {name: name for name in declared} | (config.derive or {})})
        if declared
        else config
    )


def scanning_only(source: Source, names: list[str] | None, row_digests: bool) -> Source:
    """With None, every feature. INT96 columns are read to check their range."""
    conversion = source.conversion
    needed = (
        None
        if names is None
        else frozenset({*(name.removeprefix(LIST_PREFIX) for name in names), *names, *conversion.files.int96})
    )
    columns = None
    if needed is not None and not row_digests and not source.recover:  # damage anywhere in a row drops it
        fields = (field for schema in conversion.files.schemas for field in schema)
        columns = sorted({f.name for f in fields if any(label in needed for label, _ in column_types(f.name, f.type))})
    conversion = replace(conversion, needed=needed, for_rules=True, scanned_columns=columns, row_digests=row_digests)
    return replace(source, conversion=conversion)


def column_names(source: Source) -> frozenset[str]:
    """Of the input's columns, and of the features that they would be."""
    schemas = [*source.conversion.files.schemas, source.rows.schema] if source.rows else []
    return frozenset([*source.conversion.types, *(name for schema in schemas for name in schema.names)])
