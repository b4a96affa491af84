"""Photos with the structure of real ones, and how well the perceptual hash tells their copies from each other.

usage: photos.py                 prints how many copies are found, and how many other pairs match
       photos.py FOLDER PHOTOS   writes the workload
"""

import io
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tfrebuild.core.steps.dedupe.perceptual import likeness_of

DISTANCES = (2, 3, 4, 5, 6, 8, 10)


def scene(seed: int, width: int, height: int) -> Image.Image:
    """A bright sky over darker ground, behind objects that hide each other, whose sizes follow a power law."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (width, height), tuple(random.integers(150, 256, 3)))
    draw = ImageDraw.Draw(image)
    horizon = random.uniform(0.2, 0.7) * height
    draw.rectangle((0, horizon, width, height), tuple(random.integers(20, 150, 3)))
    count = int(random.integers(5, 120))
    radii = np.sort(np.minimum(0.02 / np.sqrt(random.uniform(size=count)), 0.3))[::-1] * width
    radii[0] = random.uniform(0.1, 0.3) * width  # the subject, which is near the middle
    centres = random.uniform(size=(count, 2)) * (width, height)
    centres[0] = random.normal(0.5, 0.1, 2) * (width, height)
    halves = radii[:, None] * random.uniform(0.5, 1.5, (count, 2))
    boxes = np.hstack([centres - halves, centres + halves]).tolist()
    for number, (box, colour) in enumerate(zip(boxes, random.integers(0, 256, (count, 3)).tolist(), strict=True)):
        (draw.rectangle if number % 3 == 2 else draw.ellipse)(box, tuple(colour))
    return image


def photo(seed: int) -> bytes:
    """A JPEG of 640 x 480 pixels, with a lens's blur and a sensor's noise."""
    pixels = np.asarray(scene(seed, 640, 480).filter(ImageFilter.BoxBlur(1)), np.int16)
    noise = np.random.default_rng(seed).integers(-10, 11, (480, 640, 1), np.int16)
    return encoded(Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)), quality=90)


def encoded(image: Image.Image, kind: str = "JPEG", **options: int) -> bytes:
    image.save(stored := io.BytesIO(), kind, **options)
    return stored.getvalue()


def write_photo(folder: Path, number: int) -> None:
    """Every tenth is the one before it, at half its size."""
    is_copy = number % 10 == 9
    data = photo(number - is_copy)
    if is_copy:
        data = encoded(Image.open(io.BytesIO(data)).resize((320, 240)), quality=90)
    (folder / f"{number:06d}.jpg").write_bytes(data)


def found_copies(count: int) -> None:
    edits = {
        "resized to half": lambda image: encoded(image.resize((320, 240)), quality=90),
        "JPEG quality 50": lambda image: encoded(image, quality=50),
        "both": lambda image: encoded(image.resize((320, 240)), quality=50),
        "squeezed to 224 x 224": lambda image: encoded(image.resize((224, 224)), quality=75),
        "2% cut off each edge": lambda image: encoded(image.crop((13, 10, 627, 470)), quality=90),
    }
    distances = {name: [] for name in edits}
    for seed in range(count):
        original = photo(seed)
        bits = likeness_of(original).bits
        image = Image.open(io.BytesIO(original))
        for name, edit in edits.items():
            distances[name].append((bits ^ likeness_of(edit(image)).bits).bit_count())
    for name, found in distances.items():
        print(f"{name:24}", *(f"{np.mean(np.array(found) <= distance):9.2%}" for distance in DISTANCES))


def false_matches(count: int) -> None:
    """The scenes are drawn small, since the hash sees no more of them."""
    hashes = np.array([likeness_of(encoded(scene(seed, 128, 96), "BMP")).bits for seed in range(count)], np.uint64)
    pairs = np.zeros(65, np.int64)
    for number in range(1, count):
        distances = np.bitwise_count(hashes[:number] ^ hashes[number])
        pairs += np.bincount(distances[distances <= max(DISTANCES)], minlength=65)
    name = f"of {count * (count - 1) // 2:.2g} other pairs"
    print(f"{name:24}", *(f"{pairs[: distance + 1].sum():9,}" for distance in DISTANCES))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(write_photo, Path(sys.argv[1])), range(int(sys.argv[2])), chunksize=100))
    else:
        print(f"{'distance':24}", *(f"{distance:9}" for distance in DISTANCES))
        found_copies(1000)
        false_matches(50_000)
