"""Which of the records that share a key stays."""

import jobs
import pytest

import tfrebuild


def newest(*versions):
    rows = [{"id": 1, "version": version} for version in versions]
    return jobs.values(jobs.run(rows, {"dedupe": {"key": "id", "keep": {"max": "version"}}})["train"], "version")


@pytest.mark.parametrize(
    "versions", [("1.9.0", "1.10.0"), ("v9", "v10"), ("v1.10", "v1.9.1"), ("1.9.0", "1.2", "1.10.0rc1")]
)
def test_versions_are_not_sorted_by_their_letters(versions):
    with pytest.raises(tfrebuild.DataError, match="these are versions"):
        newest(*versions)


def test_versions_whose_letters_give_their_order_are():
    assert newest("v1.2", "v1.2.1", "v1.1") == ["v1.2.1"]


def test_a_held_out_record_wins_however_train_is_spelt():
    rows = [{"id": 1, "set": "Train"}, {"id": 2, "set": "Train"}, {"id": 1, "set": "Test"}]
    assert jobs.run(rows, {"split": {"by": "set"}}, {"dedupe": "id"}) == {"Train": [rows[1]], "Test": [rows[2]]}
