"""The `derive` step."""

import pytest
from examples import run_examples
from judges import example, write

import tfrebuild


def test_a_derived_float_is_not_rounded_on_its_way_to_int64():
    write("in", [example(id=40000002)])
    with pytest.raises(tfrebuild.RebuildError, match="makes 20000000"):
        run_examples(derive={"half": "id / 2"}, schema={"features": {"half": {"as": "int64"}}})
    assert "derive.x has no value in any record" in str(run_examples(derive={"x": "id // 0"})["warnings"])
