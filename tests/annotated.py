"""Writes small detection datasets, and reads their objects back."""

import json
from pathlib import Path

from judges import image

import tfrebuild

EDGES = ("xmin", "ymin", "xmax", "ymax")
SIZE = (40, 20)
CLASSES = [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}]


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def photos(*paths):
    for seed, path in enumerate(paths):
        put(path, image(seed, SIZE))


def coco(path, objects, classes=CLASSES, indent=None):
    """`objects` has, for each image's name, what each of its annotations has beside the defaults."""
    images = [{"id": n, "file_name": name, "width": 40, "height": 20} for n, name in enumerate(objects)]
    found = [(n, each) for n, listed in enumerate(objects.values()) for each in listed]
    annotations = [
        {"id": at + 1, "image_id": n, "category_id": 1, "bbox": [4, 2, 8, 10]} | each
        for at, (n, each) in enumerate(found)
    ]
    put(path, json.dumps({"images": images, "annotations": annotations, "categories": classes}, indent=indent))


def voc(*objects, size=SIZE, filename=""):
    """Each object is a name, which four edges may follow."""
    parts = []
    for name, *box in (each.split() for each in objects):
        edges = "".join(f"<{edge}>{at}</{edge}>" for edge, at in zip(EDGES, box or (4, 2, 12, 12), strict=True))
        parts.append(f"<object><name>{name}</name><bndbox>{edges}</bndbox></object>")
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f'<annotation verified="yes"><filename>{filename}</filename>{sides}{"".join(parts)}</annotation>'


def objects_of(record):
    """Each as its label, its name and its edges in pixels."""
    sides = [record["image/width"], record["image/height"]] * 2
    edges = [
        [round(at * side, 3) for at in record[f"image/object/bbox/{edge}"]]
        for edge, side in zip(EDGES, sides, strict=True)
    ]
    labels = record["image/object/class/label"]
    return list(zip(labels, record.get("image/object/class/text", [None] * len(labels)), *edges, strict=True))


def read(files, **keys):
    """The objects of each image, by its split and its name."""
    config = {"files": str(files)} | keys if files else keys
    splits = dict.fromkeys(file["split"] for file in tfrebuild.inspect(config).to_dict()["files"])
    return {
        (split, record["image/filename"]): objects_of(record)
        for split in splits
        for record in tfrebuild.records(config, split=split)
    }


def damage(files, **keys):
    """Each as its file's name and its cause."""
    found = tfrebuild.inspect({"files": files, "on_damage": "skip"} | keys).to_dict()["damage"]
    return [f"{Path(each['path']).name}: {each['cause']}" for each in found]
