"""The Arrow schema of JSON objects, from what each of their fields holds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.raw.cells import NUMBER, Cells, Survey, Trait
from tfrebuild.core.formats.raw.column_rules import TEXT, ColumnRules, Typed, refusal
from tfrebuild.core.records.json_values import Spelling, is_of_a_tool, keys_of

_JSON = Typed(pa.json_(), Spelling.JSON)
_NULL = 0  # it has no trait
_MANY_KEYS = 1000
_SPARSE = 0.02
_KINDS = {
    "text": Trait.WORD,
    "a number": NUMBER | Trait.INFINITE,
    "true or false": Trait.TRUTH,
    "an object": Trait.OBJECT,
    "a list": Trait.ARRAY,
}


@dataclass
class _Field:
    cells: Cells = field(default_factory=Cells)
    paths: set[bytes] = field(default_factory=set)  # since a key can be escaped in several ways
    children: dict[str | None, "_Field"] = field(default_factory=lambda: defaultdict(_Field))  # None has a list's items


def too_many_fields(path: str) -> DataError:
    return DataError(
        f"{path} passes the limit of {limits.COLUMNS:,} different fields.\nKeys that hold data belong in values."
    )


class JsonFields:
    def __init__(self, surveys: Iterable[Survey], rules: ColumnRules) -> None:
        self._rules = rules
        root = _Field()
        by_path = dict[bytes, _Field]()
        for survey in surveys:
            for path, cells in survey.columns.items():
                if path not in by_path:
                    by_path[path] = _field_at(root, path)
                by_path[path].cells.add(cells)
            if len(by_path) > limits.COLUMNS:
                raise too_many_fields(survey.path)
        self.spellings: dict[bytes, int] = {}  # by path
        self.conversions: dict[bytes, int] = {}  # those of them that the config asks for
        self.paths: dict[str, set[bytes]] = defaultdict(set)  # of the keys, by label
        self.nulls: dict[
            str, bool
        ] = {}  # the labels of the keys that are null somewhere, and whether no object lacks one
        self.schema = pa.schema(self._fields("", root))

    def _fields(self, prefix: str, parent: _Field) -> list[tuple[str, Any]]:
        fields = []
        for key, child in parent.children.items():
            if key is not None:
                self.paths[prefix + key] |= child.paths
                if _NULL in child.cells.counts:
                    self.nulls[prefix + key] = sum(child.cells.counts.values()) == parent.cells.count(Trait.OBJECT)
                fields.append((key, self._type(prefix + key, child)))
        return [(key, kind) for key, kind in fields if kind is not None]

    def _type(self, name: str, node: _Field) -> Any:
        """None for objects that never have a key, on their way to Examples."""
        kinds = {kind: example for kind, traits in _KINDS.items() if (example := node.cells.first(traits))}
        if list(kinds) == ["a list"]:
            items = self._type(name, node.children[None])
            return None if items is None else pa.list_(items)
        if list(kinds) != ["an object"] or self._rules.declared(name) == "text":
            kind, spelling = self._leaf(name, node.cells, kinds)
        elif self._fits_no_struct(name, node):
            kind, spelling = _JSON
        else:
            return pa.struct(fields) if (fields := self._fields(f"{name}/", node)) else None
        is_plain_text = spelling == Spelling.TEXT and not node.cells.count(-1, Trait.WORD)
        if spelling != Spelling.AS_IT_IS and not is_plain_text:
            self.spellings |= dict.fromkeys(node.paths, spelling)
            self.conversions |= dict.fromkeys(node.paths if self._rules.declared(name) else (), spelling)
        return kind

    def _fits_no_struct(self, name: str, objects: _Field) -> bool:
        allowed = self._rules.allowed
        return (allowed.keeps_values and _has_no_fixed_keys(objects)) or (allowed.writes_structs and is_of_a_tool(name))

    def _leaf(self, name: str, cells: Cells, kinds: dict[str, Any]) -> Typed:
        rules = self._rules
        if kinds and rules.declared(name) == "text":
            return TEXT
        if len(kinds) > 1:
            (usual, first), (other, example) = sorted(kinds.items(), key=lambda it: -cells.count(_KINDS[it[0]]))[:2]
            problem = f"has conflicting types: it is {usual} in {first.where}, but {other} here"
            remedy = f"Fix the file, add `columns: {{drop: [{name}]}}`"
            if rules.allowed.lossy or rules.is_table or rules.declared(name):
                return rules.refuse(name, problem, example, remedy)
            rules.mixed[name] = refusal(name, problem, example, remedy)
            return _JSON
        if "text" in kinds:
            rules.warn_of_missing(name, cells)  # pandas writes NaN for any absent value
            return TEXT
        if "true or false" in kinds:
            return (
                rules.refuse(name, "is true or false", nan)
                if (nan := cells.first(Trait.MISSING))
                else Typed(pa.bool_())
            )
        if not kinds:
            return Typed(pa.float64()) if cells.count(Trait.MISSING) else rules.without_values(name)
        if rules.allowed.keeps_values and not rules.declared(name) and cells.count(Trait.HUGE):
            return _JSON
        long = cells.first(Trait.LONG)
        if rules.allowed.keeps_values and not rules.declared(name) and long and cells.count(Trait.FRACTION):
            problem = "holds floats, which cannot keep every digit"
            rules.mixed[name] = refusal(name, problem, long, f"Fix the file, add `columns: {{drop: [{name}]}}`")
            return _JSON
        return rules.of_numbers(name, cells, keeps_nan=True)


def _has_no_fixed_keys(objects: _Field) -> bool:
    """Whether they have none at all, or keys that are data, of which each object has a few."""
    keys = len(objects.children)
    values = sum(child.cells.count(-1) for child in objects.children.values())
    return not keys or (keys > _MANY_KEYS and values < _SPARSE * keys * objects.cells.count(-1))


def _field_at(root: _Field, path: bytes) -> _Field:
    node = root
    for key in keys_of(path):
        node = node.children[key]
    node.paths.add(path)
    return node
