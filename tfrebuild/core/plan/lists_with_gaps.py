"""Finds the lists of plain values that have a null inside. No feature holds one, so records carry them whole.

The same goes for a uint64 past int64.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.core.inputs.source import ReadOptions, Source
from tfrebuild.core.records.gaps import fits_feature
from tfrebuild.core.records.leaves import innermost, is_list, leaves
from tfrebuild.core.records.whole_values import is_nested
from tfrebuild.native.arrays import Arrow


def lists_with_gaps(source: Source, program: Program) -> set[str]:
    """Of the columns that become features on their way from columnar files to columnar files."""
    conversion = source.conversion
    if source.rows or source.arrow_schema is None:
        return set()
    others = {*conversion.whole, *conversion.passengers, *conversion.declared}
    columns = (column for schema in conversion.files.schemas for column in schema)
    lists = {column.name for column in columns if is_list(column.type) and not is_nested(column.type)}
    names = set(filter(replace(conversion, needed=program.reads, unused=program.unused).is_wanted, lists - others))
    if not names:
        return set()
    only_columns = replace(
        conversion, needed=frozenset(), for_rules=True, keeps_columns=True, scanned_columns=sorted(names), passengers={}
    )
    look = partial(_found_in, ReadOptions(source.storage, only_columns, source.recover), names)
    return set().union(*in_shares(source.storage, source.dataset.files, look, reads_through=True))


def _found_in(options: ReadOptions, names: set[str], files: Sequence[InputFile]) -> set[str]:
    unsigned = {label for label, kind in options.conversion.types.items() if kind.value == pa.uint64()}
    found: set[str] = set()
    for file in files:
        if names <= found | (format_named(file.format).without_nulls(options.storage, file) - unsigned):
            continue
        # The scan reports damage.
        for rows in (item.columns for item in options.reader(file, Range(0)) if not isinstance(item, Damage)):
            for name in names.intersection(rows.schema.names):
                found.update(label for label, leaf in leaves(name, rows[name]) if _has_gap(leaf))
    return found & names


def _has_gap(leaf: Arrow) -> bool:
    values = innermost(leaf)
    return not fits_feature(leaf) or (values.type == pa.uint64() and (pc.max(values).as_py() or 0) >= 2**63)
