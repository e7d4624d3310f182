"""The tokens of many rows as one sequence, and the attention function that keeps rows apart."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from unmirage.engine.attention import Masked
from unmirage.engine.cache import KvCache
from unmirage.engine.feeds import Feed
from unmirage.engine.flash import Flash, Runs


class Attention(Protocol):
    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, kv: Tensor, scale: float, layer: int
    ) -> Tensor:
        """Stores the new keys and values in `kv`. From [1, heads, n, size] to [n, heads, size]."""


class Packing:
    """The feeds of one pass, end to end. It travels through the blocks as a keyword."""

    def __init__(self, feeds: Sequence[Feed], cache: KvCache, runs: Runs | None = None) -> None:
        """`runs` stands in for the feeds, in a pass that is recorded to be replayed."""
        self.feeds, self.cache, self._runs = feeds, cache, runs
        self.offsets = [0, *accumulate(len(feed.ids) for feed in feeds)]
        self.flash = cache.by_token and not any(feed.edits_scores for feed in feeds)
        self._attentions: dict[tuple[torch.device, int | None], Attention] = {}

    def attention(self, device: torch.device, window: int | None) -> Attention:
        """Its indices and masks are built once a pass, and used by every layer."""
        if (key := (device, window)) not in self._attentions:
            self._attentions[key] = (
                Flash(self._runs or Runs.of(self.feeds, self.cache.length, device), window)
                if self.flash
                else Masked(self.feeds, self.offsets, device, window)
            )
        return self._attentions[key]


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    packing: Packing,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Called by the stock attention modules."""
    attention, layer = packing.attention(query.device, sliding_window), module.layer_idx
    return attention(query, key, value, packing.cache.layer(layer, key), scaling, layer)[None], None
