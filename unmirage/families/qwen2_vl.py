"""Qwen2-VL and Qwen2.5-VL: a grid that follows the image's size, and positions on three axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from unmirage.families.base import Family, Indices, Tensors, Vision, grid


class Qwen2Vl(Family):
    model_types = ("qwen2_vl", "qwen2_5_vl")

    @property
    def vision_layers(self) -> Sequence[nn.Module]:
        return self.model.model.visual.blocks

    @property
    def max_image_tokens(self) -> int:
        images = self.processor.image_processor
        most = self.image_options["size"]["longest_edge"]
        return most // (images.patch_size * images.merge_size) ** 2

    @property
    def image_options(self) -> dict[str, Any]:
        """Both "edges" are areas in pixels."""
        own, cap = self.processor.image_processor.size, self.settings.max_pixels
        return {"size": {edge: min(own[edge], cap) for edge in ("shortest_edge", "longest_edge")}}

    def layout(self, image: Tensors) -> Tensor:
        return image["image_grid_thw"][0]

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        return self.model.model.get_image_features(pixels, layouts, return_dict=True).pooler_output

    def positions(self, ids: Indices, vision: Vision | None) -> Indices:
        """Time, row and column. An image takes as many positions as its longer side has tokens."""
        positions = np.tile(np.arange(len(ids)), (3, 1))
        if vision is not None:
            rows, columns = self._shape(vision)
            start = int((ids == self.image_token_id).argmax())
            stop = start + rows * columns
            positions[:, start:stop] = start + np.indices((1, rows, columns)).reshape(3, -1)
            positions[:, stop:] += max(rows, columns) - rows * columns
        return positions

    def patches(self, vision: Vision, size: tuple[int, int]) -> Tensor:
        return grid(*self._shape(vision)).flatten(0, 1)

    def _shape(self, vision: Vision) -> tuple[int, int]:
        _, rows, columns = (vision.layout // self.processor.image_processor.merge_size).tolist()
        return rows, columns
