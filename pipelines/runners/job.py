"""What a runner is given."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Source, Unit
from tfrebuild.core.outputs.destination import Destination


@dataclass(frozen=True)
class Job:
    """It stays at the launcher: workers get only the tasks of the graph."""

    graph: Callable[[Any], Any]  # from a pipeline to a PCollection of one result, or one Failure
    source: Source
    scan: Scan | None  # with `units`, the graph's first work, which can begin before the graph exists
    units: list[Unit]
    destination: Destination | None = None
    calls_user: bool = False  # in the scan
    worth_inflating: dict[int, InputFile] = field(default_factory=dict)  # by number, for a local run
    over: Callable[[Source], "Job"] | None = None  # the same job, once those files have their copies
    user_needs_beam: bool = False  # a function may use the parts of Beam that a quick start leaves out
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
