"""Two jobs that share a cache, of which one waits until it is told to go on."""

import json
from pathlib import Path

from judges import column, example, write
from processes import finish, start, wait_for

RULES = """
import os, time

def twice(record): return record | {"y": 2 * record["id"]}
def thrice(record): return record | {"y": 3 * record["id"]}

def wait(id):
    open("waiting", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    return True
"""


def write_jobs(cache):
    write("in", [example(id=n) for n in range(4)])
    Path("rules.py").write_text(RULES)
    slow = [{"map": {"python": "rules.py:twice"}}, {"sample": 4}, {"filter": {"python": "rules.py:wait"}}]
    for name, steps in (("slow", slow), ("quick", [{"map": {"python": "rules.py:thrice"}}])):
        Path(f"{name}.yaml").write_text(json.dumps({"input": "in", "steps": steps, "cache": cache, "output": name}))


def clean_beside_a_run(cli, *options):
    clean = ["run", "quick.yaml", "--overwrite", "--clean-cache", *options]
    slow = start("run", "slow.yaml", *options)
    try:
        wait_for(Path("waiting").exists)
        said = cli(*clean).err
    finally:
        Path("go").touch()
    finish(slow)
    assert sorted(column("slow", "y")) == [0, 2, 4, 6] and "another run is using it" in said
    assert "Removed 1 unused part" in cli(*clean).err
