"""One image, and the rows at work on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from PIL.Image import Image
from torch import Tensor

from unmirage.engine.feeds import Edits, Output
from unmirage.engine.row import Row
from unmirage.engine.scheduler import batched
from unmirage.engine.views import CLEAN, View
from unmirage.engine.vision import Look
from unmirage.families.base import Prompt, Vision
from unmirage.images import ImageLike, load_image, pixel_digest

if TYPE_CHECKING:
    from unmirage.engine.engine import Engine

_HELD_PIXELS = 2_000_000


@dataclass(frozen=True)
class Branch:
    """What one row is shown."""

    text: str
    view: View | None = CLEAN
    """None leaves the image out."""
    edits: Edits = ()


class Scene:
    """Use it in a `with` block, which frees its rows."""

    def __init__(self, engine: "Engine", source: ImageLike) -> None:
        image = load_image(source)
        self.engine = engine
        self.digest = pixel_digest(image)
        self.lane = Lane(self)
        # A batch of decoded phone photographs would take gigabytes, so those are read again.
        large = image.width * image.height > _HELD_PIXELS and not isinstance(source, Image)
        self._source = source if large else image
        self._visions: dict[View, Vision] = {}
        self._prompts: dict[tuple[str, View | None], Prompt] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lane.close()
        del self.lane  # it points back here, and the cycle would keep the features alive

    def image(self) -> Image:
        return self._source if isinstance(self._source, Image) else load_image(self._source)

    async def vision(self, view: View = CLEAN) -> Vision:
        if view not in self._visions:
            look = Look(self.image, self.digest, view)
            self._visions[view] = await batched(self.engine.encoder, look)
        return self._visions[view]

    async def prompt(self, branch: Branch) -> Prompt:
        key = branch.text, branch.view
        if key not in self._prompts:
            vision = None if branch.view is None else await self.vision(branch.view)
            self._prompts[key] = self.engine.family.prompt(branch.text, vision)
        return self._prompts[key]

    async def last_states(self, branch: Branch, tokens: Sequence[int] = ()) -> Tensor:
        """[layers, d] The last token's residual after every block, in float32."""
        layers = tuple(range(self.engine.decoder.depth))
        taps = (await self.lane.read(branch, tokens, layers, logits=False)).taps
        return torch.stack([taps[layer][-1] for layer in layers]).float()


class Lane:
    """Rows that follow the same generated tokens, and so advance and roll back together.

    Row 0 is the main branch and the others are its contrasts. A row takes a slot on first use.
    """

    def __init__(self, scene: Scene, parent: "Lane | None" = None) -> None:
        self.scene = scene
        self._inherited = parent._rows if parent else {}
        self._rows: dict[int, Row] = {}

    async def read(
        self,
        branch: Branch,
        tokens: Sequence[int] = (),
        taps: tuple[int, ...] = (),
        logits: bool = True,
        history: bool = False,
        row: int = 0,
    ) -> Output:
        """What the model makes of `branch` followed by `tokens`. `Feed` explains the options."""
        prompt = await self.scene.prompt(branch)
        if row not in self._rows:
            self._rows[row] = Row(self.scene.engine.decoder, like=self._inherited.get(row))
        return await self._rows[row].read(prompt, tokens, branch.edits, taps, logits, history)

    def fork(self) -> "Lane":
        """A lane whose rows start as copies of these. Use it in a `with` block."""
        return Lane(self.scene, parent=self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._rows:
            self._rows.popitem()[1].close()
