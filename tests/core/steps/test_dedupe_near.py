"""`dedupe` and `exclude` with `near`, on images and on texts."""

import io
from pathlib import Path

import numpy as np
import pytest
from judges import assert_accounted, column, example, write
from PIL import Image

import tfrebuild

WORDS = [f"word{number}" for number in range(200)]


def photo(seed, size=(120, 90), **options):
    blobs = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8))
    blobs.resize(size, Image.Resampling.BICUBIC).save(stored := io.BytesIO(), "JPEG", **options)
    return stored.getvalue()


def blank(colour, kind="PNG"):
    Image.new("RGB", (40, 30), colour).save(stored := io.BytesIO(), kind)
    return stored.getvalue()


def run(*steps, input="in", output=None, **sections):
    output = {"path": "out", "shuffle": False} | (output or {})
    manifest = tfrebuild.rebuild({"input": input, "steps": list(steps), "output": output} | sections, overwrite=True)
    assert_accounted(manifest)
    return manifest


@pytest.fixture
def photos():
    copies = [photo(0, (60, 45)), photo(1, quality=50), photo(2), photo(3), photo(2, (200, 200))]
    train = [*copies, blank("red"), blank("green"), blank("red", "BMP"), None, b""]
    for part in range(2):
        write(f"in/train-{part}", [example(id=n, image=train[n]) for n in range(5 * part, 5 * part + 5)])
    write("in/test", [example(id=10, image=photo(0)), example(id=11, image=photo(1))])


def test_a_held_out_image_wins_and_the_report_shows_the_pairs(photos, tune):
    manifest = run({"dedupe": {"near": "image"}})
    assert (column("out", "id"), column("out", "id", "test")) == ([2, 3, 5, 6, 8, 9], [10, 11])
    assert manifest["dropped"]["near_duplicate"] == len(manifest["near_duplicates"]) == 4
    page = Path("out/report.html").read_text()
    assert (page.count("dropped from train"), page.count("matched in test")) == (4, 2)
    assert "200 × 200" in page and "pictures" not in Path("out/manifest.json").read_text()  # noqa: RUF001
    tune(unit_bytes=1, partition_rows=20)
    assert run({"dedupe": {"near": "image"}})["near_duplicates"] == manifest["near_duplicates"]


def test_keep_and_a_dropped_feature(photos):
    run({"dedupe": {"near": "image", "distance": 8, "keep": {"max": "id"}}}, {"columns": {"drop": ["image"]}})
    assert column("out", "id") == [3, 4, 6, 7, 8, 9]
    assert "base64" not in Path("out/report.html").read_text()


def test_exclude_images_and_texts(photos):
    run({"exclude": {"near": "image", "input": "in/test"}})
    assert (column("out", "id"), column("out", "id", "test")) == (list(range(2, 10)), [10, 11])
    texts = [" ".join(WORDS[:-1]).upper(), " ".join(WORDS[::-1]), " ".join(WORDS[::-1]), "", "BMW"]
    write("texts", [example(id=n, text=text) for n, text in enumerate(texts)])
    other = [{"question": " ".join(WORDS)}, {"question": ""}]
    manifest = run({"exclude": {"near": "text", "input": other, "other_key": "question", "ngram": 3}}, input="texts")
    assert (column("out", "id"), manifest["dropped"]["excluded"]) == ([1, 2, 3, 4], 1)
    with pytest.raises(tfrebuild.ConfigError, match="images in one input and text in the other"):
        run({"exclude": {"near": "image", "input": "texts", "other_key": "text"}}, input="in/test")


def test_what_is_no_image_is_damage():
    write("in", [example(id=n, image=image) for n, image in enumerate([photo(0), photo(1)[:900], photo(0), photo(2)])])
    with pytest.raises(tfrebuild.DataError, match=r"record 1.*does not decode"):
        run({"dedupe": {"near": "image"}})
    manifest = run({"dedupe": {"near": "image"}}, input={"files": "in", "on_damage": "skip"})
    assert (column("out", "id"), manifest["dropped"]["damaged"], len(manifest["damage"])) == ([0, 3], 1, 1)
    with pytest.raises(tfrebuild.DataError, match="Images take `distance`"):
        run({"dedupe": {"near": "image", "threshold": 0.9}})
