"""The one element type of the public transforms, and the functions that they wrap."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.job import Job
from tfrebuild.core.rules.view import View
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.scan import Findings, Surveyor
from tfrebuild.core.steps.step import RESULT, Message
from tfrebuild.core.steps.tally import copies_of
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native, arrays

_ELSEWHERE = InputFile("the input", 0, 0)
_RECORDS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Records:
    """A batch of serialized records of one split. It has a length, and iterating gives each record's bytes."""

    _batch: Batch
    _file: InputFile = _ELSEWHERE
    _lists: frozenset[str] = frozenset()  # features that the dataset's first records showed to be lists

    @property
    def split(self) -> str:
        return self._file.split

    def __len__(self) -> int:
        return len(self._batch)

    def __iter__(self) -> Iterator[bytes]:
        return self._batch.payloads()


def from_serialized(payloads: list[bytes], split: str) -> Records:
    return Records(Batch.of_payloads(payloads), replace(_ELSEWHERE, split=split))


def selected(records: Records, rows: arrays.Array) -> Records:
    """A copy that holds only these rows, so that a shuffle carries nothing else."""
    batch = records._batch.select(rows)
    placements = np.zeros(len(batch), _native.PLACEMENT)
    placements["offset"], placements["size"], placements["crc"] = batch.starts, batch.sizes, batch.crcs
    offsets = arrays.offsets_of(batch.sizes)
    data = np.empty(offsets[-1], np.uint8)
    if _native.Sources([batch.data]).gather(placements, data) != len(batch):
        raise DataError(f"records from {records._file.path} were damaged on their way through the pipeline.")
    return replace(records, _batch=replace(batch, data=data, starts=offsets[:-1]))


def read_unit(lists: frozenset[str], job: Job, work: Workspace, ledger: Ledger) -> Iterator[Message]:
    """Reads what a survey has checked and accepted."""
    for span in ledger.ranges:
        file = job.source.dataset.files[span.file]
        file.require_unchanged(job.source.storage)
        for batch in job.source.batches(span, reuse=False):
            yield RESULT, Records(replace(batch, first_record=batch.first_record + ledger.first_record), file, lists)


def _for(job: Job, records: Records) -> Job:
    """The job, knowing what the records' reader knew about lists."""
    shapes = {
        name: replace(shape, is_list=shape.is_list or name in records._lists)
        for name, shape in job.rules.shapes.items()
    }
    return replace(job, survey=replace(job.survey, rules=replace(job.rules, shapes=shapes)))


def filter_records(job: Job, records: Records) -> tuple[Records, Counter[str]]:
    rules = _for(job, records).rules
    dropped: Counter[str] = Counter()
    try:
        rows = rules.passing(View.decode(records._batch, records._file, rules.shapes), np.arange(len(records)), dropped)
    except RowError as error:
        raise DataError(error.message, records._batch.place(records._file.path, error.row)) from None
    return selected(records, rows), dropped


def survey_records(job: Job, work: Workspace, unit: int, records: Records) -> tuple[Findings, Ledger]:
    """The ledger carries the records, since there is no file to go back to."""
    batch = records._batch
    surveyor = Surveyor(_for(job, records).survey, work, unit)
    surveyor.read(0, [replace(batch, offsets=batch.starts)], records._file)
    ledger = surveyor.ledger(records.split, ())
    return surveyor.findings, ledger.changed(work, frames=batch.data, origin=(records._file, records._lists))


def repeat_records(job: Job, work: Workspace, ledger: Ledger) -> Iterator[Message]:
    rows = ledger.rows_in()
    copies = copies_of(ledger, rows)
    work.count("copies", int(np.maximum(copies - 1, 0).sum()))
    for reason, count in (ledger.dropped + Counter(resample=int((copies == 0).sum()))).items():
        work.count(f"dropped_{reason}", count)
    if not ledger.rows:
        return
    offsets = ledger["offset"]
    records = Records(Batch(ledger["frames"], offsets, ledger["size"], ledger["crc"], offsets), *ledger["origin"])
    ends = np.cumsum(copies)
    at_once = max(1, min(_RECORDS_AT_ONCE, job.tuning.bucket_bytes // int(ledger["size"].max())))
    for first in range(0, int(copies.sum()), at_once):
        slots = np.arange(first, min(ends[-1], first + at_once))
        yield RESULT, selected(records, rows[np.searchsorted(ends, slots, "right")])
