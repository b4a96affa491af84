"""Starting Beam in less time. These change the whole process, so only the command, which owns it, may use them."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder

# Beam imports these if they are installed, and does without them otherwise. They are most of its start-up.
_OPTIONAL_FOR_BEAM = frozenset(
    {"apache_beam.io.gcp", "apitools", "google.api_core", "google.auth", "google.cloud"}
    | {"absl", "azure", "boto3", "botocore", "bson", "dill", "hdfs", "pandas", "pymongo"}
)


class _Refusing(MetaPathFinder):
    """Makes modules look absent to the thread that loads Beam. The scan, on other threads, can still import them."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def starting_quickly(lean: bool) -> Iterator[None]:
    """With `lean`, Beam stays without its optional modules for the rest of the process."""
    from tfrebuild.native import _native

    _native.keep_freed_memory()
    usual = sys.getswitchinterval()
    finder = _Refusing(_OPTIONAL_FOR_BEAM if lean else frozenset())
    sys.meta_path = [finder, *sys.meta_path]  # a new list, because other threads may be going through the old one
    sys.setswitchinterval(50e-6)  # a worker needs the GIL briefly but often, and would wait 5 ms each time
    gc.disable()  # importing makes a million objects, and no garbage
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(usual)
        sys.meta_path = [each for each in sys.meta_path if each is not finder]
