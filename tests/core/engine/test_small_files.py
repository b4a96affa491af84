"""Small files are scanned together, which nothing that a user sees may show."""

from pathlib import Path

import pytest
from judges import data_files, example, manifest_of, write

from tfrebuild.core.engine.scan import scan, unit_scanner

CONFIG = "{input: in, filter: id % 3 > 0, resample: {key: label, balance: equal}, output: {path: out, rejects: true}}"
ODD_ONES = {
    "none": None,
    "a feature of its own": [example(id=1000, label=1, extra="x")],
    "no record": [],
    "another kind": [example(id=1000, label=1, note=2)],
    "no Example": [b"\xff"],
}


@pytest.mark.parametrize("odd", ODD_ONES)
def test_the_results_are_those_of_one_file_at_a_time(cli, monkeypatch, odd):
    for file in range(70):
        usual = [example(id=10 * file + n, label=n % 2, note=0.5) for n in range(1 + file % 4)]
        write(f"in/part{file}.tfrecord", usual if file != 66 or odd == "none" else ODD_ONES[odd], "GZIP" * (file == 3))
    Path("c.yaml").write_text(CONFIG)

    def results():
        cli("run", "c.yaml", "--overwrite", "--set", "input={files: in, on_damage: skip}", "--set", "columns.drop=note")
        return cli("inspect", "in", "--json").json, data_files("out"), manifest_of("out")

    joined, real = [], unit_scanner.joined_files
    monkeypatch.setattr(unit_scanner, "joined_files", lambda *given: joined.append(given) or real(*given))
    together = results()
    monkeypatch.setattr(scan, "has_small_files", lambda unit: False)
    assert joined and together == results()


def test_an_error_names_its_own_file_and_record(cli):
    for file in range(20):
        write(f"in/part{file}.tfrecord", [example(id=[n] * (1 + ((file, n) == (13, 2))), label=0) for n in range(4)])
    Path("c.yaml").write_text("{input: in, resample: {key: id, balance: equal}, output: out}")
    assert "part13.tfrecord, record 2" in cli("run", "c.yaml", status=1).err
