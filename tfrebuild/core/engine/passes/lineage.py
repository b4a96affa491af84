"""Which values each feature holds at each step, what they were made of, and whether they reach the output.

It is worked out at the plan, where even what a `map` changed is known. It says whether something learnt from held-out
records is written, and what the files beside the shards may show.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tfrebuild.core.expressions.rules.rule import Rule, takes_whole_records
from tfrebuild.core.records.stats import LIST_PREFIX


@dataclass(frozen=True, eq=False)
class Values:
    """What a feature holds from one change to the next. Renaming, copying and choosing items are no change."""

    label: str  # that they first had
    step: int | None = None  # the id of the step that made them, unless they are the input's
    sources: tuple["Values", ...] = ()
    replaces: "Values | None" = None  # the source that had the same label
    is_learnt: bool = False  # from other records
    is_code: bool = False  # they stand for the values that they replace, one for one
    is_slice: bool = False  # they are some items of their first source
    is_part: bool = False  # they are some fields of their source, as those were

    def with_ancestors(self) -> set["Values"]:
        found = {self}
        pending = [self]
        while pending:
            new = set(pending.pop().sources) - found
            found |= new
            pending += new
        return found

    def with_predecessors(self) -> Iterator["Values"]:
        values: Values | None = self
        while values:
            yield values
            values = values.replaces


def names_read(rules: Iterable[Rule]) -> list[str] | None:
    """None stands for every feature."""
    rules = list(rules)
    return None if any(map(takes_whole_records, rules)) else [name for rule in rules for name in rule.names]


class Lineage:
    """Each step is begun, and says what it does. Once it has ended, it answers questions."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._stored = {label: Values(label) for label in labels}
        self._now: dict[str, Values] = {}  # of the features that a step has changed
        self._before: list[dict[str, Values]] = []  # the same, by the id of the step that got them
        self._made: list[Values] = []
        self.output_names: dict[str, str] = {}  # by label; this and the rest are known at the end
        self._written: dict[str, Values] = {}
        self._shown: set[Values] = set()  # as they are, or in a code

    def labels(self) -> set[str]:
        """All that any feature has had."""
        return {*self._stored, *self._now}

    def begin_step(self) -> None:
        self._before.append(dict(self._now))

    def make(
        self,
        labels: Iterable[str],
        reads: Iterable[str] | None,
        is_learnt: bool = False,
        is_code: bool = False,
        is_slice: bool = False,
        is_part: bool = False,
    ) -> None:
        sources = tuple(self._read(reads, None))
        step = len(self._before) - 1
        for label in labels:
            old = self.of(label)
            replaces = old if old in sources else None
            self._now[label] = Values(label, step, sources, replaces, is_learnt, is_code, is_slice, is_part)
            self._made.append(self._now[label])

    def copy(self, old_by_new: Mapping[str, str]) -> None:
        self._now |= {new: values for new, old in old_by_new.items() if (values := self.of(old))}

    def end(self, written: dict[str, str]) -> None:
        """With the labels of the output's features, and what the last `columns` calls each."""
        self.begin_step()
        self.output_names = written
        self._written = {label: values for label, values in (self._stored | self._now).items() if label in written}
        for last in self._written.values():
            for values in last.with_predecessors():
                self._shown.add(values)
                if not values.is_code:
                    break

    def of(self, label: str, step: int | None = None) -> Values | None:
        """As the step with this id gets them, or with None as they are now."""
        changed = self._now if step is None else self._before[step]
        # A field of a nested value that records hold whole has no values of its own.
        wholes = (label[:at] for at, letter in enumerate(label) if letter == "/")
        meanings = (label, label.removeprefix(LIST_PREFIX), *wholes)
        return next(filter(None, (changed.get(each) or self._stored.get(each) for each in meanings)), None)

    def _read(self, names: Iterable[str] | None, step: int | None) -> list[Values]:
        if names is None:
            names = [*self._stored, *(self._now if step is None else self._before[step])]
        return [values for name in dict.fromkeys(names) if (values := self.of(name, step))]

    def learnt_among(self, names: Iterable[str] | None) -> list[str]:
        """The features that now depend on something learnt."""
        names = self._now if names is None else names
        ancestors = {name: values.with_ancestors() for name in names if (values := self.of(name))}
        return [name for name, history in ancestors.items() if any(each.is_learnt for each in history)]

    def loses_values(self) -> bool:
        """Whether any feature is dropped or overwritten."""
        return not self._shown.issuperset([*self._stored.values(), *self._made])

    def is_dropped(self, names: Iterable[str] | None, step: int) -> bool:
        """Whether this step gets values under one of these names that the output does not hold."""
        read = self._read(names, step)
        return not self._shown.issuperset(read)

    def comes_from_dropped(self, names: Iterable[str] | None, step: int) -> bool:
        """Likewise, or values that were made of such."""
        read = [each for values in self._read(names, step) for each in values.with_ancestors()]
        return not self._shown.issuperset(read)

    def makers(self, label: str, step: int) -> set[int]:
        """The ids of the steps that had a hand in the values that this step gets."""
        ancestors = (each for values in self._read([label], step) for each in values.with_ancestors())
        return {values.step for values in ancestors if values.step is not None and not values.is_part}

    def written_from_learnt(self, step: int) -> list[str]:
        """The output's features that depend on what this step learnt."""
        learnt = {values for values in self._made if values.step == step and values.is_learnt}
        return [label for label, values in self._written.items() if learnt and learnt & values.with_ancestors()]

    def written_unchanged(self, label: str) -> list[str]:
        """The output's names for the values of this feature of the input."""
        return [self.output_names[now] for now, values in self._written.items() if values is self._stored.get(label)]

    def inputs_of_written(self) -> set[str]:
        """The input's names for the values that the output is made of."""
        ancestors = (each for values in self._written.values() for each in values.with_ancestors())
        return {values.label for values in ancestors if values.step is None}

    def last_label(self, name: str, step: int) -> str | None:
        """Of the output's feature that this step left under this name, whatever was done to it since."""
        values = self.of(name, step + 1)
        labels = [label for label, written in self._written.items() if values in [*written.with_predecessors()]]
        return min(labels, key=lambda label: label != name, default=None)
