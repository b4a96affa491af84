"""Steps decide alike on raw files, whatever the output's format and whichever splits are read."""

from pathlib import Path

import numpy as np
import pytest
from judges import column, example, image, write

import tfrebuild


def run(input, *steps, **sections):
    return tfrebuild.rebuild({"input": input, "steps": list(steps), "output": "out", **sections}, overwrite=True)


@pytest.mark.parametrize("before", [[], [{"map": lambda record: record}]])
def test_floats_round_only_when_they_are_written(before):
    Path("a.csv").write_text("id,ts,v\n1,1700000000.25,0.1\n1,1700000001.5,0.2\n")
    run("a.csv", *before, {"dedupe": {"key": "id", "keep": {"max": "ts"}}}, columns={"drop": ["ts"]})
    assert column("out", "v") == [np.float32(0.2)]


def test_float_keys_meet_in_any_precision():
    values = [48.01, 48.02, 48.03]
    Path("a.csv").write_text("lat\n" + "\n".join(map(str, values)))
    Path("e.csv").write_text("lat\n48.01\n48.02")
    write("a", [example(lat=each) for each in values])
    write("e", [example(lat=each) for each in values[:2]])
    for ours, theirs in (("a.csv", "e.csv"), ("a.csv", "e"), ("a", "e.csv")):
        assert run(ours, {"exclude": {"key": "lat", "input": theirs}})["dropped"]["excluded"] == 2


def test_labels_of_class_folders():
    for folder in ("train/cat", "train/dog", "test/dog", "digits/1", "digits/2"):
        (path := Path("in" if folder[0] == "t" else "", folder)).mkdir(parents=True)
        (path / "a.jpg").write_bytes(image())
    run({"files": "in", "only": ["test"]})
    assert column("out", "label", "test") == [1]
    run("in", schema={"features": {"label": {"names": ["dog", "cat"]}}})
    assert column("out", "label", "test") == [0]
    run("in/train", {"exclude": {"key": "label", "input": "in/test"}})
    assert column("out", "label") == [0]  # the cat, though the dog is class 0 in the other dataset
    assert "the class folder '1' has the `label` 0" in str(run("digits")["warnings"])


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        ([1_700_000_000 + 37 * n for n in range(500)], [1_720_000_000] * 500, None),
        (list(range(500)), [500 + n // 10 for n in range(500)], None),
        ([1.5] * 500, [1.5] + [float("nan")] * 499, {"features": {"id": {"presence": {"min": 1}}}}),
    ],
)
def test_the_gate_sees_values_collapse(old, new, rules):
    for name, values in (("old", old), ("new", new)):
        write(f"{name}/a", [example(id=each) for each in values])
    assert not tfrebuild.diff("old", "new", rules=rules).ok


def test_a_quote_among_tokens():
    Path("a.tsv").write_text('word\ttag\n"\tP\nhello\tN\n"\tP\n')
    with pytest.raises(tfrebuild.DataError, match="quoted: false"):
        run("a.tsv")
    assert run({"files": "a.tsv", "quoted": False})["read"] == 3
