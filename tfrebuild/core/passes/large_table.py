"""A table that is too large for every worker to hold is scanned like an input, and meets the records by key."""

import ast
from contextlib import closing, suppress
from dataclasses import dataclass

import pyarrow as pa

from tfrebuild.core.config import tables
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Columns, Config, Declaration, SchemaSection
from tfrebuild.core.edits.tables import TableUse
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.formats.streams import compression_of
from tfrebuild.core.inputs.conversions import for_probe
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.settling import types_of_input
from tfrebuild.core.passes.step import Setup
from tfrebuild.core.rules.probe import Probe
from tfrebuild.core.rules.rule import ExpressionRule, Rule
from tfrebuild.core.rules.tables import Table
from tfrebuild.core.schema.class_names import names_of_key
from tfrebuild.storage.local import Storage

LARGE_BYTES, LARGE_ROWS = 32 << 20, 2_000_000  # of a text file, and of Parquet
_START_BYTES = 1 << 20


@dataclass(frozen=True)
class LargeTable:
    source: Source
    probe: Probe
    types: Types  # of its own columns
    keys: list[str]
    values: dict[str, str]  # the column of each feature
    is_csv: bool

    @classmethod
    def open(cls, spec: tables.Join | tables.Exclude, setup: Setup, types: Types, where: str) -> "LargeTable | None":
        """None if the table is small, or needs a leniency that only the reader of whole tables has."""
        ours, path = types.copy(), spec.table or ""
        if not (found := types.storage.stat(path)) or found.size < min(LARGE_BYTES, LARGE_ROWS):
            return None
        with suppress(RebuildError):
            rules = ours.rules(spec.key, where)
            kinds = [ours.result_shape(r).kind if isinstance(r, ExpressionRule) else None for r in rules]
            if set(kinds) <= {"int64", "bytes"} and not any(
                [*map(ours.time_unit, rules), *names_of_key(spec.key, ours.class_names())]
            ):
                return cls._opened(spec, setup, types, found.size, kinds)
        return None

    @classmethod
    def _opened(
        cls, spec: tables.Join | tables.Exclude, setup: Setup, types: Types, size: int, kinds: list[str | None]
    ) -> "LargeTable | None":
        path, decimal = spec.table or "", getattr(spec, "decimal", None)
        if not (start := _start(path, size, types.storage)):
            return None
        table = Table(path, types.storage, TableUse(spec), decimal, {}, start)
        names, header = table.all_names, table.header
        if header and header.names is None:
            names = [f"column_{at}" for at in range(len(names))]
        keys, values = [names[at] for at in table.choice.keys], {f: names[at] for f, at in table.choice.values.items()}
        declared = {column: types.given[feature] for feature, column in values.items() if feature in types.given}
        for key, kind in zip(keys, kinds, strict=True) if table.schema is None else ():
            declared[key] = Declaration.model_validate({"as": "text" if kind == "bytes" else "int64"})
        reading = {"format": "csv", "header": header.names is not None, "decimal": decimal} if header else {}
        section = Input.model_validate(
            {"files": path, "splits": "merge"} | {k: v for k, v in reading.items() if v is not None}
        )
        config = setup.config.model_copy(
            update={
                "input": section,
                "output": None,
                "steps": (),
                "columns": Columns(),
                "types": SchemaSection(features=declared),
            }
        )
        source = Source.open(config, types.storage)
        probe = Probe(for_probe(source))
        own = types_of_input(config, source, probe, carries=False)
        stored = [source.conversion.types[name].value for name in (*keys, *values.values()) if name in own.labels()]
        is_plain = (
            len(stored) == len(keys) + len(values)
            and [own.shape(key).kind for key in keys] == kinds
            and not any(own.shape(name).is_list for name in (*keys, *values.values()))
            and not any(pa.types.is_temporal(kind) or pa.types.is_decimal(kind) for kind in stored)
            and (table.schema is None or types.carries or pa.float64() not in stored)
            and not (table.doubts and header and header.is_guess)
            and not any(file.contents and file.contents.has_damage for file in source.dataset.files)
        )
        return cls(source, probe, own, keys, values, header is not None) if is_plain else None

    def rule(self, types: Types, column: str, where: str, is_key: bool) -> Rule:
        """In a CSV, the spaces around a cell do not count. An empty cell is no value, but it is the key ''."""
        rule = types.feature_rule(column, where)
        if not self.is_csv or types.shape(column).kind != "bytes":
            return rule
        stripped = ast.Call(ast.Name("strip"), [ast.Name(column), ast.Constant(" \t")], [])
        cell = ast.BoolOp(ast.Or(), [stripped, ast.Constant("" if is_key else None)])
        return ExpressionRule(Expression(where, column, cell, (column,)))


def _start(path: str, size: int, storage: Storage) -> bytes | None:
    """A small file with the same columns, if this one is large."""
    with closing(storage.open(path)) as file:
        head = file.read(_START_BYTES)
        if not head.startswith(b"PAR1"):
            return head[: head.rfind(b"\n") + 1] if size >= LARGE_BYTES and compression_of(head) == "none" else None
    import pyarrow.parquet as pq

    source = Source.open(Config.model_construct(input=Input(files=[path], splits="merge")), storage, lossy=True)
    if Probe(source).estimated_records() < LARGE_ROWS:
        return None
    pq.write_table(source.conversion.files.schemas[0].empty_table(), sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())
