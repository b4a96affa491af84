"""The other dataset of an `exclude`, with its key made the way that the input's is."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.config import model, tables
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.record_pass import Pass, PassRun
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.passes.step import Conclusion, OtherInput, RecordStep, Select, Setup, Step
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_digests
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult, matching
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.files import Dataset, Range
from tfrebuild.core.inputs.conversions import for_probe, scanning_only
from tfrebuild.core.inputs.discover import discover
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.leaves import is_within
from tfrebuild.core.records.resolve import require_names
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage, real


def _section(spec: tables.Exclude) -> Input:
    """Only its keys are read, so its splits matter only if it names some."""
    assert spec.input is not None
    names_splits = isinstance(spec.input.splits, dict) or spec.input.only
    return spec.input if names_splits else spec.input.model_copy(update={"splits": "merge"})


def open_other(spec: tables.Exclude, main: Source, types: model.SchemaSection) -> Source:
    """Its keys are read as the input's are: rounded, or kept as text, only if the config declares that."""
    no_columns = model.Columns.model_construct(keep=[])
    config = Config.model_construct(input=_section(spec), columns=no_columns, types=types)
    return Source.open(config, main.storage, classes=main.dataset.sidecars.names.stored)


class AgainstOther(Step):
    """What the steps that compare with another dataset have in common."""

    spec: tables.Exclude
    reasons = ("excluded",)
    keeps_types = True

    def digests(self, storage: Storage) -> dict[str, str | None]:
        """Like the main input, the other is known by its files' stamps."""
        assert self.spec.input is not None
        files = [(f.path, f.stamp) for f in discover(_section(self.spec), storage).files]
        digest = hashlib.sha256(repr(files).encode()).hexdigest()
        return super().digests(storage) | dict.fromkeys(self.spec.input.patterns, digest)

    def other_dataset(self, setup: Setup, types: Types) -> "OtherDataset":
        other = OtherDataset(self, setup, types)
        self._shared_names = other.shared_names
        self._repeated = {step.id for step in other.steps}
        # N-grams are looked for in each item, however the lists were cut.
        for name in () if self.spec.ngram else other.shared_names:
            shapes = (side.shape(name) for side in (types, other.types))
            if types.of(name).cut_by and any(shape.is_list or shape.candidates[0].sequence for shape in shapes):
                raise self._changed(name)
        # A nested value that has lost a field equals none of the other dataset's that still have it.
        fields = [] if self.spec.other_key else sorted(name for name in other.types.leaves if _is_of_input(name, setup))
        for columns in (step.spec.opened(fields) for step in setup.earlier if step.name == "columns"):
            if lost := [name for name in fields if not columns.keeps(name) or name in columns.rename]:
                raise self._changed(lost[0])
        return other

    def conclude(self, conclusion: Conclusion) -> None:
        """Only its results show what a `map` changed."""
        for name in self._shared_names:
            first, now = (conclusion.lineage.of(name, step) for step in (0, self.id))
            is_replaced = first and now and now.step is None and now is not first  # by a column that was renamed
            if is_replaced or not conclusion.lineage.makers(name, self.id) <= self._repeated:
                raise self._changed(name)

    def _changed(self, name: str) -> ConfigError:
        return ConfigError(
            f"{self.where}: an earlier step changes {name!r} in a way that cannot be repeated on the other dataset, so "
            "their records would not be found.\nExclude before that step, or say how to compute the other dataset's "
            "key with `other_key`."
        )


class OtherDataset:
    def __init__(self, step: Step, setup: Setup, main: Types) -> None:
        spec: tables.Exclude = step.spec
        source = open_other(spec, setup.source, setup.config.types)
        self.source = source
        self._probe = Probe(for_probe(source))
        self._start = replace(types_of_input(setup.config, source, self._probe, True), functions=main.functions)
        self.key = spec.other_key or spec.key
        self.where = f"{step.where}.key, in {listed(source.paths, 1)}"
        own_files = _held_out(setup.source, source.dataset)
        self.shared_names = [] if spec.other_key else self._shared_names(setup, main, bool(own_files))
        self.steps = self._same_steps(setup)
        self.types = self._start.copy()
        Pass(self.steps).bound(self.types)
        changed = [name for name in self.shared_names if name in self.types.pending and self._start.schema.find(name)]
        if changed and not own_files:
            setup.warnings.append(warnings.other_key_changed(step.where, changed))
        self.rules = self.types.rules(self.key, self.where)
        try:
            require_names(
                self._probe.schema, [name for name in self.types.shapes if name not in self.types.leaves], self.where
            )
        except ConfigError as error:
            raise ConfigError(f"{error} If the other dataset calls it otherwise, give `other_key`.") from None
        # Held-out splits that are named do not empty each other.
        others = (
            discover(_section(each), main.storage)
            for specs in setup.config.specs("exclude")
            for each in specs
            if each.input
        )
        self.spared = frozenset().union(*(_held_out(setup.source, each) for each in others)) if own_files else own_files

    def _shared_names(self, setup: Setup, main: Types, is_own: bool) -> list[str]:
        """The key's features that must be made alike in both. A new name that the other has is its own version."""
        names = {name for part in self.key for name in main.compiled(part, self.where).names}
        stored = {name for name in names if self._start.schema.find(name)}
        return sorted(name for name in names if is_own or name not in stored or _is_of_input(name, setup))

    def _same_steps(self, setup: Setup) -> tuple[RecordStep, ...]:
        """Those that compute the key, if the other dataset has what they read."""
        names = set(self.shared_names)
        steps: list[RecordStep] = []
        for earlier in reversed(setup.earlier):
            if isinstance(earlier, RecordStep) and (same := earlier.for_other_input(names)):
                names.update(Pass((same,)).bound(self._start.copy()).shapes)
                steps.insert(0, same)
        read = Pass(tuple(steps)).bound(self._start.copy()).shapes
        return tuple(steps) if all(map(self._probe.schema.find, read)) else ()

    def batches(self) -> Iterator[WorkingBatch]:
        """For a dataset that is small enough for the launcher to read. Each has what `rules` need."""
        types = self._start.copy()
        steps = Pass(self.steps).bound(types)
        types.rules(self.key, self.where)
        source = scanning_only(self.source, None if steps.reads_whole_records else list(types.shapes))
        run = PassRun(steps, lambda: None)
        for number, file in enumerate(source.dataset.files):
            for batch in source.batches(Range(number), reuse=False):
                view = View.decode(batch, file, types.shapes)
                place = partial(batch.place, file)
                yield from run.through_steps(run.begin(view, np.arange(len(batch)), place, (file.split,)))

    def scanned_with(self, select: Select) -> OtherInput:
        steps = Pass(self.steps, (select,)).bound(self._start.copy())
        names = None if steps.reads_whole_records else list(steps.shapes)
        return OtherInput(scanning_only(self.source, names), self._probe, steps)


@dataclass(frozen=True)
class NotInOther(Ranking):
    """Only the other input's records are counted, so a key's total says whether it is there."""

    decides = False
    spared: frozenset[str]

    def keys(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        """Rows, and a key for each. A row may come several times, and goes if the other has any of its keys."""
        rows = rows[ledger["has_digest"][rows]]
        return rows, ledger["digest"][rows]

    def compared_rows(self, ledger: Ledger) -> Array:
        rows = ledger.rows_in()
        spared = [number for number, file in ledger.unit.files.items() if file.path in self.spared]
        return rows[~np.isin(ledger["file"][rows], spared)] if spared and ledger.branch != OTHER_INPUT else rows

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, digests = self.keys(ledger, self.compared_rows(ledger))
        if not len(rows):
            return None
        codes, counts = counted_digests(digests)
        counts = replace(counts, counts=np.full(len(counts), int(ledger.branch == OTHER_INPUT)))
        return RankRequest(rows, codes, counts).identified(ledger)

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        def first_in_other() -> Array:
            order = np.argsort(-counts.counts, kind="stable")
            return np.asarray(order[arrays.first_rows(codes[order], distinct)][codes])

        return matching(counts, first_in_other)

    def losses(self, result: RankResult) -> Array:
        """For each of the result's rows, whether the other dataset has its match."""
        return result.by_key["total"][result.codes] > 0

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        if ledger.branch == OTHER_INPUT:
            return ledger
        return result.without(ledger, self.losses(result), "excluded")


def _is_of_input(name: str, setup: Setup) -> bool:
    """Whether the job's input has this feature, or holds whole the nested value of which it is a field."""
    schema = setup.probe.schema
    return bool(schema.find(name)) or any(is_within(name, label) for label in schema.labels())


def _held_out(main: Source, other: Dataset) -> frozenset[str]:
    theirs = {real(file.path) for file in other.files}
    return frozenset(file.path for file in main.dataset.files if file.split != "train" and real(file.path) in theirs)
