"""A pass that writes parts: each chunk's part is found or made, and the ledger then points into them."""

import posixpath
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.edits.columns import finished, overlaid
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.changes import repeated
from tfrebuild.core.engine.ledger.ledger import PART_COLUMNS, Ledger, LedgerId
from tfrebuild.core.engine.ledger.reading import ComputedFeatures, current_batches
from tfrebuild.core.engine.ledger.stats import ScanStats, merge_stats
from tfrebuild.core.engine.parts.cutting import Chunks, Cutter
from tfrebuild.core.engine.parts.notes import PartContents, PartNotes
from tfrebuild.core.engine.parts.store import PartStore, own_code_digest, part_name
from tfrebuild.core.engine.parts.true_sources import with_pools_checked, with_true_sources
from tfrebuild.core.engine.passes.ledger_pass import Rereading
from tfrebuild.core.engine.passes.record_pass import Pass, PassRun, after_events, by_id
from tfrebuild.core.engine.passes.working_batch import Event
from tfrebuild.core.engine.selection.key_tally import end_tallies
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.expressions.python.uses import digest_of
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.whole_files import for_each_path
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.resolve import ROUND_FLOAT64, Edit, Resolved
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_BATCH_BYTES = 4 << 20
_BATCH_RECORDS = 8192


@dataclass(frozen=True)
class Part(Element):
    name: str
    reused: bool
    rows: Blob  # the chunk's, in the ledger
    contents: Blob

    @property
    def records(self) -> int:
        """That went into it."""
        return self.rows.size // 8


@dataclass(frozen=True)
class PartMaker:
    program: Program
    number: int  # of its pass
    store: PartStore
    recipe: str  # a digest of the steps, with their code and their tables
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, program: Program, number: int, store: PartStore) -> "PartMaker":
        steps = program.passes[number].steps
        digests = [sorted(step.digests(store.storage).items()) for step in steps]
        # Code that cannot be seen may have changed, so what it made is for this run alone.
        unseen = uuid.uuid4() if any(digest is None for step_digests in digests for _, digest in step_digests) else None
        configs = [(step.name, step.where, step.position.config.resolved()) for step in steps]
        return cls(program, number, store, part_name(own_code_digest(), configs, digests, unseen))

    @property
    def holds_gil(self) -> bool:
        return self.program.passes[self.number].calls_files

    @property
    def loads_model(self) -> bool:
        return any(step.loads_model for step in self.program.passes[self.number].steps)

    def __call__(
        self, chunks: Chunks, progress: Progress, stats: list[ScanStats]
    ) -> Iterator[tuple[LedgerId, Element]]:
        ledger = chunks.ledger
        rank = *self.program.passes[self.number].rank, ledger.unit.number, int(ledger["row"][0])
        try:
            progress.check(rank)
            steps = self.program.bound(self.number, stats[0]).steps
            if "chunk" not in ledger:
                ledger = Cutter.of(steps).cut_after_reading(ledger)
            for part in self._parts(steps, ledger, partial(progress.check, rank)):
                progress.count("records_edited", part.records)
                progress.count("parts_reused" if part.reused else "parts_made", 1)
                yield ledger.id, part
        except RebuildError as error:
            progress.failed_at(rank)
            yield ledger.id, Failure(error, rank)

    def _parts(self, steps: Pass, ledger: Ledger, check: Callable[[], None]) -> Iterator[Part]:
        run = PassRun(steps, check)
        missing = []
        rows = ledger["row"]
        rereading = Rereading(run, ledger, np.arange(ledger.rows))
        for _, at in arrays.runs(ledger["chunk"]):
            check()
            name = self._name(steps, ledger, rereading, at)
            if (contents := self.store.find(name)) and self._is_current(contents.notes):
                yield Part(name, True, Blob.of(rows[at]), Blob.pickled(contents))
            else:
                missing.append((name, at))
        chosen = arrays.spans(*np.array([(at.start, at.stop - at.start) for _, at in missing], int).reshape(-1, 2).T)
        whole_chunks = _regrouped(rereading.batches(chosen), [at.stop - at.start for _, at in missing])
        for (name, at), batch in zip(missing, whole_chunks, strict=True):
            yield Part(name, False, Blob.of(rows[at]), Blob.pickled(self._make(name, ledger, rereading, batch, at)))

    def _is_current(self, notes: PartNotes) -> bool:
        """Whether the files that its functions used, and those that its records named, are as they were."""
        written = self.program.scan.before.config.written
        uses = (use for stats in notes.stats for use in stats.used.items())
        if any(_digest_in_run(self.run, use, written) != digest for use, digest in uses):
            return False
        then = {path: file for stats in notes.stats for path, file in stats.files_read.items()}
        return for_each_path(self.store.storage.stat, list(then)) == list(then.values())

    def _name(self, steps: Pass, ledger: Ledger, rereading: Rereading, at: slice) -> str:
        file = ledger.parts[ledger["part"][at.start]] if ledger.parts else ledger.unit.files[ledger["file"][at.start]]
        stored = (
            posixpath.basename(file.path) if ledger.parts else (file.path, file.size, file.version or file.modified)
        )
        places = [ledger[name][at] for name in ("offset", "crc", "full_hash", "computed_crc") if name in ledger]
        small = Batch.of_binary(ledger["computed"]).crcs[at] if "computed" in ledger else None
        identities = [step.identity() for step in steps.steps], steps.types, sorted(steps.shapes.items())
        of_records = [each for step in steps.steps for each in step.record_identities(rereading, at)]
        rest = (
            ledger.replaced,
            ledger.read_options.recover,
            *rereading.origins(at),
            *of_records,
        )
        return part_name(self.recipe, identities, stored, *places, small, *rest)

    def _make(self, name: str, ledger: Ledger, rereading: Rereading, chunk: Batch, share: slice) -> PartContents:
        run = rereading.run.afresh()
        sources = [np.empty(0, np.int64)]
        events = list[Event]()
        earlier = None
        if run.steps.writes == "computed":
            earlier = ComputedFeatures(ledger, np.arange(share.start, share.stop))

        def batches() -> Iterator[Batch]:
            sizes = np.maximum(_full_sizes(ledger, chunk, share), _BATCH_BYTES // _BATCH_RECORDS)
            slices = arrays.slices(sizes, _BATCH_BYTES)
            # A step that asks for batches of one size cuts them itself.
            for at in [slice(0, len(chunk))] if run.steps.batch_size else slices:
                first = rereading.begin(chunk.select(at), slice(share.start + at.start, share.start + at.stop))
                for batch in run.through_steps(first):
                    written = run.written(batch)
                    batch_sources = batch.sources[batch.rows]
                    below = earlier.batch(at) if earlier else None
                    sources.append(batch_sources + at.start)
                    if below is not None:
                        written = overlaid(below.select(batch_sources), run.steps.replaced, written)
                    yield written
                events.extend(event._replace(sources=event.sources + at.start) for event in first.events)

        def notes() -> PartNotes:
            return PartNotes(np.concatenate(sources), events, run.stats())

        has_passengers = ledger.has_passengers and run.steps.writes == "records"
        return self.store.write(name, batches(), notes, has_passengers)


def _full_sizes(ledger: Ledger, chunk: Batch, share: slice) -> Array:
    """The ledger's sizes are without computed features."""
    if "full_size" not in ledger:
        return chunk.sizes
    return chunk.measures()["full_size"] if ledger.replaced else ledger["full_size"][share]


@lru_cache(maxsize=1 << 16)
def _digest_in_run(run: str, use: str, written: tuple[str, ...]) -> str:
    """All parts name much the same files, so each process looks at them once in a run."""
    return digest_of(use, written)


def _regrouped(batches: Iterator[tuple[Batch, slice]], lengths: list[int]) -> Iterator[Batch]:
    """Batches of exactly these lengths, so that what a step sees never depends on how a file was read."""
    rest = Batch.of_payloads([])
    for length in lengths:
        held = [rest] if len(rest) else []
        while (lacking := length - sum(map(len, held))) > 0:
            held.append(next(batches)[0])
        end = len(held[-1]) + lacking
        rest = held[-1].select(slice(end, None))
        yield Batch.joined([*held[:-1], held[-1].select(slice(end))])


def with_parts(steps: Pass, store: PartStore, ledger: Ledger, made: list[Part]) -> Ledger:
    parts = sorted(((part.rows.get(), part) for part in made), key=lambda pair: pair[0][0])
    contents: list[PartContents] = [part.contents.get() for _, part in parts]
    notes: list[tuple[Array, PartNotes]] = [
        (rows, content.notes) for (rows, _), content in zip(parts, contents, strict=True)
    ]
    events = [event._replace(sources=rows[event.sources]) for rows, part_notes in notes for event in part_notes.events]
    sources = np.concatenate([rows[part_notes.sources] for rows, part_notes in notes])
    ledger = after_events(ledger.changed("full_size", "full_hash"), steps, events, np.arange(ledger.rows))
    ledger = with_pools_checked(replace(ledger, step=steps.steps[-1].number), events)
    ledger = ledger.with_stats(merge_stats(ScanStats(steps=by_id(steps, part_notes.stats)) for _, part_notes in notes))
    ledger = replace(ledger, part_names=ledger.part_names | {part.name: part.reused for _, part in parts})
    reshaped = [event.sources for event in events if event.amounts is not None and event.what != "items_dropped"]
    times = np.bincount(sources, minlength=ledger.rows)
    ledger = end_tallies(ledger, np.concatenate([sources[:0], *reshaped]))
    ledger = repeated(ledger.hiding(np.flatnonzero(times == 0)), np.maximum(times, 1))
    ledger = with_true_sources(ledger, events, np.maximum(times, 1))
    files = tuple(store.file(part.name, content) for (_, part), content in zip(parts, contents, strict=True))
    return pointing_into(ledger, files, contents, steps.replaced if steps.writes == "computed" else None)


def pointing_into(
    ledger: Ledger, files: tuple[InputFile, ...], contents: list[PartContents], replaced: tuple[FeatureId, ...] | None
) -> Ledger:
    """The parts hold the ledger's records in order; or with `replaced`, their computed features."""
    rows = ledger.rows_in()
    if not len(rows):
        return ledger
    sizes = [content.places["size"] for content in contents]
    columns = {name: np.concatenate([content.places[name] for content in contents]) for name in contents[0].places}
    columns["part"] = np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, sizes)))
    columns["offset"] = np.concatenate([arrays.offsets_of(each)[:-1] for each in sizes])
    # A dropped row takes the place of the row before it, so that each part's rows stay in one run.
    nearest = np.maximum(np.searchsorted(rows, np.arange(ledger.rows), "right") - 1, 0)
    places = {name: column[nearest] for name, column in columns.items()}
    ledger = replace(ledger.changed("computed", *(f"computed_{name}" for name in PART_COLUMNS)), recomputed=())
    if replaced is not None:
        ledger = ledger.changed(**{f"computed_{name}": column for name, column in places.items()})
        return replace(ledger, computed_parts=files, replaced=tuple(sorted({*ledger.replaced, *replaced})))
    stored = {"stored_offset": ledger["offset"]} if not ledger.parts and "offset" in ledger else {}
    return replace(ledger.changed(**places, **stored), parts=files, computed_parts=(), replaced=(), frames=None)


def as_examples(store: PartStore, ledger: Ledger) -> Ledger:
    """For rejects, which the writer leaves as they are. Any float64 that they carry is rounded here."""
    if not ledger.float64:
        return ledger
    rounding = Resolved(Fields("example"), tuple(Edit(each, each.name, ROUND_FLOAT64) for each in ledger.float64))
    name = uuid.uuid4().hex
    batches = current_batches(ledger, ledger.rows_in())
    contents = store.write(name, (finished(batch, rounding, None) for batch, _ in batches))
    return pointing_into(ledger, (store.file(name, contents),), [contents], None)
