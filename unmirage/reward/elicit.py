"""Draws hallucinations out of the model, and has it label its own phases (PSRD, appendix B)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from unmirage.engine.method import Greedy, Request
from unmirage.engine.scene import Branch, Scene
from unmirage.engine.views import View
from unmirage.language import names_something, things
from unmirage.questions import ask
from unmirage.reward.claims import claims_in
from unmirage.reward.judge import question_about
from unmirage.reward.phases import split_phases
from unmirage.sae.record import write_caption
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
        phases = split_phases(scene.engine.family.text(tokens), settings.parser)
        if len(tokens) == settings.max_new_tokens and len(phases) > 1:
            phases.pop()  # it was cut off
        found += [
            (phase.strip(), position, noise, induced)
            for position, phase in enumerate(phases)
            if names_something(phase)
        ]
    if not found:
        return []
    labels = await judge_phases(scene, [text for text, *_ in found], settings.judge)
    return [LabelledPhase(*phase, *label) for phase, label in zip(found, labels, strict=True)]


async def judge_phases(scene: Scene, texts: Sequence[str], by: str) -> list[tuple[float, float]]:
    """P(Yes) and P(No) of each phase as a whole, or of the most doubtful thing that it names."""
    questions = [
        [JUDGE_PROMPT.format(text)] if by == "phase" else list(map(question_about, things(text)))
        for text in texts
    ]
    verdicts = await ask(scene, [question for group in questions for question in group])
    pairs = zip(verdicts.yes.tolist(), verdicts.no.tolist(), strict=True)
    return [min(islice(pairs, len(group))) for group in questions]


async def label_things(scene: Scene, layers: tuple[int, ...]) -> dict[str, Tensor]:
    """The residuals at each noun of the model's own caption, and the judge's log-odds for it."""
    tokens, states = await write_caption(scene, layers)
    claims = claims_in(scene.engine.family, tokens, states[len(states) - len(tokens) :])
    if not (named := [thing for claim in claims for thing in claim.things]):
        return {}
    return {
        "residuals": torch.cat([claim.states for claim in claims if claim.things]).cpu(),
        "odds": (await ask(scene, list(map(question_about, named)))).odds,
        "counts": torch.tensor([len(named)]),
    }
