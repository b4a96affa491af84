"""Masks over their photos, and resolutions."""

import base64
import io
import re
from pathlib import Path

import numpy as np
from judges import example, write
from PIL import Image

import tfrebuild


def png(pixels):
    Image.fromarray(pixels).save(stored := io.BytesIO(), "PNG")
    return stored.getvalue()


def test_masks_are_drawn_and_resolutions_counted(cli):
    records = []
    for number, width in enumerate([64, 64, 64, 96]):
        classes = np.zeros((48, width), np.uint8)
        classes[:, 32:48] = 1
        classes[:, 48:] = 2
        records.append(example(id=number, annotation=png(classes), image=png(np.full((48, width, 3), 100, np.uint8))))
    write("in", records)
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "format": "parquet", "shuffle": False}})
    cli("inspect", "in", "--html", "inspected.html")
    for page in (Path("out/report.html").read_text(), Path("inspected.html").read_text()):
        pictures = re.findall(r'base64,([^"]+)', page)
        assert len(pictures) == len(records)
        drawn = np.asarray(Image.open(io.BytesIO(base64.b64decode(pictures[0]))), int)[20]
        assert abs(drawn[8] - 100).max() < 5
        assert min(abs(drawn[a] - drawn[b]).max() for a, b in [(8, 40), (8, 58), (40, 58)]) > 40
        assert re.search(r"64 . 48.*75\.0%.*\n.*96 . 48.*25\.0%", page)
