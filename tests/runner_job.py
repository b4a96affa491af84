"""One job with a function, a table and several rounds, which every runner and store is given."""

from pathlib import Path

from judges import example, write

CONFIG = """
input: in
filter: {python: "rules.py:keep"}
dedupe: name
split: {fractions: {train: 0.8, test: 0.2}, stratify: label}
resample: {key: label, weight: {table: weights.csv}}
output: {path: out, shards: 3, compression: gzip}
"""


RULES = """
import os, signal

def keep(id):
    order = os.path.join(os.path.dirname(__file__), "kill")
    if id == 777 and os.path.exists(order):
        os.unlink(order)
        os.kill(os.getpid(), signal.SIGKILL)
    if id == 777 and os.path.exists(order + "-raise"):
        raise ValueError("no good")
    return id % 7 != 0
"""


def write_job(folder="."):
    for shard in range(3):
        numbers = range(shard * 400, shard * 400 + 400)
        write(
            f"{folder}/in/part{shard}",
            [example(id=n, name=f"n{n % 1100}", label=n * n % 5) for n in numbers],
            "GZIP" * (shard == 1),
        )
    Path(folder, "rules.py").write_text(RULES)
    Path(folder, "weights.csv").write_text("label,weight\n0,2.5\n4,0.5\n")
    Path(folder, "config.yaml").write_text(CONFIG)
