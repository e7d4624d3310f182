"""Attention for a whole pass in one call of torch's FlashAttention, which reads no idle key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unmirage.engine.feeds import Feed
from unmirage.hardware import upload


def has_flash(like: Tensor) -> bool:
    """For the device and precision of `like`."""
    return (
        like.is_cuda
        and like.dtype.itemsize == 2
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(like.device) >= (8, 0)
    )


@dataclass(frozen=True)
class Runs:
    """Runs of queries, each over a run of keys, with the cache's slots laid end to end."""

    places: Tensor
    """[n] Where each token's key and value go."""
    bounds: Tensor
    """[3, runs + 1] Each run's first query, its first key, and its number of keys."""
    longest: int
    """In queries."""

    @classmethod
    def of(cls, feeds: Sequence[Feed], length: int, device: torch.device) -> "Runs":
        return cls._of([(feed.slot * length, feed.start, feed.stop) for feed in feeds], device)

    @classmethod
    def of_tokens(
        cls, feeds: Sequence[Feed], length: int, device: torch.device, count: int
    ) -> "Runs":
        """A run for each token, padded to `count`, so that the shapes say nothing of the feeds."""
        runs = [(f.slot * length, at, at + 1) for f in feeds for at in range(f.start, f.stop)]
        spare = length - 1, 0, 1  # no row reaches the end of its slot
        return cls._of(runs + [spare] * (count - len(runs)), device)

    @classmethod
    def _of(cls, runs: list[tuple[int, int, int]], device: torch.device) -> "Runs":
        first_key, start, stop = np.array([*runs, (0, 0, 0)]).T
        queries = stop - start
        first_query = queries.cumsum() - queries
        places = np.repeat(first_key + start - first_query, queries) + np.arange(first_query[-1])
        bounds = np.array([first_query, first_key, stop], dtype=np.int32)
        return cls(upload(places, device), upload(bounds, device), int(queries.max()))


@dataclass(frozen=True)
class Flash:
    runs: Runs
    window: int | None

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, kv: Tensor, scale: float, layer: int
    ) -> Tensor:
        keys, values = kv.transpose(2, 3).flatten(1, 2)
        keys.index_copy_(0, self.runs.places, key[0].transpose(0, 1))
        values.index_copy_(0, self.runs.places, value[0].transpose(0, 1))
        first_query, first_key, key_counts = self.runs.bounds
        # The public `varlen_attn` of torch 2.11 has no way to leave gaps between the runs of keys.
        return torch.ops.aten._flash_attention_forward(
            query[0].transpose(0, 1),
            keys,
            values,
            cum_seq_q=first_query,
            cum_seq_k=first_key,
            max_q=self.runs.longest,
            max_k=kv.shape[3],
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=scale,
            window_size_left=self.window and self.window - 1,
            seqused_k=key_counts[:-1],
        )[0]
