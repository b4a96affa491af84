"""Writes the demo's sample: 5,000 made-up bird sightings, of very unequal species.

They go into FOLDER as TFRecords, and without their pictures into FOLDER.csv.

usage: demo_data.py FOLDER
"""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw
from pyarrow import csv

from tfrebuild.core.records.from_arrow import Conversion, encode

SHARDS, RECORDS_PER_SHARD = 4, 1250
SPECIES = {  # share and colour
    "sparrow": (0.55, "#a1785a"),
    "pigeon": (0.25, "#8391a7"),
    "robin": (0.11, "#e2683c"),
    "goldfinch": (0.055, "#f0c419"),
    "kingfisher": (0.025, "#1b9ad1"),
    "hoopoe": (0.01, "#e79b62"),
}


def picture(colour: str, rng: np.random.Generator) -> bytes:
    image = Image.new("RGB", (96, 72), tuple(rng.integers([190, 215, 200], [220, 240, 250]).tolist()))
    x, y = rng.integers([14, 24], [32, 38]).tolist()
    draw = ImageDraw.Draw(image)
    draw.polygon([(x - 12, y + 2), (x + 8, y + 8), (x + 6, y + 20)], colour)
    draw.ellipse([x, y, x + 42, y + 28], colour)
    draw.polygon([(x + 48, y - 5), (x + 60, y), (x + 48, y + 3)], "#444")
    draw.ellipse([x + 30, y - 11, x + 51, y + 10], colour)
    draw.ellipse([x + 42, y - 5, x + 46, y - 1], "black")
    image.save(encoded := io.BytesIO(), "JPEG")
    return encoded.getvalue()


def write_sample(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    tables = []
    for shard in range(SHARDS):
        species = rng.choice(list(SPECIES), RECORDS_PER_SHARD, p=[share for share, _ in SPECIES.values()]).tolist()
        columns = {
            "id": [f"sighting-{shard}-{number}" for number in range(RECORDS_PER_SHARD)],
            "species": species,
            "quality": rng.random(RECORDS_PER_SHARD, np.float32),
            "image": [picture(SPECIES[name][1], rng) for name in species],
        }
        frames = encode(pa.record_batch(columns), {}, Conversion()).data
        (folder / f"birds-{shard:05d}-of-{SHARDS:05d}.tfrecord").write_bytes(frames.tobytes())
        tables.append(pa.table(columns).drop_columns("image"))
    csv.write_csv(pa.concat_tables(tables), folder.with_suffix(".csv"))


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
