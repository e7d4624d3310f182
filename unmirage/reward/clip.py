"""The reward of a phase: 100 times its cosine with the image, in an adapted CLIP space."""

import contextlib
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import torch
from PIL.Image import Image
from torch import Tensor
from torch.func import functional_call

from unmirage.engine.scene import Scene
from unmirage.engine.scheduler import batched
from unmirage.errors import UnmirageError
from unmirage.reward.adapters import Adapters
from unmirage.reward.claims import Claim

_BATCH = 64


def require_backbone(backbone: str) -> tuple[str, str | None]:
    """open_clip's model name and pretrained tag. Without a tag it would keep random weights."""
    import open_clip  # which takes seconds, and only this reward needs

    name, _, tag = backbone.partition("/")
    if (name, tag) in open_clip.list_pretrained():
        return name, tag
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        if backbone.startswith(("hf-hub:", "local-dir:")) and open_clip.get_model_config(backbone):
            return backbone, None
    raise UnmirageError(
        f"--reward.backbone {backbone} was not found: give ARCHITECTURE/PRETRAINED from "
        "open_clip.list_pretrained(), hf-hub:NAME or local-dir:FOLDER"
    )


class Backbone:
    """The frozen towers. Both return unit vectors [n, d] on the CPU."""

    def __init__(self, backbone: str, device: torch.device) -> None:
        import open_clip

        name, tag = require_backbone(backbone)
        try:
            model, _, self.transform = open_clip.create_model_and_transforms(
                name, tag, device=device, require_pretrained=True
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise UnmirageError(
                f"--reward.backbone {backbone} cannot be loaded: {error}"
            ) from error
        self.model = model.eval().requires_grad_(False)
        self._causal = type(model) is open_clip.CLIP and model.attn_mask is not None
        self.tokenizer = open_clip.get_tokenizer(name)
        self.device = device

    def images(self, images: Iterable[Image]) -> Tensor:
        pixels = torch.stack([self.transform(image) for image in images]).to(self.device)
        parts = [self.model.encode_image(part, normalize=True) for part in pixels.split(_BATCH)]
        return torch.cat(parts).cpu()

    def texts(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(list(texts))
        order = tokens.count_nonzero(dim=1).argsort()
        vectors = torch.cat([self._encode(part) for part in tokens[order].split(_BATCH)]).cpu()
        return vectors[order.argsort()]

    def _encode(self, tokens: Tensor) -> Tensor:
        model = self.model
        if not (self._causal and model.text_pool_type == "argmax"):
            return model.encode_text(tokens.to(self.device), normalize=True)
        # Such a tower never reads the padding, which is most of a phase's 77 tokens.
        n = int(tokens.argmax(dim=1).max()) + 1
        cut = {
            "positional_embedding": model.positional_embedding[:n],
            "attn_mask": model.attn_mask[:n, :n],
        }
        return functional_call(model, cut, (None, tokens[:, :n].to(self.device)))[1]


class ClipReward:
    """It judges a phase as a whole, so all its things get one score."""

    taps = ()

    def __init__(self, backbone: Backbone, weights: dict[str, Tensor]) -> None:
        self.backbone = backbone
        self.adapters = Adapters(len(weights["text"]))
        self.adapters.load_state_dict(weights)
        self._images: WeakKeyDictionary[Scene, Tensor] = WeakKeyDictionary()

    async def __call__(self, scene: Scene, claim: Claim) -> list[float]:
        return [await batched(self._score, (scene, claim.text))] * len(claim.things)

    def _score(self, pairs: Sequence[tuple[Scene, str]]) -> list[float]:
        scenes, phases = zip(*pairs, strict=True)
        if new := [scene for scene in dict.fromkeys(scenes) if scene not in self._images]:
            vectors = self.backbone.images(scene.image() for scene in new)
            self._images.update(zip(new, vectors, strict=True))
        images = torch.stack([self._images[scene] for scene in scenes])
        return self.adapters.reward(images, self.backbone.texts(phases)).tolist()
