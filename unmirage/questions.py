"""Yes-or-no questions, answered from the first token's probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unmirage.engine.scene import Branch, Scene


@dataclass(frozen=True)
class Verdicts:
    yes: Tensor
    """[questions] The probability of "Yes" over the whole vocabulary."""
    no: Tensor
    """[questions]"""
    states: dict[int, Tensor]
    """[questions, d] The last prompt token's residual at each tapped layer."""


async def ask(scene: Scene, questions: Sequence[str], taps: tuple[int, ...] = ()) -> Verdicts:
    """Asks in alphabetical order, so that each question feeds only what the one before lacked."""
    probabilities, states = {}, {}
    for question in sorted(set(questions)):
        output = await scene.lane.read(Branch(question), taps=taps)
        yes, no = scene.engine.family.yes_and_no
        whole = output.logits.softmax(-1)
        probabilities[question] = torch.stack([whole[yes], whole[no]])
        states[question] = {layer: output.taps[layer][-1] for layer in taps}
    p_yes, p_no = torch.stack([probabilities[question] for question in questions]).T.cpu()
    by_layer = {layer: torch.stack([states[q][layer] for q in questions]).cpu() for layer in taps}
    return Verdicts(p_yes, p_no, by_layer)
