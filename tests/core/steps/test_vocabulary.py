"""The `vocabulary` step."""

from pathlib import Path

import pytest
import tensorflow as tf
from examples import run_steps
from jobs import run
from judges import KINDLESS, column, example, read_split, sequence_example, write

import tfrebuild
from tfrebuild import DataError


def test_a_vocabulary_is_written_replaced_and_applied_again():
    write("in/train", [sequence_example({"site": site}, {"words": [["x", site], KINDLESS]}) for site in "bbaacd"])
    write("in/test", [example(site=site) for site in "zzzzb"])
    run_steps({"vocabulary": {"site": {"min_count": 2}, "words": {"size": 2}}})
    assert Path("out/vocabularies/site.txt").read_text() == "a\nb\n" and column("out", "site", "test") == [-1] * 4 + [1]
    steps = tf.train.SequenceExample.FromString(read_split("out")[2]).feature_lists.feature_list["words"].feature
    assert [list(step.int64_list.value) for step in steps] == [[0, 1], []]
    Path("words.txt").write_bytes(b"\xef\xbb\xbfz\r\nb")
    run_steps({"vocabulary": {"site": {"from": "words.txt"}, "words": {"size": 1}}})
    assert column("out", "site", "test") == [0] * 4 + [1]
    assert {path.name: path.read_text() for path in Path("out/vocabularies").iterdir()} == {"words.txt": "x\n"}
    assert tfrebuild.inspect("out").records == 11


def test_a_vocabulary_that_tells_case_apart_is_exact_about_it():
    Path("words.txt").write_text("the\nThe\nApple\n")
    assert run([{"w": ["The", "apple"]}], {"vocabulary": {"w": {"from": "words.txt"}}})["train"] == [{"w": [1, -1]}]


def test_a_vocabulary_that_knows_no_value_is_refused():
    Path("sites.txt").write_text("news 12\nshop 7\n")
    with pytest.raises(DataError, match="every id would be -1"):
        run([{"site": "news"}], {"vocabulary": {"site": {"from": "sites.txt"}}})


def test_a_written_vocabulary_gives_the_same_ids():
    rows = [{"w": "\ufeffthe", "x": x} for x in (float("inf"), float("nan"), -float("inf"))] + [{"w": "", "x": 0.1}]
    learnt = run(rows, {"vocabulary": {"w": {}, "x": {}}})
    Path("out/vocabularies").rename("learnt")
    assert run(rows, {"vocabulary": {name: {"from": f"learnt/{name}.txt"} for name in "wx"}}) == learnt
