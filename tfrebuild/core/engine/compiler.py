"""Compiles a config's steps into passes, and binds each pass to the types that reach it.

The first pass is the scan, and is bound at the launcher to what the first records show. Every later one is bound on the
workers, to the merged statistics of all records, so that nothing about it is a guess. The launcher binds those too, as
a trial, to find the mistakes that need no pass over the data.
"""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.config.steps import step_class
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.ledger.changes import with_features
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.feature_types import RECORD_NUMBER, Types
from tfrebuild.core.engine.passes.fitted import fitted_digests, require_fitted_used
from tfrebuild.core.engine.passes.record_pass import Pass, PassRun
from tfrebuild.core.engine.passes.settling import settle_computed, settle_rewritten
from tfrebuild.core.engine.passes.step import Position, RecordStep, Round, Select, Setup, Step, names_in
from tfrebuild.core.engine.selection.serialized import written_weights
from tfrebuild.core.errors import ConfigError, Place, RebuildError, listed
from tfrebuild.core.expressions.python.uses import text_digest
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.resolve import require_names
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId
from tfrebuild.storage.local import Storage


@dataclass(frozen=True)
class BoundPass:
    steps: Pass
    before: Types
    after: Types  # as the steps say that they will be, until `settled`


@dataclass(frozen=True, eq=False)
class Program:
    passes: tuple[Pass, ...]  # not bound
    scan: BoundPass  # the first of them
    splits: tuple[str, ...]  # that are sure to be in the output
    splits_known: bool  # and no others are
    warnings: tuple[str, ...]
    needs_features: bool
    reads: frozenset[str] | None  # the input's features that any step reads; None is all
    unused: frozenset[str]  # those that a step drops before anything reads them
    is_whole_job: bool  # and not part of a user's pipeline
    weight_name: str | None
    _bound: dict[int, BoundPass] = field(default_factory=dict)  # by the pass's number

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": {}}

    @property
    def steps(self) -> list[Step]:
        return [step for each in self.passes for step in each.all_steps]

    @property
    def writes_parts(self) -> bool:
        return any(each.writes for each in self.passes) or self.rewrites

    @property
    def rewrites(self) -> bool:
        """Whether the records that are written come from parts."""
        return any(each.writes == "records" for each in self.passes) or any(step.reshapes for step in self.steps)

    def keys_per_record(self, select: Select) -> float:
        """A guess of how many keys the step exchanges for each record of the input."""
        return math.prod(step.growth for step in self.steps[: select.id]) / select.records_per_key

    @property
    def rows_per_record(self) -> float:
        """A guess of the most that a ledger holds for each record of the input."""
        keys = (self.keys_per_record(step) for step in self.steps if isinstance(step, Select))
        return max([math.prod(step.growth for step in self.steps), *keys])

    def tallying(self, column: str) -> Select | None:
        """The step whose `key` or `stratum` is counted: the last that has one, unless a split follows it."""
        selects = [step for step in self.steps if isinstance(step, Select) and (step.tallies == column or step.divides)]
        return selects[-1] if selects and selects[-1].tallies == column else None

    def bound(self, number: int, stats: ScanStats) -> BoundPass:
        """`stats` are of all records after the passes before. Those never change, so the result is remembered."""
        if number == 0:
            return replace(self.scan, before=replace(self.scan.before, schema=stats.schema))
        if number not in self._bound:
            before = self.settled(number - 1, stats)
            after = before.copy()
            after.schema = replace(before.schema, foreign=0, first_foreign=())  # the pass refuses or drops them
            steps = replace(self.passes[number].bound(after), meets_foreign=bool(before.schema.foreign))
            after.schema = after.schema if steps.needs_features else before.schema
            require_features(steps, before)
            if met := sorted(after.pending.keys() & before.passengers.keys()):
                raise RebuildError(f"a step sets {met[0]!r} unannounced, which is a fault in tfrebuild.")
            self._bound[number] = BoundPass(steps, before, after)
        return self._bound[number]

    def settled(self, number: int, stats: ScanStats) -> Types:
        """The types that this pass leaves."""
        bound = self.bound(number, stats)
        types = bound.after.copy()
        steps = bound.steps
        if number == 0:
            types.schema = stats.schema
            types.exact = True
            types.features |= {label: types.of(label).as_list(True) for label in stats.lists}
        for step in steps.all_steps:
            stats.of_step(step.id).require_one_kind()
            step.settle(types, stats.of_step(step.id))
        written = [stats.of_step(step.id).written for step in (*steps.steps[:1], *steps.selects)]
        if steps.writes == "records" or any(select.reshapes for select in steps.selects):
            settle_rewritten(types, written[-1])
        else:
            settle_computed(types, written)
        return types

    def last(self, stats: ScanStats) -> Types:
        return self.settled(len(self.passes) - 1, stats)


def require_features(steps: Pass, types: Types) -> None:
    """Only all records can show that none has a feature. New data for `fitted` may be few, and leave a column empty."""
    for where, name in steps.reads if types.schema.records else ():
        may_be_empty = name in steps.leaves or (types.config.fitted and name in types.current_names())
        if name not in types.seen and not may_be_empty:
            require_names(types.schema, [name], where, types.current_names())


def steps_of(config: Config) -> list[Step]:
    names = [each.name for each in config.steps]
    steps = list[Step]()
    for number, each in enumerate(config.steps):
        if each.spec is not config.columns:
            where = each.name if names.count(each.name) == 1 else f"steps.{number}.{each.name}"
            position = Position(each, number, where, config.seed, names[:number].count(each.name), config.written)
            steps += step_class(each.name).from_spec(each.spec, position)
    return steps


def with_needed_steps(steps: list[Step], source: Source, is_whole_job: bool) -> list[Step]:
    """In a user's pipeline the steps before the last are in the graph already, so none can be put among them."""
    complete: list[Step] = []
    for step in steps:
        complete = [*step.preceded_by(complete, source, may_insert=is_whole_job), step]
    return complete


def fingerprints(config: Config, storage: Storage) -> dict[str, str | None]:
    found: dict[str, str | None] = dict(fitted_digests(config.fitted, storage)) if config.fitted else {}
    for step in steps_of(config):
        for path, digest in (step.digests(storage) | step.listings(storage, config.written)).items():
            # Two steps may read different files under one pattern.
            earlier = found.get(path, digest)
            found[path] = digest if earlier == digest else earlier and digest and text_digest((earlier, digest))
    return found


class Compiler:
    """Takes steps one at a time, and puts each into the last pass if that gives the same result."""

    def __init__(self, setup: Setup, types: Types, fuses: bool) -> None:
        self._setup = setup
        self._first_types = types
        self._trial = types.copy()
        self._fuses = fuses
        self._passes = [Pass()]
        self._reads: set[str] | None = set()
        self._unused: set[str] = set()
        self._needs_features = False
        self._passengers = dict(types.passengers)  # those that no step has named so far
        self._split_readers: list[tuple[str, set[str]]] = []  # where each is, and the names that it looks for

    def add(self, step: Step) -> None:
        trial = self._trial
        if trial.weight_name and step.reads_weight:
            self.add(StoreWeight(trial.weight_name, self._setup.earlier[-1].position))
        step = step.suited_to(self._setup, trial)
        step.id = len(self._setup.earlier)
        splits = list(self._setup.splits) if self._setup.splits_known else None
        step.prepare(self._setup, trial)
        trial.begin_pass()
        _try_out(step, trial)
        self._note_reads(step)
        self._note_names(step)
        self._note_split_readers(step, splits)
        if not self._fits(step, self._passes[-1]):
            self._passes.append(Pass())
        last = self._passes[-1]
        if isinstance(step, RecordStep):
            self._passes[-1] = replace(last, steps=(*last.steps, step))
            if step.ends_pass:
                trial.forget_features()
        elif isinstance(step, Select):
            self._passes[-1] = replace(last, selects=(*last.selects, step))
        self._setup.earlier.append(step)

    def _note_reads(self, step: Step) -> None:
        trial = self._trial
        self._needs_features |= bool(trial.reads or trial.weight_name or not step.keeps_types)
        self._needs_features |= trial.reads_whole_records and not step.compares_records
        if self._reads is not None:
            self._reads.update(name for _, name in trial.reads)
            self._unused = trial.dropped - self._reads
        if (trial.reads_whole_records and not step.compares_records) or step.reads_every_feature:
            self._reads = None

    def _note_names(self, step: Step) -> None:
        """A column that a step reads or sets is no passenger, and none is if the step needs whole records."""
        trial = self._trial
        if step.takes_passengers:
            return
        if trial.reads_whole_records or step.needs_records or step.reads_every_feature or step.compares_records:
            self._passengers.clear()
        read = (name.removeprefix(LIST_PREFIX) for _, name in trial.reads)
        names = {*read, *trial.pending, *names_in(step.spec), trial.weight_name or ""}
        for column in list(self._passengers):
            if any(f"{name}/".startswith(f"{column}/") or column.startswith(f"{name}/") for name in names):
                del self._passengers[column]

    def _note_split_readers(self, step: Step, splits: list[str] | None) -> None:
        """`splits` are those that reach the step, if they are known."""
        if not (isinstance(step, Select) and step.divides):
            if "_split" in self._trial.origins:
                self._split_readers.append((step.where, self._trial.splits_named))
            return
        for where, named in self._split_readers:
            if splits is not None and named and (len(splits) == 1 or not named.issubset(splits)):
                raise ConfigError(
                    f"{where} reads `_split` before {step.where}, where the records are only in {listed(splits)}.\n"
                    "List the steps under `steps`, and put it after the split."
                )
            self._setup.warnings.append(warnings.split_read_early(where))
        self._split_readers = []

    def _fits(self, step: Step, last: Pass) -> bool:
        origins = self._trial.origins
        is_scan = len(self._passes) == 1
        if not self._fuses and (is_scan or last.all_steps[-1].number != step.number):
            return False
        # A range of a file learns its records' numbers only after the scan.
        if is_scan and (step.needs_all_features or RECORD_NUMBER in origins or getattr(step, "writes", None)):
            return False
        if is_scan and self._trial.guesses_fields():
            return False
        if self._trial.reads_unsettled and not all(each.keeps_types for each in last.steps):
            return False
        if isinstance(step, Select):
            moved = "_split" in origins and any(select.divides for select in last.selects)
            unsettled = step.needs_all_features and not all(each.keeps_types for each in last.steps)
            return not (last.writes or moved or unsettled or any(select.ends_pass for select in last.selects))
        assert isinstance(step, RecordStep)
        if last.selects or any(each.ends_pass or each.reshapes for each in last.steps):
            return False
        if step.needs_settled_types and not all(each.keeps_types for each in last.steps):
            return False
        # What is read of the stored records is decoded once, at the start of the pass.
        return last.writes != "records" or (step.writes == "records" and not (self._trial.shapes or origins))

    @property
    def types(self) -> Types:
        """That the steps leave, as far as the launcher can tell."""
        return self._trial

    def program(self) -> Program:
        require_fitted_used(self._setup)
        weight = self._trial.weight_name
        columns = self._setup.config.columns
        if weight in (*(columns.keep or columns.drop or ()), *columns.rename) and weight not in self._trial.labels():
            self.add(StoreWeight(weight, self._setup.earlier[-1].position))
        is_taken = any(step.takes_passengers for step in self._setup.earlier)
        self._first_types.passengers = self._passengers if is_taken else {}
        types = self._first_types.copy()
        steps = self._passes[0].bound(types)
        before = replace(self._first_types, schema=types.schema, probe=None)
        return Program(
            tuple(self._passes),
            BoundPass(steps, before, replace(types, probe=None)),
            tuple(self._setup.splits),
            self._setup.splits_known,
            tuple(self._setup.warnings),
            self._needs_features,
            None if self._reads is None else frozenset(self._reads),
            frozenset(self._unused),
            self._fuses,
            self._trial.weight_name,
        )


def _try_out(step: Step, types: Types) -> None:
    """Binds a copy, and runs that on no records, which shows the type errors in its rules."""
    bound = copy.copy(step)
    pending = dict(types.pending)
    bound.bind(types)
    view = replace(types, pending=pending).empty_view([*types.shapes, *pending, RECORD_NUMBER])
    batch = PassRun(Pass((RecordStep(None, step.position),)), lambda: None).begin(
        view, np.empty(0, np.int64), _nowhere, ("train",)
    )
    if isinstance(bound, Select):
        bound.columns(batch)
    elif isinstance(bound, RecordStep) and bound.writes != "records":
        bound.apply(batch)


def _nowhere(row: int) -> Place:
    return Place("", row)


class StoreWeight(Select):
    """Makes a feature of the weight that `resample.write_weight` left in the ledger, for a later step to read."""

    ends_pass = True
    reads_weight = False

    def bind(self, types: Types) -> None:
        types.add(self.spec, "float", self.where)
        types.weight_name = None

    def rounds(self) -> list[Round]:
        return [self._stored]

    def _stored(self, ledger: Ledger) -> Ledger:
        rows = ledger.rows_in()
        ones = np.ones(len(rows), bool)
        column = column_of(written_weights(ledger)[rows], ones, ones)
        return with_features(ledger, self.id, rows, {FeatureId(self.spec, False): column}).changed("written_weight")
