"""Importing Beam with less noise, in less time, and without holding up the workers."""

import gc
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Beam imports these if they are installed, and does without them otherwise. They are most of its start-up.
_OPTIONAL_FOR_BEAM = (
    *("apache_beam.io.gcp", "apitools", "google.api_core", "google.auth", "google.cloud"),
    *("azure", "boto3", "botocore", "bson", "hdfs", "pandas", "pymongo"),
)


@contextmanager
def quietly() -> Iterator[None]:
    """Importing Beam warns, installs a root log handler, and makes a million objects for the collector to walk."""
    root, collecting = logging.getLogger(), gc.isenabled()
    handler = logging.NullHandler()
    root.addHandler(handler)
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.removeHandler(handler)
        if collecting:
            gc.enable()


@contextmanager
def without_optional_modules() -> Iterator[None]:
    """Makes those that are not loaded yet look absent. Beam then stays without them for the rest of the process."""
    absent = [name for name in _OPTIONAL_FOR_BEAM if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextmanager
def yielding_often() -> Iterator[None]:
    """A worker needs the GIL briefly but often, and would wait 5 ms each time for a thread that imports."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(50e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
