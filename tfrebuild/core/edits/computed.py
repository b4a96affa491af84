"""`join`, `derive` and `prune`, in that order. The scan works them out once, since later steps read them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from tfrebuild.core.config.edits import Mapped, Prune
from tfrebuild.core.config.model import RAW_DTYPES, Config, Declaration, Described
from tfrebuild.core.edits.columns import as_declared, encoded, spliced
from tfrebuild.core.edits.derive import Deriving, Mapping
from tfrebuild.core.edits.join import Joining, KeyedTable
from tfrebuild.core.edits.prune import Pruning
from tfrebuild.core.edits.results import ResultType
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.edits.tables import read_joined
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.rules.compiler import RuleCompiler
from tfrebuild.core.rules.probe import shape_of
from tfrebuild.core.rules.rule import ExpressionRule, FunctionRule, Rule
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.class_names import names_of_key
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.stats import LIST_PREFIX, FeatureId
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Computing:
    joins: list[Joining]
    derived: list[Deriving]  # each after those that it reads
    prunes: list[Pruning]
    replaced: tuple[FeatureId, ...]  # whatever the computed names may stand for in the records as they are stored
    declarations: dict[str, Declaration]
    splices: bool = False  # because a function takes whole records

    @property
    def from_functions(self) -> set[str]:
        return {each.stored.name for each in self.derived if isinstance(each.rule, FunctionRule)}

    @property
    def assigned(self) -> set[str]:
        """The features that get other values, which pruned ones do not."""
        return {*(name for join in self.joins for name in join.columns), *(each.stored.name for each in self.derived)}

    @property
    def rules(self) -> Iterator[Rule]:
        yield from (rule for join in self.joins for rule in join.table.key)
        yield from (each.rule for each in self.derived)
        yield from (each.keep for each in self.prunes)

    def apply(
        self, view: View, rows: Array, edited: EditStats, reject: Callable[[str, Array], None]
    ) -> tuple[View, Array, dict[FeatureId, Column]]:
        """The batch as later rules see it, the rows that are left, and the computed features."""
        stored, columns = view.batch, dict[str, Column]()

        def put(name: str, column: Column, is_list: bool) -> None:
            nonlocal view
            said = self.declarations.get(name, Declaration())
            columns[name] = as_declared(column, said.content)
            view = view.with_column(
                name, columns[name], is_list or bool(said.shape), said.content not in (None, "text")
            )
            if self.splices:
                now = _by_feature(columns)
                view.batch = spliced(stored, tuple(now), _frames(encoded(now, len(stored))))

        for join in self.joins:
            joined, unmatched = join.apply(view, rows, edited)
            if join.spec.missing == "drop":
                reject("join_missing", rows[unmatched])
                rows = rows[~unmatched]
            for name, column in joined.items():
                put(name, column, name in join.lists)
        for each in self.derived:
            put(each.stored.name, *each.apply(view, rows, edited))
        for prune in self.prunes:
            for name, column in prune.apply(view, rows).items():
                put(name, column, view.column(name)[1].is_list)
                edited.pruned |= {FeatureId(name, False)}
        return view, rows, _by_feature(columns)


def _frames(batch: Batch) -> tuple[Array, Array]:
    return batch.data, batch.starts


def _by_feature(columns: dict[str, Column]) -> dict[FeatureId, Column]:
    return {
        FeatureId(name.removeprefix(LIST_PREFIX) if column.steps else name, column.steps is not None): column
        for name, column in sorted(columns.items())
    }


def compile_computing(config: Config, compiler: RuleCompiler) -> Computing | None:
    """Also tells the compiler of each name that is computed, for the rules that follow."""
    if not (config.join or config.derive or config.prune):
        return None
    joins, schema = [], compiler.probe.schema
    for number, spec in enumerate(config.join or ()):
        where = "join" if len(config.join or ()) == 1 else f"join.{number}"
        key = compiler.rules(spec.key, f"{where}.key")
        lookup, columns, lists, warnings = read_joined(spec, compiler.storage, compiler.declarations)
        joins.append(Joining(spec, KeyedTable(where, key, lookup, lookup.distinct_rows()), columns, lists, warnings))
        compiler.computed.update(columns)
    derived = _derived(config, compiler)
    prunes = [_pruning(spec, compiler) for spec in config.prune or ()]
    names = {*compiler.computed, *(name for prune in prunes for name in prune.names)}
    replaced = {feature for name in names for feature in shape_of(name, schema, {}).candidates}
    return Computing(joins, derived, prunes, tuple(sorted(replaced)), compiler.declarations)


def _derived(config: Config, compiler: RuleCompiler) -> list[Deriving]:
    found, specs = {}, config.derive or {}
    for name, spec in specs.items():
        where, stored = f"derive.{name}", compiler.probe.schema.find(name)
        rule = compiler.rule(spec.of if isinstance(spec, Mapped) else spec, where, computed=specs.keys() - {name})
        floats = compiler.declarations.get(name, Declaration()).content == "float32"
        sequence = isinstance(rule, FunctionRule) and stored is not None and stored.sequence
        mapping = None
        if isinstance(spec, Mapped):
            known = compiler.probe.class_names
            before = replace(known, given={label: each for label, each in known.given.items() if label != name})
            names = before.after({*compiler.computed, *specs.keys() - {name}})
            mapping = Mapping.of(spec, where, names_of_key([spec.of], names))
        found[name] = Deriving(rule, ResultType(where, name, sequence, floats=floats), mapping)
    compiler.computed.update(specs)
    reads = {name: sorted(set(found[name].rule.names) & found.keys() - {name}) for name in sorted(found)}
    try:
        order = list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise ConfigError(
            f"derive: these read each other in a cycle: {' -> '.join(error.args[1])}.\nGive one of them a new name."
        ) from None
    # A function of the whole record may read anything, so it comes as late as those that read it allow.
    late = {name for name in order if isinstance(rule := found[name].rule, FunctionRule) and rule.args is None}
    for name in order:
        late |= {name} if late & set(reads[name]) else set()
    return [found[name] for name in sorted(order, key=late.__contains__)]


def _pruning(spec: Prune, compiler: RuleCompiler) -> Pruning:
    compiler.probe.look_for(spec.features, everywhere=True)
    known = sorted({*compiler.probe.schema.labels(), *compiler.computed})
    names: dict[str, None] = {}
    for pattern in spec.features:
        matched = [pattern] if pattern in known or not set(pattern) & set("*?[") else matching(pattern, known)
        if not matched:
            raise ConfigError(f"prune.features: no feature matches {pattern!r}.\n{nearest(pattern, known, 'features')}")
        names |= dict.fromkeys(matched)
    compiler.reads("prune.features", names)
    keep = compiler.rule(spec.keep, "prune.keep")
    assert isinstance(keep, ExpressionRule)
    widths = {}
    for name in names:
        said = compiler.declarations.get(name, Declaration())
        is_stale = isinstance(said, Described) and name in compiler.computed
        if said.shape and said.content not in (*RAW_DTYPES, "tensor") and not is_stale:
            widths[name] = math.prod(size or 1 for size in said.shape[1:])
    return Pruning(tuple(spec.features), tuple(names), keep, widths)


def matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if fnmatchcase(name, pattern)]
