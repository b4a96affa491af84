"""A task is the body of a DoFn: `task(element, progress, *side_inputs)` gives one element, or any number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.execution.progress import Cancelled, Progress
from tfrebuild.core.engine.execution.spill import Overflow, Spill

Task: TypeAlias = Callable[..., Any]


def run_task(
    task: Task, element: Any, sides: Sequence[Any], progress: Progress, spill: Spill | Overflow | None
) -> Iterator[Any]:
    """Without a spill folder, bulk stays inside the elements, and so goes through the runner's own shuffle."""
    try:
        progress.check()
        results = task(element, progress, *sides)
        for result in [results] if isinstance(results, Element) else results:
            if spill:
                spill.lighten(result)
            if failure := getattr(result, "failure", None):
                progress.failed_at(failure.rank)
            yield result
    except Cancelled:
        return
