from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml
from judges import example, image, sound, write
from rich.cells import cell_len

import tfrebuild
from tfrebuild.core.engine.profile import histogram

HOSTILE = "[bold]\x1b[2J|*<script>document.title='run'</script>"


@pytest.mark.parametrize(
    ("content", "described"),
    [
        (image(progressive=True), "<jpeg 24x16"),
        (image(kind="PNG"), "<png 24x16"),
        (image(kind="GIF"), "<gif 24x16"),
        (image(kind="WEBP"), "<webp 24x16"),
        (image(kind="WEBP", lossless=True), "<webp 24x16"),
        (image(kind="WEBP", exif=b"Exif\0\0II*\0"), "<webp 24x16"),
        (sound(), "<wav"),
        (tf.io.serialize_tensor(tf.zeros([2, 3])).numpy(), "<tensor float32[2, 3]"),
        (tf.io.serialize_tensor(["a", "b"]).numpy(), "<tensor string[2]"),
        (np.int32([1, 2]).tobytes(), "<bytes, 8 B>"),
        ("grüße".encode(), "grüße"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_bytes_hold(cli, content, described):
    write("a", [example(x=content)])
    assert cli("head", "a", "--json").json[0]["x"].startswith(described)


def test_a_feature_that_occurs_once_in_the_last_shard(cli):
    for shard in range(3):
        write(
            f"in/s{shard}",
            [example(id=n, tags=[1, 2] if shard == 1 else 1) for n in range(99)] + [example(late=1)] * (shard == 2),
        )
    shown = cli("inspect", "in").out
    assert "late: present only in s2" in shown and "tags: a list only in s1" in shown
    sampled = cli("inspect", "in", "--sample", 10, "--json").json
    assert (sampled["records"], sampled["sampled"], "late" in sampled["features"]) == (10, True, False)
    assert "sampled" in cli("inspect", "in", "--sample", 10).out
    assert "late" in repr(tfrebuild.inspect("in").schema)


def test_counts_stay_bounded(cli, monkeypatch):
    monkeypatch.setattr(histogram, "MOST_VALUES", 1000)
    write("a", [example(name="common" if n % 2 else f"id{n}", score=1 + n / 6000) for n in range(6000)])
    names, scores = cli("inspect", "a", "--json", "--count", "name"), cli("inspect", "a", "--json", "--count", "score")
    assert (
        len(names.json["counts"]) <= 1000
        and names.json["counts"]["common"] == 3000
        and "only the commonest" in names.err
    )
    assert len(scores.json["counts"]) == 101 and sum(scores.json["counts"].values()) == 6000 and "rounded" in scores.err
    assert "Did you mean 'score'" in cli("inspect", "a", "--count", "scor", status=2).err


def test_users_text_stays_text(cli):
    write("a", [example({HOSTILE: HOSTILE, "id": 1}), example({HOSTILE: "b", "id": 2})])
    starter = cli("init", "a", "--key", HOSTILE).out
    assert yaml.safe_load(starter)["resample"]["key"] == f"`{HOSTILE}`"
    Path("c.yaml").write_text(starter)
    for shown in (
        cli("inspect", "a", "--count", HOSTILE, "--html", "page.html").out,
        cli("head", "a").out,
        cli("run", "c.yaml").out,
    ):
        assert "\x1b" not in shown and "[bold]" in shown
    for page in (
        Path("page.html").read_text(),
        Path("rebuilt/report.html").read_text(),
        tfrebuild.inspect("a").schema._repr_html_(),
    ):
        assert "<script" not in page and "&lt;script" in page
    assert "<script" not in Path("rebuilt/README.md").read_text()


def test_samples_can_be_left_out(cli):
    write("a", [example(note="private words", photo=image(), label=n % 2) for n in range(9)])
    for samples in (True, False):
        tfrebuild.rebuild({"input": "a", "output": {"path": "out", "samples": samples}}, overwrite=True)
        cli("inspect", "a", "--html", "page.html", *["--no-samples"] * (not samples))
        for page in (Path("out/report.html").read_text(), Path("page.html").read_text()):
            assert ("private words" in page) == ("data:image/jpeg" in page) == samples


def test_a_long_table_has_every_feature_in_aligned_columns(cli):
    names = [f"f{number:03d}" for number in range(600)] + ["幅広い", HOSTILE]
    write("in", [example(**dict.fromkeys(names, 1.5))])
    shown = cli("inspect", "in").out
    rows = [line for line in shown.splitlines() if " float " in line]
    assert len(rows) == len(names) and "\x1b" not in shown
    assert len({cell_len(line.partition(" float ")[0]) for line in rows}) == 1
