"""Steps that cut records up, put them together, and decide by groups, at their edges. test_model.py has the rest."""

from fractions import Fraction
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import KINDLESS, column, data_files, example, read_corpus, read_split, sequence_example, write

import tfrebuild
from tfrebuild.core import limits


def run(*steps, format="tfrecord", **sections):
    output = {"path": "out", "format": format, "shuffle": False}
    return tfrebuild.rebuild({"input": "in", "steps": list(steps), "output": output} | sections, overwrite=True)


def rows(*steps, **sections):
    run(*steps, format="parquet", **sections)
    return pq.read_table("out/data").to_pylist()


def test_feature_lists_and_shaped_features_are_cut_by_their_items():
    write(
        "in/a", [sequence_example({"id": 1, "box": [1, 2, 3, 4, 5, 6]}, {"obs": [[1, 2], [3], [4, 5]], "r": [7, 8, 9]})]
    )
    schema = {"features": {"box": {"shape": [None, 2]}}}
    assert rows({"explode": {"features": ["obs", "r", "box"], "index": "n"}}, schema=schema)[1] == {
        "id": 1,
        "box": [3, 4],
        "obs": [3],
        "r": 8,
        "n": 1,
    }
    cut = {"window": {"features": ["obs", "r", "box"], "size": 2, "remainder": "keep"}}
    assert rows(cut, schema=schema)[1] == {"id": 1, "box": [[5, 6]], "obs": [[4, 5]], "r": [9]}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 0.*3 items"):
        run({"explode": ["obs", "box"]})


def test_what_windows_and_packing_leave_is_counted():
    write("in/a", [example(xs=list(range(n))) for n in (2, 7, 8)] + [example(other=1)])
    manifest = run({"window": {"features": "xs", "size": 3, "stride": 4}})
    assert (manifest["steps"][0]["items_dropped"], manifest["dropped"]["no_items"]) == (2 + 1 + 2, 2)
    manifest = run({"pack": {"feature": "xs", "length": 6, "separator": -1}})
    assert (manifest["steps"][0]["items_dropped"], manifest["dropped"]["no_items"]) == (20 % 6, 1)


def test_shuffled_packing_keeps_documents_whole_however_it_is_cut(tune):
    for number in range(4):
        write(f"in/{number}", [example(xs=[n] * (n % 7 + 1)) for n in range(number, 9000, 4)])
    step = {"pack": {"feature": "xs", "length": 2, "separator": -1, "shuffle": True}}
    run(step)
    whole, stream = data_files("out"), np.array(column("out", "xs")).ravel()
    documents = [part[:-1].tolist() for part in np.split(stream, np.flatnonzero(stream < 0) + 1)[:-1]]
    assert all(own == own[:1] * (own[0] % 7 + 1) for own in documents) and len({own[0] for own in documents}) >= 8999
    assert [own[0] for own in documents[:5]] != [0, 4, 8, 12, 16]
    tune(unit_bytes=20_000, partition_rows=2000, fold_bytes=9000, fan_out=4)
    run(step)
    assert data_files("out") == whole


def test_a_group_needs_every_listed_feature(monkeypatch):
    write("in/a", [example(user="u", price=1.5, tags=[1, 2]), example(user="u", tags=[3]), example(price=2.0, tags=[])])
    with pytest.raises(tfrebuild.DataError, match=r"record 2.*by has no value"):
        run({"group": {"by": "user"}})
    known = {"filter": "user is not None"}
    with pytest.raises(tfrebuild.DataError, match=r"record 1.*lacks 'price'"):
        run(known, {"group": {"by": "user"}})
    filled = {"group": {"by": "user", "fill": {"price": 0}}}
    assert rows(known, filled) == [{"user": "u", "price": [1.5, 0], "tags": [[1, 2], [3]]}]
    with pytest.raises(tfrebuild.ConfigError, match=r"does not fit"):
        run(known, {"group": {"by": "user", "fill": {"price": "none"}}})
    monkeypatch.setattr(limits, "RECORD_BYTES", 60)
    with pytest.raises(tfrebuild.DataError, match=r"the key u hold"):
        run(known, filled)


def test_aggregates_agree_with_duckdb_and_not_with_the_cut(tune):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000) * 10.0 ** rng.integers(-8, 9, 3000)
    columns = {"id": range(3000), "k": rng.zipf(1.6, 3000), "x": pa.array(x, mask=rng.random(3000) < 0.1)}
    columns |= {"n": rng.integers(-(2**50), 2**50, 3000), "s": [f"w{n}" for n in rng.integers(0, 999, 3000)]}
    Path("in").mkdir()
    pq.write_table(pa.table(columns), "in/a.parquet", row_group_size=200)
    calls = ["count(x)", "sum(x)", "mean(x)", "std(x)", "min(x)", "sum(n)", "mean(n)", "max(n)", "min(s)", "max(s)"]
    step = {"aggregate": {"per": "k", "features": {f"a{n}": call for n, call in enumerate(calls)}}}
    found = rows(step)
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
    assert rows(step) == found


def test_fit_gives_every_split_the_values_of_one():
    write("in/train", [example(k="a", x=1.0), example(k="a", x=3.0)])
    write("in/test", [example(k="a", x=100.0), example(k="b", x=5.0)])
    manifest = run({"aggregate": {"per": "k", "fit": "train", "features": {"m": "mean(x)", "s": "std(x)"}}})
    assert (column("out", "m", "test"), column("out", "s", "test")) == ([2, None], [1, None])
    assert "train lacks the key for 1 record" in str(manifest["warnings"])


def test_a_sum_past_int64_is_refused():
    write("in/a", [example(n=2**62)] * 2)
    with pytest.raises(tfrebuild.DataError, match=r"beyond int64"):
        run({"aggregate": {"features": {"total": "sum(n)"}}})


def test_a_vocabulary_is_written_replaced_and_applied_again():
    write("in/train", [sequence_example({"site": site}, {"words": [["x", site], KINDLESS]}) for site in "bbaacd"])
    write("in/test", [example(site=site) for site in "zzzzb"])
    run({"vocabulary": {"site": {"min_count": 2}, "words": {"size": 2}}})
    assert Path("out/vocabularies/site.txt").read_text() == "a\nb\n" and column("out", "site", "test") == [-1] * 4 + [1]
    steps = tf.train.SequenceExample.FromString(read_split("out")[2]).feature_lists.feature_list["words"].feature
    assert [list(step.int64_list.value) for step in steps] == [[0, 1], []]
    Path("words.txt").write_bytes(b"\xef\xbb\xbfz\r\nb")
    run({"vocabulary": {"site": {"from": "words.txt"}, "words": {"size": 1}}})
    assert column("out", "site", "test") == [0] * 4 + [1]
    assert {path.name: path.read_text() for path in Path("out/vocabularies").iterdir()} == {"words.txt": "x\n"}
    assert tfrebuild.inspect("out").records == 11


@pytest.mark.parametrize("keys", [{}, {"group": "speaker"}, {"stratify": "speaker % 2"}])
def test_a_split_by_measure(keys):
    rng = np.random.default_rng(0)
    write("in/a", [example(speaker=n % 60, seconds=float(rng.exponential(1 + n % 60))) for n in range(3000)])
    run({"split": {"fractions": {"train": 0.8, "test": 0.2}, "measure": "seconds", **keys}})
    train, test = (sum(column("out", "seconds", split)) for split in ("train", "test"))
    assert test / (train + test) == pytest.approx(0.2, abs=0.003)


def test_inverse_weights_restore_each_class():
    write("in/train", [example(label=int(n < 10)) for n in range(110)])
    write("in/test", [example(label=0)])
    run({"resample": {"key": "label", "balance": "equal", "write_inverse": "w"}})
    assert np.bincount(column("out", "label"), column("out", "w")) == pytest.approx([100, 10])
    assert column("out", "w", "test") == [1]


def test_ranking_lists(corpus, cli):
    folder = corpus / "ranking-elwc-text"
    assert "input.kind: elwc" in str(cli("inspect", folder, "--json").json["warnings"])
    run(input={"files": str(folder), "kind": "elwc"})
    for stored, opened in zip(read_corpus(folder.name)["train_elwc.tfrecord"], read_split("out"), strict=True):
        # A BytesList's one field has the number of a list's examples.
        examples, context = tf.train.BytesList.FromString(stored).value, tf.train.SequenceExample.FromString(opened)
        assert examples and context.context.feature
        for step, payload in enumerate(examples):
            for name, feature in tf.train.Example.FromString(payload).features.feature.items():
                assert context.feature_lists.feature_list[name].feature[step] == feature
    write("plain/a", [example(id=1)])
    with pytest.raises(tfrebuild.DataError, match=r"no ExampleListWithContext"):
        run(input={"files": "plain", "kind": "elwc"})


def test_prune_against_a_long_list_of_the_record():
    ok = [n * 3 for n in range(40)]
    write(
        "in/a",
        [example(t=list(range(200)), ok=ok[shift:], s=list("abc"), words=list("cdefghijka")) for shift in (0, 5)],
    )
    run({"prune": [{"features": "t", "keep": "t in ok and t < max(ok)"}, {"features": "s", "keep": "s in words"}]})
    assert column("out", "t") == [ok[:-1], ok[5:-1]] and column("out", "s") == [["a", "c"]] * 2


def test_edges_of_groups_and_deviations():
    write("in/a", [example(u="x", a=a, ns=17 * 10**17 + 1000 * n + 1) for n, a in enumerate((1, [], 3))])
    run({"aggregate": {"features": {"s": "std(ns)"}}}, {"group": {"by": "u", "first": "s", "fill": {"a": 0}}})
    assert (column("out", "a"), column("out", "s")) == ([[1, 0, 3]], [pytest.approx(816.4966)])
    manifest = run({"vocabulary": {"u": {}, "a": {}}}, columns={"rename": {"u": "a", "a": "u"}})
    assert Path("out/vocabularies/a.txt").read_text() == "x\n" and len(manifest["vocabularies"]) == 2


def test_too_many_groups_to_split_are_foretold(monkeypatch, capsys):
    write("in/a", [example(user=row // 2) for row in range(4000)])
    split = {"split": {"fractions": {"train": 0.5, "test": 0.5}, "group": "user"}}
    run(split)
    assert "split.hash" not in capsys.readouterr().err
    monkeypatch.setattr(limits, "DISTINCT_KEYS", 1999)
    with pytest.raises(tfrebuild.DataError, match=r"split\.hash"):
        run(split)
    assert "split.hash" in capsys.readouterr().err
