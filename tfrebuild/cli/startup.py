"""Starting Beam in less time. These change the whole process, so only the command, which owns it, may use them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Beam imports these if they are installed, and does without them otherwise. They are most of its start-up.
_OPTIONAL_FOR_BEAM = (
    *("apache_beam.io.gcp", "apitools", "google.api_core", "google.auth", "google.cloud"),
    *("azure", "boto3", "botocore", "bson", "hdfs", "pandas", "pymongo"),
)


@contextmanager
def starting_quickly(lean: bool) -> Iterator[None]:
    """With `lean`, optional modules look absent, and Beam stays without them for the rest of the process."""
    from tfrebuild.native import _native

    _native.keep_freed_memory()
    absent = [name for name in _OPTIONAL_FOR_BEAM if lean and name not in sys.modules]
    usual = sys.getswitchinterval()
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    sys.setswitchinterval(50e-6)  # a worker needs the GIL briefly but often, and would wait 5 ms each time
    gc.disable()  # importing makes a million objects, and no garbage
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(usual)
        for name in absent:
            del sys.modules[name]
