"""`vocabulary`: replaces values by ids, from `start` by falling count in train, or by the lines of a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Count, Name, Path, Section, check, not_a_switch
from tfrebuild.core.engine.edits.columns import column_of, take_records, value_offsets
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.changes import with_features
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.fitted import Learning, facts_of_file, has_same_classes
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.errors import ConfigError, DataError, require_known_splits
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.python.side_files import file_digest
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.inputs.earlier_runs import vocabulary_digest
from tfrebuild.core.inputs.manifest import VOCABULARIES
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId
from tfrebuild.core.steps.vocabulary.file import UNKNOWN, VocabularyFile, file_of
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage


class VocabularySpec(Section):
    min_count: Count | None = None
    size: Count | None = None
    source: Path | None = Field(default=None, alias="from")
    fit: Literal["train", "all"] | None = None
    exact: bool | None = None
    start: Annotated[int, BeforeValidator(not_a_switch), Field(ge=0, lt=2**62)] | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check(not (self.source and self.given("min_count", "size", "fit")), "a file leaves nothing to learn or limit")
        return self


class Vocabulary(Select):
    """Feature number N has the ledger columns `fN.labels`, its values; `fN.cells`, their layout; and then `fN.ids`."""

    spec_type = Annotated[dict[Name, VocabularySpec], Field(min_length=1)]
    spec: dict[str, VocabularySpec]
    ends_pass = needs_all_features = True

    def digests(self, storage: Storage) -> dict[str, str | None]:
        paths = (spec.source for spec in self.spec.values() if spec.source)
        return {path: file_digest(path, storage) for path in paths}

    def prepare(self, setup: Setup, types: Types) -> None:
        self._files = {
            name: VocabularyFile.read(spec.source, types.storage, bool(spec.exact))
            for name, spec in self.spec.items()
            if spec.source
        }
        self._learning = Learning(self, setup)
        self._facts = {name: facts_of_file(file.path, types.storage) for name, file in self._files.items()}
        for name, spec in self.spec.items():
            if spec.source and spec.start is None:
                self._require_start_at_0(spec.source, self._facts[name])
            if spec.exact and not (spec.source or setup.config.fitted):
                raise ConfigError(f"{self.where}.{name}: `exact` goes with `from` or `fitted`.\nLeave it out.")
            facts = {"min_count": spec.min_count or 1, "size": spec.size, "fit": spec.fit or "train"}
            if not spec.source and (path := self._learning.begin(name, facts | {"start": spec.start or 0})):
                self._files[name] = VocabularyFile.read(path, types.storage, exact=bool(spec.exact))
        learnt = [name for name, spec in self.spec.items() if name not in self._files and spec.fit != "all"]
        self.learns = f"write `{learnt[0]}: {{fit: all}}`" if learnt else None
        if learnt and setup.splits_known:
            require_known_splits(self.where, ["train"], setup.splits)

    def _require_start_at_0(self, path: str, facts: Mapping[str, str]) -> None:
        """The file holds only the values, so without `start` every id would differ from that of the earlier output."""
        start = facts.get("`start`", "0")
        if start != "0":
            raise ConfigError(
                f"{self.where}: the ids of {path} started at {start if start.isdigit() else 'another number'}, and "
                "here they would start at 0.\nGive `start` beside `from`."
            )

    def bind(self, types: Types) -> None:
        types.read(self.where, self.spec)
        self._learning = self._learning.bound(types, {name: [name] for name in self.spec})
        for name in self.spec:
            if name in self._facts and not has_same_classes(self._facts[name], types.class_names().get(name, ())):
                raise ConfigError(
                    f"{self.where}: {self._files[name].path} lists the numbers of classes, and {name!r} has other "
                    "classes here, or another order.\nDeclare the `names` that it had when that was learnt."
                )
            shape = types.shape(name)
            sizes = (None, *types.item_shape(name)) if types.holds_lists(name) else ()
            if given := types.given.get(name):
                types.given[name] = given.model_copy(update={"content": None, "unit": None})
            if shape.kind != "bytes":  # otherwise declared names can only be meant for the ids
                types.given_names.pop(name, None)
            feature_type = FeatureType().as_list(bool(sizes), sizes[1:])
            types.put(name, Shape(shape.candidates[:1], "int64", bool(sizes)), feature_type)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = {}
        for number, name in enumerate(self.spec):
            column = take_records(batch.view.column(name)[0], batch.rows)
            if column.digits is not None:
                found = keys.encode_digits(column.digits)
            else:
                found = keys.encode_column(column.flat(column.kind), unrounded=True)
            cells = np.where(column.typed, np.diff(column.offsets), -1)
            present = np.ones(len(batch.rows), bool)
            present, steps = column.steps or (present, np.arange(len(cells) + 1))
            columns[f"f{number}.labels"] = arrays.nest(found, value_offsets(column))
            columns[f"f{number}.cells"] = arrays.nest(arrays.to_arrow(cells), steps, present)
            columns[f"f{number}.in_steps"] = np.full(len(batch.rows), column.steps is not None)
        return columns

    def rounds(self) -> list[Round]:
        rounds: list[Round] = [
            partial(self._looked_up, f"f{number}", name)
            if name in self._files
            else _Counted(self.id, f"f{number}", name, spec)
            for number, (name, spec) in enumerate(self.spec.items())
        ]
        return [*rounds, self._stored]

    def _looked_up(self, column: str, name: str, ledger: Ledger) -> Ledger:
        values = ledger[f"{column}.labels_values"]
        stats = EditStats()
        is_met = arrays.marked(_items(ledger, column, ledger.rows_in())[1], len(values))
        ids = self._files[name].ids_of(values, is_met, stats, name)
        return ledger.changed(**{f"{column}.ids_values": ids}).with_stats(ScanStats(steps={self.id: stats}))

    def _stored(self, ledger: Ledger) -> Ledger:
        rows = ledger.rows_in()
        features = {}
        for number, name in enumerate(self.spec):
            codes = _items(ledger, f"f{number}", rows)[1]
            layout = arrays.take(ledger[f"f{number}.cells"], rows)
            ids = ledger[f"f{number}.ids_values"][codes] if len(codes) else np.empty(0, np.int64)
            ids = np.where(ids == UNKNOWN, UNKNOWN, ids + (self.spec[name].start or 0))
            cells = arrays.to_numpy(layout.flatten())
            in_steps = bool(ledger[f"f{number}.in_steps"][0])
            steps = (arrays.known_of(layout), arrays.to_numpy(layout.offsets)) if in_steps else None
            feature = FeatureId(name.removeprefix(LIST_PREFIX), in_steps)
            features[feature] = column_of(ids, np.maximum(cells, 0), cells >= 0, steps)
            ledger = ledger.counting("values", len(ids), name).counting("known", (ids != UNKNOWN).sum(), name)
        return with_features(ledger, self.id, rows, features)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        for name, spec in self.spec.items():
            lineage.make([name], [name], is_learnt=name not in self._files and spec.fit != "all", is_code=True)

    def conclude(self, conclusion: Conclusion) -> None:
        if self.learns and conclusion.splits == ["train"] and conclusion.lineage.written_from_learnt(self.id):
            conclusion.manifest["holds_figures"] = True
        for name, spec in self.spec.items():
            if spec.source:
                self._files[name].require_no_near_miss(conclusion.stats, name)
            else:
                self._learning.conclude(
                    name, None if name in self._files else self._publish(name, conclusion), conclusion
                )
            if name in self._files and (label := conclusion.lineage.last_label(name, self.id)):
                digest = vocabulary_digest(self._files[name].lines.to_pylist(), spec.start or 0)
                applied = conclusion.manifest.setdefault("applied_vocabularies", {})
                applied[conclusion.lineage.output_names[label]] = digest
            values = self.counted(conclusion, "values", name)
            known = self.counted(conclusion, "known", name)
            if name in self._files and not spec.source:
                self._files[name].require_no_near_miss(conclusion.stats, name, even_if_matched=2 * known < values)
                if 2 * known < values:
                    conclusion.warnings.append(warnings.mostly_unknown(self.where, name, values - known, values))
            elif values and not known:
                problem = f"{self.where}: no value of {name!r} is in {spec.source or 'what was learnt'}"
                remedy = "Check that each line is a value, and nothing else" if spec.source else "Lower `min_count`"
                raise DataError(f"{problem}, so every id would be -1.\n{remedy}.")

    def _publish(self, name: str, conclusion: Conclusion) -> str | None:
        """The file has the name that the feature has in the output. It is empty if no value was met at all."""
        lines = conclusion.documents.pop(f"{self.id}/{name}", b"")
        label = conclusion.lineage.last_label(name, self.id)
        if label is None:
            return None
        name = conclusion.lineage.output_names[label]
        if (path := f"{VOCABULARIES}/{quote(name, safe=' ')}.txt") in conclusion.documents:
            raise ConfigError(f"{self.where}: two vocabularies would be {path}.\nGive one feature another name.")
        conclusion.documents[path] = lines
        conclusion.manifest.setdefault(VOCABULARIES, []).append(path)
        return path


def _items(ledger: Ledger, column: str, rows: Array) -> tuple[Array, Array]:
    """The row and the code of each value."""
    lists = arrays.take(ledger[f"{column}.labels"], rows)
    return np.repeat(rows, arrays.lengths_of(lists)), arrays.to_numpy(lists.flatten())


@dataclass(frozen=True)
class _Counted(Ranking):
    too_many_keys = "Set `min_count` or `size`, which leave the rarer values out before this limit applies."
    step: int  # its id
    column: str
    name: str
    spec: VocabularySpec

    def ask(self, ledger: Ledger) -> RankRequest | None:
        values = ledger[f"{self.column}.labels_values"]
        (rows, codes) = _items(ledger, self.column, ledger.rows_in(None if self.spec.fit == "all" else {"train"}))
        counts = _native.running_totals(codes, ledger.copies_of(rows), len(values))[1]
        return RankRequest(rows[:0], codes[:0], KeyCounts(values, counts)) if len(values) else None

    def shortlist(self, totals: KeyCounts) -> Array:
        """The vocabulary if there were no other partition, in its order."""
        rows = np.flatnonzero(totals.counts >= (self.spec.min_count or 1))
        rows = rows[arrays.sort_order(arrays.take(totals.keys, rows))]
        return rows[np.argsort(-totals.counts[rows], kind="stable")][: self.spec.size]

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        rows = self.shortlist(totals)
        ids = np.full(len(totals), UNKNOWN)
        ids[rows] = np.arange(len(rows))
        lines = list(map(keys.spelt, arrays.take(totals.keys, rows).to_pylist()))
        if broken := next((line for line in lines if b"\n" in line or b"\r" in line), None):
            raise DataError(
                f"vocabulary: {self.name!r} has the value {broken.decode(errors='replace')!r:.80}, and the file has "
                "one value on each line.\nReplace the line breaks in a `derive` step, or declare UUIDs `as: text`."
            )
        notes.documents[f"{self.step}/{self.name}"] = file_of(lines)
        return {"id": ids}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.changed(**{f"{self.column}.ids_values": result.by_key["id"]})


STEP = Vocabulary
