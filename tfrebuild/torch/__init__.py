"""Datasets for PyTorch. docs/python.md describes them."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("tfrebuild.torch needs PyTorch. Install it, or use tfrebuild.records.")

from tfrebuild.torch.batching import collate
from tfrebuild.torch.datasets import RecordDataset, RecordStream

__all__ = ["RecordDataset", "RecordStream", "collate"]
