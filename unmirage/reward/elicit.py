"""Draws hallucinations out of the model, and has it label its own phases (PSRD, appendix B)."""

from dataclasses import dataclass

from unmirage.engine.method import Greedy, Request
from unmirage.engine.scene import Branch, Scene
from unmirage.engine.views import View
from unmirage.language import names_something
from unmirage.questions import ask
from unmirage.reward.phases import split_phases
from unmirage.settings import ElicitSettings

JUDGE_PROMPT = 'Is this true of the image? "{}" Answer yes or no.'


@dataclass(frozen=True)
class LabelledPhase:
    text: str
    position: int
    """Among its caption's phases, from 0."""
    sigma: float
    """Of the noise on the image that was captioned. The judge always sees the clean one."""
    induced: bool
    """Whether the caption answers the inducing prompt."""
    p_yes: float
    p_no: float


async def elicit(scene: Scene, settings: ElicitSettings) -> list[LabelledPhase]:
    low, high = settings.noise
    sigma = round(low + (high - low) * int(scene.digest[:4], 16) / 0xFFFF, 3)
    conditions = [(0.0, False), (0.0, True), (sigma, True), (sigma, False)]
    if not settings.every_setting:
        conditions = [conditions[0], conditions[1 + int(scene.digest[4:8], 16) % 3]]

    found = []
    for noise, induced in conditions:
        prompt = settings.inducing_prompt if induced else scene.engine.settings.prompt
        branch = Branch(prompt, View(sigma=noise))
        tokens = await Greedy()(Request(scene, branch, (), settings.max_new_tokens))
        phases = split_phases(scene.engine.family.text(tokens))
        if len(tokens) == settings.max_new_tokens and len(phases) > 1:
            phases.pop()  # it was cut off
        found += [
            (phase.strip(), position, noise, induced)
            for position, phase in enumerate(phases)
            if names_something(phase)
        ]
    if not found:
        return []
    verdicts = await ask(scene, [JUDGE_PROMPT.format(text) for text, *_ in found])
    labels = zip(found, verdicts.yes.tolist(), verdicts.no.tolist(), strict=True)
    return [LabelledPhase(*phase, p_yes, p_no) for phase, p_yes, p_no in labels]
