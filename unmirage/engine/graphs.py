"""Decoding steps as CUDA graphs, since launching a step's kernels takes longer than they run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from unmirage.engine.flash import Runs
from unmirage.engine.packing import Packing

Blocks = Callable[[Tensor, tuple[Tensor, ...], Packing], Iterable[Tensor]]
"""From embeddings [1, n, d] and their rotary embedding [..., n, size] to each block's output."""

_MOST_TOKENS = 1024
_MOST_AHEAD = 96
"""Tokens beyond one a row. Each reads its row's keys anew, which does not pay for a long prompt."""


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    runs: Runs
    outputs: list[Tensor]


class Graphs:
    """One for each power of two of tokens. They hold addresses, so a cache that grows ends them."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self._stream = torch.cuda.Stream()
        self._graphs: dict[int, _Graph] = {}
        self._shape = 0, 0

    @staticmethod
    def serve(packing: Packing) -> bool:
        most = min(_MOST_TOKENS, len(packing.feeds) + _MOST_AHEAD)
        return packing.flash and packing.offsets[-1] <= most

    def __call__(self, x: Tensor, rotary: tuple[Tensor, ...], packing: Packing) -> list[Tensor]:
        """Each block's output, with padding after the tokens. The next call overwrites them."""
        cache, tokens = packing.cache, x.shape[1]
        if self._shape != (shape := (cache.slots, cache.length)):
            self._graphs, self._shape = {}, shape
        size = 1 << (tokens - 1).bit_length()
        runs = Runs.of_tokens(packing.feeds, cache.length, x.device, size)
        if size not in self._graphs:
            inputs = [torch.nn.functional.pad(t, (0, 0, 0, size - tokens)) for t in (x, *rotary)]
            self._graphs[size] = self._capture(inputs, runs, Packing((), cache, runs))
        recorded = self._graphs[size]
        for held, new in zip(recorded.inputs, (x, *rotary), strict=True):
            held[..., :tokens, :] = new
        recorded.runs.places.copy_(runs.places)
        recorded.runs.bounds.copy_(runs.bounds)
        recorded.graph.replay()
        return recorded.outputs

    def _capture(self, inputs: list[Tensor], runs: Runs, packing: Packing) -> _Graph:
        def run() -> list[Tensor]:
            return list(self.blocks(inputs[0], tuple(inputs[1:]), packing))

        run()  # what is allocated on first use, as the cache is, must not belong to a graph
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also empty the allocator's cache, which costs more than this.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                outputs = run()
            finally:
                graph.capture_end()
        return _Graph(graph, inputs, runs, outputs)
