"""Yes-or-no questions, answered from the first token's probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unmirage.engine.scene import Branch, Lane, Scene


@dataclass(frozen=True)
class Verdicts:
    yes: Tensor
    """[questions] The probability of "Yes" over the whole vocabulary."""
    no: Tensor
    """[questions]"""
    states: dict[int, Tensor]
    """[questions, d] At each tapped layer, the last prompt token's residual or the answer's."""

    @property
    def odds(self) -> Tensor:
        """[questions] The log-odds of "Yes" against "No"."""
        return self.yes.clamp(min=1e-12).log() - self.no.clamp(min=1e-12).log()


async def ask(
    scene: Scene,
    questions: Sequence[str],
    taps: tuple[int, ...] = (),
    at_answer: bool = False,
    lane: Lane | None = None,
) -> Verdicts:
    """Asks in alphabetical order, so that each question feeds only what the one before lacked."""
    probabilities, states, lane = {}, {}, lane or scene.lane
    for question in sorted(set(questions)):
        output = await lane.read(Branch(question), taps=taps)
        yes, no = scene.engine.family.yes_and_no
        whole = output.logits.softmax(-1)
        probabilities[question] = torch.stack([whole[yes], whole[no]])
        if at_answer:
            answer = yes if whole[yes] > whole[no] else no
            output = await lane.read(Branch(question), [answer], taps)
        states[question] = {layer: output.taps[layer][-1] for layer in taps}
    p_yes, p_no = torch.stack([probabilities[question] for question in questions]).T.cpu()
    by_layer = {layer: torch.stack([states[q][layer] for q in questions]).cpu() for layer in taps}
    return Verdicts(p_yes, p_no, by_layer)
