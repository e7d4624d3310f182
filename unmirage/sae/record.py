"""The residuals of an image and its captions, as an SAE should see them."""

import torch
from torch import Tensor

from unmirage.engine.feeds import Output
from unmirage.engine.scene import Branch, Scene
from unmirage.samples import Sample
from unmirage.settings import RecordSettings


async def record(scene: Scene, sample: Sample, settings: RecordSettings) -> Tensor:
    """[tokens, layers, d] An image with no caption gets the model's own."""
    if sample.captions:
        parts = await _read_captions(scene, sample, settings.layers)
    else:
        parts = [(await write_caption(scene, settings.layers))[1]]
    # The first token soaks up attention and says nothing of the input.
    states = without_outliers(torch.cat(parts)[1:].cpu(), settings.outlier_ratio)
    random = torch.Generator().manual_seed(int(scene.digest[:8], 16))
    sampled = torch.randperm(len(states), generator=random)[: settings.tokens_per_image]
    return states[sampled.sort().values]


def without_outliers(states: Tensor, ratio: float) -> Tensor:
    """A few huge tokens would own a squared error. A token goes from every layer or none."""
    norms = states.float().norm(dim=-1)
    return states[(norms <= ratio * norms.median(dim=0).values).all(dim=1)]


async def _read_captions(scene: Scene, sample: Sample, layers: tuple[int, ...]) -> list[Tensor]:
    turns = [(scene.engine.settings.prompt, " ".join(sample.captions))]
    if sample.prompts:
        turns = list(zip(sample.prompts, sample.captions, strict=True))
    states = []
    for prompt, caption in turns:
        tokens = scene.engine.family.answer_tokens(caption)
        output = await scene.lane.read(Branch(prompt), tokens, layers, logits=False, history=True)
        states.append(_stack(output))
    return states


async def write_caption(scene: Scene, layers: tuple[int, ...]) -> tuple[list[int], Tensor]:
    """The model's own caption, and the residuals [tokens, layers, d] of the prompt and of it."""
    engine, states = scene.engine, []
    tokens: list[int] = []
    while True:
        output = await scene.lane.read(Branch(engine.settings.prompt), tokens, layers, history=True)
        states.append(_stack(output))
        token = await engine.likeliest(output.logits)
        if token in engine.family.stop_tokens or len(tokens) == engine.settings.max_new_tokens:
            return tokens, torch.cat(states)
        tokens.append(token)


def _stack(output: Output) -> Tensor:
    return torch.stack(list(output.taps.values()), dim=1)
