"""Temporary files that hold data from memory. Their names say what they hold, and never where they lie."""

import os
import re
import shutil
import tempfile
import weakref
from typing import Any

PREFIX = "memory:"
_HELD = re.compile(rf"{PREFIX}[0-9]+-[0-9a-f]{{32}}(/|$)")


def is_held(path: str) -> bool:
    return _HELD.match(path) is not None


class HeldFolder:
    """It is removed with the last reference to it. A copy in another process only reads it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="tfrebuild-memory-")
        weakref.finalize(self, _remove, self.path, os.getpid())

    def __deepcopy__(self, memo: Any) -> "HeldFolder":
        return self

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
