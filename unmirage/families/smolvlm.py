"""SmolVLM and Idefics3: square tiles of a fixed number of tokens, and the whole image last."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from unmirage.families.base import Family, Tensors, Vision, grid


class SmolVlm(Family):
    model_types = ("idefics3",)

    @property
    def decoder(self) -> Any:
        return self.model.model.text_model

    @property
    def vision_layers(self) -> Sequence[nn.Module]:
        return self.model.model.vision_model.encoder.layers

    @property
    def max_image_tokens(self) -> int:
        images = self.processor.image_processor
        side = images.size["longest_edge"] // images.max_image_size["longest_edge"]
        tiles = 1 + side**2 * self.settings.split_images
        return tiles * (self.processor.image_seq_len + 3)

    @property
    def image_options(self) -> dict[str, Any]:
        return {"do_image_splitting": self.settings.split_images}

    def preprocess(self, image: Image) -> Tensors:
        inputs = super().preprocess(image)
        return inputs | {"pixel_values": inputs["pixel_values"][0]}

    def layout(self, image: Tensors) -> Tensor:
        return torch.tensor([len(image["pixel_values"])])

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        # No tile is padded, so the tower needs no attention mask.
        tiles = self.model.model.connector(self.model.model.vision_model(pixels).last_hidden_state)
        return [image.flatten(0, 1) for image in tiles.split(layouts[:, 0].tolist())]

    def patches(self, vision: Vision, size: tuple[int, int]) -> Tensor:
        side = math.isqrt(self.processor.image_seq_len)
        boxes = [[0.0, 0.0, 1.0, 1.0]]
        if tags := re.findall(r"<row_(\d+)_col_(\d+)>", self.tokenizer.decode(vision.ids)):
            rows, columns = map(int, tags[-1])
            boxes = grid(rows, columns).flatten(0, 1).tolist() + boxes
        return torch.cat([grid(side, side, box).flatten(0, 1) for box in boxes])
