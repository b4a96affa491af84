"""Categories with an order of their own are never compared by their letters."""

import pandas as pd
import pytest
from jobs import run, values

import tfrebuild

RISKS = ["low", "medium", "high"]
ORDERING = [
    {"filter": 'risk >= "medium"'},
    {"filter": '(risk or "low") >= "medium"'},
    {"filter": "risk > risk"},
    {"derive": {"copy": "risk", "is_high": 'copy > "medium"'}},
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
    with pytest.raises(tfrebuild.RebuildError, match="have an order of their own"):
        run(write(RISKS), step, output={"path": "out", "format": to})


@pytest.mark.parametrize("step", [ORDERING[0], ORDERING[-4]])
def test_they_are_known_wherever_they_come_from(step):
    def cut(batch):
        return batch.to_pandas().assign(risk=lambda rows: pd.cut(rows["id"], 3, labels=RISKS))

    rows = [{"id": number, "user": 1} for number in range(3)]
    table = pd.DataFrame({"id": range(3), "risk": pd.Categorical(RISKS, RISKS, ordered=True)})
    regrouped = [{"group": {"by": "user"}}, {"explode": "risk"}]
    for source, steps in (
        (rows, [{"join": {"table": table, "key": "id"}}]),
        (rows, [{"map": {"python": cut, "batched": True}}]),
        (write(RISKS), regrouped),
    ):
        with pytest.raises(tfrebuild.RebuildError, match="'risk' have an order of their own"):
            run(source, *steps, step)


def test_inspect_does_not_compare_them_either():
    with pytest.raises(tfrebuild.ConfigError, match="order of their own"):
        tfrebuild.inspect(write(RISKS), filter='risk >= "medium"')


def test_the_remedies_work():
    numbered = {"derive": {"level": {"of": "risk", "values": {"low": 0, "medium": 1, "high": 2}}}}
    assert values(run(write(RISKS), numbered, {"filter": "level >= 1"})["train"], "risk") == ["medium", "high"]
    as_text = {"features": {"risk": {"as": "text"}}}
    assert values(run(write(RISKS), ORDERING[0], schema=as_text)["train"], "risk") == ["medium"]


def test_other_uses_and_other_categories_run():
    assert values(run(write(RISKS), {"filter": 'risk != "low"'}, {"dedupe": "risk"})["train"], "risk") == RISKS[1:]
    assert values(run(write(sorted(RISKS)), ORDERING[0])["train"], "risk") == ["medium"]
    assert values(run(write(RISKS, ordered=False), ORDERING[0])["train"], "risk") == ["medium"]
