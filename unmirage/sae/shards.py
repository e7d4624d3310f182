"""Recorded shards as shuffled batches, read in sequence and in bounded memory."""

import math
from collections.abc import Iterator
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from unmirage.storage import Place

_HELD_OUT_EVERY = 20
_MAX_HELD_OUT = 50_000


class Activations:
    """Rows are [layers, d]. The last twentieth of each shard is held out: mostly whole images."""

    def __init__(self, shards: dict[Place, int], buffer_bytes: int = 2**30) -> None:
        """`shards` gives each file's number of rows."""
        self.shards = {shard: rows for shard, rows in shards.items() if rows}
        self.rows = sum(_trained(rows) for rows in self.shards.values())
        self.buffer_bytes = buffer_bytes

    def batches(self, size: int, seed: int) -> Iterator[Tensor]:
        """Batches [size, layers, d], epoch after epoch without end."""
        random = torch.Generator().manual_seed(seed)
        pending: list[Tensor] = []
        while True:
            for buffer in self._buffers(random):
                order = torch.randperm(len(buffer), generator=random)
                while len(order):
                    needed = size - sum(map(len, pending))
                    pending.append(buffer.index_select(0, order[:needed]))
                    if len(order) >= needed:
                        yield pending[0] if len(pending) == 1 else torch.cat(pending)
                        pending = []
                    order = order[needed:]

    def held_out(self) -> Tensor:
        per_shard = fmean(self.shards.values()) / _HELD_OUT_EVERY
        shards = islice(self.shards.items(), math.ceil(_MAX_HELD_OUT / per_shard))
        return torch.cat([_read(shard)[_trained(rows) :].clone() for shard, rows in shards])

    def _buffers(self, random: torch.Generator) -> Iterator[Tensor]:
        shards = list(self.shards)
        parts: list[Tensor] = []
        for index in torch.randperm(len(shards), generator=random).tolist():
            parts.append(_read(shards[index])[: _trained(self.shards[shards[index]])])
            if sum(part.nbytes for part in parts) >= self.buffer_bytes:
                buffer, parts = torch.cat(parts), []
                yield buffer
        if parts:
            buffer, parts = torch.cat(parts), []
            yield buffer


def _trained(rows: int) -> int:
    return rows - rows // _HELD_OUT_EVERY


def _read(shard: Place) -> Tensor:
    return shard.read_tensors()["residuals"]
