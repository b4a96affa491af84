import re

import numpy as np
import pytest
from jobs import run, values
from judges import example, write

import tfrebuild


async def coroutine(id):
    return False


@pytest.mark.parametrize(
    "function",
    [
        *(lambda id, result=result: result for result in ("False", float("nan"), object(), [False], np.ones(2))),
        lambda id: (False for _ in ()),
        coroutine,
    ],
)
def test_a_filter_that_returns_no_truth_value_is_refused(function):
    write("a", [example(id=0)])
    with pytest.raises(tfrebuild.DataError, match=r"(?s)record 0.*returned.*A filter"):
        list(tfrebuild.records("a", filter=function))


@pytest.mark.filterwarnings("ignore:.*unknown")
@pytest.mark.parametrize("form", [bool, int, float, np.bool_, np.array, lambda id: re.match("1", str(id))])
def test_truth_values(form):
    write("a", [example(id=0), example(id=1)])
    assert [record["id"] for record in tfrebuild.records("a", filter=lambda id: form(id))] == [1]


@pytest.mark.parametrize("loader", [tfrebuild.records, tfrebuild.load])
@pytest.mark.filterwarnings("error::UserWarning")
def test_loaders_warn_of_records_dropped_as_unknown(loader):
    write("in/a", [example({"a/b": 2}, id=0, t=[1, 2])])
    write("in/b", [example(id=1, t=[1])])
    with pytest.warns(UserWarning, match="some have no 'a/b'.*begin it with: `a/b` is None or"):
        assert len(list(loader("in", filter="`a/b` > 1 and id >= 0"))) == 1
    assert len(list(loader("in", filter="`a/b` is None or `a/b` > 1 and id >= 0", features=["id"]))) == 2
    with pytest.warns(UserWarning, match="index out of range.* 't'"):
        assert len(list(loader("in/b", filter="t[1] > 1"))) == 0
    assert len(list(loader("in/b", filter="(t[1] > 1) is None or (t[1] > 1)"))) == 1


@pytest.mark.parametrize("name", ["image/height", "image/class/label", "a.b", "two words", "id-2"])
def test_an_odd_name_without_backticks(name):
    write("a", [example({name: 1, "image": b"x", "id2": 1})])
    with pytest.raises(tfrebuild.ConfigError, match=f"goes in backticks: `{name}`"):
        tfrebuild.records("a", filter=f"{name} > 5")


def test_a_weight_is_asked_once_for_each_key_and_anew_in_each_run():
    for file in range(3):
        write(f"many/part{file}", [example(label=f"k{n % 4}") for n in range(100)])
    asked, weights = [], {"k0": 2}

    def weight(label):
        asked.append(label)
        return weights.get(label, 1)

    config = {"input": "many", "resample": {"key": "label", "weight": weight}, "output": "weighed"}
    assert tfrebuild.plan(config, workers=1)["copies"] == 75 and sorted(asked) == ["k0", "k1", "k2", "k3"]
    weights["k0"] = 3
    assert tfrebuild.plan(config, workers=1)["copies"] == 150


@pytest.mark.parametrize("fault", [lambda: next(iter(())), lambda: "3", lambda: 10**400], ids=["stop", "text", "vast"])
def test_a_weight_that_fails_names_its_record(fault):
    write("ids", [example(id=n) for n in range(9)])
    resample = {"key": "id", "weight": lambda key: fault() if key == 5 else 1}
    with pytest.raises(tfrebuild.DataError, match="record 5"):
        tfrebuild.plan({"input": "ids", "resample": resample, "output": "weighed"})


@pytest.mark.parametrize("words", [("true", "false"), ("t", "f"), ("Yes", "No"), ("1", "0")])
@pytest.mark.parametrize("step", [{"filter": "ok"}, {"filter": "not ok"}, {"derive": {"y": "ok and id > 0"}}])
def test_words_for_true_and_false_are_no_condition(words, step):
    with pytest.raises(tfrebuild.DataError, match=f"any text is true, even '{words[1]}'"):
        run([{"id": n, "ok": word} for n, word in enumerate(words)], step)


def test_other_text_is_true_unless_it_is_empty():
    rows = [{"text": text} for text in ("no", "", "maybe")]
    assert values(run(rows, {"filter": "text"})["train"], "text") == ["no", "maybe"]
    assert values(run(rows[:2], {"derive": {"text": "text or '?'"}})["train"], "text") == ["no", "?"]


def test_the_tensorflow_loader_refuses_such_words_too():
    tf = pytest.importorskip("tensorflow")
    write("words.tfrecord", [example(ok=word) for word in ("true", "false")])
    with pytest.raises(tf.errors.InvalidArgumentError, match="any text is true"):
        list(tfrebuild.load("words.tfrecord", filter="ok"))
