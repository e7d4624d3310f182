"""Keys and values for every row, allocated ahead of use."""

import heapq

from torch import Tensor


class KvCache:
    """One tensor [2, slots, heads, length, head size] a layer, on that layer's device.

    The cache does not know how much of a slot is in use. Rows do, so forgetting costs nothing.
    """

    def __init__(self, by_token: bool) -> None:
        """`by_token` keeps a token's heads together in memory, as FlashAttention needs."""
        self.by_token = by_token
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self.slots = 0
        self.length = 0

    @property
    def in_use(self) -> int:
        return self.slots - len(self._free)

    def acquire(self) -> int:
        """The lowest free slot, which keeps the range that attention reads short."""
        if not self._free:
            added = max(1, self.slots // 4)
            self._free = list(range(self.slots, self.slots + added))
            self.slots += added
        return heapq.heappop(self._free)

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)

    def reserve(self, length: int) -> None:
        """Room for `length` tokens in every slot, and for at least one more."""
        if length >= self.length:
            self.length = length + 128

    def copy(self, source: int, target: int, length: int) -> None:
        for index, held in self._layers.items():
            layer = self.layer(index, held[0])
            layer[:, target, :, :length] = layer[:, source, :, :length]

    def layer(self, index: int, like: Tensor) -> Tensor:
        """`like` [_, heads, _, head size] gives the shape and device of a layer not yet seen."""
        held = self._layers.get(index)
        shape = (2, self.slots, like.shape[1], self.length, like.shape[3])
        if held is None or held.shape != shape:
            # Zeros, because a masked NaN would still spread through the attention product.
            order = (0, 1, 3, 2, 4) if self.by_token else (0, 1, 2, 3, 4)
            grown = like.new_zeros([shape[axis] for axis in order]).permute(order)
            if held is not None:
                grown[:, : held.shape[1], :, : held.shape[3]] = held
            held = self._layers[index] = grown
        return held
