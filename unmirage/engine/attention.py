"""Attention over the rows' own slots with masks, for any device and precision."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from unmirage.engine.feeds import Feed, ScoreEdit
from unmirage.hardware import upload


class Masked:
    """One call for each feed of several tokens, and one for all the feeds of a single token."""

    def __init__(
        self, feeds: Sequence[Feed], offsets: list[int], device: torch.device, window: int | None
    ) -> None:
        self.slots = upload([feed.slot for feed in feeds for _ in feed.ids], device)
        self.indices = upload([i for feed in feeds for i in range(feed.start, feed.stop)], device)
        self.spans = [
            _Span(feed, offset, device, window)
            for feed, offset in zip(feeds, offsets, strict=False)
            if len(feed.ids) > 1
        ]
        last_tokens = {
            end - 1: feed
            for feed, end in zip(feeds, offsets[1:], strict=True)
            if len(feed.ids) == 1 or feed.edits_scores
        }
        self.steps = _Steps(last_tokens, device, window) if last_tokens else None

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, kv: Tensor, scale: float, layer: int
    ) -> Tensor:
        kv[:, self.slots, :, self.indices] = torch.cat([key, value]).permute(2, 0, 1, 3)
        if self.steps and not self.spans:
            return self.steps(query, kv, scale, layer)
        output = query.new_empty(query.shape[2], query.shape[1], query.shape[3])
        for span in self.spans:
            output[span.tokens] = span(query, kv, scale)
        if self.steps:
            output[self.steps.tokens] = self.steps(query, kv, scale, layer)
        return output


def _visible(queries: Tensor, length: int, window: int | None) -> Tensor:
    """[len(queries), length] The keys that a query at each index may see."""
    distance = queries[:, None] - torch.arange(length, device=queries.device)
    return (distance >= 0) & (distance < (window or length))


class _Span:
    """Several new tokens of one row."""

    def __init__(self, feed: Feed, offset: int, device: torch.device, window: int | None) -> None:
        self.feed = feed
        self.tokens = slice(offset, offset + len(feed.ids))
        self.mask = None
        if feed.start or feed.stop > (window or feed.stop):
            queries = torch.arange(feed.start, feed.stop, device=device)
            self.mask = _visible(queries, feed.stop, window)

    def __call__(self, query: Tensor, kv: Tensor, scale: float) -> Tensor:
        keys, values = kv[:, self.feed.slot, None, :, : self.feed.stop]
        query, causal = query[:, :, self.tokens], self.mask is None
        output = sdpa(
            query, keys, values, self.mask, is_causal=causal, scale=scale, enable_gqa=True
        )
        return output[0].transpose(0, 1)


class _Steps:
    """One new token each of many rows, in one call."""

    def __init__(self, feeds: dict[int, Feed], device: torch.device, window: int | None) -> None:
        self.feeds = list(feeds.values())
        self.device = device
        self.tokens = upload(list(feeds), device)
        self.length = max(feed.stop for feed in self.feeds)
        slots = np.array([feed.slot for feed in self.feeds])
        first, count = slots.min(), slots.max() + 1 - slots.min()
        # Reading idle slots between the busy ones beats copying the busy ones, up to a point.
        dense = count <= 3 * len(slots)
        self.slots = slice(first, first + count) if dense else upload(slots, device)
        self._rows = slots - first if dense else np.arange(len(slots))
        sources = np.zeros((2, count if dense else len(slots)), dtype=np.int64)
        sources[:, self._rows] = list(feeds), [feed.stop - 1 for feed in self.feeds]
        self.sources, indices = upload(sources, device)
        self.rows = upload(self._rows, device)
        self.mask = _visible(indices, self.length, window)[:, None, None]
        self.in_order = list(feeds) == self._rows.tolist() == list(range(sources.shape[1]))

    def __call__(self, query: Tensor, kv: Tensor, scale: float, layer: int) -> Tensor:
        keys, values = kv[:, self.slots, :, : self.length]
        # The query heads that share a key head stand in for a sequence, so no key is repeated.
        query = query[0].transpose(0, 1)
        if not (aligned := self.in_order and len(query) == len(self.feeds)):
            query = query.index_select(0, self.sources)
        query = query.unflatten(1, (keys.shape[1], -1))
        edits = [group for group in self._edits if layer in group[0].layers]
        # For so few queries a key, two plain products beat the processor's fused kernel.
        if edits or (query.is_cpu and len(query) > 8):
            scores = (keys @ (scale * query).mT).mT.flatten(1, 2)  # keys on the right are repacked
            for edit, rows, on_image in edits:
                scores[rows] = edit.rule(scores[rows], on_image)
            scores = scores.unflatten(1, query.shape[1:3]).masked_fill(~self.mask, -torch.inf)
            output = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
        else:
            output = sdpa(query, keys, values, self.mask, scale=scale)
        output = output.flatten(1, 2)
        return output if aligned else output.index_select(0, self.rows)

    @cached_property
    def _edits(self) -> list[tuple[ScoreEdit, Tensor, Tensor]]:
        members: dict[ScoreEdit, list[int]] = defaultdict(list)
        for index, feed in enumerate(self.feeds):
            for edit in feed.edits:
                if isinstance(edit, ScoreEdit):
                    members[edit].append(index)
        groups = []
        for edit, indices in members.items():
            on_image = np.zeros((len(indices), 1, self.length), dtype=bool)
            for row, index in zip(on_image, indices, strict=True):
                row[0, self.feeds[index].prompt.slots] = True
            rows = upload(self._rows[indices], self.device)
            groups.append((edit, rows, upload(on_image, self.device)))
        return groups
