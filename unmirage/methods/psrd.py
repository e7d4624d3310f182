"""PSRD: judge each phase, and retry a poor one by Scout-and-Project (arXiv 2604.17982)."""

import math
import random
from dataclasses import dataclass

from unmirage.engine.method import Method
from unmirage.engine.scheduler import gather
from unmirage.methods.kit import Kit
from unmirage.methods.phasing import Draft, Phase, PhaseSettings, Retrying
from unmirage.methods.vcd import Vcd
from unmirage.settings import RewardName

_FLAT = 1e-3
"""A slope of the reward against α below which no projection is tried."""


@dataclass(frozen=True, kw_only=True)
class Psrd(PhaseSettings):
    reward: RewardName = "clip"
    probe: float = 0.5
    """δ: the first contrastive penalty tried."""
    max_alpha: float = 3.0
    relaxation: float = 1.1
    """η: how far past the estimated crossing of τ a secant step aims."""
    max_projections: int = 3
    """Penalties tried on a branch. 0 is the ablation with no contrast."""
    delayed: bool = False
    """The ablation that steps in at a random point of the phase's first half."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("probe", "max_alpha")

    def build(self, kit: Kit) -> Method:
        reward, tau = kit.reward(self.reward, self.tau, self.source)
        # A scout for each other opening and the contrast branch; a judge needs a row beside each.
        rows = self.branches * (1 + self.asks)
        return Method(policy=Retrying(ScoutAndProject, self, reward, tau, rows))


class ScoutAndProject(Draft):
    settings: Psrd

    async def improve(self, own: Phase) -> Phase:
        """The first candidate that passes, or else the best one seen."""
        if not self.doubts(own):
            return own
        length = 1
        if self.settings.delayed:
            dice = random.Random(f"{self.request.scene.digest}/{len(self.kept)}")
            length = min(len(own.tokens), 1 + dice.randint(1, max(1, len(own.tokens) // 2)))
        openings = await self.other_openings(own.tokens[:length], self.settings.branches - 1)
        scouted = await gather(self.scout(opening, own) for opening in openings)
        seeds = sorted([own, *filter(self.is_whole, scouted)], key=lambda phase: -phase.merit)
        best = seeds[0]
        for seed in seeds:
            if best.merit > self.tau or seed.reward is None:
                break
            best = max(best, await self.project(seed, length), key=lambda phase: phase.merit)
        return best

    async def scout(self, opening: list[int], own: Phase) -> Phase:
        with self.lane.fork() as lane:
            return await self.rollout(opening, lane=lane, stem=own)

    async def project(self, seed: Phase, length: int) -> Phase:
        """Bounded secant steps on the contrastive penalty α, towards a reward of τ."""
        settings = self.settings
        best, before, alpha = seed, 0.0, settings.probe
        for _ in range(settings.max_projections):
            phase = await self.rollout(seed.tokens[:length], Vcd(alpha), stem=seed)
            merit = phase.merit if self.is_whole(phase) else -math.inf
            if (slope := (merit - best.merit) / (alpha - before)) <= _FLAT:
                break
            best = phase
            if merit > self.tau or alpha >= settings.max_alpha:
                break
            step = settings.relaxation * (self.tau - merit) / slope
            before, alpha = alpha, min(alpha + max(step, _FLAT), settings.max_alpha)
        return best
