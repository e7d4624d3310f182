"""What the rewards make of the base model's captions (PSRD, section 4.5)."""

from dataclasses import dataclass

from unmirage.analysis import Inspector, Row
from unmirage.engine.method import Request
from unmirage.engine.scene import Branch, Scene
from unmirage.methods.kit import REWARD_STAGES, Kit
from unmirage.methods.phasing import Draft, PhaseSettings
from unmirage.methods.vcd import Vcd
from unmirage.reward.claims import read_claims
from unmirage.samples import Sample
from unmirage.settings import RewardName

ALPHAS = 0.0, 0.5, 1.0, 2.0, 3.0


@dataclass(frozen=True)
class Audit:
    """A row for each phase that names something, with every reward's score for each thing."""

    rewards: tuple[RewardName, ...]

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(stage for name in self.rewards for stage in REWARD_STAGES[name])

    def build(self, kit: Kit) -> Inspector:
        rewards = {name: kit.reward(name)[0] for name in self.rewards}
        taps = max((reward.taps for reward in rewards.values()), key=len)

        async def audit(scene: Scene, sample: Sample) -> list[Row]:
            tokens = scene.engine.family.answer_tokens(sample.captions[0])
            return [
                {"text": claim.text, "things": [thing.name for thing in claim.things]}
                | {name: await reward(scene, claim) for name, reward in rewards.items()}
                for claim in await read_claims(scene, tokens, taps)
                if claim.things
            ]

        return audit


@dataclass(frozen=True)
class Penalty:
    """The reward of each caption's worst phase, written again under each of `ALPHAS`."""

    reward: RewardName

    @property
    def stages(self) -> tuple[str, ...]:
        return REWARD_STAGES[self.reward]

    def build(self, kit: Kit) -> Inspector:
        reward, tau = kit.reward(self.reward)

        async def retry(scene: Scene, sample: Sample) -> list[Row]:
            settings, family = scene.engine.settings, scene.engine.family
            tokens = family.answer_tokens(sample.captions[0])
            start, scored = 0, []
            for claim in await read_claims(scene, tokens, reward.taps):
                if claim.things:
                    scored.append((min(await reward(scene, claim)), start))
                start += claim.length
            if not scored:
                return []
            _, start = min(scored)
            request = Request(scene, Branch(settings.prompt), (), start + settings.max_new_tokens)
            draft = Draft(request, PhaseSettings(reward=self.reward), reward, tau, tokens[:start])
            phases = [await draft.rollout([tokens[start]], Vcd(alpha)) for alpha in ALPHAS]
            return [{"rewards": [phase.reward for phase in phases]}]

        return retry
