"""The files that make a folder of shards a TensorFlow Datasets dataset."""

import copy
import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.config.model import Output
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Sidecars
from tfrebuild.core.inputs.tfds_features import FEATURES, INFO, Leaf, Node, children, leaves, sequence_length
from tfrebuild.core.plan.layout import SplitLayout
from tfrebuild.core.plan.tfds_images import fit_image
from tfrebuild.core.records.class_names import distinct
from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_CARRIED = ("citation", "description", "location", "redistributionInfo", "version")
_CLASSES = {
    "featuresDict": "features_dict.FeaturesDict",
    "sequence": "sequence_feature.Sequence",
    "tensor": "tensor_feature.Tensor",
    "classLabel": "class_label_feature.ClassLabel",
    "image": "image_feature.Image",
    "text": "text_feature.Text",
}
_DTYPES = {"int64": "int64", "float": "float32"}


@dataclass(frozen=True)
class Changes:
    """From the input's features to the output's, by their names in the input."""

    origins: dict[FeatureId, str]  # of the output's fields
    assigned: Collection[str]  # they got other values
    computed: Collection[str]  # those of them whose values are new, and not only regrouped
    dropped: Collection[str]
    images: dict[str, ImageEdit]
    schema: Schema  # what was seen of the features once all steps were done
    cut_by: dict[str, tuple[int, ...]]  # lists stay parallel only if the same steps cut them

    def seen(self, field: Field) -> FeatureStats | None:
        feature = self.schema.find(self.origins[field.id]) if field.id in self.origins else None
        return self.schema.features[feature] if feature else None


def tfds_files(
    output: Output, fields: Fields, changes: Changes, sidecars: Sidecars, splits: list[SplitLayout], notes: list[str]
) -> dict[str, str]:
    """By their names in `data/`."""
    if lists := [repr(label) for label, field in fields.by_label().items() if field.sequence]:
        raise DataError(
            f"output.tfds: TFDS reads only Examples, and there are the feature lists {', '.join(lists)}.\n"
            "Drop them with `columns.drop`; for arrays or nested lists, declare their `shape`, as in [null, 3]."
        )
    if fields.kind == "other" or not fields.fields:
        raise DataError("output.tfds: TFDS reads only Examples that have features.\nRemove `tfds`.")
    tree = _Tree(fields, changes).edited(sidecars.tfds_features)
    by_name = fields.by_label()
    for leaf in leaves(tree):
        if "image" in leaf.node and leaf.key in by_name and (seen := changes.seen(by_name[leaf.key])):
            edit = changes.images.get(changes.origins[by_name[leaf.key].id])
            if problem := fit_image(leaf, seen, edit, by_pillow=output.format == "array_record"):
                notes.append(warnings.tfds_image_as_bytes(leaf.key, problem))
                leaf.node.clear()
                leaf.node.update(_bytes())
    info = {"version": "1.0.0"} | {key: sidecars.tfds_info[key] for key in _CARRIED if key in sidecars.tfds_info}
    described = [
        {"name": split.name, "numBytes": str(split.size), "filepathTemplate": _TEMPLATE}
        | {"shardLengths": list(map(str, split.shard_records().tolist()))}
        for split in splits
        if split.shards
    ]
    whole = info | {"name": output.tfds, "fileFormat": output.format, "splits": described}
    files = {name: json.dumps(content, indent=1) + "\n" for name, content in ((FEATURES, tree), (INFO, whole))}
    return files | _label_files(tree, by_name, notes)


def _label_files(tree: Node, by_name: dict[str, Field], notes: list[str]) -> dict[str, str]:
    """TFDS wants each name on a line, without space around it, and none twice."""
    files: dict[str, tuple[str, str]] = {}
    for leaf in leaves(tree):
        if "classLabel" not in leaf.node:
            continue
        names = (by_name[leaf.key].names if leaf.key in by_name else None) or ()
        lines = distinct(tuple(" ".join(name.splitlines()).strip() or str(n) for n, name in enumerate(names)))
        if changed := [f"{name!r} as {line!r}" for name, line in zip(names, lines, strict=True) if name != line]:
            notes.append(warnings.tfds_names_differ(leaf.key, changed))
        text = "".join(f"{line}\n" for line in lines)
        other, theirs = files.setdefault(leaf.labels_file, (leaf.key, text))
        if theirs != text:
            raise DataError(
                f"output.tfds: TFDS would read the class names of both {other!r} and {leaf.key!r} "
                f"from {leaf.labels_file}.\nRename one of them with `columns.rename`."
            )
    return {path: text for path, (_, text) in files.items() if text}


def _node(part: str, **content: Any) -> Node:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{_CLASSES[part]}", part: content}


def _bytes() -> Node:
    return _node("tensor", shape={}, dtype="string", encoding="none")


def _dimensions(shape: Collection[int | None]) -> dict[str, list[str]]:
    return {"dimensions": [str(-1 if size is None else size) for size in shape]} if shape else {}


def _in_sequences(node: Node, lengths: Collection[int | None]) -> Node:
    for length in reversed(list(lengths)):
        node = _node("sequence", feature=node, length=str(-1 if length is None else length))
    return node


def _item(field: Field, shape: tuple[int | None, ...] = ()) -> Node:
    """For values of this field that come in this shape."""
    if field.kind in _DTYPES and not field.names:
        return _node("tensor", shape=_dimensions(shape), dtype=_DTYPES[field.kind], encoding="none")
    if field.names:
        node = _node("classLabel", numClasses=str(len(field.names)))
    elif field.content == "text":
        node = _node("text")
    elif field.content == "image":
        node = _node("image", shape=_dimensions([None] * 3), dtype="uint8")
    elif field.dtype and not field.tensor:
        tensor_shape = (None,) if field.shape is None else field.shape
        node = _node("tensor", shape=_dimensions(tensor_shape), dtype=field.dtype, encoding="bytes")
    else:
        node = _bytes()
    return _in_sequences(node, shape)


def _inferred(field: Field) -> Node:
    """What some records lack is a sequence, which TFDS then gives empty."""
    if field.always and field.fixed_length:
        return _item(field, tuple(field.cell_shape()))
    return _in_sequences(_item(field, field.shape[1:] if field.shape and not field.dtype else ()), [None])


def _counts(leaf: Leaf, field: Field) -> tuple[int, ...] | None:
    """How few and how many times a record holds the leaf's shape; None if it does not fit."""
    low, high = field.length or (0, 0)
    if not field.always or field.gaps:
        low = 0
    if not leaf.unit or low % leaf.unit or high % leaf.unit or leaf.shape.count(None) > 1:
        return None
    optional = leaf.node.get("tensor", {}).get("optional")
    if None not in leaf.shape and (high, low or (high if optional else 0)) != (leaf.unit, leaf.unit):
        return None
    return low // leaf.unit, high // leaf.unit


class _Tree:
    def __init__(self, fields: Fields, changes: Changes) -> None:
        self._changes = changes
        self._left = {field.name: field for field in fields.fields}  # not yet in the tree
        self._by_origin = {changes.origins[f.id]: f for f in fields.fields if f.id in changes.origins}
        self._moved: dict[str, Node] = {}  # renamed out of their dict
        self._apart: set[str] = set()  # no longer parallel to the others of their sequence

    def edited(self, inherited: Node | None) -> Node:
        tree = inherited and self._edit(inherited, (), ())
        if not (tree and "featuresDict" in tree):
            if tree and not self._left and not self._moved:
                return tree
            tree, self._left = _node("featuresDict", features={}), self._left | self._fields_in(tree)
        for name, field in self._left.items():
            if not self._place(tree, field):
                self._add(tree, name, self._with_dtype(_inferred(field), field, inherited))
        for name, node in self._moved.items():
            self._add(tree, name, node)
        return tree

    def _with_dtype(self, node: Node, field: Field, inherited: Node | None) -> Node:
        """Values that only changed their shape, as in `group`, are still booleans or narrow integers."""
        origin = self._changes.origins.get(field.id)
        (new,) = leaves(node)
        for old in leaves(inherited) if inherited and field.kind == "int64" and "tensor" in new.node else ():
            dtype = old.node.get("tensor", {}).get("dtype", "")
            is_same = old.key == origin and origin not in self._changes.computed
            if is_same and old.kind == "int64" and self._holds(dtype, field):
                new.node["tensor"]["dtype"] = dtype or "int64"
        return node

    def _holds(self, dtype: str, field: Field) -> bool:
        seen = self._changes.seen(field)
        if not (seen and seen.ints and re.fullmatch("u?int(8|16|32)|bool", dtype)):
            return True
        stored = np.array(seen.ints)
        return bool((stored.astype(dtype) == stored).all())

    def _fields_in(self, tree: Node | None) -> dict[str, Field]:
        """Of a tree that is a sequence as a whole, and so cannot take others beside it."""
        return {f.name: f for f in self._by_origin.values() if tree and f.name not in self._moved}

    def _add(self, tree: Node, name: str, node: Node) -> None:
        if children(tree).setdefault(name, node) is not node:
            raise DataError(f"output.tfds: {name!r} is both a feature and a group of them.\nRename the feature.")

    def _edit(self, node: Node, path: tuple[str, ...], lengths: tuple[int | None, ...]) -> Node | None:
        if "featuresDict" in node:
            kept: dict[str, Node] = {}
            for name, child in children(node).items():
                if edited := self._edit(child, (*path, name), lengths):
                    kept[name] = edited
            return node | {"featuresDict": {"features": kept}} if kept else None
        if "sequence" in node:
            inside = (leaf.key for leaf in leaves(node, path, lengths) if leaf.key not in self._changes.dropped)
            cuts = {key: self._changes.cut_by.get(key, ()) for key in inside}
            self._apart |= {key for key, cut_by in cuts.items() if cut_by != min(cuts.values())}
            inner = self._edit(node["sequence"]["feature"], path, (*lengths, sequence_length(node)))
            return inner and node | {"sequence": node["sequence"] | {"feature": inner}}
        return self._leaf(Leaf(path, lengths, node))

    def _leaf(self, leaf: Leaf) -> Node | None:
        field = self._by_origin.get(leaf.key)
        if leaf.key in self._apart:
            return None
        if field is None:
            return self._several(leaf)
        if leaf.key in self._changes.assigned or not self._fits(leaf, field):
            return None
        node = self._with_edits(leaf, field)
        del self._left[field.name]
        if field.name == leaf.key:
            return node
        self._moved[field.name] = _in_sequences(node, leaf.lengths)
        return None

    def _fits(self, leaf: Leaf, field: Field) -> bool:
        if leaf.kind is None:  # A video, for one, has its own idea of its frames.
            return leaf.key not in self._changes.images
        if not self._holds(leaf.node.get("tensor", {}).get("dtype", ""), field):
            return False
        return field.kind in (None, leaf.kind) and _counts(leaf, field) is not None

    def _several(self, leaf: Leaf) -> Node | None:
        """A leaf that is stored as several features, such as a translation or a ragged list, stays only as a whole."""
        parts = {name: field for name, field in self._by_origin.items() if name.startswith(f"{leaf.key}/")}
        touched = (*self._changes.assigned, *self._changes.dropped, *(n for n, f in parts.items() if n != f.name))
        if (
            not parts
            or not self._changes.cut_by.keys().isdisjoint(parts)
            or any(name.startswith(f"{leaf.key}/") for name in touched)
        ):
            return None
        for name in parts:
            del self._left[name]
        return leaf.node

    def _with_edits(self, leaf: Leaf, field: Field) -> Node:
        node = copy.deepcopy(leaf.node)
        if field.names:
            return _item(field, leaf.own_shape) | {key: node[key] for key in ("description",) if key in node}
        return node

    def _place(self, node: Node, field: Field, prefix: str = "", lengths: tuple[int | None, ...] = ()) -> bool:
        """Into the dict that its name points to, if it has as many items as the others there."""
        if "sequence" in node:
            return self._place(node["sequence"]["feature"], field, prefix, (*lengths, sequence_length(node)))
        if "featuresDict" not in node or not field.name.startswith(prefix):
            return False
        members = children(node)
        name = field.name.removeprefix(prefix)
        if any(self._place(child, field, f"{prefix}{key}/", lengths) for key, child in members.items()):
            return True
        if not prefix or name in members:
            return False
        item = self._beside(node, field, prefix, lengths) if lengths else _inferred(field)
        if item:
            members[name] = item
        return bool(item)

    def _beside(self, node: Node, field: Field, prefix: str, lengths: tuple[int | None, ...]) -> Node | None:
        other = next(leaves(node, (prefix[:-1],), lengths))
        if self._changes.cut_by.get(other.key) != self._changes.cut_by.get(self._changes.origins.get(field.id, "")):
            return None
        theirs = _counts(other, self._by_origin[other.key]) if other.key in self._by_origin else None
        steps = (theirs[1] if theirs else 0) * math.prod(size or 1 for size in lengths)
        if not steps or other.lengths != lengths or not field.length or field.length[1] % steps:
            return None
        size = field.length[1] // steps
        item = _item(field, (size,) if size > 1 else ())
        return item if _counts(next(leaves(item, (), lengths)), field) == theirs else None
