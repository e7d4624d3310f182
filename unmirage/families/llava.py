"""LLaVA-1.5: the patches of one square crop from the image's centre."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from unmirage.families.base import Family, Vision, grid


class Llava(Family):
    model_types: ClassVar[tuple[str, ...]] = ("llava",)

    @property
    def vision_layers(self) -> Sequence[nn.Module]:
        encoders = (
            m
            for name, m in self.model.model.vision_tower.named_modules()
            if name.endswith("encoder")
        )
        return next(encoders).layers

    @property
    def side(self) -> int:
        """Patches along the side of a crop."""
        vision = self.model.config.vision_config
        return vision.image_size // vision.patch_size

    @property
    def max_image_tokens(self) -> int:
        return self.side**2

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        return self.model.model.get_image_features(pixels, return_dict=True).pooler_output

    def patches(self, vision: Vision, size: tuple[int, int]) -> Tensor:
        images = self.processor.image_processor
        if getattr(images, "do_pad", False):
            shown = max(size) / size[0], max(size) / size[1]
        elif images.do_center_crop:
            shown = min(size) / size[0], min(size) / size[1]
        else:
            shown = 1.0, 1.0
        x, y = shown
        box = (1 - x) / 2, (1 - y) / 2, (1 + x) / 2, (1 + y) / 2
        return grid(self.side, self.side, box).flatten(0, 1).clamp(0, 1)
