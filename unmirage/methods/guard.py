"""Guard: retry a doubtful phase so that a false object gives way to a true one, not to silence."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from unmirage.engine.method import Method, Part, Step
from unmirage.hardware import upload
from unmirage.language import Thing, is_hedged
from unmirage.methods.kit import Kit
from unmirage.methods.phasing import Draft, Phase, PhaseSettings, Retrying
from unmirage.methods.sightings import look_around, tell
from unmirage.reward.phases import ends_sentence
from unmirage.settings import RewardName

_REPEAT = 5
"""Tokens in a row that make a phase a repetition."""
_TELLING = 4
"""The letters that a token needs, to stand for one word and so be banned."""
_GLADLY, _AT_A_PINCH = 0.02, 0.001
"""The probabilities of a full stop that end a sentence: after one retry, and after the last."""
_HEAD_START = 40
"""The tokens in which the model is left to name things by itself."""
_PLAUSIBLE = 6.0
"""How many nats less likely than the model's own a retry's first token may be."""


@dataclass(frozen=True, kw_only=True)
class Guard(PhaseSettings):
    reward: RewardName = "residual"
    patience: int = 2
    """The sound retries that it looks through for one that names something new."""
    fresh: bool = True
    """Also retry a phase that repeats an earlier one."""
    margin: float = 1.0
    """What a thing must beat τ by where it is hedged, or first comes up in a retry."""
    additions: int = 4
    """The most unsaid things that one sentence names in a refused phase's place."""
    sure: float = -0.5
    """What the reward and the log-probability of each must add up to."""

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
        self.sightings: dict[Thing, float] | None = None

    def doubts(self, phase: Phase) -> list[Thing]:
        return [
            thing
            for thing, score in phase.scores.items()
            if thing.name not in self.verified
            and (thing.kind in self.refused or not score > self.bar(thing, phase))
        ]

    def bar(self, thing: Thing, phase: Phase) -> float:
        """Retrying until something passes would favour the reward's mistakes, hence the margin."""
        kinds = {own.kind for own in self.tried[0].scores}
        offered = thing.kind in kinds or thing in (self.sightings or ())
        text = "".join(map(self.family.piece, phase.tokens))
        before = self.family.text(self.kept) + text[: thing.end]
        return self.tau + self.settings.margin * (not offered or is_hedged(before))

    async def improve(self, own: Phase) -> Phase:
        if self.tau == -torch.inf:
            return own
        if self.sightings is None and self.settings.additions and self.between_sentences:
            self.sightings = await look_around(self, self.said, self.settings.sure)
        if not (self.doubts(own) or (self.settings.fresh and self.repeats(own))):
            return own
        self.refuse(own)
        if addition := self.addition():
            return addition
        sound, stop = 0, await self.chance_of_full_stop()
        async for opening in self.openings(own):
            standing = self.standing(phase := await self.rollout(opening, stem=own), own)
            self.refuse(phase)
            sound += standing.sound
            if standing.sound and (standing.new or sound >= self.settings.patience):
                break
            if not sound and stop > _GLADLY:
                break
        if not sound and stop > _AT_A_PINCH:
            self.end_sentence()
            return self.addition() or Phase([], None, {})
        return max(self.tried, key=lambda phase: self.standing(phase, own))

    @property
    def between_sentences(self) -> bool:
        return bool(self.kept) and ends_sentence(self.family.text(self.kept))

    def addition(self) -> Phase | None:
        if not (self.sightings and len(self.kept) >= _HEAD_START and self.between_sentences):
            return None
        seen = {thing: score for thing, score in self.sightings.items() if score > self.tau}
        return tell(self, seen, self.said | self.refused, self.settings.additions)

    @property
    def closed(self) -> list[int]:
        """What is kept, with a full stop after it or in the place of its last comma."""
        body = self.kept[: -1 if self.family.piece(self.kept[-1]) == "," else None]
        return [*body, self.family.tokens_after("a", ".")[-1]]

    async def chance_of_full_stop(self) -> float:
        if not self.kept or self.between_sentences:
            return 0.0
        *body, stop = self.closed
        return (await self.request.logits(self.lane, body)).softmax(-1)[stop].item()

    def end_sentence(self) -> None:
        self.kept, last = self.closed, self.request.phases[-1]
        self.request.phases[-1] = replace(last, text=f"{last.text.removesuffix(',')}.")

    async def openings(self, own: Phase) -> AsyncIterator[list[int]]:
        """First the same words up to the refused noun, and then other ways to begin."""
        if noun := next((at for at, token in enumerate(own.tokens) if token in self.ban.tokens), 0):
            yield own.tokens[:noun]
        others = self.settings.branches - 1
        for opening in await self.other_openings(own.tokens[:1], others, _PLAUSIBLE):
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
        for kind in {thing.kind for thing in self.doubts(phase)} - self.refused - self.verified:
            self.refused.add(kind)
            for word in kind, f"{kind}s":
                token = self.family.tokens_after("a", f" {word}")[0]
                if len(self.family.piece(token).strip()) >= min(_TELLING, len(word)):
                    self.ban.tokens.add(token)

    def keep(self, phase: Phase) -> None:
        doubted = self.doubts(phase)
        super().keep(phase)
        if not phase.tokens:  # the sentence ended in its place
            *_, last, ending = phases = self.request.phases
            phases[-2:] = [replace(last, rejected=last.rejected + ending.rejected)]
        self.said |= {thing.kind for thing in phase.scores}
        # An oven vouches for "ovens", and not for "a toaster oven".
        passed = [thing for thing in phase.scores if thing not in doubted]
        self.verified |= {form for t in passed for form in (t.name, t.kind, f"{t.kind}s")}


def _runs(tokens: list[int]) -> set[tuple[int, ...]]:
    return {tuple(tokens[at : at + _REPEAT]) for at in range(len(tokens) - _REPEAT + 1)}
