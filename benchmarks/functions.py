"""The user's functions. They have a file of their own, since a run digests every package that its file names."""

from typing import Any

COPIES = {"0": 0, "7": 2}


def by_last_digit(id: str) -> int:
    """A weight that keeps the dataset's size."""
    return COPIES.get(id[-1], 1)


def add_one(record: dict[str, Any]) -> dict[str, Any]:
    record["i0"] += 1
    return record


def add_one_to_batch(batch: Any) -> Any:
    import pyarrow.compute as pc

    return batch.set_column(batch.schema.get_field_index("i0"), "i0", pc.add(batch["i0"], 1))
