"""What the retrying methods share: writing an answer a phase at a time, and judging each."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from unmirage.engine.method import Checked, Part, Request, Step
from unmirage.engine.scene import Lane, Scene
from unmirage.families.base import Family
from unmirage.language import Thing
from unmirage.methods.kit import REWARD_STAGES
from unmirage.reward.claims import Claim, Reward
from unmirage.reward.phases import ends_phase, is_broken, without_doubts
from unmirage.settings import RewardName, Settings
from unmirage.storage import Place

_YES_OR_NO = re.compile(r"\s*(is|are|was|were|do|does|did|can|has|have)\b[^?]*\?", re.IGNORECASE)
_CONTEXT_TOKENS = 64


@dataclass(frozen=True, kw_only=True)
class PhaseSettings(Settings):
    tau: float | None = None
    """A phase passes with a reward above this. By default as calibrated on held-out self-labels."""
    reward: RewardName
    source: str | None = None
    """Another run to take the reward from. A CLIP reward may have learnt from any model."""
    branches: int = 5
    """K: the first tokens tried, with the model's own."""
    max_phase_tokens: int = 40
    parser: str | None = None
    """A spaCy pipeline, whose parse must agree to each end of a phase."""
    drop: bool = False
    """Leave a phase that never passed out of the text, with the rest of its sentence."""
    describe_first: bool = False
    """Answer a yes-or-no question after a guarded caption, since a bare answer names nothing."""

    def __post_init__(self) -> None:
        self.require_positive("branches", "max_phase_tokens")
        if self.source:  # workers run in another directory
            object.__setattr__(self, "source", Place.at(self.source).uri)

    @property
    def stages(self) -> tuple[str, ...]:
        return REWARD_STAGES[self.reward]

    @property
    def asks(self) -> bool:
        return self.reward in ("ask", "cascade")


@dataclass(frozen=True)
class Phase:
    tokens: list[int]
    following: int | None
    """The token that showed where the phase ends; None where the answer does."""
    scores: dict[Thing, float]
    """Empty for a phase that names nothing, and so claims nothing."""
    states: dict[int, Tensor] = field(default_factory=dict)
    """[taps, d] by each token's place in the answer, if the reward reads any."""

    @property
    def reward(self) -> float | None:
        return min(self.scores.values(), default=None)

    @property
    def merit(self) -> float:
        """A retry may not win by saying nothing."""
        return min(self.scores.values(), default=-math.inf)


@dataclass(frozen=True)
class _Watch(Part):
    """Keeps the residuals that decoding computes anyway, by the number of tokens before them."""

    layers: tuple[int, ...]
    seen: dict[int, Tensor]

    @property
    def taps(self) -> tuple[int, ...]:
        return self.layers

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        if self.layers:
            self.seen[step.index - 1] = torch.stack([step.taps[layer] for layer in self.layers])
        return logits


@dataclass
class Draft:
    """One answer: the tokens kept so far, and the ways to go on from them."""

    request: Request
    settings: PhaseSettings
    reward: Reward
    tau: float
    kept: list[int] = field(default_factory=list)
    tried: list[Phase] = field(default_factory=list)
    """For the phase under way."""
    rules: tuple[Part, ...] = ()
    """That hold for the whole answer."""

    @property
    def family(self) -> Family:
        return self.request.family

    @property
    def lane(self) -> Lane:
        return self.request.scene.lane

    async def improve(self, own: Phase) -> Phase:
        """What to keep, given the phase that the model wrote by itself."""
        raise NotImplementedError

    def doubts(self, phase: Phase) -> list[Thing]:
        return [thing for thing, score in phase.scores.items() if not score > self.tau]

    async def write(self) -> list[int]:
        first = await self.request.next(self.lane, self.kept, *self.rules)
        while first is not None:
            own = await self.rollout([first])
            phase = await self.improve(own)
            self.keep(phase)
            # A retry looked ahead under rules that the next phase must not inherit.
            first = (
                own.following
                if phase is own
                else await self.request.next(self.lane, self.kept, *self.rules)
            )
        if self.settings.drop:
            self.request.text = without_doubts((p.text, p.passed) for p in self.request.phases)
        return self.kept

    def keep(self, phase: Phase) -> None:
        text = self.family.text
        before, doubted = len(text(self.kept)), tuple(t.name for t in self.doubts(phase))
        self.kept = self.kept + phase.tokens
        others = (
            text(other.tokens).strip() for other in self.tried if other.tokens != phase.tokens
        )
        shown = text(self.kept)[before:], phase.reward, not doubted, doubted
        self.request.phases.append(Checked(*shown, tuple(dict.fromkeys(others))))
        self.tried = []

    async def rollout(
        self, opening: list[int], *rules: Part, lane: Lane | None = None, stem: Phase | None = None
    ) -> Phase:
        """The phase that starts with `opening`. All but its last token are those of `stem`."""
        self.tried.append(await self.judged(opening, self._ends_phase, rules, lane, stem))
        return self.tried[-1]

    async def judged(
        self,
        opening: list[int],
        until: Callable[[str, str, int], bool],
        rules: tuple[Part, ...] = (),
        lane: Lane | None = None,
        stem: Phase | None = None,
    ) -> Phase:
        """Goes on from `opening`. `until` takes its text, the next piece and its token count."""
        request, lane, tokens, start = self.request, lane or self.lane, [*opening], len(self.kept)
        watch = _Watch(self.reward.taps, stem.states.copy() if stem else {})
        rules, text = (*rules, *self.rules, watch), "".join(map(self.family.piece, tokens))
        while (following := await request.next(lane, self.kept + tokens, *rules)) is not None:
            if until(text, piece := self.family.piece(following), len(tokens)):
                break
            tokens.append(following)
            text += piece
        if watch.taps and start + len(tokens) >= request.limit:  # the last token was never fed
            await request.logits(lane, self.kept + tokens, watch)
        claim = Claim.of(self.family, tokens, {at - start: x for at, x in watch.seen.items()})
        scores = await self.reward(request.scene, claim) if claim.things else []
        return Phase(tokens, following, dict(zip(claim.things, scores, strict=True)), watch.seen)

    def _ends_phase(self, text: str, piece: str, length: int) -> bool:
        overlong = length >= self.settings.max_phase_tokens and piece[:1].isspace()
        return overlong or ends_phase(text, piece, self.settings.parser)

    def sentence(self, text: str) -> list[int]:
        """`text` as the tokens that would follow those kept, which end a sentence."""
        if self.family.piece(self.kept[-1])[-1:].isspace():
            return self.family.tokens_after("\n", text)
        return self.family.tokens_after(".", f" {text}")

    async def other_openings(
        self, own: list[int], count: int, within: float = math.inf
    ) -> list[list[int]]:
        """`own` with each next likeliest last token that starts a word: no stop, no bare mark.

        None is more than `within` nats less likely than the likeliest.
        """
        before = self.kept + own[:-1]
        logits = await self.request.logits(self.lane, before)
        values, tokens = logits.topk(min(8 * count, len(logits)))
        spaced = not before or self.family.piece(before[-1])[-1:].isspace()
        return [
            [*own[:-1], token]
            for token in tokens[values > values[0] - within].tolist()
            if token != own[-1]
            and (piece := self.family.piece(token)).strip()[:1].isalnum()
            and (spaced or piece[0].isspace())
        ][:count]

    def is_whole(self, phase: Phase) -> bool:
        """A retry may not win by doubling a mark, or by ending the answer in mid-sentence."""
        text = self.family.text(phase.tokens).strip()
        stopped = phase.following is None and len(self.kept + phase.tokens) < self.request.limit
        return not is_broken(text, cut_off=not stopped)


@dataclass(frozen=True)
class Retrying:
    """The policy of a method whose `draft` decides what is retried, and how."""

    draft: type[Draft]
    settings: PhaseSettings
    reward: Reward
    tau: float
    extra_rows: int
    captions: WeakKeyDictionary[Scene, str] = field(default_factory=WeakKeyDictionary)

    async def __call__(self, request: Request) -> list[int]:
        if self.settings.describe_first and _YES_OR_NO.match(request.branch.text):
            text = f"{await self._caption(request)}\n{request.branch.text}"
            request.branch = replace(request.branch, text=text)
        return await self.draft(request, self.settings, self.reward, self.tau).write()

    async def _caption(self, request: Request) -> str:
        scene = request.scene
        if scene not in self.captions:
            branch = replace(request.branch, text=scene.engine.settings.prompt)
            aside = Request(scene, branch, request.parts, _CONTEXT_TOKENS)
            await self.draft(aside, self.settings, self.reward, self.tau).write()
            self.captions[scene] = without_doubts((p.text, p.passed) for p in aside.phases).strip()
            request.decoded += aside.decoded
        return self.captions[scene]
