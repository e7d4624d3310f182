"""Guard: retry a doubtful phase so that a false object gives way to a true one, not to silence."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from unmirage.engine.attention import upload
from unmirage.engine.method import Method, Part, Step
from unmirage.language import Thing
from unmirage.methods.kit import Kit
from unmirage.methods.phasing import Draft, Phase, PhaseSettings, Retrying
from unmirage.settings import RewardName

_REPEAT = 5
"""Tokens in a row that make a phase a repetition."""
_TELLING = 4
"""The letters that a token needs, to stand for one word and so be banned."""


@dataclass(frozen=True, kw_only=True)
class Guard(PhaseSettings):
    reward: RewardName = "residual"
    patience: int = 2
    """The sound retries that it looks through for one that names something new."""
    fresh: bool = True
    """Also retry a phase that repeats an earlier one, unless τ is -inf, which turns all off."""

    def build(self, kit: Kit) -> Method:
        reward, tau = kit.reward(self.reward, self.tau, self.source)
        return Method(policy=Retrying(Guarded, self, reward, tau, extra_rows=int(self.asks)))


class Standing(NamedTuple):
    """Candidates compare by these, in order."""

    whole: bool
    passed: bool
    fresh: bool
    new: bool
    """Whether it names something that the answer has not."""
    score: float

    @property
    def sound(self) -> bool:
        return self.whole and self.passed and self.fresh


@dataclass(frozen=True)
class _Ban(Part):
    tokens: set[int] = field(default_factory=set)

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        if not self.tokens:
            return logits
        return logits.index_fill(0, upload(list(self.tokens), logits.device), -torch.inf)


@dataclass
class Guarded(Draft):
    """A thing is judged when first named. Later mentions lean on that, and share its fate."""

    settings: Guard

    def __post_init__(self) -> None:
        self.said: set[str] = set()
        self.verified: set[str] = set()
        self.refused: set[str] = set()
        self.ban = _Ban()
        self.rules = (self.ban,)

    def doubts(self, phase: Phase) -> list[Thing]:
        low, unsettled = (
            super().doubts(phase),
            (t for t in phase.scores if t.kind not in self.verified),
        )
        return [thing for thing in unsettled if thing in low or thing.kind in self.refused]

    async def improve(self, own: Phase) -> Phase:
        stale = self.settings.fresh and self.tau > -torch.inf and self.repeats(own)
        if not (self.doubts(own) or stale):
            return own
        self.refuse(own)
        sound = 0
        async for opening in self.openings(own):
            standing = self.standing(phase := await self.rollout(opening, stem=own), own)
            self.refuse(phase)
            sound += standing.sound
            if standing.sound and (standing.new or sound >= self.settings.patience):
                break
        return max(self.tried, key=lambda phase: self.standing(phase, own))

    async def openings(self, own: Phase) -> AsyncIterator[list[int]]:
        """First the same words up to the refused noun, and then other ways to begin."""
        if noun := next((at for at, token in enumerate(own.tokens) if token in self.ban.tokens), 0):
            yield own.tokens[:noun]
        for opening in await self.other_openings(own.tokens[:1], self.settings.branches - 1):
            if opening[0] not in self.ban.tokens:
                yield opening

    def standing(self, phase: Phase, own: Phase) -> Standing:
        # Only the token cap may end a retry: it must name something, and leave room for more.
        goes_on = phase.following is not None and bool(phase.scores)
        at_cap = len(self.kept + phase.tokens) >= self.request.limit
        whole = phase is own or (self.is_whole(phase) and (goes_on or at_cap))
        if doubts := self.doubts(phase):
            return Standing(whole, False, False, False, min(map(phase.scores.__getitem__, doubts)))
        new = any(thing.kind not in self.said for thing in phase.scores)
        return Standing(whole, True, not self.repeats(phase), new, phase.merit)

    def repeats(self, phase: Phase) -> bool:
        return not _runs(self.kept).isdisjoint(_runs(phase.tokens))

    def refuse(self, phase: Phase) -> None:
        for kind in {thing.kind for thing in self.doubts(phase)} - self.refused:
            self.refused.add(kind)
            for word in kind, f"{kind}s":
                token = self.family.word_token(word)
                if len(self.family.piece(token).strip()) >= min(_TELLING, len(word)):
                    self.ban.tokens.add(token)

    def keep(self, phase: Phase) -> None:
        doubted = self.doubts(phase)
        super().keep(phase)
        self.said |= {thing.kind for thing in phase.scores}
        self.verified |= {thing.kind for thing in phase.scores if thing not in doubted}


def _runs(tokens: list[int]) -> set[tuple[int, ...]]:
    return {tuple(tokens[at : at + _REPEAT]) for at in range(len(tokens) - _REPEAT + 1)}
