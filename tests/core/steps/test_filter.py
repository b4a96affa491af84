"""The `filter` step."""

import pytest
from jobs import run, values, write_rows

import tfrebuild
from tfrebuild import DataError

FLAGS = [{"id": 1, "flag": "spam", "n": 1}, {"id": 2}, {"id": 3, "flag": "ok", "n": 9}]


@pytest.mark.parametrize("rule", ['flag != "spam"', 'flag not in ("spam",)', 'not flag == "spam"', '"sp" not in flag'])
def test_an_absent_value_under_a_negation_stops_a_filter_and_the_loaders(rule):
    with pytest.raises(DataError, match=r"line 2: filter: this record has no 'flag'.*\n.*`flag is None or"):
        run(FLAGS, {"filter": rule})
    with pytest.raises(DataError, match="has no 'flag'"):
        list(tfrebuild.records("rows.jsonl", filter=rule))
    with pytest.raises(Exception, match="it is unclear whether"):
        list(tfrebuild.load("rows.jsonl", features=["id"], filter=rule))


@pytest.mark.parametrize(
    ("rule", "ids"),
    [
        ('flag is None or flag != "spam"', [2, 3]),
        ('flag is not None and flag != "spam"', [3]),
        ('flag != "spam" and id != 2', [3]),
        ("n > 5", [3]),
        ({"all": {"a": 'flag != "spam"', "b": "flag is not None"}}, [3]),
    ],
)
def test_a_filter_that_settles_the_absent_values(rule, ids):
    assert values(run(FLAGS, {"filter": rule})["train"], "id") == ids


def test_the_summary_shows_an_expression_as_it_was_written(cli):
    write_rows("a.jsonl", [{"name": "a.jpg"}])
    assert (
        '{stem: name.replace(".jpg", "")}'
        in cli("convert", "a.jsonl", "--to", "out", "--set", 'derive.stem=name.replace(".jpg", "")').out
    )
