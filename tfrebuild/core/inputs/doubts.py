"""What files may mean in two ways. The run stops, unless the config settles it or makes no use of it."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.config.mentions import mentioned, mentioned_by
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.records.from_arrow import EVERY_COLUMN, Conversion

_FEW_FILES = 10  # More files than this, of one object each, are records.


def require_no_doubt(conversion: Conversion, config: Config) -> None:
    choices = [each.opened(conversion.types) for each in (*config.earlier_columns, config.columns)]
    read = mentioned_by(conversion.doubts, (step for step in config.steps if step.name != "columns"))
    # `split.hash` leaves numbers where they were when words join them.
    hashed = {part for spec in config.specs("split") for part in spec.hash or () if isinstance(part, str)}
    for label, problem in conversion.doubts.items():
        is_used = label == EVERY_COLUMN or label in read or _is_written(label, choices)
        if is_used and label not in hashed & conversion.odd_ids:
            raise DataError(problem)


def _is_written(label: str, choices: list[Any]) -> bool:
    for choice in choices:
        if not choice.keeps(label):
            return False
        label = choice.rename.get(label, label)
    return True


def object_of_records(dataset: Dataset, config: Config) -> str | None:
    """The error for `.json` files that would each be one record, and that look like many."""
    files = [file for file in dataset.files if file.format == "jsonl" and re.search(r"\.json(\.\w+)?$", file.path)]
    if not config.input or config.input.given("format", "field") or not 0 < len(files) <= _FEW_FILES:
        return None
    if any(not file.contents or file.contents.rows != 1 or file.contents.unit == "item" for file in files):
        return None
    schema = files[0].surveyed.schema
    remedy = "if it is one record, set `input.format: jsonl`"
    if _is_from_pandas(schema):
        return f'{files[0].path} is a table as pandas writes it.\nSave it with `orient="records"`; or, {remedy}.'
    if (
        len(schema) > 1
        and all(map(pa.types.is_list, schema.types))
        and not any(_lists_of_objects(schema))
        and not mentioned(schema.names, config)
    ):
        return f"{files[0].path} may be a table, with a list for each column.\nSave a list of objects; or, {remedy}."
    lists = list(_lists_of_objects(schema))
    named = "\n".join(value for value in config.step_values() if isinstance(value, str))
    if not lists or mentioned(lists, config) or any(f"{name}/" in named for name in lists):
        return None
    problem = f"{files[0].path} is one JSON object around a list"
    return f"{problem}.\nFor its items, set `input.field: {lists[0]}`; or, {remedy}."


def _lists_of_objects(fields: Any, prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _lists_of_objects(field.type, f"{prefix}{field.name}/")
        elif pa.types.is_list(field.type) and pa.types.is_struct(field.type.value_type):
            yield prefix + field.name


def _is_from_pandas(schema: Any) -> bool:
    """By columns or by index, each field has the same keys, and those on one of the two levels number the rows."""
    if set(schema.names) == {"columns", "index", "data"}:
        return True
    if not len(schema) or not all(pa.types.is_struct(kind) or kind == pa.json_() for kind in schema.types):
        return False
    keys = {tuple(kind.names) for kind in schema.types if pa.types.is_struct(kind)}
    are_numbers = any(all(map(str.isdecimal, names)) for names in (schema.names, *keys))
    return len(keys) <= 1 and (are_numbers or (len(schema) > 1 and not any(_lists_of_objects(schema))))
