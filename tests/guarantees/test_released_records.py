"""Jobs on CSV, JSON lines and Parquet give the records that the last release gave, in the same order."""

import json
from pathlib import Path

import pytest
from released_records import configs, digest

RELEASED = json.loads((Path(__file__).parent.parent / "released_records.json").read_text())


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_records_and_their_order(raw, tmp_path, format):
    found = {name: digest(config) for name, config in configs(raw, tmp_path) if name.startswith(format)}
    assert found == {name: expected for name, expected in RELEASED.items() if name.startswith(format)}
