"""One forward pass of the stock decoder blocks over the feeds of many rows, with no padding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor

from unmirage.engine.cache import KvCache
from unmirage.engine.feeds import Edit, Feed, Output
from unmirage.engine.flash import has_flash
from unmirage.engine.graphs import Graphs
from unmirage.engine.hooks import editing_outputs, use_attention
from unmirage.engine.packed import prepack, prepack_all
from unmirage.engine.packing import Packing, attend
from unmirage.families.base import Family, Indices
from unmirage.hardware import upload
from unmirage.progress import EFFORT


class Decoder:
    """Takes over the family's language model, which no longer serves `generate` afterwards."""

    def __init__(self, family: Family) -> None:
        self.model = family.decoder
        use_attention(self.model.config, attend)
        prepack_all(self.model.layers, like := self.model.embed_tokens.weight)
        self.head = prepack(family.model.get_output_embeddings(), like)
        self.device = family.model.device
        self.depth = len(self.model.layers)
        self.tokens_per_pass = 1024 if self.device.type == "cpu" else 16384
        self.forget()

    def forget(self) -> None:
        """Frees the keys and values of every row."""
        self.cache = KvCache(by_token=has_flash(self.model.embed_tokens.weight))
        whole = all(weight.device == self.device for weight in self.model.parameters())
        self.graphs = Graphs(self._blocks) if self.cache.by_token and whole else None

    @property
    def bytes_per_token(self) -> int:
        config = self.model.config
        head_size = self.model.layers[0].self_attn.head_dim
        return 2 * self.depth * config.num_key_value_heads * head_size * self.model.dtype.itemsize

    def __call__(self, feeds: Sequence[Feed]) -> list[Output]:
        return [output for part in self._split(feeds) for output in self._forward(part)]

    def unembed(self, states: Tensor) -> Tensor:
        """The output head alone: from [n, d] to [n, vocabulary]."""
        return self.head(states).to(self.device, torch.float32)

    def _split(self, feeds: Sequence[Feed]) -> Iterator[list[Feed]]:
        part: list[Feed] = []
        tokens = 0
        for feed in feeds:
            if part and tokens + len(feed.ids) > self.tokens_per_pass:
                yield part
                part, tokens = [], 0
            part.append(feed)
            tokens += len(feed.ids)
        yield part

    def _forward(self, feeds: Sequence[Feed]) -> list[Output]:
        self.cache.reserve(max(feed.stop for feed in feeds))
        packing = Packing(feeds, self.cache)
        EFFORT["tokens"] += packing.offsets[-1]
        edits = _EditGroups(packing, self.device)
        tapped = {layer for feed in feeds for layer in feed.taps}
        predict = any(feed.logits for feed in feeds)

        x = self._embed(packing)
        rotary = self.model.rotary_emb(x, upload(_positions(feeds), self.device))
        outputs: Iterable[Tensor]
        if self.graphs and predict and not edits.groups and Graphs.serve(packing):
            outputs = self.graphs(x, rotary, packing)
        else:
            outputs = self._blocks(x, rotary, packing, edits)
        kept, spans = _tapped_tokens(packing)
        tokens, taps = upload(kept, self.device), {}
        mlps = {layer: self.model.layers[layer].mlp for layer in edits.layers("mlp")}
        with editing_outputs(mlps, partial(edits.apply, "mlp")):
            for layer, x in enumerate(islice(outputs, None if predict else max(tapped) + 1)):
                if layer in tapped:
                    taps[layer] = x[0].to(self.device)[tokens]

        logits = x.new_empty(len(feeds), 0)
        if predict:
            last = upload(packing.offsets[1:], x.device) - 1
            logits = self.unembed(self.model.norm(x[0, last]))
        return [
            Output(row, {layer: taps[layer][span] for layer in feed.taps})
            for feed, row, span in zip(feeds, logits, spans, strict=True)
        ]

    def _blocks(
        self,
        x: Tensor,
        rotary: tuple[Tensor, ...],
        packing: Packing,
        edits: "_EditGroups | None" = None,
    ) -> Iterator[Tensor]:
        for layer, block in enumerate(self.model.layers):
            x = block(x, attention_mask=None, position_embeddings=rotary, packing=packing)
            x = edits.apply("residual", x, layer) if edits else x
            yield x

    def _embed(self, packing: Packing) -> Tensor:
        ids = [token for feed in packing.feeds for token in feed.ids]
        x = self.model.embed_tokens(upload(ids, self.device))
        for feed, offset in zip(packing.feeds, packing.offsets, strict=False):
            prompt = feed.prompt
            if prompt.image is not None and feed.start <= prompt.slots[-1]:
                seen = int(np.searchsorted(prompt.slots, feed.start))
                slots = upload(prompt.slots[seen:] + (offset - feed.start), x.device)
                x[slots] = prompt.image[seen:].to(x)
        return x[None]


def _positions(feeds: Sequence[Feed]) -> Indices:
    """[1, n], or [axes, 1, n] for a model with several."""
    positions = np.hstack([feed.prompt.positions_of(feed.start, feed.stop) for feed in feeds])
    return positions if len(positions) == 1 else positions[:, None]


def _tapped_tokens(packing: Packing) -> tuple[list[int], list[slice]]:
    """The packed tokens whose residuals are kept, and each feed's part of those."""
    kept: list[int] = []
    spans = []
    for feed, (start, end) in zip(packing.feeds, pairwise(packing.offsets), strict=True):
        tokens = range(start if feed.history else end - 1, end)
        spans.append(slice(len(kept), len(kept) + len(tokens)))
        kept += tokens
    return kept, spans


class _EditGroups:
    """The edits of one pass, grouped so that a rule runs once a layer however many rows use it."""

    def __init__(self, packing: Packing, device: torch.device) -> None:
        members: dict[tuple[object, ...], list[tuple[Edit, range]]] = defaultdict(list)
        for feed, offset in zip(packing.feeds, packing.offsets, strict=False):
            for order, edit in enumerate(feed.edits):
                if isinstance(edit, Edit):
                    stop = feed.stop if edit.generated else min(feed.stop, len(feed.prompt.ids))
                    if tokens := range(offset, offset + stop - feed.start):
                        members[order, edit.site, edit.layers, edit.rule].append((edit, tokens))
        self.groups = []
        for key in sorted(members, key=lambda key: key[0]):  # type: ignore[arg-type, return-value]
            edits, spans = zip(*members[key], strict=True)
            pairs = [(token, owner) for owner, span in enumerate(spans) for token in span]
            tokens, owners = upload(pairs, device).T
            vectors = torch.stack([edit.vectors for edit in edits]).to(device)
            self.groups.append((edits[0], tokens, owners, vectors))

    def layers(self, site: str) -> set[int]:
        return {layer for edit, *_ in self.groups if edit.site == site for layer in edit.layers}

    def apply(self, site: str, x: Tensor, layer: int) -> Tensor:
        for edit, tokens, owners, vectors in self.groups:
            if edit.site == site and layer in edit.layers:
                tokens = tokens.to(x.device)
                by = vectors[owners, edit.layers.index(layer)].to(x)
                x[0, tokens] = edit.rule(x[0, tokens], by)
        return x
