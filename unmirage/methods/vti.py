"""VTI: turn every MLP's output towards stable vision and truthful text (arXiv 2410.15778)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from unmirage.engine.feeds import Edit
from unmirage.engine.hooks import editing_outputs
from unmirage.engine.method import Editing, Method, Part
from unmirage.engine.scene import Branch, Scene
from unmirage.engine.views import CLEAN
from unmirage.families.base import Family
from unmirage.methods.formulas import turn
from unmirage.methods.kit import Kit
from unmirage.settings import Settings
from unmirage.storage import Place, read_joined

DIRECTIONS = "directions.safetensors"
_SIDE, _CELLS, _MASKED = 448, 32, 0.99


@dataclass(frozen=True)
class Vti(Settings):
    alpha: float = 0.9
    """The strength in the language model."""
    vision_alpha: float = 0.9

    stages = ("vti",)

    def build(self, kit: Kit) -> Method:
        stage = kit.stage("vti")
        return self.along((stage.folder / DIRECTIONS).read_tensors(), stage.key, kit.engine.device)

    def along(self, directions: dict[str, Tensor], key: str, device: torch.device) -> Method:
        text = 0.1 * self.alpha * normalize(directions["text"].to(device), dim=-1)
        vision = _VisionTurn(directions["vision"].to(device), self.vision_alpha, key)
        return Method((vision, Editing(Edit("mlp", tuple(range(len(text))), text, turn))))


@dataclass(frozen=True, eq=False)
class _VisionTurn(Part):
    directions: Tensor
    """[layers, patches, d]"""
    alpha: float
    source: str

    @property
    def layers(self) -> range:
        return range(len(self.directions))

    @property
    def key(self) -> str:
        return f"vti {self.source} {self.alpha}"

    def __call__(self, x: Tensor, layer: int) -> Tensor:
        direction = normalize(self.directions[layer].to(x.device), dim=-1)
        return turn(x, 0.1 * self.alpha * direction)

    async def prepare(self, scene: Scene, branch: Branch) -> Branch:
        return replace(branch, view=replace(branch.view or CLEAN, edit=self))


async def differences(scene: Scene, captions: Sequence[str], masks: int) -> dict[str, Tensor]:
    """One image's evidence: a true caption less a false one, and masked copies less the image."""
    family, branch = scene.engine.family, Branch(scene.engine.settings.prompt)
    true, false = [await scene.last_states(branch, family.answer_tokens(c)) for c in captions]
    image = scene.image().resize((_SIDE, _SIDE))
    random = np.random.default_rng(int(scene.digest, 16))
    masked = sum(_vision_states(family, _mask(image, random)) for _ in range(masks)) / masks
    vision = masked - _vision_states(family, image)
    return {"text": (true - false).cpu()[None], "vision": vision.bfloat16().cpu()[None]}


def principal_direction(examples: Tensor) -> Tensor:
    """From [examples, layers, d] to [layers, d]: the mean, plus the first principal component."""
    flat = examples.flatten(1).float()
    mean = flat.mean(dim=0)
    centred = flat - mean
    component = normalize(
        torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -1] @ centred, dim=0
    )
    return (mean + component * (component @ mean).sign()).view(examples.shape[1:])


def save_directions(shards: Sequence[Place], folder: Place) -> dict[str, Any]:
    evidence = read_joined(shards)
    text, vision = evidence["text"], evidence["vision"]
    by_patch = torch.stack([principal_direction(patch) for patch in vision.unbind(2)], dim=1)
    (folder / DIRECTIONS).write_tensors({"text": principal_direction(text), "vision": by_patch})
    return {"examples": len(text)}


def _mask(image: Image.Image, random: np.random.Generator) -> Image.Image:
    kept = Image.fromarray(random.random((_CELLS, _CELLS)) >= _MASKED).resize(image.size)
    mean = image.resize((1, 1), Image.Resampling.BOX).resize(image.size)
    return Image.composite(image, mean, kept)


def _vision_states(family: Family, image: Image.Image) -> Tensor:
    """[layers, patches, d] Averaged over tiles, and over patches where their number varies."""
    states = []

    def keep(output: Any, layer: int) -> Any:
        x = output[0] if isinstance(output, tuple) else output
        states.append(x.float().mean(dim=0, keepdim=x.ndim == 2))
        return output

    with editing_outputs(dict(enumerate(family.vision_layers)), keep):
        family.encode([family.preprocess(image)])
    return torch.stack(states)
