"""The ways in which a method may show the model an image."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unmirage.families.base import Family, Tensors


class VisionEdit(Protocol):
    @property
    def layers(self) -> Collection[int]: ...

    @property
    def key(self) -> str:
        """Tells this edit from any other in the feature cache."""

    def __call__(self, x: Tensor, layer: int) -> Tensor:
        """The new output [..., patches, d] of the vision layer's MLP."""


@dataclass(frozen=True)
class View:
    """Noise is seeded by the pixels, so one image has one noised form on every machine."""

    sigma: float = 0.0
    """Gaussian noise on pixels from 0 to 1, before preprocessing (PSRD, appendix B.1)."""
    diffusion_step: int | None = None
    """VCD's forward diffusion, from 0 to 999, after preprocessing."""
    edit: VisionEdit | None = None

    @property
    def key(self) -> str:
        return repr((self.sigma, self.diffusion_step, self.edit and self.edit.key))

    def preprocess(self, family: Family, image: Image.Image, digest: str) -> Tensors:
        random = np.random.default_rng(int(digest, 16))
        if self.sigma:
            pixels = np.asarray(image)
            noise = 255 * self.sigma * random.standard_normal(pixels.shape, dtype=np.float32)
            image = Image.fromarray((pixels + noise).clip(0, 255).round().astype(np.uint8))
        inputs = family.preprocess(image)
        if self.diffusion_step is not None:
            x = inputs["pixel_values"]
            epsilon = torch.from_numpy(random.standard_normal(tuple(x.shape), dtype=np.float32))
            kept = surviving_variance(self.diffusion_step)
            inputs["pixel_values"] = kept**0.5 * x + (1 - kept) ** 0.5 * epsilon
        return inputs


CLEAN = View()


def surviving_variance(step: int) -> float:
    betas = 1e-5 + (5e-3 - 1e-5) * torch.linspace(-6, 6, 1000).sigmoid()
    return (1 - betas[: step + 1]).prod().item()
