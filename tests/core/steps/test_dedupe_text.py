"""Near-duplicates and n-grams, against brute force."""

import hashlib
import json
import random
import re
from pathlib import Path

import pytest
from examples import run_with_rejects
from jobs import run, values, write_rows
from judges import column, example, read, value, write

import tfrebuild
from tfrebuild.core.expressions.rules.words import alphabet
from tfrebuild.native import _native, arrays

CHINESE = "一二三四五六七八九十人大小中上下天地山水火木金土日月年時国家学生先前後左右東西南北のはがをにでとかな"


def words(text):
    return re.findall(rf"[{CHINESE}]|[^\W_{CHINESE}]+", text.casefold())


def ngrams(text, n):
    own = words(text)
    return {tuple(own[at : at + n]) for at in range(len(own) - n + 1)}


def jaccard(a, b):
    a, b = ngrams(a, 5), ngrams(b, 5)
    return len(a & b) / len(a | b)


@pytest.fixture(params=["english", "chinese"])
def texts(request):
    """Units to join into texts, and what joins them."""
    if request.param == "chinese":
        rng = random.Random(0)
        return [rng.choices(CHINESE, k=150) for _ in range(1300)], ""
    path = request.getfixturevalue("corpus").parent / "raw/gsm8k/test.jsonl"
    if not path.exists():
        pytest.skip("the folder `raw` is not beside the corpus")
    return [words(" ".join(json.loads(line).values())) for line in path.read_text().splitlines()], " "


@pytest.mark.parametrize(("low", "high", "least", "most"), [(0.9, 0.92, 0.99, 1), (0.57, 0.6, 0, 0.03)])
def test_how_often_a_pair_is_found(texts, low, high, least, most):
    units, between = texts
    pairs = [(between.join(own), between.join(own[: 4 + round((len(own) - 4) * (low + high) / 2)])) for own in units]
    pairs = [pair for pair in pairs if low <= jaccard(*pair) <= high]
    write("in/a", [example(text=pair[0], copy=0) for pair in pairs])
    write("in/b", [example(text=pair[1].upper(), copy=1) for pair in pairs])
    manifest = run_with_rejects({"dedupe": {"near": "text"}})
    assert len(pairs) > 1000 and column("out", "copy").count(0) >= len(pairs) - 1
    assert least <= manifest["dropped"]["near_duplicate"] / len(pairs) <= most


def test_which_text_stays():
    long = " ".join(f"<b>word{n}" for n in range(300))
    train = ["", "", "a b", "A, b!", "a c", "?!", "?!", "!?", long, long + " more", "held out " * 9]
    write("in/train", [example(n=n, text=text) for n, text in enumerate(train)] + [example(n=11)] * 2)
    write("in/test", [example(n=-1, text="held out " * 9)])
    manifest = run_with_rejects({"dedupe": {"near": "text", "keep": {"max": "n"}}})
    assert column("out", "n") == [0, 1, 3, 4, 6, 7, 9, 11, 11] and column("out", "n", "test") == [-1]
    assert all(words(pair["dropped"]) == words(pair["matched"]) for pair in manifest["near_duplicates"])
    assert manifest["near_duplicates"] and "<b>word" not in Path("out/report.html").read_text()


def test_the_hashes_never_change():
    texts = arrays.binary_of(
        text.encode() for text in ("Straße one two three four five six", "日本語のテキストです", "ab")
    )
    keys = _native.band_keys(alphabet(), arrays.strings_of(texts), 5, 32, 16)
    assert hashlib.sha256(keys.tobytes()).hexdigest()[:16] == "86a63c550da5fe4e"


def test_ngrams_match_exactly(texts):
    (units, between), rng = texts, random.Random(0)
    held = [between.join(own) for own in units[:300]] + ["too short"]
    own = [between.join(units[300 + n] + units[n % 300][3 : 3 + rng.randint(10, 15)] + ["end"]) for n in range(900)]
    write("in/a", [example(text=text.title()) for text in own])
    write("eval/a", [example(question=text) for text in held])
    manifest = run_with_rejects({"exclude": {"key": "text", "input": "eval", "other_key": "question", "ngram": 13}})
    known = set().union(*(ngrams(text, 13) for text in held))
    matching = [text.title() for text in own if ngrams(text, 13) & known]
    assert [value(each, "text") for each in read(next(Path("out/rejects/excluded").iterdir()))] == matching
    assert 300 < len(matching) < 700 and manifest["warnings"] == []


def excluded(texts, held, ngram=13):
    step = {"key": "text", "input": write_rows("eval.jsonl", [{"text": text} for text in held]), "ngram": ngram}
    kept = values(run([{"text": text} for text in [*texts, "other"]], {"exclude": step})["train"], "text")
    return [text for text in texts if text not in kept]


def test_ngrams_see_through_typesetting_and_scripts_without_spaces():
    question = "Janet has 16 ducks and she eats five eggs for breakfast every single morning"
    lao = "ຂ້ອຍຮັກພາສາລາວຫຼາຍທີ່ສຸດ"
    forms = [("16", "\uff11\uff16"), ("five", "\ufb01ve"), ("breakfast", "break\u00adfast")]
    copies = [*(question.replace(*form) for form in forms), f"ກກ{lao}ກກ"]
    assert excluded(copies, [question, lao]) == copies


def test_a_common_phrase_in_the_other_dataset_stops_the_run():
    questions = [f"Ann has {n} ducks and sells two of them. How many are left?" for n in range(30)]
    with pytest.raises(tfrebuild.DataError, match=r"'How many\?' is in the other dataset, and 30 longer"):
        excluded(questions, ["How many?"])
    assert excluded(questions, ["How many?"], ngram=2) == questions
    assert len(excluded(["how many"] * 30, ["How many?"])) == 30
