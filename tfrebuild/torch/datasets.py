"""A map-style dataset and an iterable one. Both open their input at the call, and pickle for spawned workers."""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from tfrebuild.api import Input, opening
from tfrebuild.core.errors import ConfigError
from tfrebuild.loaders.filling import Fill
from tfrebuild.loaders.media import Decode
from tfrebuild.loaders.opened import Request, Splits
from tfrebuild.loaders.random_access import ColumnIndex, RecordIndex, require_random_access
from tfrebuild.loaders.shares import Shares
from tfrebuild.torch.batching import RecordDecoder, Records, transformed

Transform = Callable[[dict[str, Any]], Any]
_NOT_SET = -1


@dataclass
class Position:
    epoch: int
    records: int  # that this worker has given
    workers: int  # 0 without any


def _whole(value: Any, name: str, least: int = 0) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ConfigError(f"{name} must be a whole number, at least {least}.")
    return operator.index(value)


def _callable(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        raise ConfigError("transform must be a function of one record.")
    return transform


def _workers() -> tuple[int, int]:
    """This worker's number, and how many there are."""
    worker = get_worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 0)


def _other_setting(name: str, saved: Any, current: Any) -> ConfigError:
    return ConfigError(
        f"this state was saved with {name}={saved}, and here it is {current}, so other records would follow.\n"
        "Resume with the same, or begin a new epoch without the state."
    )


def _asking_loader() -> Any:
    """The DataLoader whose `len` is being taken, if any. PyTorch has no other way to tell a dataset of its loader."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "__len__" and isinstance(caller := frame.f_locals.get("self"), DataLoader):
            return caller
    return None


class RecordDataset(Dataset):
    """Records by number, each a dict as `tfrebuild.records` gives it, or what `transform` makes of that."""

    def __init__(
        self,
        input: Input,
        *,
        split: Splits = None,
        features: Sequence[str] | None = None,
        filter: Any = None,
        schema: Mapping[str, Any] | None = None,
        decode: Decode = False,
        transform: Transform | None = None,
        fill: Fill = None,
        beam_options: Sequence[str] = (),
    ) -> None:
        self.transform = _callable(transform)
        request = Request(split, features, filter, schema, decode, "python", require_random_access)
        with opening(input, request, beam_options) as opened:
            self._decoder = RecordDecoder(opened, fill)
            self._index = ColumnIndex(opened, opened.columns.plain_schema) if opened.columns else RecordIndex(opened)

    def __init_subclass__(cls, **options: Any) -> None:
        """DataLoader prefers `__getitems__`, and would pass over a `__getitem__` that was written after it."""
        super().__init_subclass__(**options)
        latest = next(vars(each) for each in cls.__mro__ if vars(each).keys() & {"__getitem__", "__getitems__"})
        if "__getitems__" not in latest:
            cls.__getitems__ = None  # type: ignore[assignment, method-assign]

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Any:
        # A subclass that has both methods has done its work in its own `__getitem__`.
        classes = (vars(each) for each in type(self).__mro__)
        batched = (members.get("__getitems__") for members in classes if "__getitem__" not in members)
        fetch = next(filter(None, batched), RecordDataset.__getitems__)
        return next(iter(fetch(self, [operator.index(number)])))

    def __getitems__(self, numbers: Sequence[int]) -> Sequence[Any]:
        """DataLoader calls this, once a batch."""
        wanted = np.asarray(numbers, np.int64)
        if (outside := (wanted >= len(self._index)) | (wanted < -len(self._index))).any():
            raise IndexError(f"there is no record {wanted[outside][0]} among {len(self._index):,}")
        records = Records(self._decoder, self._index.take(wanted))
        return [transformed(self.transform, record) for record in records] if self.transform else records


class RecordStream(IterableDataset):
    """Each record once an epoch, across all workers and ranks, less the few that would leave the ranks unequal."""

    def __init__(
        self,
        input: Input,
        *,
        split: Splits = None,
        features: Sequence[str] | None = None,
        filter: Any = None,
        schema: Mapping[str, Any] | None = None,
        decode: Decode = False,
        transform: Transform | None = None,
        fill: Fill = None,
        shuffle: bool | int = False,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        beam_options: Sequence[str] = (),
    ) -> None:
        group = torch.distributed if torch.distributed.is_available() and torch.distributed.is_initialized() else None
        if world_size is None:
            world_size = group.get_world_size() if group else 1
        self.world_size = _whole(world_size, "world_size", 1)
        if rank is None and self.world_size > 1 and not group:
            raise ConfigError("world_size needs rank, unless torch.distributed is initialised.")
        if rank is None:
            rank = group.get_rank() if group and self.world_size > 1 else 0
        self.rank = _whole(rank, "rank")
        if self.rank >= self.world_size:
            raise ConfigError(f"rank must be below world_size, which is {self.world_size}.")
        self.transform = _callable(transform)
        self._seed = _whole(seed or 0, "seed")
        self._shuffles = bool(shuffle)
        self._buffer = 0 if shuffle is True else _whole(shuffle, "shuffle")
        # These two are shared, so that persistent workers and the process that started them see each other's changes.
        self._epoch = torch.tensor(_NOT_SET).share_memory_()
        self._was_read_by_workers = torch.tensor(False).share_memory_()
        self._position: Position | None = None  # of the latest iterator
        self._restored: Position | None = None  # for the next one
        with opening(input, Request(split, features, filter, schema, decode, "python"), beam_options) as opened:
            self._decoder = RecordDecoder(opened, fill)
            self._shares = Shares(opened)

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before an epoch, for another shuffle."""
        self._epoch.fill_(_whole(epoch, "epoch"))

    def state_dict(self) -> dict[str, Any]:
        """How far this process has come. torchdata's `StatefulDataLoader` asks each worker for it."""
        if get_worker_info() is None and self._was_read_by_workers:
            raise ConfigError(
                "a DataLoader's workers read this stream, and only they know how far they are.\n"
                "Use torchdata's StatefulDataLoader, and save its state_dict()."
            )
        position = self._restored or self._position or self._beginning()
        return self._settings() | {"epoch": position.epoch, "records": position.records}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from there, in that epoch's order. Those after it begin at the start."""
        settings = self._settings()
        if not isinstance(state, Mapping) or state.keys() != {*settings, "epoch", "records"}:
            raise ConfigError("this is no state of a RecordStream.\nPass what its state_dict() gave.")
        if state["dataset"] != settings["dataset"]:
            raise ConfigError(
                "this state is of another dataset, or of other splits, features or another filter.\n"
                "Resume with the same ones, or begin a new epoch without the state."
            )
        for name, value in settings.items():
            if state[name] != value:
                raise _other_setting(name, state[name], value)
        self._restored = Position(_whole(state["epoch"], "epoch"), _whole(state["records"], "records"), _workers()[1])
        self._was_read_by_workers.fill_(get_worker_info() is not None)
        if self._epoch == _NOT_SET:
            self._epoch.fill_(self._restored.epoch)

    def _settings(self) -> dict[str, Any]:
        """All that decides which records this process gives, and their order."""
        worker, workers = _workers()
        return {
            "dataset": self._shares.digest,
            "num_workers": workers,
            "worker": worker,
            "world_size": self.world_size,
            "rank": self.rank,
            "shuffle": self._buffer or self._shuffles,
            "seed": self._seed if self._shuffles else None,
        }

    def _beginning(self) -> Position:
        return Position(max(0, int(self._epoch)), 0, _workers()[1])

    def __len__(self) -> int:
        """Of this rank's share. A DataLoader that asks is told what its batches have room for.

        It divides the answer by its batch size, as if only one batch could be short, but each worker ends with one.
        Where the length cannot be known it raises TypeError, which is how Python says that there is none.
        """
        if type(self).__iter__ is not RecordStream.__iter__ and type(self).__len__ is RecordStream.__len__:
            raise TypeError(f"{type(self).__name__} has an __iter__ of its own, so it needs a __len__ of its own.")
        loader = _asking_loader()
        if loader is None or not loader.batch_size or loader.num_workers < 2:
            return self._share
        if loader.dataset is not self:
            raise TypeError(
                "the batches of a wrapped RecordStream cannot be counted, as each worker ends with a short one.\n"
                "Give the DataLoader the stream itself, which takes several inputs or splits, a filter and a transform."
            )
        shares = np.diff(self._edges(loader.num_workers)) / loader.batch_size
        return int((np.floor if loader.drop_last else np.ceil)(shares).sum() * loader.batch_size)

    @property
    def _share(self) -> int:
        return self._shares.records // self.world_size

    def _edges(self, workers: int) -> list[int]:
        """Every rank cuts its share alike, so all get the same number of batches, short ones included."""
        share = self._share
        return [share * self.rank + share * edge // workers for edge in range(workers + 1)]

    def __iter__(self) -> Iterator[Any]:
        """It is no generator, since a state that is saved before the first record must be of this pass."""
        worker, workers = _workers()
        position = self._restored or self._beginning()
        self._position = position
        self._restored = None
        self._was_read_by_workers.fill_(workers > 0)
        return self._records(position, worker, workers)

    def _records(self, position: Position, worker: int, workers: int) -> Iterator[Any]:
        if position.workers != workers:  # the state was restored before the workers were started
            raise _other_setting("num_workers", position.workers, workers)
        start, stop = self._edges(max(1, workers))[worker : worker + 2]
        if self._shuffles and start + position.records < stop:
            pieces = self._shares.shuffled(start, stop, [self._seed, position.epoch], self._buffer, position.records)
        else:
            pieces = self._shares.in_order(start + position.records, stop)
        for held in pieces:
            for record in self._decoder.records(self._decoder.values.columns(held)):
                result = transformed(self.transform, record) if self.transform else record
                position.records += 1
                yield result
