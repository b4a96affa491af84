"""What a value means holds from one run to the next, or the run stops."""

import datetime
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from judges import column, example, manifest_of, sequence_example, write

import tfrebuild
from tfrebuild import ConfigError, DataError

HALVES = {"split": {"fractions": {"train": 0.5, "test": 0.5}}}
DAY = datetime.datetime(2031, 1, 1)
NUMBERS = itertools.count()


def rebuilt(source, *steps, output=None, fitted=None, **features):
    path = f"out{next(NUMBERS)}"
    config = {"input": source, "steps": list(steps), "output": {"path": path, "shuffle": False} | (output or {})}
    tfrebuild.rebuild(config | {"schema": {"features": features}} | ({"fitted": fitted} if fitted else {}))
    return path


def times(unit, *days):
    return pa.table({"at": pa.array([DAY + datetime.timedelta(day) for day in days], pa.timestamp(unit))})


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_buffers_of_two_dtypes_are_not_read_as_one(format):
    sources = []
    for dtype, output in (("int32", {"format": format}), ("float32", None)):
        write(dtype, [example(v=np.ones(2, dtype).tobytes())])
        sources.append(rebuilt(dtype, output=output, v={"as": dtype}))
    with pytest.raises(DataError, match="different shapes or dtypes"):
        rebuilt(sources)


def test_rows_of_two_widths_are_not_cut_into_single_values():
    write("in", [example(box=[0.0] * 8)] * 30)
    sources = [rebuilt("in", box={"shape": [None, width]}) for width in (4, 2)]
    with pytest.raises(DataError, match="different shapes"):
        rebuilt(sources, {"explode": "box"})
    assert not tfrebuild.diff(*sources).ok


def test_a_declared_unit_does_not_relabel_integers():
    coarse, fine = (rebuilt(times(unit, 0)) for unit in ("ms", "us"))
    with pytest.raises(DataError, match="different units"):
        rebuilt(coarse, at={"unit": "us"})
    with pytest.raises(DataError, match="different units"):
        tfrebuild.records([coarse, fine])
    assert "times in ms" in str(tfrebuild.diff(coarse, fine).to_dict())
    multiplied = rebuilt(coarse, {"derive": {"at": "at * 1000"}})
    converted = rebuilt(rebuilt(times("ms", 0), output={"format": "parquet"}), at={"unit": "us"})
    assert column(rebuilt([multiplied, converted]), "at") == column(fine, "at") * 2


def test_a_table_of_integers_keeps_its_unit():
    left = rebuilt(rebuilt(times("ms", 0, 1)), {"exclude": {"key": "at", "table": rebuilt(times("us", 0))}})
    assert column(left, "at") == column(rebuilt(times("ms", 1)), "at")


def test_the_shards_alone_keep_their_splits_apart():
    first = rebuilt([{"set": "train"}, {"set": "train_holdout"}], {"split": {"by": "set"}})
    assert list(manifest_of(rebuilt(f"{first}/data/*"))["splits"]) == ["train", "train_holdout"]


def test_ids_of_two_vocabularies_are_not_mixed():
    step = {"vocabulary": {"site": {}}}
    first, second = ([{"site": site} for site in sites] for sites in ("aab", "bba"))
    learnt = rebuilt(first, step)
    from_one = {"vocabulary": {"site": {"from": f"{learnt}/vocabularies/site.txt", "start": 1}}}
    for other in (rebuilt(second, step), rebuilt(rebuilt(second, step)), rebuilt(second, from_one)):
        for read in (rebuilt, tfrebuild.records):
            with pytest.raises(DataError, match="different vocabularies for 'site'"):
                read([learnt, other])
    assert column(rebuilt([learnt, rebuilt(second, step, fitted=learnt)]), "site") == [0, 0, 1, 1, 1, 0]


def test_a_vocabulary_of_classes_needs_their_numbers():
    def named(*names):
        return rebuilt([{"label": 0}, {"label": 1}, {"label": 1}], label={"names": names})

    learnt = rebuilt(named("cat", "dog"), {"vocabulary": {"label": {}}})
    step = {"vocabulary": {"label": {"from": f"{learnt}/vocabularies/label.txt"}}}
    assert column(rebuilt(named("cat", "dog"), step), "label") == [1, 0, 0]
    with pytest.raises(ConfigError, match="another order"):
        rebuilt(named("dog", "cat"), step)


def test_rejected_pieces_are_pieces():
    rows = [{"id": n, "items": [1, 2]} for n in range(4)]
    first = rebuilt(rows, {"explode": "items"}, {"filter": "id > 1"}, output={"rejects": True})
    with pytest.raises(ConfigError, match="made of one record"):
        rebuilt(f"{first}/rejects/filter", HALVES)
    whole = rebuilt(rows, {"filter": "id > 1"}, {"explode": "items"}, output={"rejects": True})
    assert len(column(rebuilt(f"{whole}/rejects/filter", HALVES), "id")) == 1


@pytest.mark.parametrize(
    "step", [{"vocabulary": {"x": {}}}, {"aggregate": {"fit": "train", "features": {"m": "mean(x)"}}}]
)
def test_what_was_learnt_before_any_split_leaks_in_a_later_run_too(step):
    rows = [{"x": n % 2} for n in range(8)]
    with pytest.raises(ConfigError, match="figures of other records"):
        rebuilt(rebuilt(rows, step), HALVES)
    assert "holds_figures" not in manifest_of(rebuilt(rows, HALVES, step))


def test_a_feature_list_is_not_mixed_with_its_plain_list():
    write("in", [sequence_example({"id": 1}, {"steps": [1, 2]})])
    with pytest.raises(DataError, match="a plain list in the other"):
        rebuilt([rebuilt("in"), rebuilt("in", output={"format": "jsonl"})])


def test_an_edited_manifest_is_a_change():
    manifest = Path(rebuilt([{"label": 0}], label={"names": ["cat"]}), "manifest.json")
    config = {"input": str(manifest.parent), "output": "out"}
    tfrebuild.rebuild(config)
    manifest.write_text(manifest.read_text().replace('"cat"', '"cow"'))
    assert tfrebuild.rebuild(config, if_changed=True)["schema"]["fields"][0]["names"] == ["cow"]


def test_rows_that_a_rule_has_flattened_are_not_cut_into_single_values():
    write("in", [example(box=list(range(8)))])
    shaped = rebuilt("in", box={"shape": [None, 4]})
    steps = {"derive": {"box": "[each * 2 for each in box]"}}, {"explode": "box"}
    with pytest.raises(ConfigError, match="is now one flat list"):
        rebuilt(shaped, *steps)
    assert manifest_of(rebuilt(shaped, *steps, box={"shape": [None, 4]}))["splits"]["train"]["records"] == 2


def test_a_rebuilt_input_settles_no_doubt_about_another():
    Path("a.csv").write_text("price\n" + "1\n" * 20 + "total\n")
    with pytest.raises(DataError, match="holds numbers"):
        rebuilt({"sources": {"old": rebuilt([{"id": 1}], output={"format": "jsonl"}), "new": "a.csv"}})


def test_two_vocabularies_matter_to_a_rule_even_if_their_feature_is_dropped():
    sources = [rebuilt([{"id": 1, "site": site}], {"vocabulary": {"site": {}}}) for site in "ab"]
    with pytest.raises(DataError, match="different vocabularies"):
        rebuilt(sources, {"filter": "site == 0"}, {"columns": {"drop": ["site"]}})
