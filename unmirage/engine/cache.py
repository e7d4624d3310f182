"""Keys and values for every row, allocated ahead of use."""

import heapq

import torch
from torch import Tensor


class KvCache:
    """One tensor [2, slots, heads, length, head size] a layer, on that layer's device.

    The cache does not know how much of a slot is in use. Rows do, so forgetting costs nothing.
    """

    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._slots = 0
        self._length = 0

    @property
    def in_use(self) -> int:
        return self._slots - len(self._free)

    def acquire(self) -> int:
        """The lowest free slot, which keeps the range that attention reads short."""
        if not self._free:
            added = max(1, self._slots // 4)
            self._free = list(range(self._slots, self._slots + added))
            self._slots += added
        return heapq.heappop(self._free)

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)

    def reserve(self, length: int) -> None:
        if length > self._length:
            self._length = length + 128

    def copy(self, source: int, target: int, length: int) -> None:
        for index, held in self._layers.items():
            layer = self.layer(index, held[0])
            layer[:, target, :, :length] = layer[:, source, :, :length]

    def layer(self, index: int, like: Tensor) -> Tensor:
        """`like` [_, heads, _, head size] gives the shape and device of a layer not yet seen."""
        held = self._layers.get(index)
        shape = (2, self._slots, like.shape[1], self._length, like.shape[3])
        if held is None or held.shape != shape:
            # Zeros, because a masked NaN would still spread through the attention product.
            grown = torch.zeros(shape, dtype=like.dtype, device=like.device)
            if held is not None:
                grown[:, : held.shape[1], :, : held.shape[3]] = held
            held = self._layers[index] = grown
        return held
