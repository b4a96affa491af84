"""One shuffled epoch of the tabular records through a DataLoader, in padded batches of 256. Neither loads TensorFlow.

usage: torch_peers.py JOB IN_FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ChainDataset, DataLoader

BATCH = 256


def record_dataset(files: list[Path]) -> DataLoader:
    from tfrebuild.torch import RecordDataset

    return DataLoader(RecordDataset(files), BATCH, shuffle=True)


def tfrecord_package(files: list[Path]) -> DataLoader:
    """It shuffles only within a buffer, and checks no checksum."""
    from tfrecord.torch.dataset import TFRecordDataset

    def collate(records: list[dict[str, Any]]) -> dict[str, Any]:
        batch = {name: [record[name] for record in records] for name in records[0]}
        tokens = np.zeros((len(records), max(map(len, batch["tokens"]))), np.int64)
        for row, own in enumerate(batch.pop("tokens")):
            tokens[row, : len(own)] = own
        numbers = {name: np.concatenate(values) for name, values in batch.items() if isinstance(values[0], np.ndarray)}
        return batch | {name: torch.from_numpy(values) for name, values in (numbers | {"tokens": tokens}).items()}

    shards = [TFRecordDataset(str(path), None, shuffle_queue_size=10_000) for path in files]
    return DataLoader(ChainDataset(shards), BATCH, collate_fn=collate)


if __name__ == "__main__":
    records = tokens = 0
    for batch in globals()[sys.argv[1]](sorted(Path(sys.argv[2]).iterdir())):
        records, tokens = records + len(batch["label"]), tokens + int(batch["tokens"].sum())
    print(json.dumps({"records": records, "tokens": tokens}))
