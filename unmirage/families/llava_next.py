"""LLaVA-1.6 and LLaVA-NeXT: the whole image, then tiles at the resolution that suits its shape."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad

from unmirage.families.base import Tensors, Vision, grid
from unmirage.families.llava import Llava


class LlavaNext(Llava):
    model_types = ("llava_next",)

    @property
    def max_image_tokens(self) -> int:
        config = self.model.config
        patch = config.vision_config.patch_size
        tiled = max(h // patch * (w // patch + 1) for h, w in config.image_grid_pinpoints)
        return self.side**2 + tiled

    def preprocess(self, image: Image) -> Tensors:
        inputs = super().preprocess(image)
        return inputs | {"pixel_values": inputs["pixel_values"][0]}

    def layout(self, image: Tensors) -> Tensor:
        return image["image_sizes"][0]

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        return self.model.model.get_image_features(pixels, layouts, return_dict=True).pooler_output

    def patches(self, vision: Vision, size: tuple[int, int]) -> Tensor:
        from transformers.models.llava_next import modeling_llava_next as stock

        config, side = self.model.config, self.side
        shapes, tile = config.image_grid_pinpoints, config.vision_config.image_size
        down, across = stock.get_anyres_image_grid_shape(vision.layout, shapes, tile)
        tiled = torch.empty(0, down * side, across * side)
        _, rows, columns = stock.unpad_image(tiled, vision.layout).shape
        with_newlines = pad(grid(rows, columns), (0, 0, 0, 1), value=torch.nan)
        return torch.cat([grid(side, side).flatten(0, 1), with_newlines.flatten(0, 1)])
