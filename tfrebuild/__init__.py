"""Make training sets from TFRecords, tables, images, chats and text. docs/python.md describes the API."""

from typing import TYPE_CHECKING, Any

from tfrebuild.core import VERSION
from tfrebuild.core.errors import ConfigError, DataError, RebuildError

if TYPE_CHECKING:
    from tfrebuild.api import diff, inspect, load, plan, read_arrow, rebuild, records, why

__version__ = VERSION
__all__ = [
    "ConfigError",
    "DataError",
    "RebuildError",
    "diff",
    "inspect",
    "load",
    "plan",
    "read_arrow",
    "rebuild",
    "records",
    "why",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and Beam's workers do not wait for them.
    if name in __all__:
        from tfrebuild import api

        return getattr(api, name)
    raise AttributeError(f"module 'tfrebuild' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
