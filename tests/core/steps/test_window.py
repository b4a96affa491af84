"""The `window` step."""

import pytest
from examples import parquet_rows, run_steps
from judges import example, sequence_example, write

import tfrebuild


def test_feature_lists_and_shaped_features_are_cut_by_their_items():
    write(
        "in/a", [sequence_example({"id": 1, "box": [1, 2, 3, 4, 5, 6]}, {"obs": [[1, 2], [3], [4, 5]], "r": [7, 8, 9]})]
    )
    schema = {"features": {"box": {"shape": [None, 2]}}}
    assert parquet_rows({"explode": {"features": ["obs", "r", "box"], "index": "n"}}, schema=schema)[1] == {
        "id": 1,
        "box": [3, 4],
        "obs": [3],
        "r": 8,
        "n": 1,
    }
    cut = {"window": {"features": ["obs", "r", "box"], "size": 2, "remainder": "keep"}}
    assert parquet_rows(cut, schema=schema)[1] == {"id": 1, "box": [[5, 6]], "obs": [[4, 5]], "r": [9]}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 0.*3 items"):
        run_steps({"explode": ["obs", "box"]})


def test_what_windows_and_packing_leave_is_counted():
    write("in/a", [example(xs=list(range(n))) for n in (2, 7, 8)] + [example(other=1)])
    manifest = run_steps({"window": {"features": "xs", "size": 3, "stride": 4}})
    assert (manifest["steps"][0]["items_dropped"], manifest["dropped"]["no_items"]) == (2 + 1 + 2, 2)
    manifest = run_steps({"pack": {"feature": "xs", "length": 6, "separator": -1}})
    assert (manifest["steps"][0]["items_dropped"], manifest["dropped"]["no_items"]) == (20 % 6, 1)
