"""Categories with an order of their own are never compared by their letters."""

import pandas as pd
import pytest
from jobs import run, values

import tfrebuild

RISKS = ["low", "medium", "high"]
ORDERING = [
    {"filter": 'risk >= "medium"'},
    {"derive": {"worst": 'max(risk, "medium")'}},
    {"dedupe": {"key": "user", "keep": {"max": "risk"}}},
    {"group": {"by": "user", "order": "risk"}},
    {"aggregate": {"features": {"worst": "max(risk)"}}},
    {"aggregate": {"features": {"place": "rank(risk)"}}},
]


def write(categories, ordered=True):
    pd.DataFrame({"user": 1, "risk": pd.Categorical(RISKS, categories, ordered)}).to_parquet("in.parquet")
    return "in.parquet"


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
@pytest.mark.parametrize("step", ORDERING)
def test_putting_them_in_order_stops_the_run(step, to):
    with pytest.raises(tfrebuild.ConfigError, match="'risk' have an order of their own"):
        run(write(RISKS), step, output={"path": "out", "format": to})


def test_the_remedies_work():
    numbered = {"derive": {"level": {"of": "risk", "values": {"low": 0, "medium": 1, "high": 2}}}}
    assert values(run(write(RISKS), numbered, {"filter": "level >= 1"})["train"], "risk") == ["medium", "high"]
    as_text = {"features": {"risk": {"as": "text"}}}
    assert values(run(write(RISKS), ORDERING[0], schema=as_text)["train"], "risk") == ["medium"]


def test_other_uses_and_other_categories_run():
    assert values(run(write(RISKS), {"filter": 'risk != "low"'}, {"dedupe": "risk"})["train"], "risk") == RISKS[1:]
    assert values(run(write(sorted(RISKS)), ORDERING[0])["train"], "risk") == ["medium"]
    assert values(run(write(RISKS, ordered=False), ORDERING[0])["train"], "risk") == ["medium"]
