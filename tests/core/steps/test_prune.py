"""The `prune` step."""

import jobs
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


def test_a_parallel_list_is_not_left_behind():
    rows = [{"label": [1, 2], "xmin": [5, 6], "tags": [7]}, {"label": [2], "xmin": [8], "tags": [7]}]
    with pytest.raises(tfrebuild.ConfigError, match="leaves 'xmin' whole"):
        jobs.run(rows, {"prune": {"features": "label", "keep": "label > 1"}})
    copy = {"derive": {"all": "label"}}
    written = jobs.run(rows, copy, {"prune": {"features": ["label", "xmin"], "keep": "label > 1"}})["train"]
    assert written[0] == {"label": [2], "xmin": [6], "tags": [7], "all": [1, 2]}
    each_by_itself = [{"features": "label", "keep": "label > 1"}, {"features": "xmin", "keep": "xmin > 7"}]
    assert jobs.run(rows, {"prune": each_by_itself})["train"][0] == {"label": [2], "xmin": [], "tags": [7]}
    objects = [row | {"xmin": [{"x": x} for x in row["xmin"]]} for row in rows]
    with pytest.raises(tfrebuild.ConfigError, match="leaves 'xmin' whole"):
        jobs.run(objects, {"prune": {"features": "label", "keep": "label > 1"}})
