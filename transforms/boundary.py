"""Between a user's PCollections, of `Records` or of serialized records, and the ledgers that steps work on."""

import logging
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.formats.batch import FRAME_OVERHEAD, Batch
from tfrebuild.core.formats.tfrecord import BATCH_BYTES
from tfrebuild.core.plan.tally import tally
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection import serialized
from tfrebuild.core.selection.splitting import one_split_each
from tfrebuild.transforms.apply import apply_task, flat_map
from tfrebuild.transforms.coders import declare
from tfrebuild.transforms.context import BuildContext, context_of, has_context, nearest_contexts, with_context
from tfrebuild.transforms.records import Records

Accepted = bytes | tuple[str, bytes] | Records | Ledger  # by the public transforms


def require_split_name(split: str) -> None:
    if not re.fullmatch(r"\w+", split):
        raise ConfigError(f"a split's name holds only letters, digits and _, unlike {split!r}.")


class _Batched(beam.DoFn):
    def __init__(self, split: str, warning: str | None) -> None:
        self._split, self._warning = split, warning

    def start_bundle(self) -> None:
        self._held: dict[str | None, list[bytes]] = defaultdict(list)
        self._size = 0

    def process(self, element: Any) -> Iterator[Any]:
        if isinstance(element, Records):
            yield from serialized.detached(element._ledger)
            return
        split, payload = element if isinstance(element, tuple) and len(element) == 2 else (None, element)
        if not isinstance(payload, bytes):
            raise TypeError(f"expected serialized records or Records, not {type(payload).__name__}")
        self._held[split].append(payload)
        self._size += len(payload) + FRAME_OVERHEAD
        if self._size >= BATCH_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        held = self._held
        self.start_bundle()
        for split, payloads in held.items():
            require_split_name(name := self._split if split is None else split)
            ledger = Ledger.of_batch(Batch.of_payloads(payloads), replace(serialized.NO_FILE, split=name))
            if split is None and self._warning:
                logging.getLogger("tfrebuild").warning(self._warning)
                ledger = replace(ledger, warnings=(self._warning,))
            yield GlobalWindows.windowed_value(ledger)


def _mixing_warning(upstream: list[BuildContext]) -> str | None:
    splits = dict.fromkeys(split for each in upstream for split in each.known_splits)
    if len(splits) < 2:
        return None
    return (
        f"serialized records from the splits {listed(splits)} are mixed into train; keep the splits with "
        "ToSerialized(with_split=True), or say that you mean it with FromSerialized(split='train')"
    )


def _unwrapped(records: Records) -> list[Ledger]:
    return [records._ledger]


def to_ledgers(pcoll: Any, step: str = "", split: str | None = None) -> Any:
    """Records keep their identity only from one of our steps straight to the next, in an order that a config has."""
    if has_context(pcoll) and context_of(pcoll).can_take(step):
        return with_context(flat_map(pcoll, "Ledgers", _unwrapped, Ledger), context_of(pcoll))
    upstream = nearest_contexts(pcoll)
    warning = None if split else _mixing_warning(upstream)
    if warning and pcoll.element_type is bytes:
        warnings.warn(warning, stacklevel=2)
    ledgers = pcoll | "Batch" >> beam.ParDo(_Batched(split or "train", warning)).with_output_types(declare(Ledger))
    alike = upstream if pcoll.element_type is Records else []
    splits = tuple(split for each in alike for split in each.known_splits) or (split or "train",)
    return with_context(ledgers, replace(BuildContext.of_serialized(pcoll.pipeline, alike), named_splits=splits))


def _detached(ledger: Ledger, progress: Progress) -> Iterator[Ledger]:
    return serialized.detached(ledger)


def _size(ledger: Ledger) -> list[tuple[int, int]]:
    return [serialized.size_by_origin(ledger)]


def _cut(ledger: Ledger, progress: Progress, sizes: dict[int, int]) -> Iterator[tuple[int, Ledger]]:
    return serialized.by_digest(ledger, sizes)


def _sorted(unit: tuple[int, Iterable[Ledger]], progress: Progress) -> Ledger:
    return serialized.in_digest_order(unit[0], list(unit[1]))


class OrderByDigest(beam.PTransform):
    """Puts records that come from no file in an order that depends on their content alone."""

    def expand(self, ledgers: Any) -> Any:
        detached = apply_task(ledgers, "Detach", _detached, Ledger)
        sizes = flat_map(detached, "Sizes", _size, tuple[int, int]) | beam.CombinePerKey(sum).with_output_types(
            tuple[int, int]
        )
        pieces = apply_task(detached, "Cut", _cut, tuple[int, Ledger], beam.pvalue.AsDict(sizes))
        ordered = apply_task(pieces | beam.GroupByKey(), "Sort", _sorted, Ledger)
        return with_context(ordered, replace(context_of(ledgers), placed=True))


def _published(ledger: Ledger, progress: Progress) -> Iterator[Records]:
    if ledger.failure:
        raise ledger.failure.error
    tallied = tally(ledger)
    counts = tallied.dropped + Counter(damaged=ledger.scan_stats.get().damaged if ledger.scan_stats else 0)
    for reason, count in (counts - ledger.reported).items():
        progress.count(f"dropped_{reason}", count)
    if tallied.copies:
        progress.count("copies", tallied.copies)
    return map(Records, one_split_each(replace(ledger, reported=counts)))


def to_records(ledgers: Any, context: BuildContext) -> Any:
    """In a user's pipeline a failure is raised at once, and what was dropped shows in Beam's counters."""
    return with_context(apply_task(ledgers, "Records", _published, Records), context)
