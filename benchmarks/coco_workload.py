"""A seeded COCO folder, with the sizes of the real one's photos and polygons.

usage: coco_workload.py FOLDER PHOTOS BOXES [tiny]
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 640, 480
_DIFFERENT_PHOTOS = 50


def write_photos(folder: Path, count: int, is_tiny: bool) -> None:
    """About 160 kB each. Tiny ones are for a workload that is all annotations."""
    rng = np.random.default_rng(0)
    photos = []
    for _ in range(_DIFFERENT_PHOTOS):
        pixels = rng.integers(0, 1 if is_tiny else 256, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(pixels).save(encoded := io.BytesIO(), "jpeg", quality=68, optimize=True)
        photos.append(encoded.getvalue())
    for number in range(count):
        (folder / f"{number:012d}.jpg").write_bytes(photos[number % len(photos)] + b"%d" % number)


def write_annotations(path: Path, photos: int, boxes: int) -> None:
    rng = np.random.default_rng(1)
    images = [{"id": n, "file_name": f"{n:012d}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(photos)]
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for number in range(boxes):
            points = (rng.random((27, 2)) * 200 + rng.random(2) * (WIDTH - 200, HEIGHT - 200)).round(2)
            corner = points.min(axis=0)
            size = (points.max(axis=0) - corner).round(2)
            annotation = {
                "segmentation": [points.ravel().tolist()],
                "area": size.prod() / 2,
                "iscrowd": 0,
                "image_id": int(rng.integers(photos)),
                "bbox": [*corner, *size],
                "category_id": int(rng.integers(1, 81)),
                "id": number,
            }
            if number % 100 == 99:
                annotation |= {"iscrowd": 1, "segmentation": {"counts": [3072] * 100, "size": [HEIGHT, WIDTH]}}
            file.write(", " * bool(number) + json.dumps(annotation))
        file.write(f'], "categories": {json.dumps([{"id": n, "name": f"class {n}"} for n in range(1, 81)])}}}')


if __name__ == "__main__":
    root, photos, boxes = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    for name in ("train2017", "annotations"):
        (root / name).mkdir(parents=True)
    write_photos(root / "train2017", photos, "tiny" in sys.argv[4:])
    write_annotations(root / "annotations/instances_train2017.json", photos, boxes)
