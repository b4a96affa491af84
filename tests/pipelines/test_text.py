"""Near-duplicates and n-grams against brute force, and token ids against the tokenizer itself."""

import hashlib
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from judges import column, example, read, value, write

import tfrebuild
from tfrebuild.core.rules.words import alphabet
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


def run(*steps, **sections):
    output = {"path": "out", "shuffle": False, "rejects": True}
    return tfrebuild.rebuild({"input": "in", "steps": list(steps), "output": output} | sections, overwrite=True)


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
    manifest = run({"dedupe": {"near": "text"}})
    assert len(pairs) > 1000 and column("out", "copy").count(0) >= len(pairs) - 1
    assert least <= manifest["dropped"]["near_duplicate"] / len(pairs) <= most


def test_which_text_stays():
    long = " ".join(f"<b>word{n}" for n in range(300))
    train = ["", "", "a b", "A, b!", "a c", "?!", "?!", "!?", long, long + " more", "held out " * 9]
    write("in/train", [example(n=n, text=text) for n, text in enumerate(train)] + [example(n=11)] * 2)
    write("in/test", [example(n=-1, text="held out " * 9)])
    manifest = run({"dedupe": {"near": "text", "keep": {"max": "n"}}})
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
    manifest = run({"exclude": {"key": "text", "input": "eval", "other_key": "question", "ngram": 13}})
    known = set().union(*(ngrams(text, 13) for text in held))
    matching = [text.title() for text in own if ngrams(text, 13) & known]
    assert [value(each, "text") for each in read(next(Path("out/rejects/excluded").iterdir()))] == matching
    assert 300 < len(matching) < 700 and manifest["warnings"] == []


def small_tokenizer(**settings):
    vocabulary = {word: number for number, word in enumerate(["?", "a", "b", "c"])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    whole = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    Path("tokenizer.json").write_text(json.dumps(whole | settings))


def test_tokens_are_never_cut_or_padded():
    small_tokenizer(truncation={"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0})
    write("in/a", [example(text="a b c x"), example(text=""), example(n=1), example(text="c")])
    tokenize = {"derive": {"tokens": {"tokenize": "text", "with": "tokenizer.json"}}}
    manifest = run(tokenize)
    assert column("out", "tokens") == [[1, 2, 3, 0], None, None, 3] and "truncation" in str(manifest["warnings"])
    assert list(manifest["sources"].values()) == [hashlib.sha256(Path("tokenizer.json").read_bytes()).hexdigest()]
    run(tokenize, {"pack": {"feature": "tokens", "length": 4, "separator": 9}})
    assert column("out", "tokens") == [[1, 2, 3, 0], [9, 9, 3, 9]]
    Path("tokenizer.json").write_text("{}")
    with pytest.raises(tfrebuild.ConfigError, match="is no tokenizer"):
        run(tokenize)


def test_a_tokenizer_by_its_name():
    """In a process of its own, since this one may reach nothing but loopback."""
    texts = [f"Tokens of {n} naïve 日本語 texts.\n" * n for n in range(1, 30)]
    write("in/a", [example(text=text) for text in texts])
    steps = [{"derive": {"t": {"tokenize": "text", "with": "openai-community/gpt2"}}}]
    steps.append({"pack": {"feature": "t", "length": 64, "separator": 50256}})
    Path("c.yaml").write_text(json.dumps({"input": "in", "steps": steps, "output": {"path": "out", "shuffle": False}}))
    online = {"env": os.environ | {"HF_HUB_OFFLINE": "0"}, "capture_output": True, "text": True}
    ran = subprocess.run([sys.executable, "-m", "tfrebuild", "run", "c.yaml"], **online)
    if "could not be fetched" in ran.stderr:
        pytest.skip("openai-community/gpt2 cannot be fetched from the Hub")
    judge = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    judge = judge.compile() if hasattr(judge, "compile") else judge
    ids = [token for text in texts for token in [*judge.encode(text).ids, 50256]]
    assert np.ravel(column("out", "t")).tolist() == ids[: len(ids) // 64 * 64]
