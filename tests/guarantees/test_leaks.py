"""Nothing of a held-out record is left in train."""

import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from jobs import rows_by_split, run, values, write_rows
from judges import image

import tfrebuild
from tfrebuild import ConfigError, DataError

QUARTER = {"fractions": {"train": 0.75, "test": 0.25}}
SERIES = [{"id": n, "x": list(range(10 * n, 10 * n + 3 + n % 4))} for n in range(40)]
TOWNS = [{"id": n, "town": f"t{n % 8}", "street": f"s{n % 16}", "y": n * n} for n in range(64)]
MEAN = {"per": "street", "features": {"m": "mean(y)"}}


def thrice(record):
    return [record] * 3


def same(record):
    return record


def even_rows(batch):
    return batch.take(list(range(0, len(batch), 2)))


def lowered(record):
    return record | {"text": record["text"].lower()}


def centred(record):
    return record | {"id": record["id"] + int(record.pop("m"))}


def assert_apart(splits, name="id"):
    assert set(values(splits["train"], name)).isdisjoint(values(splits["test"], name))
    assert len(splits["test"]) / (len(splits["train"]) + len(splits["test"])) == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("more", [{}, {"stratify": "id % 2"}, {"measure": "id + 100"}])
@pytest.mark.parametrize(
    "step", [{"explode": "x"}, {"window": {"features": "x", "size": 2, "stride": 1}}, {"map": thrice}]
)
def test_the_pieces_of_a_record_stay_together_however_the_work_is_cut(step, more, tune):
    files = [write_rows(f"in/{n}.jsonl", SERIES[n::4]) for n in range(4)]
    splits = run(files, step, {"split": QUARTER | more})
    assert_apart(splits)
    tune(unit_bytes=300, partition_rows=7)
    assert run(files, step, {"split": QUARTER | more}) == splits


def test_pieces_that_cannot_meet_the_fractions_need_a_word():
    rows = [{"id": 0, "x": list(range(90))}, {"id": 1, "x": list(range(10))}, {"id": 2, "x": [1]}]
    halves = {"fractions": {"train": 0.5, "test": 0.5}}
    with pytest.raises(DataError, match=r"stay together.*\n.*independent: true"):
        run(rows, {"explode": "x"}, {"split": halves})
    splits = run(rows, {"explode": "x"}, {"split": halves | {"independent": True}})
    assert sorted(map(len, splits.values())) == [50, 51]


def test_a_map_that_makes_no_pieces_changes_no_split():
    assert run(SERIES, {"map": same}, {"split": QUARTER}) == run(SERIES, {"split": QUARTER})
    fewer = run(SERIES, {"map": {"python": even_rows, "batched": True}}, {"split": QUARTER})
    assert fewer == run(
        SERIES, {"map": {"python": even_rows, "batched": True}}, {"split": QUARTER | {"independent": True}}
    )


def test_a_fold_may_not_part_the_pieces_before_a_split():
    assert_apart(run(SERIES, {"explode": "x"}, {"group": {"by": "id"}}, {"split": QUARTER}))
    windows = {"window": {"features": "x", "size": 2, "stride": 1}}
    with pytest.raises(ConfigError, match="pack puts the pieces"):
        run(SERIES, windows, {"pack": {"feature": "x", "length": 4}}, {"split": QUARTER})


@pytest.mark.parametrize("stored", ["tfrecord", "parquet"])
@pytest.mark.parametrize("input", ["copied", "copied/data/*", "converted"])
def test_the_copies_that_an_input_holds_stay_together(stored, input):
    config = {"input": write_rows("rows.jsonl", TOWNS), "resample": {"weight": "1 + id % 3"}}
    tfrebuild.rebuild(config | {"output": {"path": "copied", "format": stored, "shards": 3}})
    tfrebuild.rebuild({"input": "copied", "output": {"path": "converted", "format": stored}})
    assert_apart(run(input, {"derive": {"number": "_record"}}, {"split": QUARTER}))


def test_a_group_is_not_shared_with_a_split_that_is_there():
    files = [write_rows("train.jsonl", TOWNS), write_rows("dev.jsonl", TOWNS[:1])]
    split = {"split": QUARTER | {"group": "town"}}
    with pytest.raises(DataError, match="shares 1 group with validation, which is already there: 't0'"):
        run(files, split)
    splits = run(files, {"exclude": {"key": "town", "input": "dev.jsonl"}}, split)
    assert Counter(town for rows in splits.values() for town in set(values(rows, "town"))).most_common(1)[0][1] == 1


@pytest.mark.parametrize(
    "steps",
    [
        [{"aggregate": MEAN}],
        [{"aggregate": MEAN | {"fit": "train"}}],
        [{"aggregate": {"features": {"m": "max(y)"}}}],
        [{"aggregate": MEAN}, {"derive": {"z": "y - m"}}, {"columns": {"drop": ["m"]}}],
        [{"aggregate": MEAN}, {"columns": {"rename": {"m": "other"}}}],
        [{"aggregate": MEAN}, {"map": centred}],
        [{"aggregate": MEAN}, {"resample": {"weight": "m", "write_weight": "w"}}, {"columns": {"drop": ["m"]}}],
        [{"vocabulary": {"town": {}}}],
    ],
)
def test_what_is_learnt_before_a_split_does_not_reach_the_output(steps):
    with pytest.raises(ConfigError, match=r"learns from records that split then holds out.*\n.*fit: all"):
        run(TOWNS, *steps, {"split": QUARTER})


@pytest.mark.parametrize(
    ("steps", "split"),
    [
        ([{"aggregate": {"per": "street", "features": {"n": "count()", "r": "rank(y)"}}}], {}),
        ([{"aggregate": MEAN}, {"filter": "y <= m * 9"}, {"map": same}, {"columns": {"drop": ["m"]}}], {}),
        ([{"aggregate": MEAN}], {"group": "town"}),  # each street is in one town, which only the records show
        ([{"aggregate": MEAN}], {"hash": "street"}),
        ([{"aggregate": MEAN}, {"group": {"by": "street"}}], {}),
        ([{"vocabulary": {"town": {"fit": "all"}}}], {}),
    ],
)
def test_figures_that_leak_nothing_may_come_before_a_split(steps, split, tune):
    tune(unit_bytes=500, partition_rows=5)
    assert all(run(TOWNS, *steps, {"split": QUARTER | split}).values())


def test_fit_all_learns_from_every_split_and_a_held_out_one_is_not_fitted():
    files = [write_rows("train.jsonl", [{"y": 1}, {"y": 2}]), write_rows("test.jsonl", [{"y": 6}])]
    splits = run(files, {"aggregate": {"fit": "all", "features": {"m": "mean(y)"}}})
    assert values(splits["train"] + splits["test"], "m") == [3, 3, 3]
    with pytest.raises(ConfigError, match="learnt from test into training"):
        run(files, {"aggregate": {"fit": "test", "features": {"m": "mean(y)"}}})


def test_a_rule_cannot_look_for_a_split_that_is_not_made_yet():
    with pytest.raises(ConfigError, match="reads `_split` before split"):
        run(TOWNS, {"filter": '_split == "test" or y > 9'}, {"split": QUARTER})


@pytest.mark.parametrize("odd", ["guest", "007", "12a"])
def test_a_text_id_in_a_csv_moves_no_other_record(odd):
    Path("a.csv").write_text("user\n" + "".join(f"{n}\n" for n in range(-5, 60)))
    before = run("a.csv", {"split": QUARTER | {"hash": "user"}})
    Path("b.csv").write_text(f"user\n{odd}\n")
    after = run(["a.csv", "b.csv"], {"split": QUARTER | {"hash": "user"}})
    assert [int(user) for user in values(after["test"], "user") if user != odd] == values(before["test"], "user")


def test_ids_that_are_text_hash_as_text_and_a_doubtful_mix_must_be_declared():
    split, as_text = {"split": QUARTER | {"hash": "user"}}, {"features": {"user": {"as": "text"}}}
    Path("a.csv").write_text("user\n" + "".join(f"u{n}\n" for n in range(60)) + "1\n2\n3\n")
    assert run("a.csv", split) == run("a.csv", split, schema=as_text)
    Path("b.csv").write_text("user\n4\n5\n")
    with pytest.raises(DataError, match="holds numbers and text"):
        run(["a.csv", "b.csv"], split)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize(
    "how", [{"table": "other.jsonl"}, {"input": "other.jsonl"}, {"input": "other.jsonl", "ngram": 2}]
)
def test_exclude_finds_other_unicode_forms_and_changes_no_text(forms, how):
    ours, theirs = (unicodedata.normalize(form, "café à Genève, 한국") for form in forms)
    stays = unicodedata.normalize(forms[0], "thé à Évian")
    write_rows("other.jsonl", [{"text": theirs}])
    assert run([{"text": ours}, {"text": stays}], {"exclude": {"key": "text"} | how})["train"] == [{"text": stays}]


def test_near_duplicates_in_other_unicode_forms():
    rows = [{"text": unicodedata.normalize(form, "où est le café préféré de René")} for form in ("NFD", "NFC")]
    assert run(rows, {"dedupe": {"near": "text"}})["train"] == rows[:1]


def test_a_short_text_is_excluded_as_a_whole_run_of_words():
    write_rows("other.jsonl", [{"text": "Capital of Peru?"}, {"text": "capital of Chile"}, {"text": "?"}])
    texts = ["Quiz: the CAPITAL of Peru, anyone", "capital of", "Peru of capital", "so, capital of chile", ""]
    kept = run([{"text": text} for text in texts], {"exclude": {"key": "text", "input": "other.jsonl", "ngram": 13}})
    assert values(kept["train"], "text") == ["capital of", "Peru of capital", ""]


@pytest.mark.parametrize("more", [{}, {"ngram": 2}])
def test_exclude_stops_if_its_key_was_changed_in_a_way_that_it_cannot_repeat(more):
    rows = [{"id": 1, "text": "The Question"}, {"id": 2, "text": "Other"}]
    exclude = {"key": "text", "input": write_rows("other.jsonl", rows[:1])} | more
    with pytest.raises(ConfigError, match=r"changes 'text'.*\n.*other_key"):
        run(rows, {"map": lowered}, {"exclude": exclude})
    assert values(run(rows, {"map": lowered}, {"exclude": exclude | {"other_key": "text.lower()"}})["train"], "id") == [
        2
    ]
    assert values(run(rows, {"map": lowered}, {"exclude": {"key": "id", "input": "other.jsonl"}})["train"], "id") == [2]


def test_cached_parts_notice_that_the_other_texts_are_derived_anew():
    rows = [{"text": "a red fox"}, {"text": "blue"}]
    write_rows("other.jsonl", [{"text": "red <b> fox"}])
    write_rows("rows.jsonl", rows)
    Path("f.py").write_text("def same(record):\n    return record\n")
    for tag, kept in (("<i>", rows), ("<b>", rows[1:])):
        derive, exclude = {"text": f"text.replace('{tag}', '')"}, {"key": "text", "input": "other.jsonl", "ngram": 2}
        run(
            "rows.jsonl",
            {"derive": {"n": {"python": "builtins:len", "args": ["text"]}}},
            {"derive": derive},
            {"exclude": exclude},
            cache="parts",
        )
        assert values(rows_by_split()["train"], "text") == values(kept, "text")


COPIES = {"resample": {"weight": "2"}}


@pytest.mark.parametrize(
    "jobs",
    [
        [[{"explode": "x"}]],
        [[COPIES, {"aggregate": {"features": {"place": "rank(id)"}}}]],
        [[COPIES], [{"derive": {"number": "_record"}}]],
        [[{"map": thrice}], []],
    ],
)
def test_relatives_that_an_earlier_run_left_unequal_need_a_word(jobs):
    input = write_rows("series.jsonl", SERIES)
    for number, steps in enumerate(jobs):
        tfrebuild.rebuild({"input": input, "steps": steps, "output": (input := f"run{number}")})
    with pytest.raises(ConfigError, match="several of the input's records were made of one"):
        run(input, {"split": QUARTER})
    assert_apart(run(input, {"split": QUARTER | {"group": "id"}}))


def test_pieces_that_were_grouped_again_are_no_relatives():
    grouping = {"group": {"by": "id"}}
    for name, steps, later in (("a", [grouping], []), ("b", [], [grouping])):
        tfrebuild.rebuild({"input": write_rows("s.jsonl", SERIES), "steps": [{"explode": "x"}, *steps], "output": name})
        assert len(run(name, *later, {"split": QUARTER})["test"]) == 10


def test_hashed_keys_that_a_split_which_is_there_shares_are_counted():
    write_rows("in/train.jsonl", TOWNS)
    write_rows("in/validation.jsonl", [{"id": 0, "town": "t3"}, {"id": 1}])
    for key, is_shared in (("town", True), ("id", False)):  # each file numbers its own rows
        manifest = tfrebuild.rebuild({"input": "in", "split": QUARTER | {"hash": key}, "output": key})
        assert ("already there, in 9 records" in str(manifest["warnings"])) == is_shared


@pytest.mark.parametrize(
    "step",
    [{"aggregate": {"per": "id > m", "features": {"n": "count()"}}}, {"prune": {"features": "x", "keep": "x < 9 * m"}}],
)
def test_a_figure_does_not_reach_train_through_a_key_or_a_choice_of_items(step):
    steps = [{"aggregate": {"features": {"m": "mean(id)"}}}, step, {"columns": {"drop": ["m"]}}, {"split": QUARTER}]
    with pytest.raises(ConfigError, match="learns from records that"):
        run(SERIES, *steps)


@pytest.mark.parametrize(("key", "words"), [("user", 2000), ("hash(user)", 1)])
def test_ids_that_began_as_numbers_do_not_move_unnoticed(key, words):
    Path("a.csv").write_text("\n".join(["user", *map(str, range(100)), *(f"u{n}" for n in range(words))]))
    with pytest.raises(DataError, match=r"(?s)holds numbers.*as: text"):
        run("a.csv", {"split": QUARTER | {"hash": key}})


def test_codes_of_one_width_hash_as_text():
    Path("a.csv").write_text("\n".join(["code", *(f"{n:04}" for n in range(1089, 989, -1))]))
    split = {"split": QUARTER | {"hash": "code"}}
    assert run("a.csv", split) == run("a.csv", split, schema={"features": {"code": {"as": "text"}}})


def test_the_remedy_for_ids_that_are_floats_on_one_side_works():
    rows, other = [{"id": id} for id in ("1", "2", "abc")], write_rows("other.jsonl", [{"id": 1.0}, {"id": None}])
    for key in ("id", "str(id)"):
        with pytest.raises(ConfigError, match=r"str\(int\(id\)\)"):
            run(rows, {"exclude": {"key": key, "input": other}})
    assert run(rows, {"exclude": {"key": "str(id)", "other_key": "str(int(id))", "input": other}})["train"] == rows[1:]


def test_exclude_by_some_splits_of_the_other_dataset():
    write_rows("other/train.jsonl", TOWNS[:10])
    write_rows("other/test.jsonl", TOWNS[10:30])
    for split, left in (("train", 54), ("test", 44)):
        assert (
            len(run(TOWNS, {"exclude": {"key": "id", "input": {"files": "other", "only": [split]}}})["train"]) == left
        )


def test_a_text_without_words_is_excluded_as_it_is():
    other = write_rows("other.jsonl", [{"text": "😀😀"}, {"text": " "}])
    rows = [{"text": text} for text in ("😀😀", "😀", " ", "a 😀😀")]
    assert run(rows, {"exclude": {"key": "text", "input": other, "ngram": 3}})["train"] == rows[1:]


@pytest.mark.parametrize("between", [None, "tfrecord"])
def test_copies_in_a_tar_stay_together_though_their_keys_differ(between):
    source = write_rows("in.jsonl", [{"id": n} for n in range(40)])
    copies = {"key": "id", "weight": 3}
    tfrebuild.rebuild({"input": source, "resample": copies, "output": {"path": "copies", "format": "webdataset"}})
    source = "copies"
    if between:
        tfrebuild.rebuild({"input": source, "output": {"path": (source := "between"), "format": between}})
    assert_apart(run(source, {"split": QUARTER}, {"derive": {"id": "`json/id`"}}))
    assert len(run(source, {"dedupe": True})["train"]) == 40


def test_a_photo_with_several_rows_of_metadata_is_in_one_split():
    Path("photos").mkdir()
    for n in range(40):
        Path(f"photos/{n}.jpg").write_bytes(image(n))
    write_rows("photos/metadata.jsonl", [{"file_name": f"{n // 2}.jpg", "box": n} for n in range(80)])
    assert_apart(run("photos", {"split": QUARTER}, columns={"drop": ["image"]}), "path")
    tfrebuild.rebuild({"input": "photos", "output": "converted"})
    with pytest.raises(ConfigError, match="could land in different splits"):
        run("converted", {"split": QUARTER}, columns={"drop": ["image"]})


def test_rows_that_name_one_file_are_in_one_split():
    Path("photos").mkdir()
    for n in range(40):
        Path(f"photos/{n}.txt").write_text(str(n))
    reading = {"derive": {"content": {"file": "str(id) + '.txt'", "folder": "photos"}}}
    schema = {"features": {"content": {"as": "text"}}}
    assert_apart(run([{"id": n // 3, "caption": n} for n in range(120)], reading, {"split": QUARTER}, schema=schema))
    distinct = [{"id": n} for n in range(40)]
    plain = values(run(distinct, {"split": QUARTER})["test"], "id")
    assert values(run(distinct, reading, {"split": QUARTER}, schema=schema)["test"], "id") == plain


@pytest.mark.parametrize("how", ["group", "hash"])
def test_the_key_of_a_copy_in_a_tar_counts_as_the_first(how):
    source = write_rows("in.jsonl", [{"__key__": f"k{n}", "id": n} for n in range(40)])
    copies = {"key": "id", "weight": 3}
    tfrebuild.rebuild({"input": source, "resample": copies, "output": {"path": "copies", "format": "webdataset"}})
    splits = run("copies", {"split": QUARTER | {how: "__key__"}}, {"derive": {"id": "`json/id`"}})
    assert splits["test"]
    assert set(values(splits["train"], "id")).isdisjoint(values(splits["test"], "id"))


def test_packed_copies_are_not_split_by_a_later_run():
    steps = [{"resample": {"key": "id", "weight": 2}}, {"pack": {"feature": "x", "length": 8}}]
    tfrebuild.rebuild({"input": write_rows("in.jsonl", SERIES), "steps": steps, "output": "first"})
    with pytest.raises(ConfigError, match="could land in different splits"):
        run("first", {"split": QUARTER})


def test_figures_of_an_earlier_run_are_not_split_unasked():
    tfrebuild.rebuild({"input": write_rows("in.jsonl", TOWNS), "steps": [{"aggregate": MEAN}], "output": "first"})
    tfrebuild.rebuild({"input": "first", "output": "second"})
    with pytest.raises(ConfigError, match="would bring held-out values into training"):
        run("second", {"split": QUARTER})
    assert_apart(run("second", {"split": QUARTER | {"group": "street"}}), "street")


def test_shared_files_that_cannot_be_kept_together_stop_a_split():
    for n in range(40):
        write_rows(f"photos/{n}.txt", [n])
    rows = [{"id": n // 3, "caption": n} for n in range(120)]
    reading = {"derive": {"name": "str(id) + '.txt'", "content": {"file": "name", "folder": "photos"}}}
    schema = {"features": {"content": {"as": "text"}}}
    assert_apart(run(rows, reading, {"split": QUARTER}, schema=schema))
    with pytest.raises(ConfigError, match="reads one file for several records"):
        run(rows, {"map": {"python": same}}, reading, {"split": QUARTER}, schema=schema)
    pieces = run(rows[::3], {"map": {"python": thrice}}, reading, {"split": QUARTER}, schema=schema)
    assert_apart(pieces)
    tfrebuild.rebuild({"input": write_rows("in.jsonl", rows), "steps": [reading], "output": "first"})
    with pytest.raises(ConfigError, match="made of one record or file"):
        run("first", {"split": QUARTER}, columns={"drop": ["content"]})


def test_a_file_is_known_in_another_spelling_and_in_a_list():
    for n in range(41):
        write_rows(f"photos/{n}.txt", [n])
    steps = {"derive": {"content": {"file": "name", "folder": "photos"}}}, {"split": QUARTER}
    columns = {"drop": ["content"]}
    spelt = [{"id": n // 2, "name": f"{'./' * (n % 2)}{n // 2}.txt"} for n in range(80)]
    assert_apart(run(spelt, *steps, columns=columns))
    with pytest.raises(ConfigError, match="reads one file for several records"):
        run([{"name": [f"{n}.txt", f"{n + 1}.txt"]} for n in range(40)], *steps, columns=columns)


def test_a_record_that_pack_cuts_is_not_split_apart():
    pack = {"pack": {"feature": "x", "length": 4}}
    with pytest.raises(ConfigError, match="cuts records in two"):
        run(SERIES, pack, {"split": QUARTER})
    assert run(SERIES, pack, {"split": QUARTER | {"independent": True}})["test"]
    tfrebuild.rebuild({"input": write_rows("in.jsonl", SERIES), "steps": [pack], "output": "first"})
    with pytest.raises(ConfigError, match="could land in different splits"):
        run("first", {"split": QUARTER})


def test_a_file_that_is_read_after_the_split_is_in_one_split():
    for n in range(40):
        write_rows(f"photos/{n}.txt", [n])
    rows = [{"id": n // 3, "caption": n} for n in range(120)]
    reading = {"derive": {"content": {"file": "str(id) + '.txt'", "folder": "photos"}}}
    columns = {"drop": ["content"]}
    with pytest.raises(ConfigError, match="records that are in different splits"):
        run(rows, {"split": QUARTER}, reading, columns=columns)
    assert_apart(run(rows, {"split": QUARTER | {"group": "id"}}, reading, columns=columns))
    assert_apart(run(rows[::3], {"split": QUARTER}, reading, columns=columns))


def test_a_file_that_a_second_column_of_metadata_shares_is_in_one_split():
    Path("photos").mkdir()
    for n in range(120):
        Path(f"photos/{n}.jpg").write_bytes(image(n))
    rows = [{"id": n // 2, "a_file_name": f"{n}.jpg", "b_file_name": f"{80 + n // 2}.jpg"} for n in range(80)]
    write_rows("photos/metadata.jsonl", rows)
    assert_apart(run("photos", {"split": QUARTER}, columns={"keep": ["id"]}))


def test_a_time_is_excluded_in_another_spelling():
    held = write_rows("held.jsonl", [{"ts": "2024-03-10T05:00:00.000000"}])
    rows = [{"id": n, "ts": f"2024-03-10 0{5 + n}:00:00"} for n in range(2)]
    assert values(run(rows, {"exclude": {"input": held, "key": "ts"}})["train"], "id") == [1]
