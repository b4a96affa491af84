"""What a run learnt is kept in its output. The config's `fitted` names such an output, whose figures are then applied.

A figure is right only for values that are made as they were when it was learnt. So the manifest lists some facts with
each, and a run that applies it compares them with its own.
"""

import ast
import copy
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self

from tfrebuild.core.config.hidden import slow_digest
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Values
from tfrebuild.core.engine.passes.step import Conclusion, Setup, Step
from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.expressions.python.side_files import file_digest
from tfrebuild.core.expressions.python.uses import text_digest
from tfrebuild.core.expressions.syntax import syntax_tree
from tfrebuild.core.inputs.earlier_runs import TIME, type_names
from tfrebuild.core.inputs.manifest import MANIFEST, VOCABULARIES, LearntEntry, read_manifest
from tfrebuild.core.records.column_types import UUID
from tfrebuild.storage.local import Storage

_CLASSES = "the list of class names of"
_DIGEST = "digest "
_MAY_HOLD_VALUE = re.compile(r"""['"]|[0-9]{4}""")


def learnt_in(folder: str, storage: Storage) -> list[LearntEntry]:
    manifest = read_manifest(storage, folder)
    if manifest is None:
        raise ConfigError(f"fitted: {folder} has no {MANIFEST} of tfrebuild's.\nName the output of an earlier run.")
    if "learnt" not in manifest:
        raise ConfigError(
            f"fitted: {folder} keeps nothing that was learnt.\n"
            "Name the output of a run that learnt, by `aggregate` with `fit` or by `vocabulary`. If an earlier version "
            "wrote it, rebuild it."
        )
    return manifest["learnt"]


def fitted_digests(folder: str, storage: Storage) -> Iterator[tuple[str, str]]:
    entries = learnt_in(folder, storage)
    yield f"{folder}/{MANIFEST}", text_digest(entries)
    for path in sorted({f"{folder}/{entry['path']}" for entry in entries if entry["path"]}):
        if storage.stat(path):  # otherwise the step that needs it says so
            yield path, file_digest(path, storage)


def require_fitted_used(setup: Setup) -> None:
    if setup.config.fitted and not setup.learnt:
        entries = learnt_in(setup.config.fitted, setup.source.storage)
        raise ConfigError(
            f"fitted: no step takes what {setup.config.fitted} learnt: {_listing(entries)}.\n"
            "List the steps that learnt it, or leave out `fitted`."
        )


def facts_of_file(path: str, storage: Storage) -> Mapping[str, str]:
    """Those that an output lists for this file of its own. There are none for any other file."""
    folder, *within = path.rsplit("/", 2)
    manifest = read_manifest(storage, folder) if within[:1] == [VOCABULARIES] else None
    entries = manifest.get("learnt", []) if manifest else []
    return next((entry["facts"] for entry in entries if entry["path"] == "/".join(within)), {})


def has_same_classes(facts: Mapping[str, str], names: tuple[str, ...]) -> bool:
    """Unless both have names, nothing speaks against it."""
    now = json.dumps(names, ensure_ascii=False)
    return not names or all(fact in (now, _hidden(now)) for what, fact in facts.items() if what.startswith(_CLASSES))


def _listing(entries: list[LearntEntry]) -> str:
    return listed(f"{entry['step']} {entry['name']!r}" for entry in entries)


def normal_form(rule: Any) -> str:
    """The same for expressions that differ only by spaces or brackets, and for files that only lie elsewhere."""
    if not isinstance(rule, str):
        return json.dumps(_without_folders(rule), sort_keys=True, default=repr)
    try:
        return ast.unparse(syntax_tree(rule))
    except (SyntaxError, ValueError, RecursionError):
        return rule


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items() if key != "depends"}
    is_path = isinstance(value, str) and (value.startswith("/") or "://" in value)
    return value.rpartition("/")[2] if is_path else value


class Learning:
    """One step's features, each of which is either learnt and listed, or taken from `fitted` and checked."""

    def __init__(self, step: Step, setup: Setup) -> None:
        self.folder = setup.config.fitted
        self._step = step.name
        self._where = step.where
        self._id = step.id
        self._earlier = [earlier.position.config for earlier in setup.earlier]
        self._counts = setup.learnt
        conversion = setup.source.conversion
        self._types = type_names(conversion)
        self._types_then = conversion.learnt_types
        self._entries = learnt_in(self.folder, setup.source.storage) if self.folder else []
        self._then: dict[str, dict[str, str]] = {}  # this and the next two are by the feature's name
        self._facts: dict[str, dict[str, str]] = {}
        self._reads: Mapping[str, Iterable[str]] = {}

    def _left(self, name: str) -> list[LearntEntry]:
        """The entries of this name that no earlier step has taken."""
        alike = [entry for entry in self._entries if (entry["step"], entry["name"]) == (self._step, name)]
        return alike[self._counts[self._step, name] :]

    def was_learnt(self, name: str) -> bool:
        return bool(self._left(name))

    def begin(self, name: str, facts: Mapping[str, Any]) -> str | None:
        """The file to take the feature's figures from, or None if they are to be learnt."""
        left = self._left(name)
        self._counts[self._step, name] += 1
        self._facts[name] = {f"`{what}`": "not set" if fact is None else str(fact) for what, fact in facts.items()}
        if not self.folder:
            return None
        if not left:
            raise ConfigError(
                f"{self._where}: {self.folder} learnt nothing for {name!r}, but only {_listing(self._entries)}.\n"
                "Make the steps as they were there, or learn again without `fitted`."
            )
        self._then[name] = left[0]["facts"]
        self.require_same(name, self._facts[name])
        if left[0]["path"] is None:
            raise ConfigError(
                f"{self._where}: {self.folder} did not keep what it learnt for {name!r}, which would show values that "
                "its config drops, or has too many keys.\nLearn it again, and keep the features that it is made of."
            )
        return f"{self.folder}/{left[0]['path']}"

    def bound(self, types: Types, reads: Mapping[str, Iterable[str]], facts: Mapping[str, str] | None = None) -> Self:
        """`reads` has the features that each is made of, and `facts` are further ones that hold for all."""
        bound = copy.copy(self)
        bound._reads = reads
        bound._facts = {name: known | dict(facts or {}) for name, known in self._facts.items()}
        for name, known in bound._facts.items():
            for label in reads[name]:
                if unit := types.unit_of(label):
                    known[f"the unit of time of {label!r}"] = unit
                if names := types.class_names().get(label):
                    known[f"{_CLASSES} {label!r}"] = json.dumps(names, ensure_ascii=False)
            bound.require_same(name, known)
        return bound

    def conclude(self, name: str, path: str | None, conclusion: Conclusion) -> None:
        """`path` is of the file that keeps what was learnt here, if any does."""
        lineage = conclusion.lineage
        read = {label: values for label in self._reads[name] if (values := lineage.of(label, self._id))}
        facts = self._facts[name] | {
            f"the feature {label!r}": self._history(values, {}) for label, values in read.items()
        }
        if self.folder:
            self._require_same_types(name, read.values(), " ".join(facts.values()))
            # New data may call a column otherwise, and rename it to what it was.
            renames = (step.spec.rename for step in self._earlier if step.name == "columns")
            names = {old: new for rename in renames for old, new in rename.items() if not lineage.of(new, 0)}
            for label, values in read.items():
                what = f"the feature {label!r}"
                if self._is_same(name, what, self._history(values, names)):
                    del facts[what]
            self.require_same(name, facts)
            return
        if lineage.loses_values():
            facts = {what: _hidden(fact) if _MAY_HOLD_VALUE.search(fact) else fact for what, fact in facts.items()}
        entry: LearntEntry = {"step": self._step, "name": name, "path": path, "facts": facts}
        conclusion.manifest.setdefault("learnt", []).append(entry)

    def _require_same_types(self, name: str, read: Collection[Values], rules: str) -> None:
        ancestors = {each for values in read for each in values.with_ancestors()}
        for label in sorted(self._types.keys() & {each.label for each in ancestors if each.step is None}):
            now = self._types[label]
            then = self._types_then.get(label, now)
            if then == now:
                continue
            if then.startswith(TIME) or now.startswith(TIME):
                readers = [self._rule(each) for each in ancestors if _has_given(each.sources, label)]
                readers += [" ".join(self._facts[name].values())] if _has_given(read, label) else []
                differs = not all(_only_converts(rule, label) for rule in readers)
            else:
                differs = _gives_other_values({then, now}, rules)
            if differs:
                remedy = "Declare the UUIDs `as: text` in both runs" if UUID in (then, now) else "Give it that type"
                raise ConfigError(
                    f"{self._where}: {name!r} does not match what {self.folder} learnt: {label!r} is {now} here, and "
                    f"was {then} there.\n{remedy}, or learn again without `fitted`."
                )

    def _rule(self, values: Values) -> str:
        """That made them, if a `derive` did."""
        step = None if values.step is None else self._earlier[values.step]
        return normal_form(step.resolved()[values.label]) if step and step.name == "derive" else ""

    def _is_same(self, name: str, what: str, now: str) -> bool:
        """A fact that only one side knows, such as the unit of a time, is no difference."""
        then = self._then.get(name, {}).get(what, now)
        return then == now or (then.startswith(_DIGEST) and then == _hidden(now))

    def require_same(self, name: str, facts: Mapping[str, str]) -> None:
        for what, now in facts.items():
            if not self._is_same(name, what, now):
                then = self._then[name][what]
                was = "was another" if then.startswith(_DIGEST) else f"was {then:.300}"
                raise ConfigError(
                    f"{self._where}: {name!r} does not match what {self.folder} learnt: {what} is {now:.300} here, and "
                    f"{was} there.\nMake it as it was there, or learn again without `fitted`."
                )

    def _history(self, last: Values, input_names: Mapping[str, str]) -> str:
        """Only steps whose config says all of a feature's values count. What a `map` changes depends on the data."""
        told: dict[Values, str] = {}
        pending = [last]
        while pending:
            values = pending.pop()
            if values in told:
                continue
            step = None if values.step is None else self._earlier[values.step]
            if step and step.name == "derive":
                told[values] = f"{values.label} = {self._rule(values)}"
                pending += values.sources
            elif step and step.name in ("aggregate", "vocabulary"):
                told[values] = f"{step.name} of {values.label}"
            elif values.replaces:
                pending.append(values.replaces)
            else:
                told[values] = f"{input_names.get(values.label, values.label)} as given"
        return ", from ".join(told.values())


def _has_given(sources: Iterable[Values], label: str) -> bool:
    return any(each.step is None and each.label == label for each in sources)


def _gives_other_values(types: set[str], rules: str) -> bool:
    """`str` makes other texts of 1 and 1.0, and no boolean or UUID equals its text."""
    return UUID in types or types == {"text", "bool"} or ("str(" in rules and "text" not in types)


def _only_converts(rule: str, label: str) -> bool:
    """Whether the rule gives the same for a time in any unit, and for its text."""
    name = re.escape(label)
    rest, converted = re.subn(rf"(timestamp|hour|weekday)\({name}[,)]", "", rule)
    return bool(converted) and not re.search(rf"\b{name}\b", rest)


def _hidden(fact: str) -> str:
    return _DIGEST + slow_digest(fact, "fitted")
