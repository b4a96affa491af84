"""Wires steps into one Beam graph: a GroupByKey, then a ParDo, for each."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam

from tfrebuild.core.steps.step import PLAN, Message, Step
from tfrebuild.core.steps.surveying import FINDINGS, SURVEY, SURVEYING
from tfrebuild.transforms.combiners import MergeFindings

_MESSAGE = tuple[tuple[str, int], Any]


def _units(lane: int, lanes: int, units: int) -> Iterator[Message]:
    return (((SURVEY, number), None) for number in range(lane, units, lanes))


def _is_for(message: Message, step: str, wanted: bool) -> bool:
    return (message[0][0] == step) == wanted


def _to_plan(message: Message) -> Message:
    return PLAN, message[1]


def start(pipeline: Any, units: int, lanes: int = 1) -> Any:
    """One message for each unit. Dask keeps as many partitions, all through the graph, as there are lanes."""
    created = pipeline | "Start" >> beam.Create(range(lanes), reshuffle=False)
    return created | "Units" >> beam.FlatMap(_units, lanes, units).with_output_types(_MESSAGE)


def run_steps(messages: Any, steps: list[Step], do_fn: Callable[[Step], Any], bypass: bool) -> Any:
    """Every step begins with a GroupByKey, so no runner can fuse one step's fan-out onto a single worker.

    With `bypass`, messages for later steps go around a step instead of through its shuffle. Dask
    cannot afford that: there, each Flatten doubles the number of partitions.
    """

    def parted(collection: Any, step: str) -> tuple[Any, Any]:
        own = collection | f"For {step}" >> beam.Filter(_is_for, step, True)
        return own, collection | f"Not for {step}" >> beam.Filter(_is_for, step, False)

    # Merged early, one schema passes through the later steps instead of one a unit. Dask pays for that Flatten.
    early = steps[0].name == SURVEY and not is_dask(messages.pipeline)
    merge_before = next((step.name for step in steps if early and step.name not in SURVEYING), PLAN[0])
    for step in steps:
        if step.name == merge_before:
            findings, others = parted(messages, FINDINGS)
            merged = findings | "Merge schemas" >> beam.CombinePerKey(MergeFindings())
            addressed = merged | "To plan" >> beam.Map(_to_plan).with_output_types(_MESSAGE)
            messages = (others, addressed) | "With schema" >> beam.Flatten()
        messages, later = parted(messages, step.name) if bypass and step is not steps[-1] else (messages, None)
        grouped = messages | f"Group for {step.name}" >> beam.GroupByKey()
        messages = grouped | step.name.capitalize() >> beam.ParDo(do_fn(step)).with_output_types(_MESSAGE)
        if later is not None:
            messages = (messages, later) | f"After {step.name}" >> beam.Flatten()
    return messages


def is_dask(pipeline: Any) -> bool:
    return type(pipeline.runner).__name__ == "DaskRunner"
