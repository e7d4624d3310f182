"""Recorded shards as shuffled batches, read in sequence and in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from statistics import fmean

import torch
from torch import Tensor

from unmirage.sae.train import CALIBRATION_ROWS
from unmirage.storage import Place

BUFFER_BYTES = 2**30
HELD_OUT_EVERY = 20
_MAX_HELD_OUT = 50_000

Parts = Callable[[list[int]], Iterable[Tensor]]
"""Gives the rows of the numbered parts, in that order."""


def shuffled(
    read: Parts, parts: int, size: int, seed: int, position: Tensor, buffer_bytes: int
) -> Iterator[Tensor]:
    """Batches of `size` rows, epoch after epoch, each drawn from a buffer of many parts.

    `position` is the epoch, the buffer's first part and the batch within it, so resuming reads
    nothing that came before. The rows that do not fill a buffer's last batch sit out that epoch.
    """
    first_epoch, start, done = position.tolist()
    for epoch in count(first_epoch):
        order = torch.randperm(parts, generator=_seeded(seed, epoch)).tolist()
        held: list[Tensor] = []
        rows = 0
        for stop, part in enumerate(read(order[start:]), start + 1):
            held.append(part)
            rows += len(part)
            if stop == parts or (rows >= size and rows * part[:1].nbytes >= buffer_bytes):
                buffer, held = torch.cat(held), []
                drawn = torch.randperm(rows, generator=_seeded(seed, epoch, start))
                if not start and rows < size:  # a stream with fewer tokens than one batch
                    drawn = torch.arange(size) % rows
                batches = drawn.to(buffer.device).split(size)
                for index in range(done, len(batches) - (len(batches[-1]) < size)):
                    position.copy_(torch.tensor([epoch, start, index + 1]))
                    yield buffer.index_select(0, batches[index])
                start, done, rows = stop, 0, 0
        start = 0


class Activations:
    """Rows are [layers, d]. The last twentieth of each shard is held out: mostly whole images."""

    def __init__(self, shards: dict[Place, int], buffer_bytes: int = BUFFER_BYTES) -> None:
        """`shards` gives each file's number of rows."""
        self.shards = [(shard, rows) for shard, rows in shards.items() if rows]
        self.rows = sum(_trained(rows) for _, rows in self.shards)
        self.buffer_bytes = buffer_bytes

    def calibration(self, seed: int, device: torch.device) -> Tensor:
        size = min(CALIBRATION_ROWS, self.rows)
        return next(self.batches(size, seed, torch.zeros(3).long(), device))

    def batches(
        self, size: int, seed: int, position: Tensor, device: torch.device
    ) -> Iterator[Tensor]:
        def read(indices: list[int]) -> Iterator[Tensor]:
            for shard, rows in map(self.shards.__getitem__, indices):
                yield _read(shard)[: _trained(rows)].to(device)

        return shuffled(read, len(self.shards), size, seed, position, self.buffer_bytes)

    def held_out(self) -> Tensor:
        per_shard = fmean(rows for _, rows in self.shards) / HELD_OUT_EVERY
        shards = islice(self.shards, math.ceil(_MAX_HELD_OUT / per_shard))
        return torch.cat([_read(shard)[_trained(rows) :].clone() for shard, rows in shards])


def _seeded(*numbers: int) -> torch.Generator:
    return torch.Generator().manual_seed(hash(numbers))


def _trained(rows: int) -> int:
    return rows - rows // HELD_OUT_EVERY


def _read(shard: Place) -> Tensor:
    return shard.read_tensors()["residuals"]
