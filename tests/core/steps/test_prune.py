"""The `prune` step."""

import pytest
from examples import assert_written, run_examples, run_steps
from judges import column, example, write

import tfrebuild


def test_prune_takes_a_row_of_a_shape_as_one_item():
    write("in", [example(label=[1, 2, 3], box=[0, 5, 1, 2, 3, 9]), example(label=[4], box=[7, 7])])
    config = {"prune": {"features": "*", "keep": "box[1] - box[0] > 1"}}
    run_examples(**config, schema={"features": {"box": {"shape": [None, 2]}}})
    assert_written([example(label=[1, 3], box=[0, 5, 3, 9]), example(label=[], box=[])])
    with pytest.raises(tfrebuild.DataError, match=r"record 0.*6 values here"):
        run_examples(**config, schema={"features": {"box": {"shape": [None, 4]}}})


def test_prune_against_a_long_list_of_the_record():
    ok = [n * 3 for n in range(40)]
    write(
        "in/a",
        [example(t=list(range(200)), ok=ok[shift:], s=list("abc"), words=list("cdefghijka")) for shift in (0, 5)],
    )
    run_steps(
        {"prune": [{"features": "t", "keep": "t in ok and t < max(ok)"}, {"features": "s", "keep": "s in words"}]}
    )
    assert column("out", "t") == [ok[:-1], ok[5:-1]] and column("out", "s") == [["a", "c"]] * 2
