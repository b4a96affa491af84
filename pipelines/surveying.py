"""A job that looks at the input's files for the launcher, whose real job depends on what is found."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfrebuild.core.engine.execution.elements import Element, Failure, Stage, earliest, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.errors import RebuildError, counted, from_system
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.pipelines.runners.execute import execute
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage, is_url


@dataclass(frozen=True)
class _Numbered(Element):
    number: int
    items: Any  # the files of a share, or what was found


def _listed(shares: list[Sequence[Any]], _: int, progress: Progress) -> Iterator[tuple[int, _Numbered]]:
    return ((number, _Numbered(number, files)) for number, files in enumerate(shares))


def _looked_at(look: Callable[[Any], Any], share: _Numbered, progress: Progress) -> list[tuple[int, Element]]:
    try:
        found = look(share.items)
    except (RebuildError, OSError) as error:
        cause = error if isinstance(error, RebuildError) else from_system(error)
        return [(0, Failure(cause, (Stage.SCAN, share.number)))]
    progress.count("bytes_surveyed", sum(file.size for file in share.items))
    return [(0, _Numbered(share.number, found))]


def _in_order(gathered: tuple[int, Iterable[Element]]) -> list[Element]:
    elements = list(gathered[1])
    found = sorted(of_type(_Numbered, elements), key=lambda each: each.number)
    return [earliest(of_type(Failure, elements)) or _Numbered(0, [each.items for each in found])]


def survey_on_workers(
    runtime: Runtime, storage: Storage, look: Callable[[Any], Any], shares: list[Sequence[Any]]
) -> list[Any] | None:
    """None if the workers cannot reach the files."""
    files = [InputFile(file.path, file.size, 0) for share in shares for file in share]
    if runtime.runner == "dataflow" and not all(is_url(file.path) for file in files):
        return None

    def graph(pipeline: Any) -> Any:
        import apache_beam as beam

        from tfrebuild.transforms.apply import Spread, apply_task, flat_map

        once = pipeline | beam.Create([0], reshuffle=False)
        listed = apply_task(once, "List", partial(_listed, shares), tuple[int, _Numbered])
        found = apply_task(listed | Spread(_Numbered), "Survey", partial(_looked_at, look), tuple[int, Element])
        return flat_map(found | "Gather" >> beam.GroupByKey(), "InOrder", _in_order, Element)

    runtime.on_notice(f"A job of its own first looks at {counted(len(files), 'file')}. Keep this command running.")
    waiting = copy.copy(runtime)
    waiting.wait = True
    result: _Numbered = execute(Job(graph, Source(storage, Dataset(files), Conversion()), None, []), waiting)
    return list(result.items)
