"""Token ids, against the tokenizer itself."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from examples import run_with_rejects
from judges import column, example, write

import tfrebuild


def small_tokenizer(**settings):
    vocabulary = {word: number for number, word in enumerate(["?", "a", "b", "c"])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    whole = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    Path("tokenizer.json").write_text(json.dumps(whole | settings))


def test_tokens_are_never_cut_or_padded():
    small_tokenizer(truncation={"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0})
    write("in/a", [example(text="a b c x"), example(text=""), example(n=1), example(text="c")])
    tokenize = {"derive": {"tokens": {"tokenize": "text", "with": "tokenizer.json"}}}
    manifest = run_with_rejects(tokenize)
    assert column("out", "tokens") == [[1, 2, 3, 0], None, None, 3] and "truncation" in str(manifest["warnings"])
    assert list(manifest["sources"].values()) == [hashlib.sha256(Path("tokenizer.json").read_bytes()).hexdigest()]
    run_with_rejects(tokenize, {"pack": {"feature": "tokens", "length": 4, "separator": 9}})
    assert column("out", "tokens") == [[1, 2, 3, 0], [9, 9, 3, 9]]
    Path("tokenizer.json").write_text("{}")
    with pytest.raises(tfrebuild.ConfigError, match="is no tokenizer"):
        run_with_rejects(tokenize)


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
