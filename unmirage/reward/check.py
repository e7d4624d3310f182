"""Judges a caption that anyone wrote, with a reward that guards the model's own."""

from torch import Tensor

from unmirage.engine.method import Checked
from unmirage.engine.scene import Scene
from unmirage.reward.claims import Reward, read_claims
from unmirage.reward.head import ResidualReward


async def check(scene: Scene, caption: str, reward: Reward, tau: float) -> list[Checked]:
    phases, tokens = [], scene.engine.family.answer_tokens(caption) if caption else []
    for claim in await read_claims(scene, tokens, reward.taps):
        scores = await reward(scene, claim) if claim.things else []
        low = [index for index, score in enumerate(scores) if not score > tau]
        doubted = tuple(
            claim.things[index].name + _why(reward, claim.states[index]) for index in low
        )
        phases.append(Checked(claim.text, min(scores, default=None), not low, doubted))
    return phases


def _why(reward: Reward, states: Tensor) -> str:
    if isinstance(reward, ResidualReward) and reward.head.saes:
        return f" (latents {', '.join(reward.head.reasons(states))})"
    return ""
