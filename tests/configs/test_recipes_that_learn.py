"""The recipes for fitted figures, a removal request, and next-item sequences."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from jobs import write_rows

import tfrebuild


@pytest.fixture(autouse=True)
def configs():
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    Path("data").mkdir()


def read(folder, split):
    return tfrebuild.read_arrow(folder, split=split).read_all().to_pylist()


def test_houses(cli):
    rng = random.Random(0)
    houses = [
        (n, rng.choice("abc"), rng.randrange(30, 200), rng.randrange(1, 7), rng.randrange(999), rng.randrange(2))
        for n in range(100)
    ]
    lines = "".join(f"{','.join(map(str, house))},{'old' if house[0] % 3 else 'new'}\n" for house in houses)
    Path("data/houses.csv").write_text("id,town,area,rooms,price,sold,style\n" + lines)
    Path("data/new.csv").write_text("id,town,area,rooms,price,style\n500,b,80.5,,400,new\n501,a,50,2,0,odd\n")
    cli("run", "houses.yaml")
    cli(*Path("houses.yaml").read_text().splitlines()[1].split()[2:])
    train = [houses[row["id"]] for row in read("rebuilt/houses", "train")]
    _, _, areas, rooms, prices, _ = zip(*train, strict=True)
    first, second = sorted(read("rebuilt/new", "train"), key=lambda row: row["id"])
    assert first["area"] == pytest.approx((80.5 - np.mean(areas)) / np.std(areas))
    assert first["rooms"] == np.quantile(rooms, 0.5, method="inverted_cdf")
    assert first["band"] == (np.quantile(prices, np.arange(1, 10) / 10, method="inverted_cdf") < 400).sum()
    assert first["town_rate"] == pytest.approx(np.mean([house[5] for house in train if house[1] == "b"]))
    assert (first["style"], second["style"]) == (2, -1)


def test_removal(cli):
    write_rows("data/reviews.jsonl", [{"email": f"p{n % 30}@example.org", "text": f"review {n}."} for n in range(90)])
    Path("data/removed.csv").write_text("email\np1@example.org\n")
    asking = ("why", "removal.yaml", "--filter", 'email == "p7@example.org"', "--json")
    cli("run", "removal.yaml")
    assert [len(row["written"]) for row in cli(*asking).json] == [1, 1, 1]
    Path("data/removed.csv").write_text("email\np1@example.org\np7@example.org\n")
    assert "removed.csv changed" in cli(*asking).err
    cli("run", "removal.yaml", "--overwrite")
    ran = cli(*asking)
    assert [(row["written"], row["reason"]) for row in ran.json] == [([], "excluded")] * 3
    assert not ran.err
    for path in filter(Path.is_file, Path("rebuilt").rglob("*")):
        assert not any(text in path.read_bytes() for text in (b"p7@", b"review 7.", b"review 37."))


def test_next_item(cli):
    rng = random.Random(0)
    views = {user: [f"i{rng.randrange(12)}" for _ in range(user % 6 + 1)] for user in range(30)}
    lines = [f"{user},{item},{ts}\n" for user, items in views.items() for ts, item in enumerate(items)]
    Path("data/views.csv").write_text("user,item,ts\n" + "".join(rng.sample(lines, len(lines))))
    cli("run", "next_item.yaml")
    views = {user: items for user, items in views.items() if len(items) >= 3}
    counts = Counter(item for items in views.values() for item in items[:-1])
    ids = {item: number for number, item in enumerate(sorted(counts, key=lambda item: (-counts[item], item)), 1)}
    for split, end in (("train", -1), ("test", None)):
        found = {row["user"]: [*row["history"], row["target"]] for row in read("rebuilt/next_item", split)}
        assert found == {user: [ids.get(item, -1) for item in items[:end]] for user, items in views.items()}
