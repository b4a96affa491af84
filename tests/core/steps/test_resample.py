from collections import Counter

import numpy as np
import pytest
from examples import run_examples, run_steps
from judges import (
    assert_accounted,
    column,
    counts,
    data_files,
    example,
    labelled,
    write,
)

import tfrebuild
from tfrebuild.core import limits
from tfrebuild.core.steps.resample.balance import targets
from tfrebuild.core.steps.resample.spec import ResampleSpec

SIZES = {"a": 900, "b": 90, "c": 10}
SHARES = {"target": {"a": 0.5, "b": 0.3, "c": 0.2}}


def resample(**section):
    manifest = tfrebuild.rebuild(
        {"input": "in", "resample": {"key": "label"} | section, "output": "out"}, overwrite=True
    )
    assert_accounted(manifest)
    return manifest


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"balance": "equal"}, [334, 333, 333]),
        ({"balance": "equal", "size": "undersample"}, [10, 10, 10]),
        ({"balance": "equal", "size": "oversample"}, [900, 900, 900]),
        ({"balance": "equal", "size": 50}, [17, 17, 16]),
        ({"balance": {"temperature": 2}}, [703, 223, 74]),
        ({"balance": {"effective_number": 0.99}}, [779, 131, 90]),
        ({"balance": {"repeat_factor": 0.1}}, [900, 95, 31]),
        ({"balance": {"unimax": 4}, "size": 600}, [280, 280, 40]),
        ({"balance": {"unimax": 4}, "size": "oversample"}, [900, 360, 40]),
        ({"balance": {"unimax": 4}, "size": "undersample"}, [10, 10, 10]),
        ({"balance": SHARES, "size": "undersample"}, [25, 15, 10]),
        ({"balance": SHARES, "size": "oversample"}, [900, 540, 360]),
        ({"balance": "none", "min_count": 100}, [900, 100, 100]),
        ({"balance": "none", "max_count": 50}, [50, 50, 10]),
        ({"balance": "none", "min_count": 100, "max_copies": 3}, [900, 100, 30]),
        ({"balance": "none", "size": 100}, [90, 9, 1]),
        ({"weight": "1 + 4 * (label == 'c')"}, [900, 90, 50]),
        ({"weight": {"values": {"b": 0, "c": 7}, "default": 2}, "max_copies": 5}, [1800, 0, 50]),
    ],
)
def test_targets_are_met_exactly(section, expected):
    labelled("in", SIZES)
    manifest = resample(**section)
    labels, ids = column("out", "label"), column("out", "id")
    assert [labels.count(label) for label in SIZES] == expected
    for entry, (label, size) in zip(manifest["splits"]["train"]["keys"], SIZES.items(), strict=True):
        copies = Counter(number for number, own in zip(ids, labels, strict=True) if own == label)
        assert entry == {"key": label, "before": size, "after": copies.total(), "unique": len(copies)}
        spread = [*copies.values(), *[0] * (size - len(copies))]
        assert max(spread) - min(spread) <= 1


@pytest.mark.parametrize(
    ("balance", "expected"),
    [
        ({"temperature": 2}, [703.4, 222.4, 74.1]),
        ({"effective_number": 0.99}, [778.7, 130.8, 90.5]),
        ({"repeat_factor": 0.1}, [900, 94.9, 31.6]),
    ],
)
def test_targets_before_rounding(balance, expected):
    sizes = np.array([900, 90, 10])
    assert (
        targets(sizes, ResampleSpec(key="k", balance=balance), frequencies=sizes / 1000).exact.round(1).tolist()
        == expected
    )


@pytest.mark.parametrize("keys", [[-5, 2, 10], [-0.5, 0.1, 3.0], ["B", "a", "a\0"]])
def test_ties_go_to_the_smaller_key(keys):
    labelled("in", dict.fromkeys(reversed(keys), 2))
    entries = resample(balance="equal", size=7)["splits"]["train"]["keys"]
    assert [(entry["key"], entry["after"]) for entry in entries] == list(zip(keys, [3, 2, 2], strict=True))


def test_composite_and_computed_keys():
    labelled("in", {"a": 30, "b": 10})
    for key in (["label", "id < 10"], lambda label, id: (label, id < 10)):
        entries = resample(key=key, balance="equal")["splits"]["train"]["keys"]
        assert [(entry["key"], entry["after"]) for entry in entries] == [
            ([label, low], 10) for label in "ab" for low in (False, True)
        ]


def test_repeat_factor_goes_by_the_rarest_label():
    write(
        "in",
        [
            example(id=n, label=labels)
            for n, labels in enumerate([[1, 1]] * 78 + [[1, 2]] * 15 + [[3, 2, 1]] + [None] * 6)
        ],
    )
    entries = resample(balance={"repeat_factor": 0.64})["splits"]["train"]["keys"]
    assert {entry["key"]: entry["after"] for entry in entries} == {None: 6, 1: 78, 2: 30, 3: 8}
    with pytest.raises(tfrebuild.DataError, match="repeat_factor"):
        resample(balance="equal")


@pytest.mark.parametrize("how", [{"balance": "equal"}, {"weight": "label - label + 1"}, {"weight": lambda label: 1}])
def test_missing_keys(how):
    write("in", [example(id=n, label=label) for n, label in enumerate([0, 1, None, [], 0, 1])])
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 2 .*resample\.missing"):
        resample(**how)
    assert resample(**how, missing="drop")["dropped"]["key_missing"] == 2
    resample(**how, missing="keep")
    assert sorted(column("out", "id")) == list(range(6))


@pytest.mark.parametrize("weight", [-1.0, float("nan"), float("inf"), 1e12])
def test_a_bad_weight_names_the_record(weight):
    write("in", [example(label=0, w=1.0), example(label=0, w=weight)])
    with pytest.raises(tfrebuild.DataError, match=r"record 1 .*resample\.weight is"):
        resample(weight="w")


def test_fractional_weights_are_probabilities_and_ids_stay_out_of_the_manifest():
    labelled("in", {0: 5000})
    split = resample(key="id", weight=2.3)["splits"]["train"]
    copies = Counter(counts("out", "id").values())
    assert copies.keys() == {2, 3} and copies[3] == pytest.approx(1500, abs=130)
    assert (split["keys"], split["keys_omitted"]) == ([], 5000)


@pytest.mark.parametrize(
    ("section", "error", "message"),
    [
        ({"balance": {"unimax": 1}, "size": 1200}, tfrebuild.DataError, "200 short"),
        ({"balance": {"target": {"a": 1}}, "size": "oversample"}, tfrebuild.DataError, "100 records"),
        ({"balance": "equal", "size": 10**12}, tfrebuild.DataError, "limit of 10,000,000 copies"),
        ({"balance": {"target": {"a": 0.5, "B": 0.5}}}, tfrebuild.ConfigError, "Did you mean 'b'"),
        ({"weight": {"values": {"a": 1, "bb": 2}}}, tfrebuild.ConfigError, "Did you mean 'b'"),
        ({"weight": "label"}, tfrebuild.ConfigError, "must be a number"),
        ({"weight": lambda label: label}, tfrebuild.DataError, "must be a number"),
    ],
)
def test_what_cannot_be_met_says_why(section, error, message):
    labelled("in", SIZES)
    with pytest.raises(error, match=message):
        resample(**section)


@pytest.mark.parametrize(
    ("labels", "written", "doubled"),
    [
        ([0, 1], "1", 1),
        ([0, 1], '"1"', 1),
        (["0", "1"], "1", "1"),
        (["no", "yes"], "no", "no"),
        (["007", "7"], "007", "007"),
        ([0.1, 0.2], "0.1", pytest.approx(0.1)),
        (["true", "x"], "true", "true"),
        ([0, 1], "true", 1),
        (["False", "x"], "no", None),
    ],
)
def test_yaml_keys_match_or_fail_loudly(cli, tmp_path, labels, written, doubled):
    labelled("in", dict.fromkeys(labels, 1))
    (tmp_path / "c.yaml").write_text(
        f"input: in\noutput: out\nresample:\n  key: label\n  weight: {{values: {{{written}: 2}}}}"
    )
    if doubled is None:
        assert "matches no record" in cli("run", "c.yaml", status=2).err
    else:
        cli("run", "c.yaml")
        assert counts("out", "label").most_common(1) == [(doubled, 2)]


def test_only_the_named_splits_are_resampled():
    for split in ("train", "test"):
        labelled(f"in/{split}.rec", {0: 9, 1: 1})
    resample(balance="equal")
    assert (counts("out", "label"), counts("out", "label", "test")) == ({0: 5, 1: 5}, {0: 9, 1: 1})
    resample(balance="equal", splits=["test"])
    assert (counts("out", "label"), counts("out", "label", "test")) == ({0: 9, 1: 1}, {0: 5, 1: 5})


def test_warnings():
    write("in/train.rec", [example(label=label, score=n / 7) for n, label in enumerate([0] * 200 + [1])])
    labelled("in/test.rec", {0: 2})
    warnings = "\n".join(resample(balance="equal", size=60)["warnings"])
    assert all(
        part in warnings
        for part in ("'1' are repeated over 20", "most records of the key '0'", "absent from test: '1'")
    )
    assert "99 records short" in "".join(resample(balance="equal", max_copies=1)["warnings"])
    assert "looks continuous" in "".join(resample(key="score", balance="equal")["warnings"])


def test_many_keys_are_capped_and_too_many_refused(monkeypatch, tune):
    labelled("in", dict.fromkeys(range(3000), 2))
    tune(unit_bytes=20_000, partition_rows=1000)
    split = resample(balance="equal", size=3000)["splits"]["train"]
    assert (len(split["keys"]), split["keys_omitted"]) == (1000, 2000)
    assert sorted(column("out", "label")) == list(range(3000))
    monkeypatch.setattr(limits, "DISTINCT_KEYS", 2999)
    with pytest.raises(tfrebuild.DataError, match="limit of 2,999 distinct"):
        resample(balance="equal")


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({"balance": {"target": {"a": 0.3, "b": 0.7}}, "size": 50_000}, lambda before: {"a": 15_000, "b": 35_000}),
        ({"balance": "equal"}, lambda before: dict.fromkeys(before, before.total() / 2)),
        ({"balance": "equal", "size": "undersample"}, lambda before: dict.fromkeys(before, before["b"])),
        ({"balance": "none", "max_count": 9000}, lambda before: {"a": 9000, "b": before["b"]}),
    ],
)
@pytest.mark.parametrize("scale", [1, 0.25])
def test_each_key_comes_within_one_record_of_its_target(tune, options, targets, scale):
    sizes = np.random.default_rng(0).integers(0, 100, 1100).tolist()
    write("in", [example(id=n, source="a" if n % 11 else "b", size=size * scale) for n, size in enumerate(sizes)])
    resample = {"key": "source", "measure": "size", **options}
    manifest, before, after = run_examples(resample=resample), Counter(), Counter()
    copies = Counter(column("out", "id"))
    for n, size in enumerate(sizes):
        before["a" if n % 11 else "b"] += size * scale
        after["a" if n % 11 else "b"] += size * scale * copies[n]
    assert all(abs(after[key] - target) <= 50 * scale + 1 for key, target in targets(before).items())
    assert np.ptp([copies[n] for n in range(0, 1100, 11)]) <= 1
    assert [(k["measure_before"], k["measure_after"]) for k in manifest["splits"]["train"]["keys"]] == [
        (before[key], after[key]) for key in "ab"
    ]
    expected = data_files("out")
    tune(unit_bytes=5000, partition_rows=5)
    assert (run_examples(resample=resample), data_files("out")) == (manifest, expected)


def test_inverse_weights_restore_each_class():
    write("in/train", [example(label=int(n < 10)) for n in range(110)])
    write("in/test", [example(label=0)])
    run_steps({"resample": {"key": "label", "balance": "equal", "write_inverse": "w"}})
    assert np.bincount(column("out", "label"), column("out", "w")) == pytest.approx([100, 10])
    assert column("out", "w", "test") == [1]


def test_a_field_has_its_class_names_however_it_is_spelt():
    rows = [{"meta": {"kind": kind}} for kind in (0, 0, 0, 1)]
    resample = {"key": "meta.kind", "balance": {"target": {"cat": 0.25, "dog": 0.75}}}
    schema = {"features": {"meta/kind": {"names": ["cat", "dog"]}}}
    tfrebuild.rebuild({"input": rows, "schema": schema, "resample": resample, "output": "out"})
    assert sorted(record["meta/kind"] for record in tfrebuild.records("out")) == [0, 1, 1, 1]
