"""A plan that makes no sense stops the run."""

import io
from collections import Counter
from pathlib import Path

import pytest
from jobs import run, write_rows
from judges import column, example, write
from PIL import Image

import tfrebuild
from tfrebuild import DataError

FLAGS = [{"id": 1, "flag": "spam", "n": 1}, {"id": 2}, {"id": 3, "flag": "ok", "n": 9}]


@pytest.mark.parametrize("step", [{"pack": {"feature": "t", "length": 8}}, {"filter": "len(t) > 5"}, {"sample": 0.2}])
def test_a_step_that_empties_a_split(step):
    files = [write_rows("train.jsonl", [{"t": list(range(9))}] * 9), write_rows("test.jsonl", [{"t": [1, 2]}])]
    with pytest.raises(DataError, match=r"leave no record in test|test has only 2 items"):
        run(files, step)
    assert run(files, {"filter": '_split != "test"'}, step)["test"] == []


def test_a_step_that_empties_a_split_that_was_just_made():
    with pytest.raises(DataError, match="leave no record in test"):
        run(FLAGS, {"split": {"by": '"test" if id == 1 else "train"'}}, {"filter": "id > 1"})


def test_the_limit_on_copies_holds_for_all_steps_together():
    config = {"input": write_rows("a.jsonl", [{"id": 1}]), "steps": [{"resample": {"weight": n}} for n in (4000, 3000)]}
    with pytest.raises(DataError, match="12,000,000 copies"):
        tfrebuild.plan(config | {"output": "out"})


def test_skipped_images_go_before_the_classes_are_balanced():
    Image.effect_noise((16, 16), 50).save(png := io.BytesIO(), "PNG")
    images = [png.getvalue()] * 5 + [png.getvalue()[:70]]
    write("in/a", [example(image=image, label=int(n > 3)) for n, image in enumerate(images)])
    config = {"input": {"files": "in", "on_damage": "skip"}, "images": {"image": {"resize": [4, 4]}}, "output": "out"}
    manifest = tfrebuild.rebuild(config | {"resample": {"key": "label", "balance": "equal", "size": "oversample"}})
    assert (Counter(column("out", "label")), manifest["dropped"]["damaged"]) == ({0: 4, 1: 4}, 1)


def test_a_file_that_is_skipped_after_balancing_stops_the_run():
    Path("files").mkdir()
    Path("files/a").write_text("a")
    input = {"files": write_rows("a.jsonl", [{"name": "a"}, {"name": "b"}]), "on_damage": "skip"}
    with pytest.raises(DataError, match="undoes the balance"):
        run(
            input,
            {"resample": {"key": "name", "balance": "equal"}},
            {"derive": {"x": {"file": "name", "folder": "files"}}},
        )


def test_tfds_gets_no_array_record_that_lacks_a_feature():
    config = {"input": write_rows("a.jsonl", FLAGS), "output": {"path": "out", "format": "array_record", "tfds": "toy"}}
    with pytest.raises(DataError, match=r"line 2: output.tfds: this record lacks 'flag'"):
        tfrebuild.rebuild(config | {"filter": "id < 3"})
    assert tfrebuild.rebuild(config | {"filter": "id != 2"})["warnings"] == []


def test_a_condition_on_the_split_alone_may_empty_it():
    write_rows("in/train.jsonl", FLAGS)
    write_rows("in/test.jsonl", FLAGS)
    assert len(run("in", {"filter": '_split != "test" and id > 1'})["train"]) == 2
