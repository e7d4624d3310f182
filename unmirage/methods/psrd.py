"""PSRD: judge each phase, and retry a poor one by Scout-and-Project (arXiv 2604.17982)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from unmirage.engine.method import Method, Part, Request
from unmirage.engine.scene import Lane, Scene
from unmirage.engine.scheduler import Job, gather
from unmirage.language import names_something
from unmirage.methods.kit import Kit
from unmirage.methods.vcd import Vcd
from unmirage.reward.phases import ends_phase
from unmirage.settings import Settings

Reward = Callable[[Scene, str], Job[float]]

_FLAT = 1e-3
"""A slope of the reward against α below which no projection is tried."""


@dataclass(frozen=True)
class Psrd(Settings):
    tau: float
    """A phase passes with a reward above this."""
    branches: int = 5
    """K: the first tokens tried, with the model's own."""
    probe: float = 0.5
    """δ: the first contrastive penalty tried."""
    max_alpha: float = 3.0
    relaxation: float = 1.1
    """η: how far past the estimated crossing of τ a secant step aims."""
    max_projections: int = 3
    """Penalties tried on a branch."""
    max_phase_tokens: int = 40

    def __post_init__(self) -> None:
        self.require_positive("branches", "probe", "max_alpha", "max_phase_tokens")

    def build(self, kit: Kit) -> Method:
        return Method(policy=ScoutAndProject(self, kit.reward))


@dataclass(frozen=True)
class Phase:
    tokens: list[int]
    following: int | None
    """The token that showed where the phase ends; None where the answer does."""
    reward: float | None
    """None for a phase that names nothing, and so claims nothing."""

    @property
    def merit(self) -> float:
        """A retry may not win by saying nothing."""
        return -math.inf if self.reward is None else self.reward


@dataclass(frozen=True)
class ScoutAndProject:
    settings: Psrd
    reward: Reward

    @property
    def extra_rows(self) -> int:
        """A scout for each other opening, and the contrast branch."""
        return self.settings.branches

    async def __call__(self, request: Request) -> list[int]:
        lane = request.scene.lane
        kept: list[int] = []
        first = await request.next(lane, kept)
        while first is not None:
            own = await self.rollout(request, lane, kept, first)
            passed = own.reward is None or own.reward > self.settings.tau
            phase = own if passed else await self.search(request, kept, own)
            kept = kept + phase.tokens
            # A retry looked ahead under its penalty, which the next phase must not inherit.
            first = own.following if phase is own else await request.next(lane, kept)
        return kept

    async def rollout(
        self, request: Request, lane: Lane, kept: list[int], first: int, *penalty: Part
    ) -> Phase:
        """The phase that starts with `first`, and its reward."""
        family, tokens = request.family, [first]
        text = family.piece(first)
        while (following := await request.next(lane, kept + tokens, *penalty)) is not None:
            piece = family.piece(following)
            overlong = len(tokens) >= self.settings.max_phase_tokens and piece[:1].isspace()
            if overlong or ends_phase(text, piece):
                break
            tokens.append(following)
            text += piece
        text = family.text(tokens).strip()
        reward = await self.reward(request.scene, text) if names_something(text) else None
        return Phase(tokens, following, reward)

    async def search(self, request: Request, kept: list[int], own: Phase) -> Phase:
        """The first candidate that passes, or else the best one seen."""
        firsts = await self.other_openings(request, kept, own.tokens[0])
        scouted = await gather(self.scout(request, kept, first) for first in firsts)
        seeds = sorted([own, *scouted], key=lambda phase: -phase.merit)
        best = seeds[0]
        for seed in seeds:
            if best.merit > self.settings.tau or seed.reward is None:
                break
            best = max(best, await self.project(request, kept, seed), key=lambda phase: phase.merit)
        return best

    async def other_openings(self, request: Request, kept: list[int], own: int) -> list[int]:
        """The next likeliest tokens that start a word: no stop token and no bare punctuation."""
        family, count = request.family, self.settings.branches - 1
        logits = await request.logits(request.scene.lane, kept)
        values, tokens = logits.topk(min(8 * count, len(logits)))
        spaced = not kept or family.piece(kept[-1])[-1:].isspace()
        return [
            token
            for token in tokens[values.isfinite()].tolist()
            if token != own
            and (piece := family.piece(token)).strip()[:1].isalnum()
            and (spaced or piece[0].isspace())
        ][:count]

    async def scout(self, request: Request, kept: list[int], first: int) -> Phase:
        with request.scene.lane.fork() as lane:
            return await self.rollout(request, lane, kept, first)

    async def project(self, request: Request, kept: list[int], seed: Phase) -> Phase:
        """Bounded secant steps on the contrastive penalty α, towards a reward of τ."""
        settings, lane = self.settings, request.scene.lane
        best, before, alpha = seed, 0.0, settings.probe
        for _ in range(settings.max_projections):
            phase = await self.rollout(request, lane, kept, seed.tokens[0], Vcd(alpha))
            slope = (phase.merit - best.merit) / (alpha - before)
            if slope <= _FLAT:
                break
            best = phase
            if phase.merit > settings.tau or alpha >= settings.max_alpha:
                break
            step = settings.relaxation * (settings.tau - phase.merit) / slope
            before, alpha = alpha, min(alpha + max(step, _FLAT), settings.max_alpha)
        return best
