"""What is known of a record follows it through a batched `map` that drops, repeats or moves rows."""

import json
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from jobs import run, values

import tfrebuild

SPLIT = {"split": {"fractions": {"train": 0.7, "test": 0.3}}}
DOCUMENTS = [{"doc": doc, "t": [doc * 37 % 101, doc * 53 % 103, doc % 7]} for doc in range(200)]
NUMBERED = [{"id": f"r{number}", "label": number % 3 // 2} for number in range(60)]


def batched(function, size=None):
    return {"map": {"python": function, "batched": True} | ({"batch_size": size} if size else {})}


def backwards(batch):
    return batch.take(list(range(len(batch)))[::-1])


def without_the_first(batch):
    return batch.slice(1)


def halves_twice(batch):
    return batch.take([row // 2 * 2 for row in range(len(batch))])


def fewer_with_repeats(batch):
    return batch.take([row // 2 for row in range(len(batch) // 2)])


def filtered_and_changed(batch):
    return batch.set_column(1, "t", pc.add(batch["t"], 1000)).filter(pc.greater(batch["t"], 3))


def nameless(batch):
    return pa.record_batch({"new": pc.binary_join_element_wise(batch[0].cast("string"), "!", "")}).slice(1)


MOVES = [backwards, without_the_first, halves_twice, fewer_with_repeats]


def shared(splits, name):
    return set(values(splits["train"], name)) & set(values(splits["test"], name))


@pytest.mark.parametrize("size", [None, 50])
@pytest.mark.parametrize("function", [*MOVES, filtered_and_changed])
def test_pieces_stay_together(function, size):
    splits = run(DOCUMENTS, {"explode": "t"}, batched(function, size), SPLIT)
    assert not shared(splits, "doc")
    assert len(splits["test"]) / len(splits["train"]) == pytest.approx(3 / 7, abs=0.05)


def test_pieces_that_are_only_lists_are_traced_too():
    rows = [{"t": list(range(doc * 10, doc * 10 + 6))} for doc in range(100)]
    splits = run(rows, {"window": {"features": ["t"], "size": 2}}, batched(backwards, 25), SPLIT)
    train, test = ({row["t"][0] // 10 for row in splits[name]} for name in ("train", "test"))
    assert len(test) == 30
    assert not train & test


@pytest.mark.parametrize("function", [halves_twice, fewer_with_repeats])
def test_repeats_stay_together_and_are_counted_though_no_more_come_out(function):
    splits = run(NUMBERED, batched(function, 20), SPLIT)
    assert not shared(splits, "id")
    ids = values(splits["train"] + splits["test"], "id")
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert manifest["made"] == len(ids) - len(set(ids))
    assert manifest["dropped"]["map"] == len(NUMBERED) - len(set(ids))


@pytest.mark.parametrize("function", MOVES)
def test_a_result_has_the_number_and_the_weight_of_its_record(function):
    rows = run(NUMBERED, batched(function, 20), {"derive": {"number": "_record"}})["train"]
    assert [f"r{number}" for number in values(rows, "number")] == values(rows, "id")
    weighing = {"resample": {"key": "label", "balance": "equal", "write_weight": "w"}}
    weights = {row["id"]: row["w"] for row in run(NUMBERED, weighing)["train"]}
    assert len(set(weights.values())) == 2
    rows = run(NUMBERED, weighing, batched(function))["train"]
    assert values(rows, "w") == [weights[name] for name in values(rows, "id")]


@pytest.mark.parametrize(
    ("rows", "before", "after", "problem"),
    [
        (DOCUMENTS, [{"explode": "t"}], [SPLIT], "could part the pieces"),
        (NUMBERED, [], [SPLIT], "could part the pieces"),
        (NUMBERED, [], [{"derive": {"number": "_record"}}], "`_record` is unknown"),
        (NUMBERED, [{"resample": {"key": "label", "balance": "equal", "write_weight": "w"}}], [], "which weight"),
    ],
)
def test_results_that_cannot_be_traced_stop_where_it_matters(rows, before, after, problem):
    with pytest.raises(tfrebuild.RebuildError, match=f"(?s){problem}.*such as an id"):
        run(rows, *before, batched(nameless, 50), *after)


def test_they_are_split_one_by_one_if_that_is_asked_for():
    splits = run(NUMBERED, batched(nameless, 6), {"split": SPLIT["split"] | {"independent": True}})
    assert (len(splits["train"]), len(splits["test"])) == (35, 15)


def tokenized(batch, **columns):
    return pa.record_batch({"tokens": pc.split_pattern(batch["text"], " ")} | columns)


def by_length(batch):
    batch = batch.append_column("length", pc.utf8_length(batch["text"])).sort_by("length")
    return tokenized(batch, stars=batch["stars"])


def renamed(batch):
    batch = batch.append_column("length", pc.utf8_length(batch["text"])).sort_by("length")
    return tokenized(batch, doc=batch["id"], labels=batch["stars"])


def unseen(batch):
    return tokenized(batch.append_column("length", pc.utf8_length(batch["text"])).sort_by("length"))


def within_classes(batch):
    batch = batch.append_column("length", pc.utf8_length(batch["text"]))
    order = pc.sort_indices(batch, [("stars", "ascending"), ("length", "ascending")]).to_numpy()
    places = pc.sort_indices(batch["stars"]).to_numpy()
    return tokenized(batch.take(order[places.argsort()]), stars=batch["stars"])


def renumbered(batch):
    return batch.sort_by("text").set_column(0, "id", pa.array(range(len(batch))))


def chunked(batch):
    rows = [row for row, text in enumerate(batch["text"]) for _ in range(len(text.as_py()) % 3)]
    return tokenized(batch.take(pa.array(rows, pa.int64())))


IN_ORDER = {
    "clipped": lambda batch: tokenized(batch, stars=pc.min_element_wise(batch["stars"], 3)),
    "mirrored": lambda batch: tokenized(batch, stars=pc.subtract(6, batch["stars"])),
    "mirrored beside an id": lambda batch: tokenized(batch, id=batch["id"], stars=pc.subtract(6, batch["stars"])),
    "tokenized": tokenized,
}


@pytest.mark.parametrize("size", [2, 5, 32, None])
@pytest.mark.parametrize(
    "name", [*IN_ORDER, "by_length", "renamed", "unseen", "within_classes", "renumbered", "chunked"]
)
def test_weights_numbers_and_splits_are_right_or_the_run_stops(name, size):
    random = Random(name)
    stars = random.choices(range(1, 6), [1, 1, 2, 3, 5], k=160)
    rows = [
        {
            "id": number,
            "text": f"{random.random()} {'x' * random.randrange(30)} {number}",
            "stars": each,
            "piece": [0, 1],
        }
        for number, each in enumerate(stars)
    ]
    step = batched(IN_ORDER.get(name) or globals()[name], size)
    weighing = {"resample": {"key": "stars", "balance": "equal", "write_weight": "w"}}
    weights = values(run(rows, weighing)["train"], "w")

    def numbers(split):
        return [int((row.get("tokens") or row["text"].split())[-1]) for row in split]

    def unless_stopped(*steps):
        try:
            return [run(rows, *steps)]
        except tfrebuild.RebuildError as error:
            assert "such as an id" in str(error)
            assert name != "mirrored beside an id" or size == 2
            return []

    for splits in unless_stopped(weighing, step):
        assert values(splits["train"], "w") == [weights[number] for number in numbers(splits["train"])]
        assert name not in IN_ORDER or not json.loads(Path("out/manifest.json").read_text())["made"]
    for splits in unless_stopped(step, {"derive": {"number": "_record"}}):
        assert values(splits["train"], "number") == numbers(splits["train"])
    for splits in unless_stopped({"explode": "piece"}, step, SPLIT):
        assert not set(numbers(splits["train"])) & set(numbers(splits["test"]))


@pytest.mark.parametrize(
    "objects", [({"a": None, "b": 1}, {"b": 1}), ({"a": 1}, {"a": 1.0}), ({"a": 1, "b": 2}, {"b": 2, "a": 1})]
)
def test_objects_that_are_equal_as_arrow_keep_their_own_spelling(objects):
    rows = [{"id": f"r{number}", "meta": each} for number, each in enumerate(objects)]
    assert json.dumps(run(rows, batched(backwards))["train"]) == json.dumps(rows[::-1])


@pytest.mark.parametrize(
    "change", [lambda batch: batch.sort_by("t"), lambda batch: batch.filter(pc.greater(batch["t"], 3))]
)
def test_an_id_that_the_pieces_of_a_record_share_is_enough(change):
    def function(batch):
        batch = change(batch)
        return pa.record_batch({"doc": batch["doc"], "text": batch["t"].cast("string")})

    weighing = {"resample": {"weight": "1 + doc % 3", "write_weight": "w"}}
    rows = run(DOCUMENTS, {"explode": "t"}, weighing, batched(function), {"derive": {"number": "_record"}})["train"]
    assert values(rows, "number") == values(rows, "doc")
    assert values(rows, "w") == [1 + doc % 3 for doc in values(rows, "doc")]
    assert not shared(run(DOCUMENTS, {"explode": "t"}, batched(function), SPLIT), "doc")


@pytest.mark.parametrize("first", [0, 1])
def test_a_few_records_that_share_an_id_may_have_swapped(first):
    def function(batch):
        batch = batch.sort_by([("id", "ascending"), ("text", "descending")]).slice(first)
        return tokenized(batch, id=batch["id"])

    rows = [{"id": 1000 + number - (number % 20 == 10), "text": f"a {number:03}"} for number in range(400)]
    with pytest.raises(tfrebuild.DataError, match="`_record` is unknown"):
        run(rows, batched(function), {"derive": {"number": "_record"}})


def test_why_does_not_guess_an_order():
    run([{"text": "a " * (number % 7)} for number in range(100)], batched(unseen))
    config = {"input": "rows.jsonl", "steps": [batched(unseen)], "output": {"path": "other", "format": "jsonl"}}
    with pytest.raises(tfrebuild.DataError, match="which results come from which"):
        tfrebuild.why(config)


def test_a_later_run_does_not_split_results_that_may_be_pieces():
    run(NUMBERED, batched(nameless))
    with pytest.raises(tfrebuild.ConfigError, match="in an earlier run"):
        tfrebuild.rebuild({"input": "out", "steps": [SPLIT], "output": {"path": "again", "format": "jsonl"}})


@pytest.mark.parametrize(
    "rows", [[{"text": f"d{n}", "label": n % 2} for n in range(200)], [{"text": f"d{n}"} for n in range(200)]]
)
def test_as_many_results_as_rows_are_not_split_if_they_repeat(rows):
    def drawn(batch):
        batch = batch.take(Random(0).choices(range(len(batch)), k=len(batch)))
        return batch.set_column(0, "text", pc.utf8_upper(batch["text"]))

    with pytest.raises(tfrebuild.RebuildError, match="independent"):
        run(rows, batched(drawn), SPLIT)


def test_pieces_that_are_cut_to_the_batch_s_size_are_not_split():
    def chunked(batch):
        pieces = [row | {"text": f"{row['text']}-{n}"} for row in batch.to_pylist() for n in range(3)]
        return pa.RecordBatch.from_pylist(pieces[: len(batch)])

    with pytest.raises(tfrebuild.RebuildError, match="independent"):
        run([{"text": f"d{n}", "label": n % 2} for n in range(200)], batched(chunked), SPLIT)


def test_cleaned_texts_with_flipped_labels_are_split():
    def cleaned(batch):
        return {"text": pc.utf8_lower(batch["text"]), "label": pc.subtract(1, batch["label"])}

    rows = [{"text": f"D{n}" if n % 10 else f"d{n + 1}", "label": n % 3 // 2} for n in range(200)]
    assert len(run(rows, batched(cleaned), SPLIT)["test"]) == 60


def resampled(batch):
    return batch.to_pandas().sample(frac=1, replace=True, random_state=0)


@pytest.mark.parametrize(
    "function",
    [
        resampled,
        lambda batch: resampled(batch).drop(columns="id"),
        lambda batch: resampled(batch).assign(id=range(len(batch))),
        lambda batch: resampled(batch).assign(text=lambda rows: rows["text"].str.upper()),
    ],
)
def test_rows_that_pandas_draws_with_replacement_do_not_leak(function):
    try:
        splits = run([{"id": n, "text": f"t{n}"} for n in range(300)], batched(function), SPLIT)
    except tfrebuild.RebuildError as error:
        assert function is not resampled and "independent" in str(error)
    else:
        assert set(values(splits["train"], "text")).isdisjoint(values(splits["test"], "text"))


def test_a_text_id_is_followed_through_pandas():
    def clean(batch):
        return batch.to_pandas().query("label == 0").assign(label=5)

    rows = run(NUMBERED, batched(clean), {"derive": {"number": "_record"}})["train"]
    assert len(rows) == 40 and all(row["id"] == f"r{row['number']}" for row in rows)
