"""The public exceptions. They lie below everything, because storage raises them too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    path: str
    record: int
    offset: int | None = None
    unit: str = "offset"  # in a raw file the offset is a `line`, an `item` or a `sample`; or the `file` is the record

    def __str__(self) -> str:
        if self.unit != "offset":
            return self.path if self.unit == "file" else f"{self.path}, {self.unit} {self.offset}"
        return f"{self.path}, record {self.record}" + ("" if self.offset is None else f" (offset {self.offset})")


class RebuildError(Exception):
    """The run failed, for a reason that the message explains."""

    exit_status = 1

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)
        self.message = message
        self.place = place


class DataError(RebuildError):
    """The data is damaged, or unfit for what was asked."""


class ConfigError(RebuildError):
    """The call or the config is wrong."""

    exit_status = 2
