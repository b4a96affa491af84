"""The user's function in the `python-weight` comparison. It keeps the dataset's size."""

COPIES = {"0": 0, "7": 2}


def by_last_digit(id: str) -> int:
    return COPIES.get(id[-1], 1)
