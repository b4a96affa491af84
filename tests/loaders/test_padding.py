"""Padding that a loss ignores, and positions in packed rows."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tfrebuild

torch = pytest.importorskip("torch")

from tfrebuild.torch import RecordDataset, RecordStream, collate  # noqa: E402

ROWS = [
    {"input_ids": [5, 6, 7, 8, 9], "targets": [1, 1, 1, 1, 1], "labels": [-100, 6, 7, 8, 9], "seq_lengths": [2, 3]},
    {"input_ids": [3, 4], "targets": [2, 2], "labels": [3, 4], "seq_lengths": [2]},
]


@pytest.fixture(scope="module", params=["parquet", "tfrecord"])
def packed(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "out"
    tfrebuild.rebuild({"input": ROWS, "output": {"path": str(path), "format": request.param, "shuffle": False}})
    manifest = Path(path, "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"padding": {"targets": -100}}))
    return str(path)


def by_tensorflow(path, **options):
    return next(iter(tfrebuild.load(path, batch_size=2, **options)))


def by_column(path, **options):
    return next(iter(torch.utils.data.DataLoader(RecordDataset(path), 2, collate_fn=partial(collate, **options))))


def by_record(path, **options):
    return collate(list(RecordStream(path, transform=lambda record: dict(record))), **options)


@pytest.mark.parametrize("loader", [by_tensorflow, by_column, by_record])
def test_pad_values_and_positions(packed, loader):
    def last_row(batch):
        return {name: np.asarray(values)[1].tolist() for name, values in batch.items()}

    batch = loader(packed)
    assert np.asarray(batch["position_ids"])[0].tolist() == [0, 1, 0, 1, 2]
    expected = {
        "input_ids": [3, 4, 0, 0, 0],
        "targets": [2, 2, -100, -100, -100],
        "labels": [3, 4, -100, -100, -100],
        "seq_lengths": [2, 0],
        "position_ids": [0, 1, 0, 0, 0],
    }
    assert last_row(batch) == expected
    changed = {"input_ids": [3, 4, 9, 9, 9], "labels": [3, 4, 0, 0, 0], "seq_lengths": [2, 7]}
    assert last_row(loader(packed, pad={"input_ids": 9, "labels": 0, "seq_lengths": 7})) == expected | changed
    with pytest.raises(tfrebuild.ConfigError, match="Did you mean 'labels'"):
        loader(packed, pad={"lables": 1})
    with pytest.raises(tfrebuild.ConfigError, match="pad: 'labels' holds int64"):
        loader(packed, pad={"labels": 0.5})


def test_positions_without_padding(packed):
    expected = [[0, 1, 0, 1, 2], [0, 1]]
    assert by_tensorflow(packed, ragged=True)["position_ids"].to_list() == expected
    assert [record["position_ids"].numpy().tolist() for record in tfrebuild.load(packed)] == expected
    assert "position_ids" not in collate([{"seq_lengths": 3}, {"seq_lengths": 4}])


@pytest.mark.parametrize("loader", [by_tensorflow, by_column])
def test_a_tar_has_the_same_padding_under_other_names(packed, loader):
    tfrebuild.rebuild({"input": packed, "output": {"path": "tar", "format": "webdataset", "shuffle": False}})
    batch = loader("tar")
    assert np.asarray(batch["json/targets"])[1].tolist() == [2, 2, -100, -100, -100]
    assert np.asarray(batch["position_ids"])[0].tolist() == [0, 1, 0, 1, 2]
