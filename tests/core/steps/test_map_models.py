"""A class or a Beam `ModelHandler` as the function of `map`."""

import os
from collections import Counter
from pathlib import Path

import pytest
from apache_beam.ml.inference.base import ModelHandler, PredictionResult
from jobs import rows_by_split, run, values, write_rows

import tfrebuild

MODELS = """
import os
import pyarrow.compute as pc

def note(*words):
    log = os.open({log!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, " ".join(map(str, [os.getpid(), *words, "\\n"])).encode())
    os.close(log)

class Scorer:
    def __init__(self):
        note("load", 0)

    def __call__(self, batch):
        note("call", len(batch))
        return batch.append_column("score", pc.multiply(batch["n"], 2))

class Handler:
    def load_model(self):
        return 3

    def run_inference(self, batch, model, inference_args=None):
        return [{{"score": record["n"] * model, "batch": len(batch)}} for record in batch]

handler = Handler()
"""


@pytest.fixture
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "calls"
    Path("models.py").write_text(MODELS.format(log=str(path)))
    write_rows("in.jsonl", [{"n": n} for n in range(1000)])
    return lambda: [line.split() for line in path.read_text().splitlines()]


def test_a_class_is_made_once_where_it_works_and_scores_each_record_once(log):
    step = {"map": {"python": "models.py:Scorer", "batched": True, "batch_size": 64}}
    output = {"path": "out", "format": "jsonl", "shuffle": False}
    config = {"input": "in.jsonl", "steps": [step], "cache": "cache", "output": output}
    tfrebuild.plan(config, workers=2)
    tfrebuild.rebuild(config, workers=2)
    assert values(rows_by_split()["train"], "score") == list(range(0, 2000, 2))
    assert Counter(int(size) for _, what, size in log() if what == "call") == {64: 15, 40: 1}
    loaded = [process for process, what, _ in log() if what == "load"]
    assert sorted(loaded) == sorted({process for process, what, _ in log() if what == "call"})
    assert len(loaded) <= 2 and str(os.getpid()) not in loaded


class Doubler(ModelHandler):
    def load_model(self):
        return 2

    def run_inference(self, batch, model, inference_args=None):
        return [PredictionResult(example, [example * model, len(batch)]) for example in batch]

    def batch_elements_kwargs(self):
        return {"max_batch_size": 5}


def test_a_handler_adds_its_results_to_the_records(log):
    def rebuilt(function, **keys):
        output = {"path": "out", "format": "jsonl", "shuffle": False}
        config = {"input": "in.jsonl", "map": {"python": function, **keys}, "output": output}
        tfrebuild.rebuild(config, workers=1, overwrite=True)
        return rows_by_split()["train"]

    expected = [{"n": n, "score": 3 * n, "batch": 50} for n in range(1000)]
    assert rebuilt("models.py:handler", batch_size=50) == expected
    assert rebuilt("models.py:Handler", batched=True, batch_size=50) == expected
    handler = Doubler().with_preprocess_fn(lambda record: record["n"])
    assert rebuilt(handler) == [{"n": n, "inference": [2 * n, 5]} for n in range(1000)]
    with pytest.raises(tfrebuild.DataError, match="gave 0 results for 5 records"):
        rebuilt(type("Lossy", (Doubler,), {"run_inference": lambda *_: []})())


def test_a_size_needs_batches():
    with pytest.raises(tfrebuild.ConfigError, match="batch_size needs `batched: true`"):
        run([{"n": 1}], {"map": {"python": dict, "batch_size": 2}})
