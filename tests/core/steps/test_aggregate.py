"""The `aggregate` step."""

from fractions import Fraction
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from examples import parquet_rows, run_steps
from jobs import derived, run
from judges import column, example, write

import tfrebuild
from tfrebuild import ConfigError, DataError


def test_aggregates_agree_with_duckdb_and_not_with_the_cut(tune):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000) * 10.0 ** rng.integers(-8, 9, 3000)
    columns = {"id": range(3000), "k": rng.zipf(1.6, 3000), "x": pa.array(x, mask=rng.random(3000) < 0.1)}
    columns |= {"n": rng.integers(-(2**50), 2**50, 3000), "s": [f"w{n}" for n in rng.integers(0, 999, 3000)]}
    Path("in").mkdir()
    pq.write_table(pa.table(columns), "in/a.parquet", row_group_size=200)
    calls = ["count(x)", "sum(x)", "mean(x)", "std(x)", "min(x)", "sum(n)", "mean(n)", "max(n)", "min(s)", "max(s)"]
    step = {"aggregate": {"per": "k", "features": {f"a{n}": call for n, call in enumerate(calls)}}}
    found = parquet_rows(step)
    windows = ", ".join(f"{call.replace('std', 'stddev_pop')} over (partition by k)" for call in calls)
    for row, judged in zip(
        found, duckdb.sql(f"select {windows} from 'in/a.parquet' order by id").fetchall(), strict=True
    ):
        assert [row[f"a{n}"] for n in range(len(calls))] == [
            pytest.approx(own, rel=1e-9) if isinstance(own, float) else own for own in judged
        ]
    commonest = [row for row in found if row["k"] == 1]
    exact = float(sum(Fraction(row["x"]) for row in commonest if row["x"] is not None))
    assert commonest[0]["a1"] == pytest.approx(exact, rel=1e-15)
    tune(unit_bytes=8000, partition_rows=20)
    assert parquet_rows(step) == found


def test_fit_gives_every_split_the_values_of_one():
    write("in/train", [example(k="a", x=1.0), example(k="a", x=3.0)])
    write("in/test", [example(k="a", x=100.0), example(k="b", x=5.0)])
    manifest = run_steps({"aggregate": {"per": "k", "fit": "train", "features": {"m": "mean(x)", "s": "std(x)"}}})
    assert (column("out", "m", "test"), column("out", "s", "test")) == ([2, None], [1, None])
    assert "train lacks the key for 1 record" in str(manifest["warnings"])


def test_a_sum_past_int64_is_refused():
    write("in/a", [example(n=2**62)] * 2)
    with pytest.raises(tfrebuild.DataError, match=r"beyond int64"):
        run_steps({"aggregate": {"features": {"total": "sum(n)"}}})


def test_edges_of_groups_and_deviations():
    write("in/a", [example(u="x", a=a, ns=17 * 10**17 + 1000 * n + 1) for n, a in enumerate((1, [], 3))])
    run_steps({"aggregate": {"features": {"s": "std(ns)"}}}, {"group": {"by": "u", "first": "s", "fill": {"a": 0}}})
    assert (column("out", "a"), column("out", "s")) == ([[1, 0, 3]], [pytest.approx(816.4966)])
    manifest = run_steps({"vocabulary": {"u": {}, "a": {}}}, columns={"rename": {"u": "a", "a": "u"}})
    assert Path("out/vocabularies/a.txt").read_text() == "x\n" and len(manifest["vocabularies"]) == 2


def test_nan_is_no_value_and_infinity_stops_a_mean():
    figures = {"aggregate": {"features": {name: f"{name}(x)" for name in ("mean", "std", "sum", "max", "count")}}}
    row = run([{"x": 1.5}, {"x": float("nan")}, {"x": 2.5}], figures)["train"][0]
    assert row == {"x": 1.5, "mean": 2, "std": 0.5, "sum": 4, "max": 2.5, "count": 2}
    with pytest.raises(DataError, match="is infinite"):
        run([{"x": 1.5}, {"x": float("inf")}], figures)


def test_the_maximum_of_a_scalar_is_refused_and_that_of_short_lists_is_not():
    with pytest.raises(ConfigError, match=r"works within one record.*\n.*aggregate"):
        derived([2, 4], "x / max(x)")
    assert derived([[2], [4]], "max(x)") == [2, 4]
