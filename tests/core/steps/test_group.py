"""The `group` step."""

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
