"""`derive`: new features, or new values for old ones. Each way to make one is a `Derivation`."""

import copy
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Function, FunctionForm, Name, TextForm, form_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import BULKY_BYTES, Types
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.engine.passes.step import Conclusion, Position, RecordStep, Setup, Step, names_a_field
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.rules.rule import takes_whole_records
from tfrebuild.core.steps.derive.file import FromFile, NamedFile
from tfrebuild.core.steps.derive.forms import Derivation, FromExpression, FromFunction
from tfrebuild.core.steps.derive.mapped import FromMapping, Mapped
from tfrebuild.core.steps.derive.tokens import FromTokenizer, Tokenized
from tfrebuild.core.steps.split.shared_files import MarkSharedFiles
from tfrebuild.storage.local import Storage


def _form(value: Any) -> str:
    if isinstance(value, dict) and "file" in value:
        return "<NamedFile>"
    if isinstance(value, dict) and "tokenize" in value:
        return "<Tokenized>"
    return "<Mapped>" if isinstance(value, dict) and "python" not in value else form_of(value)


_Derived = Annotated[
    TextForm
    | FunctionForm
    | Annotated[Mapped, Tag("<Mapped>")]
    | Annotated[Tokenized, Tag("<Tokenized>")]
    | Annotated[NamedFile, Tag("<NamedFile>")],
    Discriminator(_form),
]
_DERIVATIONS: dict[type, type[Derivation]] = {
    str: FromExpression,
    Function: FromFunction,
    Mapped: FromMapping,
    Tokenized: FromTokenizer,
    NamedFile: FromFile,
}


class Derive(RecordStep):
    spec_type = dict[Name, _Derived]
    carries_float64 = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        """The name of a file is looked at before the step, unless it is made of what the step sets."""
        steps: list[Step] = [cls(spec, position)]
        before = 0
        for name, rule in ((name, each.file) for name, each in spec.items() if isinstance(each, NamedFile)):
            marking = MarkSharedFiles(rule, replace(position, where=f"{position.where}.{name}"))
            if any(other in rule for other in spec if other != name):
                steps.append(marking)
            else:
                steps.insert(before, marking)
                before += 1
        return steps

    def digests(self, storage: Storage) -> dict[str, str | None]:
        by_derivation = (_DERIVATIONS[type(spec)].digests(spec, storage) for spec in self.spec.values())
        return super().digests(storage) | {
            path: digest for digests in by_derivation for path, digest in digests.items()
        }

    def listings(self, storage: Storage, written: Sequence[str]) -> dict[str, str | None]:
        specs = (spec for spec in self.spec.values() if isinstance(spec, NamedFile))
        return {path: digest for spec in specs for path, digest in FromFile.listings(spec, storage, written).items()}

    def reads_whole(self, columns: Collection[str], storage: Storage) -> set[str]:
        copied = {
            rule for name, rule in self.spec.items() if isinstance(rule, str) and rule in columns and rule != name
        }
        return super().reads_whole(columns, storage) | copied

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return names_a_field(self.spec, column, kind)

    def prepare(self, setup: Setup, types: Types) -> None:
        self._derivations = [
            _DERIVATIONS[type(spec)](name, spec, f"{self.where}.{name}") for name, spec in self.spec.items()
        ]
        for derivation in self._derivations:
            derivation.prepare(types)
        trial = copy.copy(self)
        after = types.copy()
        trial.bind(after)
        self._names = {each.name: each.rule.names for each in trial._derivations}
        is_bulky = sum(map(after.size, self.spec)) > BULKY_BYTES
        self.writes = max(
            filter(None, ["computed" if is_bulky else None, *(each.writes for each in self._derivations)]), default=None
        )
        self.most_records = min((each.most_records for each in self._derivations), default=self.most_records)

    def bind(self, types: Types) -> None:
        derivations = {each.name: copy.copy(each) for each in self._derivations}
        for name, each in derivations.items():
            if isinstance(each.source, str) and types.is_whole(each.source):
                each.rule = types.feature_rule(each.source, each.where)
            else:
                each.rule = types.compiled(each.source, each.where, also=derivations.keys() - {name})
        self._derivations = [derivations[name] for name in self._in_order(derivations)]
        for each in self._derivations:
            # Only now is it known which of the new features that it reads hold times.
            if isinstance(each.source, str) and not each.rule.bare_name and derivations.keys() & set(each.rule.names):
                each.rule = types.compiled(each.source, each.where, also=each.rule.names)
            types.using(each.rule)
            each.target = each.bind(types)

    def _in_order(self, derivations: dict[str, Derivation]) -> list[str]:
        """Each after those that it reads. A feature's own name means its value before."""
        reads = {
            name: sorted(set(each.rule.names) & derivations.keys() - {name})
            for name, each in sorted(derivations.items())
        }
        try:
            order = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise ConfigError(
                f"{self.where}: these read each other in a cycle: {cycle}.\nGive one of them a new name."
            ) from None
        # A function of the whole record may read anything, so it comes as late as those that read it allow.
        late = {name for name in order if takes_whole_records(derivations[name].rule)}
        for name in order:
            late |= {name} if late & set(reads[name]) else set()
        return sorted(order, key=late.__contains__)

    def apply(self, batch: WorkingBatch) -> None:
        for each in self._derivations:
            each.apply(batch)

    def settle(self, types: Types, stats: EditStats) -> None:
        for each in self._derivations:
            each.settle(types, stats)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        for each in self._derivations:
            if isinstance(each, FromExpression) and each.rule.bare_name:
                lineage.copy({each.name: each.rule.bare_name})
            elif isinstance(each, FromExpression) and each.chosen:
                lineage.make([each.name], [each.chosen, *each.rule.names], is_slice=True)
            else:
                lineage.make([each.name], names_read([each.rule]))

    def conclude(self, conclusion: Conclusion) -> None:
        for each in self._derivations if self.number >= 0 else ():
            if (
                conclusion.records.total()
                and not conclusion.after.schema.find(each.name)
                and each.name in conclusion.after.features.keys() - conclusion.after.dropped
            ):
                conclusion.warnings.append(warnings.derived_nothing(each.where))
            each.conclude(conclusion, self.id)

    def for_other_input(self, names: Container[str]) -> "Derive | None":
        step = copy.copy(self)
        chosen = {name for name in self.spec if name in names}
        while read := {name for each in chosen for name in self._names[each] if name in self.spec} - chosen:
            chosen |= read
        step._derivations = [each for each in self._derivations if each.name in chosen]
        return step if chosen else None


STEP = Derive
