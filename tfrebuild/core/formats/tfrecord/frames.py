"""Reads TFRecord frames in batches, checks every checksum, and finds its way past damage."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.formats.batch import FRAME_OVERHEAD, HEADER_BYTES, Batch, Damage
from tfrebuild.core.formats.files import END_OF_FILE as END_OF_FILE
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.streams import Stream, likely_size, open_stream
from tfrebuild.core.formats.tfrecord.holes import SAMPLE_BYTES, RecordSizes, is_wiped
from tfrebuild.native import _native
from tfrebuild.storage.local import Storage

BATCH_BYTES = 4 << 20
# A longer frame is checked in pieces before memory is set aside for it.
_TRUSTED_LENGTH = 64 << 20
_OVERSHOOT = 64 << 10
# Behind a wiped header, the search for its payload's checksum may give up after this many bytes.
_SHORTEST_SEARCH = 1 << 20

_BAD_LENGTH = "the record's length does not match its checksum"
_BAD_PAYLOAD = "the record's data does not match its checksum"
_TRUNCATED = "the file is truncated: it ends inside this record"
_DOUBTFUL = (
    "{:,} frames here may be nested in a damaged record, judged by the file's other records, so they are not kept"
)


class TFRecordReader:
    """See `Reader`. With `reuse`, a batch is valid only until the next is asked for."""

    def __init__(
        self,
        storage: Storage,
        file: InputFile,
        start: int = 0,
        stop: int = END_OF_FILE,
        *,
        guess: bool = False,
        recover: bool = False,
        reuse: bool = True,
    ) -> None:
        self._storage = storage
        self._file = file
        self._stop = stop
        self._guess = guess
        self._recover = recover
        self._reuse = reuse
        self._streams = ExitStack()
        self._stream: Stream | None = None
        self._scout: Stream | None = None
        self._garbled: bool | None = None if file.compression != "none" and recover else False
        self.start: int | None = start
        self.end = start
        self.records = 0
        self._seen = RecordSizes()  # in a compressed file, which is always read from its start
        self._inflated_size = 0

    @property
    def stored_bytes_read(self) -> int:
        return self._stream.stored_bytes_read if self._stream else 0

    def __iter__(self) -> Iterator[Batch | Damage]:
        if self._file.problem:
            if self.end == 0:
                advice = "; if it is CSV or JSON lines, set `input.format`" if self._file.problem == "text" else ""
                yield self._damage(f"this is not a TFRecord file, but {self._file.problem}{advice}", None, 0, False)
            return
        with self._streams:
            self._stream = self._open()
            if self._guess:
                self._guess_start(self._stream)
            while self.start is not None and self.end < self._stop:
                trouble, length = yield from self._intact_frames(self._stream)
                if trouble is None:
                    return
                yield from self._past_damage(trouble, length)
                if not self._recover:
                    return

    def _open(self) -> Stream:
        return self._streams.enter_context(closing(open_stream(self._storage, self._file)))

    def _scout_at(self, position: int) -> Stream:
        """A second stream to look ahead with, since a compressed one cannot step back cheaply."""
        self._scout = self._scout or self._open()
        self._scout.seek(position)
        return self._scout

    def _guess_start(self, stream: Stream) -> None:
        window = np.empty(_OVERSHOOT * 4, np.uint8)
        for position in range(self.end, min(self._stop, self._file.size), len(window) - HEADER_BYTES):
            stream.seek(position)
            found = _native.find_header(window[: stream.fill(window)])
            if found >= 0 and position + found < self._stop:
                self.start = self.end = position + found
                return
        self.start = None

    def _intact_frames(self, stream: Stream) -> Generator[Batch | Damage, None, tuple[str | None, int]]:
        """Reads from `self.end`. Returns what stopped it, if not the range's end, and the length declared there."""
        stream.seek(self.end)
        inflation = 1 if self._file.compression == "none" else 16
        usual = min(BATCH_BYTES, self._file.size * inflation + FRAME_OVERHEAD)
        buffer = unread = np.empty(0, np.uint8)
        ended = False
        while True:
            starts, sizes, crcs, used, why, length = _native.scan_frames(unread, max(0, self._stop - self.end))
            if used:
                batch = Batch(unread[:used], starts, sizes, crcs, starts + self.end, self.records)
                if self._recover and self._file.compression != "none":
                    self._seen.add_run([batch])
                yield batch
                self.records += len(starts)
                self.end += used
                unread = unread[used:]
            needed = length + FRAME_OVERHEAD
            if why == "limit":
                return None, 0
            if why == "bad_payload" and self._recover and not self._may_be_garbled():
                yield self._damage(_BAD_PAYLOAD, self.end + needed, 1, True)
                unread = unread[needed:]
                continue
            if why != "incomplete":
                return _BAD_PAYLOAD if why == "bad_payload" else _BAD_LENGTH, length
            if length > limits.RECORD_BYTES:
                return f"the record claims {length:,} bytes, which passes protobuf's limit of 2 GiB", length
            if ended:
                if not len(unread) and stream.fault:
                    yield self._damage(stream.fault, None, 0, False)
                return (_TRUNCATED if len(unread) else None), length
            if length > _TRUSTED_LENGTH and (trouble := self._check_in_pieces(length)):
                return trouble, length
            wanted = max(needed, len(unread) + 1, min(usual, self._stop - self.end + _OVERSHOOT))
            if not self._reuse or not wanted <= len(buffer) <= max(2 * wanted, usual):
                buffer = np.empty(wanted, np.uint8)
            buffer[: len(unread)] = unread
            filled = len(unread) + stream.fill(buffer[len(unread) : wanted])
            unread = buffer[:filled]
            ended = filled < wanted

    def _check_in_pieces(self, length: int) -> str | None:
        scout = self._scout_at(self.end + HEADER_BYTES)
        piece = np.empty(BATCH_BYTES, np.uint8)
        crc = 0
        while length and (count := scout.fill(piece[:length])):
            crc = _native.crc32c(piece[:count], crc)
            length = length - count
        if length or scout.fill(piece[:4]) < 4:
            return _TRUNCATED
        return None if _native.mask_crc(crc).to_bytes(4, "little") == piece[:4].tobytes() else _BAD_PAYLOAD

    def _may_be_garbled(self) -> bool:
        """A corrupt deflate stream shifts and repeats earlier bytes, so that even whole frames prove little."""
        if self._garbled is None:
            scout = self._scout_at(END_OF_FILE)
            self._garbled = scout.fault is not None
            self._inflated_size = scout.position
        return self._garbled

    def _past_damage(self, trouble: str, length: int) -> Iterator[Damage]:
        if self._may_be_garbled():
            scout = self._scout_at(END_OF_FILE)
            fault = scout.fault
            yield self._damage(
                f"{trouble}: {fault}", self._last_intact_run() if scout.saw_end_marker else None, 1, False
            )
            return
        if trouble == _BAD_PAYLOAD:
            yield self._damage(trouble, self.end + length + FRAME_OVERHEAD, 1, True)
            return
        origin = self.end
        if origin == 0 and trouble == _BAD_LENGTH:
            trouble += " (or this is not a TFRecord file)"
        resync = self._resync() if self._recover else _native.Resync()
        if resync.proven_end >= 0:
            cause = "the record's length is wrong" if trouble == _TRUNCATED else trouble
            yield self._damage(cause, origin + resync.proven_end, 1, True)
            return
        # Behind a header that holds, every frame may be part of its payload.
        resumes = trouble.startswith(_BAD_LENGTH)
        if not resumes or not self._recover:
            fault = self._stream.fault if self._stream else None
            yield self._damage(f"{trouble}: {fault}" if fault else trouble, None, 1, False)
            return
        runs = resync.doubtful()
        resumption = resync.trusted_start
        if runs and (real := self._sizes.first_real(runs, resumption)) is not None:
            runs, resumption = runs[:real], runs[real][0]
        for start, end, frames in runs:
            if origin + start > self.end:
                yield self._damage(trouble, origin + start, int(self.end == origin), False)
            yield replace(self._damage(_DOUBTFUL.format(frames), origin + end, 0, False), likely_lost=frames)
            trouble = _BAD_LENGTH
        end_of_span = origin + resumption if resumption >= 0 else None
        yield self._damage(trouble, end_of_span, int(self.end == origin), False)

    def _last_intact_run(self) -> int | None:
        """In a garbled stream, only intact frames that run unbroken to its true end are in step with the original."""
        chain = self._resync(accept_proof=False).trusted_start
        if chain < 0:
            return None
        rest = TFRecordReader(self._storage, self._file, self.end + chain, recover=True)
        rest._garbled = False
        return max((item.end or 0 for item in rest if isinstance(item, Damage) and item.lost), default=self.end + chain)

    def _resync(self, accept_proof: bool = True) -> _native.Resync:
        resync = _native.Resync(accept_proof)
        scout = self._scout_at(self.end)
        window = np.empty(_OVERSHOOT * 4, np.uint8)
        kept = 0
        offset = 0
        checkpoint = END_OF_FILE
        while True:
            filled = kept + scout.fill(window[kept:])
            if resync.feed(window[:filled], offset, filled < len(window)):
                return resync
            # Otherwise each hole would cost a search to the file's end.
            if accept_proof and not offset and is_wiped(window[:HEADER_BYTES].tobytes()):
                checkpoint = _SHORTEST_SEARCH
            if offset >= checkpoint:
                if self._sizes.first_real(resync.doubtful(), -1) is not None:
                    return resync
                checkpoint *= 2
            kept = FRAME_OVERHEAD
            offset = offset + filled - FRAME_OVERHEAD
            window[:kept] = window[-kept:]

    @cached_property
    def _sizes(self) -> RecordSizes:
        """Of the records at the file's two ends, which cannot be nested. No range may judge otherwise than another."""
        sizes = RecordSizes()
        sizes.add_run(TFRecordReader(self._storage, self._file, 0, SAMPLE_BYTES))
        near_end = max(sizes.total, self._file.size - SAMPLE_BYTES if self._file.compression == "none" else 0)
        sizes.add_run(self._last_run(near_end))
        if near_end and not sizes.records:
            sizes.add_run(self._last_run(0))
        return sizes

    def _last_run(self, origin: int) -> Iterator[Batch | Damage]:
        """The start of the frames behind `origin` that run unbroken to the file's end."""
        seeker = TFRecordReader(self._storage, self._file, origin)
        with seeker._streams:
            start = seeker._resync(accept_proof=False).trusted_start
        if start >= 0:
            yield from TFRecordReader(self._storage, self._file, origin + start, origin + start + SAMPLE_BYTES)

    def _bytes_left(self) -> int:
        if self._file.compression == "none":
            return self._file.size - self.end
        if self._may_be_garbled():
            return likely_size(self._storage, self._file, self.end) - self.end
        return self._inflated_size - self.end

    def _damage(self, cause: str, end: int | None, lost: int, exact: bool) -> Damage:
        """Describes the span from `self.end`, and steps over it."""
        known_end = self._file.size if end is None and self._file.compression == "none" else end
        damage = Damage(self._file.path, self.records, self.end, known_end, cause, lost, exact)
        if self._recover and not self._file.problem:
            size = max(0, self._bytes_left() if end is None else end - self.end)
            likely = None if exact else (self._seen if self._garbled else self._sizes).records_in(size)
            open_ended = end is None and "truncated" in cause
            damage = replace(damage, lost_bytes=size, likely_lost=likely, open_ended=open_ended)
        self.records += lost
        self.end = END_OF_FILE if end is None else end
        return damage
