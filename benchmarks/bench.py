"""What the rows share: their sizes, the images, and both sides' models."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import Limits
from benchmarks.stock import Stock
from unmirage.engine.engine import Engine
from unmirage.engine.method import BASE
from unmirage.engine.scene import Branch, Scene
from unmirage.hardware import pick_device, pick_dtype
from unmirage.samples import Sample
from unmirage.settings import ModelSettings
from unmirage.weights import Checkpoint


@dataclass(frozen=True)
class Sizes:
    repeats: int = 3
    long_repeats: int = 1
    """Of the rows that take minutes."""
    tokens: int = 128
    decode_tokens: int = 64
    batch_sizes: tuple[int, ...] = (64, 128)
    """That `generate` may choose from. With images to encode too, it takes the first."""
    few: int = 3
    """Images, where the baseline takes seconds for each."""
    recorded: int = 8
    captioned: int = 200
    one_by_one: int = 6
    """Of those, how many a baseline with no batch is timed on."""
    stage: int = 500
    memory: tuple[int, int] = (100, 1000)
    pictures: int = 700
    """To make up, where there is no data."""
    held_out_tokens: int = 100_000
    expansion: int = 16
    epochs: int = 2
    matrix: int = 2048


SIZES = {
    "full": Sizes(),
    "gpu": Sizes(
        batch_sizes=(32, 64, 256), recorded=64, captioned=256, expansion=8, epochs=8, matrix=8192
    ),
    "toy": Sizes(1, 1, 4, 4, (2,), 1, 2, 3, 2, 4, (2, 4), 11, 50, 2, 1, 64),
}


@dataclass(frozen=True)
class Costs:
    """What the arithmetic alone takes, from the model's shape."""

    tower: float
    """Operations for an image."""
    blocks: int
    head: int
    """Weights, each two operations for a token."""
    prompt: int
    """Tokens, with the image's."""


@dataclass
class Bench:
    settings: ModelSettings
    samples: Sequence[Sample]
    sizes: Sizes
    scratch: Path

    def __post_init__(self) -> None:
        self.device = pick_device(self.settings.device)
        self.dtype = pick_dtype(self.device, self.settings.dtype)
        self.settings = replace(self.settings, max_new_tokens=self.sizes.tokens)
        self.limits = Limits.measure(self.device, self.dtype, self.sizes.matrix)

    def some(self, count: int) -> list[Sample]:
        return list(islice(cycle(self.samples), count))

    def paths(self, count: int) -> list[str]:
        return [sample.path for sample in self.some(count)]

    @property
    def stock_settings(self) -> dict[str, str]:
        folder, dtype = Checkpoint(self.settings.model).folder, str(self.dtype).partition(".")[2]
        return {"model": str(folder), "device": self.device.type, "dtype": dtype}

    @cached_property
    def stock(self) -> Stock:
        stock = Stock(**self.stock_settings)
        stock.caption(self.paths(1), self.settings.prompt, 2)
        return stock

    @cached_property
    def _engine(self) -> Engine:
        engine = Engine(replace(self.settings, cache_gib=0))
        engine.map(lambda scene: BASE.answer(scene, limit=2), self.paths(1))
        return engine

    def cold(self) -> Engine:
        """Encodes every image anew."""
        self._engine.encoder.cache.limit = 0
        return self._engine

    def warm(self, paths: Sequence[str]) -> Engine:
        """Has the vision features of `paths` in the user's cache."""

        async def look(scene: Scene) -> None:
            await scene.vision()

        self._engine.encoder.cache.limit = int(self.settings.cache_gib * 2**30)
        self._engine.map(look, paths)
        return self._engine

    def make_room(self) -> None:
        """Before the baseline's turn, so that both sides have the same memory to work in."""
        self._engine.decoder.forget()
        torch.cuda.empty_cache()

    def unload(self) -> None:
        """Before a row whose processes need the memory."""
        for name in "stock", "_engine":
            vars(self).pop(name, None)
        gc.collect()
        torch.cuda.empty_cache()

    @cached_property
    def costs(self) -> Costs:
        model, paths = self.stock.model, self.paths(1)
        pixels = self.stock.inputs(paths, self.settings.prompt)["pixel_values"]
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model.get_image_features(pixels)
        prompt = self.cold().map(lambda scene: scene.prompt(Branch(self.settings.prompt)), paths)[0]
        blocks = sum(weight.numel() for weight in model.get_decoder().layers.parameters())
        head = model.get_output_embeddings().weight.numel()
        return Costs(counter.get_total_flops(), blocks, head, len(prompt.ids))

    def floor(self, images: int = 0, fed: float = 0, steps: int = 0, rows: int = 1) -> float:
        """The least seconds for encoding `images`, feeding tokens, and decoding steps of `rows`.

        A step is bound by its arithmetic, or by reading the weights at 16 bits each.
        """
        costs, limits = self.costs, self.limits
        step = 2 * (costs.blocks + costs.head) * max(rows / limits.flops, 1 / limits.bandwidth)
        return (images * costs.tower + 2 * fed * costs.blocks) / limits.flops + steps * step
