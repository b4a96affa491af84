"""TensorFlow Datasets' `features.json`: a tree of dicts and sequences, whose leaves are the records' features."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.config.model import RAW_DTYPES, Declaration, Described

Node: TypeAlias = dict[str, Any]
FEATURES = "features.json"
INFO = "dataset_info.json"
LABELS = ".labels.txt"


@dataclass(frozen=True)
class Leaf:
    path: tuple[str, ...]  # the keys of the dicts above it
    lengths: tuple[int | None, ...]  # of the sequences above it; None varies
    node: Node

    @property
    def key(self) -> str:
        """Its feature in the records, or what the names of its several start with."""
        return "/".join(self.path)

    @property
    def labels_file(self) -> str:
        return "-".join(part.replace("/", ".") for part in self.path) + LABELS

    @property
    def raw_dtype(self) -> str | None:
        tensor = self.node.get("tensor", {})
        return tensor.get("dtype") if tensor.get("encoding") == "bytes" else None

    @property
    def is_compressed(self) -> bool:
        return bool(self.node.get("tensor", {}).get("encoding") == "zlib")

    @property
    def coding(self) -> str | None:
        """What the stored values mean, where only `features.json` says so."""
        if self.raw_dtype or self.is_compressed:
            return f"{self.node['tensor'].get('dtype')} as {self.node['tensor']['encoding']}"
        rate = int(self.node.get("audio", {}).get("sampleRate") or 0)
        return f"samples at {rate:,} Hz" if rate > 0 else None

    @property
    def own_shape(self) -> tuple[int | None, ...]:
        sizes = map(int, self.node.get("tensor", {}).get("shape", {}).get("dimensions", ()))
        return tuple(None if size < 0 else size for size in sizes)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Of the values in a record."""
        if self.node["pythonClassName"].endswith(".BBoxFeature"):
            return (*self.lengths, 4)
        is_bytes = self.node.get("tensor", {}).get("encoding") in ("bytes", "zlib")
        return self.lengths if is_bytes else (*self.lengths, *self.own_shape)

    @property
    def kind(self) -> str | None:
        """Of the values in a record; None if only TFDS knows."""
        tensor = self.node.get("tensor")
        if tensor is None:
            if "classLabel" in self.node:
                return "int64"
            return "bytes" if self.node.keys() & {"text", "image"} else None
        if tensor.get("encoding") in ("bytes", "zlib") or not re.search("int|bool|float", tensor["dtype"]):
            return "bytes"
        return "float" if "float" in tensor["dtype"] else "int64"

    @property
    def unit(self) -> int:
        """The number of values in a record is a multiple of this."""
        return math.prod(size for size in self.shape if size is not None)

    def declaration(self) -> Declaration | None:
        content, shape = (self.raw_dtype, self.own_shape) if self.raw_dtype in RAW_DTYPES else (None, self.shape)
        if None in shape[1:] or 0 in shape or not (content or shape):
            return None
        return Described.model_validate({"as": content, "shape": shape})


def children(node: Node) -> dict[str, Node]:
    found: dict[str, Node] = node["featuresDict"].get("features", {})
    return found


def sequence_length(node: Node) -> int | None:
    return None if (length := int(node["sequence"].get("length", 0))) < 0 else length


def leaves(node: Node, path: tuple[str, ...] = (), lengths: tuple[int | None, ...] = ()) -> Iterator[Leaf]:
    if "featuresDict" in node:
        for name, child in children(node).items():
            yield from leaves(child, (*path, name), lengths)
    elif "sequence" in node:
        yield from leaves(node["sequence"]["feature"], path, (*lengths, sequence_length(node)))
    else:
        yield Leaf(path, lengths, node)


def with_described_pixels(specs: dict[str, ImageEdit], tree: Node | None) -> dict[str, ImageEdit]:
    """Only `features.json` knows that a PNG's four channels are the bytes of a float, or that pixels are classes."""
    specs = dict(specs)
    for leaf in leaves(tree) if tree else ():
        image = leaf.node.get("image", {})
        spec = specs.get(leaf.key)
        if spec and image.get("dtype") == "float32":
            specs[leaf.key] = spec.model_copy(update={"pixels": "float32"})
        elif spec and image.get("useColormap") and not spec.filter:
            specs[leaf.key] = spec.model_copy(update={"filter": "nearest"})
    return specs


def described_boxes(tree: Node | None) -> dict[str, str]:
    boxes = [leaf for leaf in leaves(tree) if leaf.node["pythonClassName"].endswith(".BBoxFeature")] if tree else []
    formats = {leaf.key: str(leaf.node.get("boundingBox", {}).get("bboxFormat") or "YXYX") for leaf in boxes}
    return {key: name.lower().removeprefix("rel_") for key, name in formats.items()}


def read_tree(data: bytes) -> Node | None:
    """None if it is another tool's file. Raises ValueError if it is damaged."""
    tree = json.loads(data)
    if not isinstance(tree, dict) or "tensorflow_datasets" not in str(tree.get("pythonClassName", tree.get("type"))):
        return None
    try:
        tree = _in_todays_form(tree)
        for leaf in leaves(tree):
            _ = leaf.declaration(), leaf.kind, leaf.unit
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"unexpected contents: {error}") from None
    return tree


def _in_todays_form(node: Node) -> Node:
    """Before version 4.5, TFDS wrote each feature as a `type` and its `content`."""
    if "pythonClassName" in node:
        return node
    name = node["type"]
    content = node["content"]
    kind = name.rpartition(".")[2]
    body = {"jsonFeature": {"json": json.dumps(content)}}
    if "proto_cls" in node:
        part = "featuresDict" if node["proto_cls"].endswith("FeaturesDict") else "sequence"
        return {"pythonClassName": name, part: json.loads(content) if isinstance(content, str) else content}
    if kind == "FeaturesDict":
        features: Any = {key: _in_todays_form(child) for key, child in content.items()}
        body = {"featuresDict": {"features": features}}
    elif kind in ("Sequence", "Dataset"):
        sequence: Any = {"feature": _in_todays_form(content["feature"]), "length": str(content["length"] or -1)}
        body = {"sequence": sequence}
    elif kind == "ClassLabel":
        body = {"classLabel": {"numClasses": str(content["num_classes"] or 0)}}
    elif kind in ("Tensor", "Image"):
        shape = {"dimensions": [str(-1 if size is None else size) for size in content["shape"]]}
        given = {"dtype": content["dtype"], "encoding": content.get("encoding"), "shape": shape}
        given["encodingFormat"] = content.get("encoding_format")
        body = {kind.lower(): {key: value for key, value in given.items() if value}}
    return {"pythonClassName": name, **body}
