"""Judges a caption that anyone wrote, with a reward that guards the model's own."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor

from unmirage.engine.method import Checked
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.reward.claims import Reward, read_claims
from unmirage.reward.head import ResidualReward

CAPTION_FIELDS = "caption", "response", "answer", "text"
MAX_CHARACTERS = 20_000


async def check(scene: Scene, caption: str, reward: Reward, tau: float) -> list[Checked]:
    if len(caption := caption.strip()) > MAX_CHARACTERS:
        raise UnmirageError(f"a caption has over {MAX_CHARACTERS:,} characters: {caption!r:.40}")
    phases, tokens = [], scene.engine.family.answer_tokens(caption) if caption else []
    for claim in await read_claims(scene, tokens, reward.taps):
        scores = await reward(scene, claim) if claim.things else []
        low = [index for index, score in enumerate(scores) if not score > tau]
        doubted = tuple(
            claim.things[index].name + _why(reward, claim.states[index]) for index in low
        )
        phases.append(Checked(claim.text, min(scores, default=None), not low, doubted))
    return phases


def doubt_of(phases: Sequence[Checked], in_full: bool) -> dict[str, Any]:
    """The fields that tell, in a row of output, how far to trust its caption."""
    scores = [phase.score for phase in phases if phase.score is not None]
    row = {
        "score": round(min(scores), 3) if scores else None,
        "doubtful": not all(phase.passed for phase in phases),
    }
    return row | {"phases": list(map(asdict, phases))} if in_full else row


def _why(reward: Reward, states: Tensor) -> str:
    if isinstance(reward, ResidualReward) and reward.head.saes:
        return f" (latents {', '.join(reward.head.reasons(states))})"
    return ""
