"""Keys that miss only by case, spaces or Unicode form."""

from pathlib import Path

import pytest
from jobs import run, write_rows

from tfrebuild import ConfigError

NEAR_MISS = r"only by case, spaces, Unicode form or a final `.0`.\n.*exact: true"


def listing(kind, key, **more):
    Path("keys.csv").write_text(f'k,w\n"{key}",0\ndog,1\n')
    Path("keys.txt").write_text(f"{key}\ndog\n")
    return {
        "exclude": {"exclude": {"key": "k", "table": "keys.csv"} | more},
        "join": {"join": {"key": "k", "table": "keys.csv", "missing": "keep"} | more},
        "weight": {"resample": {"key": "k", "weight": {"table": "keys.csv", "default": 1} | more}},
        "mapping": {"derive": {"y": {"of": "k", "values": {key: 0, "dog": 1}, "default": -1} | more}},
        "vocabulary": {"vocabulary": {"k": {"from": "keys.txt"} | more}},
    }[kind]


@pytest.mark.parametrize("kind", ["exclude", "join", "weight", "mapping", "vocabulary"])
def test_a_key_that_misses_only_by_case_or_spaces(kind):
    rows = [{"k": "école b"}, {"k": "dog"}]
    for key in ("École B", "école\N{NO-BREAK SPACE}b", "écoleb"):
        with pytest.raises(ConfigError, match=NEAR_MISS):
            run(rows, listing(kind, key))
    assert run(rows, listing(kind, "École B", exact=True)) == run(rows, listing(kind, "other"))
    assert run([*rows, {"k": "École B"}], listing(kind, "École B"))  # both spellings are in use


@pytest.mark.parametrize("kind", ["exclude", "join"])
def test_a_near_miss_in_a_large_table(kind, monkeypatch):
    monkeypatch.setattr("tfrebuild.core.engine.passes.table_input.LARGE_BYTES", 1)
    rows = [{"k": "cat"}, {"k": "dog"}]
    with pytest.raises(ConfigError, match=f"keys.csv, line 2: 'Cat' .*{NEAR_MISS}"):
        run(rows, listing(kind, "Cat"))
    assert run(rows, listing(kind, "Cat", exact=True)) == run(rows, listing(kind, "other"))


def test_spaces_around_one_records_key_are_a_slip_even_if_others_match():
    table = write_rows("table.jsonl", [{"k": "a"}])
    with pytest.raises(ConfigError, match="with spaces around it"):
        run([{"k": "a"}, {"k": "a "}, {"k": "b"}], {"exclude": {"key": "k", "table": table}})


@pytest.mark.parametrize("kind", ["exclude", "join", "weight", "mapping"])
def test_ids_that_pandas_wrote_as_floats_miss_only_nearly(kind):
    rows = [{"k": "7"}, {"k": "dog"}]
    with pytest.raises(ConfigError, match=NEAR_MISS):
        run(rows, listing(kind, "7.0"))
    assert "7" in [row["k"] for row in run(rows, listing(kind, "7.0", exact=True))["train"]]
