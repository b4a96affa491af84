"""The `group` step."""

import jobs
import pytest
from examples import parquet_rows, run_steps
from judges import example, write

import tfrebuild
from tfrebuild.core import limits


def test_a_group_needs_every_listed_feature(monkeypatch):
    write("in/a", [example(user="u", price=1.5, tags=[1, 2]), example(user="u", tags=[3]), example(price=2.0, tags=[])])
    with pytest.raises(tfrebuild.DataError, match=r"record 2.*by has no value"):
        run_steps({"group": {"by": "user"}})
    known = {"filter": "user is not None"}
    with pytest.raises(tfrebuild.DataError, match=r"record 1.*lacks 'price'"):
        run_steps(known, {"group": {"by": "user"}})
    filled = {"group": {"by": "user", "fill": {"price": 0}}}
    assert parquet_rows(known, filled) == [{"user": "u", "price": [1.5, 0], "tags": [[1, 2], [3]]}]
    with pytest.raises(tfrebuild.ConfigError, match=r"does not fit"):
        run_steps(known, {"group": {"by": "user", "fill": {"price": "none"}}})
    monkeypatch.setattr(limits, "RECORD_BYTES", 60)
    with pytest.raises(tfrebuild.DataError, match=r"the key u hold"):
        run_steps(known, filled)


def test_what_one_pattern_fills_with_nothing_stays_parallel():
    rows = [{"photo": 1, "box_x": 1, "box_class": "cat"}, {"photo": 2}]
    step = {"group": {"by": "photo", "fill": {"box_*": []}}}
    assert jobs.values(jobs.run(rows, step)["train"], "box_x") == [[1], []]
    with pytest.raises(tfrebuild.DataError, match="lacks 'box_class', so its group's lists would not line up"):
        jobs.run([*rows, {"photo": 1, "box_x": 2}], step)
    step["group"]["fill"]["box_class"] = "unknown"
    assert jobs.run([rows[0], {"photo": 1, "box_x": 2}], step)["train"][0]["box_class"] == ["cat", "unknown"]
