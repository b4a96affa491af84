"""Routes the records of `group` and `pack` into buckets, as the writers' are, and folds each bucket into a part."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import PART_COLUMNS, Ledger
from tfrebuild.core.engine.ledger.reading import current_batches
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import Trail
from tfrebuild.core.engine.parts.rewriting import pointing_into
from tfrebuild.core.engine.parts.store import PartStore, part_name
from tfrebuild.core.engine.passes.fold import Fold, Folded
from tfrebuild.core.engine.selection.key_tally import end_tallies
from tfrebuild.core.errors import DataError, RebuildError
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.core.outputs.blocks import (
    Block,
    Copies,
    Packer,
    in_windows,
    part_windows,
    read_windows,
    remove_spill,
    spill_damaged,
)
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.records.stats import take_schema
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import is_url

_RUNS_IN_A_PART = 16
_MOST_BLOCKS = 1 << 14


@dataclass(frozen=True)
class FoldTasks:
    program: Program
    number: int  # of the pass that the step ends
    store: PartStore
    read_options: ReadOptions
    tuning: Tuning
    buckets_per_group: int  # 1 unless records are routed in two rounds

    def _step(self, stats: list[ScanStats]) -> Fold:
        step = self.program.bound(self.number, stats[0]).steps.selects[-1]
        assert isinstance(step, Fold)
        return step

    def route(self, ledger: Ledger, progress: Progress, stats: list[ScanStats]) -> Iterator[tuple[int, Element]]:
        """Blocks, and last the ledger without its records, which still has its counts to deliver."""
        rank = Stage.STEPS, ledger.step, ledger.unit.number
        try:
            if ledger.has_records and not ledger.failure:
                yield from self._blocks(self._step(stats), ledger, partial(progress.check, rank))
        except RebuildError as error:
            ledger = replace(ledger, failure=Failure(error, rank))
        # A record that is in a new one shares that one's fate, which comes later and so counts in place of this.
        ledger = ledger.noting(ledger.rows_in(), "items_dropped")
        ledger = end_tallies(ledger, np.arange(ledger.rows)).hiding(np.arange(ledger.rows))
        spent = [name for name in ledger.columns if name != "split" and not name.startswith("tally_")]
        yield 0, replace(ledger.changed(*spent), parts=(), computed_parts=(), replaced=(), frames=None)

    def _blocks(self, step: Fold, ledger: Ledger, check: Callable[[], None]) -> Iterator[tuple[int, Block]]:
        rows, buckets, columns = step.placed(ledger, self.tuning.fold_bytes)
        names = arrays.binary_of(split.encode() for split in ledger.splits)
        columns["split"] = arrays.take(names, ledger.split_numbers()[rows])
        if ledger.trail:
            origins = ledger["origin"][rows].astype(np.int64)
            columns["trail_ledger"] = np.tile(np.array(ledger.id), (len(rows), 1))
            columns["trail_source"] = origins
            columns["trail_interest"] = ledger.trail.interest_in(origins)
            columns["trail_identity"] = ledger.origin_identities(origins)
        if not len(rows):
            return
        placements = np.zeros(len(rows), _native.PLACEMENT)
        placements["position"] = buckets
        placements["row"] = np.arange(len(rows))
        packer = self._to_groups(buckets, ledger) if self.buckets_per_group > 1 else self._to_buckets(buckets)
        only_computed = set(step.features) <= set(ledger.replaced)
        copies = Copies(placements, None, columns)
        in_parts = _parts_holding(ledger, rows, only_computed) if self.tuning.cache_bytes else None
        if in_parts and (_are_in_few_runs(in_parts[1][0], buckets) or self._stay_cached(in_parts[0], buckets)):
            parts, (numbers, *places) = in_parts
            for name, column in zip(PART_COLUMNS[1:], places, strict=True):
                placements[name] = column
            windows = part_windows(copies, parts, numbers)
        else:
            windows = read_windows(copies, current_batches(ledger, rows, only_computed), self.tuning.bucket_bytes)
        for at, window in windows:
            check()
            yield from packer.pack(replace(window, placements=placements[at]))

    def _stay_cached(self, parts: tuple[InputFile, ...], buckets: Array) -> bool:
        """Whether all ledgers' parts are few enough for each bucket to pick its records from them at random."""
        count = int(buckets.max()) + 1
        size = count * self.tuning.fold_bytes
        all_parts = size * len(parts) / max(1, sum(part.size for part in parts))
        return self.buckets_per_group == 1 and size <= self.tuning.cache_bytes and count * all_parts <= _MOST_BLOCKS

    def _to_buckets(self, buckets: Array) -> Packer:
        numbers = np.arange(int(buckets.max(initial=0)) + 1)
        return Packer(numbers, numbers, False, f"fold{self.number}-")

    def _to_groups(self, buckets: Array, ledger: Ledger) -> Packer:
        starts = np.arange(0, int(buckets.max(initial=0)) + 1, self.buckets_per_group)
        tasks = self.tuning.relay_tasks(self.buckets_per_group * self.tuning.fold_bytes)
        return Packer.for_groups(starts, tasks, ledger.unit.number, f"fold{self.number}-")

    def repack(self, group: tuple[int, Iterable[Block]], progress: Progress) -> Iterator[tuple[int, Block]]:
        """The second round."""
        for copies in in_windows(group[1], progress, self.tuning):
            yield from self._to_buckets(copies.placements["position"]).pack(copies)

    def fold(self, bucket: tuple[int, Iterable[Block]], progress: Progress, stats: list[ScanStats]) -> Ledger:
        step = self._step(stats)
        (number, blocks) = (bucket[0], list(bucket[1]))
        # The new records are in no file, so the step stands in for one.
        unit = Unit(number, (Range(0),), {0: InputFile(f"the output of {step.where}", 0, 0)}, {"train": 0})
        ledger = Ledger(unit, self.read_options, ("train",), branch=step.id + 1, step=step.number)
        ledger = replace(ledger, rejects=() if self.keeps_rejects else None)
        try:
            records, columns = _gathered(step, Copies.of(blocks))
            if self.tuning.frees_spill:
                remove_spill(blocks)
            folded = step.fold(records, columns)
            ledger = self._stored(step, ledger, folded, columns["split"], stats)
            return ledger.with_trail(_trail(step, columns, folded)) if "trail_source" in columns else ledger
        except (RebuildError, _native.LimitError) as error:
            cause = error if isinstance(error, RebuildError) else DataError(f"{step.where}: {error}.\nMake it smaller.")
            return replace(ledger, failure=Failure(cause, (Stage.STEPS, step.number, number)))

    @property
    def keeps_rejects(self) -> bool:
        output = self.program.scan.before.config.output
        return bool(output and output.rejects)

    def _stored(self, step: Fold, ledger: Ledger, folded: Folded, splits: Arrow, stats: list[ScanStats]) -> Ledger:
        ranges = self.program.bound(self.number, stats[0]).steps.needs_ranges
        records = folded.records
        scanner = _native.Scanner([], profile=True, widening=ranges)
        scanner.scan(records.data, records.starts)
        # Named by its content, so that the parts that later steps make of it are found again by the next run.
        name = part_name(keys.digests(arrays.to_binary((np.append(records.starts, len(records.data)), records.data))))
        contents = self.store.write(name, [records])
        (codes, names) = arrays.distinct(arrays.take(splits, folded.sources))
        splits = tuple(each.decode() for each in names.to_pylist()) or ledger.splits
        ledger = replace(ledger, rows=len(records), splits=splits, part_names={name: False}).counting(
            "made", folded.made
        )
        ledger = ledger.changed(
            file=np.zeros(len(records), np.uint32), record=folded.numbers, split=codes.astype(np.int16)
        )
        ledger = ledger.with_stats(ScanStats(steps={step.id: EditStats(take_schema(scanner, 0, len(records)))}))
        return pointing_into(ledger, (self.store.file(name, contents),), [contents], None)


def _parts_holding(
    ledger: Ledger, rows: Array, only_computed: bool
) -> tuple[tuple[InputFile, ...], list[Array]] | None:
    """The local parts that hold all that is to be folded of these records, if any do, and the places in them."""
    if only_computed and "computed" not in ledger:
        parts = ledger.computed_parts
        prefix = "computed_"
    elif not (ledger.replaced or ledger.has_passengers):
        parts = ledger.parts
        prefix = ""
    else:
        return None
    if not parts or is_url(parts[0].path):
        return None
    return parts, [ledger[f"{prefix}{name}"][rows] for name in PART_COLUMNS]


def _are_in_few_runs(parts: Array, buckets: Array) -> bool:
    """Each run makes a block. Records that scatter would make one for each part and each bucket."""
    return int(np.count_nonzero(np.diff(buckets))) <= _RUNS_IN_A_PART * (1 + int(np.count_nonzero(np.diff(parts))))


def _trail(step: Fold, columns: dict[str, Any], folded: Folded) -> Trail:
    """A new record is known by its first member, and is of interest if any member is."""
    made, members = step.made_of(columns, folded)
    interest = np.zeros(len(folded.records), np.int8)
    np.maximum.at(interest, made, columns["trail_interest"][members])
    identities = columns["trail_identity"][members[arrays.first_rows(made, len(interest))]]
    asked = np.flatnonzero(columns["trail_interest"][members])
    links = {name: columns[f"trail_{name}"][members[asked]] for name in ("ledger", "source")} | {"origin": made[asked]}
    return Trail({"identity": Blob.of(identities)}, Blob.of(interest), members=Blob.of(links))


def _gathered(step: Fold, copies: Copies) -> tuple[Batch, dict[str, Any]]:
    order = step.order(copies.columns_at(copies.placements["row"]))
    placements = copies.placements.take(order)
    offsets = arrays.offsets_of(placements["size"])
    data = np.empty(offsets[-1], np.uint8)
    if not copies.sources or copies.sources.gather(placements, data) != len(placements):
        raise spill_damaged()
    return Batch.of_frames(data, offsets[:-1]), copies.columns_at(placements["row"])
