"""A map-style dataset and an iterable one. Both open their input at the call, and pickle for spawned workers."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from tfrebuild.api import Input, opening
from tfrebuild.core.errors import ConfigError
from tfrebuild.loaders.opened import Splits
from tfrebuild.loaders.random_access import RecordIndex, require_random_access
from tfrebuild.loaders.shares import Shares
from tfrebuild.torch.batching import RecordDecoder, Records

Transform = Callable[[dict[str, Any]], Any]
_DECODED_AT_ONCE = 256


def _whole(value: Any, name: str, least: int = 0) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ConfigError(f"{name} must be a whole number, at least {least}.")
    return operator.index(value)


def _callable(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        raise ConfigError("transform must be a function of one record.")
    return transform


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
        transform: Transform | None = None,
        beam_options: Sequence[str] = (),
    ) -> None:
        self.transform = _callable(transform)
        with opening(input, split, features, filter, schema, beam_options, require_random_access) as opened:
            self._index, self._decoder = RecordIndex(opened), RecordDecoder(opened.wanted)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Any:
        return next(iter(self.__getitems__([operator.index(number)])))

    def __getitems__(self, numbers: Sequence[int]) -> Sequence[Any]:
        """DataLoader calls this, once a batch."""
        wanted = np.asarray(numbers, np.int64)
        if (outside := (wanted >= len(self)) | (wanted < -len(self))).any():
            raise IndexError(f"there is no record {wanted[outside][0]} among {len(self):,}")
        records = Records(self._decoder, *self._index.frames(wanted))
        return list(map(self.transform, records)) if self.transform else records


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
        transform: Transform | None = None,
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
        self.transform, self._seed = _callable(transform), _whole(seed or 0, "seed")
        self._shuffles, self._buffer = bool(shuffle), 0 if shuffle is True else _whole(shuffle, "shuffle")
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # so that persistent workers see it change
        with opening(input, split, features, filter, schema, beam_options) as opened:
            self._shares, self._decoder = Shares(opened), RecordDecoder(opened.wanted)

    def set_epoch(self, epoch: int) -> None:
        """Call it on every rank before an epoch, for another shuffle."""
        self._epoch.fill_(_whole(epoch, "epoch"))

    def __len__(self) -> int:
        """Of this rank's share."""
        return self._shares.records // self.world_size

    def __iter__(self) -> Iterator[Any]:
        # Every rank cuts its share alike, so all get the same number of batches, short ones included.
        worker = get_worker_info()
        own, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        start, stop = (len(self) * self.rank + len(self) * edge // workers for edge in (own, own + 1))
        if self._shuffles:
            frames = self._shares.shuffled(start, stop, [self._seed, int(self._epoch)], self._buffer)
        else:
            frames = self._shares.in_order(start, stop)
        for data, starts in frames:
            for first in range(0, len(starts), _DECODED_AT_ONCE):
                records = self._decoder.records(data, starts[first : first + _DECODED_AT_ONCE])
                yield from map(self.transform, records) if self.transform else records
