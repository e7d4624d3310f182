"""A decoding method: parts that edit the model or its logits, and a policy that picks tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from torch import Tensor

from unmirage.engine.feeds import Edit, ScoreEdit
from unmirage.engine.scene import Branch, Lane, Scene
from unmirage.engine.scheduler import gather


@dataclass(frozen=True, slots=True)
class Step:
    """What a logit rule may read besides the logits."""

    scene: Scene
    index: int
    """Tokens generated so far."""
    taps: dict[int, Tensor]
    """[d] The last token's residuals, at the layers that the parts asked for."""
    contrast: Tensor | None
    """[vocabulary] The logits of the part's own contrast branch."""


class Part:
    """Override what the method needs. A part holds no state, so all requests share it."""

    @property
    def taps(self) -> tuple[int, ...]:
        return ()

    async def prepare(self, scene: Scene, branch: Branch) -> Branch:
        """Adds edits or changes the view. It may first make passes of its own over the image."""
        return branch

    def contrast(self, branch: Branch) -> Branch | None:
        """A second branch, which follows the same tokens in a row of its own."""
        return None

    async def adjust(self, logits: Tensor, step: Step) -> Tensor:
        return logits


@dataclass(frozen=True)
class Editing(Part):
    """The same edit on every request."""

    edit: Edit | ScoreEdit

    async def prepare(self, scene: Scene, branch: Branch) -> Branch:
        return replace(branch, edits=(*branch.edits, self.edit))


@dataclass(frozen=True)
class Checked:
    """One phase of an answer, as a reward judged it."""

    text: str
    score: float | None
    """None where it names nothing, and so claims nothing."""
    passed: bool
    doubted: tuple[str, ...] = ()
    """The things in it that scored too low."""
    rejected: tuple[str, ...] = ()
    """What was tried in its place."""


class Request:
    """One answer in the making: what a policy works with."""

    def __init__(self, scene: Scene, branch: Branch, parts: Sequence[Part], limit: int) -> None:
        self.scene = scene
        self.family = scene.engine.family
        self.branch = branch
        self.parts = parts
        self.limit = limit
        self.decoded = 0
        self.phases: list[Checked] = []
        """Left by a policy that judges what it writes."""
        self.text: str | None = None
        """Left by a policy whose answer is not all of its tokens."""

    async def logits(self, lane: Lane, tokens: Sequence[int], *extra: Part) -> Tensor:
        """[vocabulary] What follows `tokens`, after the rule of every part."""
        parts = [*self.parts, *extra]
        taps = tuple({layer for part in parts for layer in part.taps})
        contrasts = {
            row: branch
            for row, part in enumerate(parts, 1)
            if (branch := part.contrast(self.branch))
        }
        reads = [lane.read(branch, tokens, row=row) for row, branch in contrasts.items()]
        main, *others = await gather([lane.read(self.branch, tokens, taps), *reads])
        self.decoded += 1

        contrast_logits = {row: other.logits for row, other in zip(contrasts, others, strict=True)}
        logits, last = main.logits, {layer: states[-1] for layer, states in main.taps.items()}
        for row, part in enumerate(parts, 1):
            step = Step(self.scene, len(tokens), last, contrast_logits.get(row))
            logits = await part.adjust(logits, step)
        return logits

    async def next(self, lane: Lane, tokens: Sequence[int], *extra: Part) -> int | None:
        """The likeliest token after `tokens`, or None where the answer ends."""
        if len(tokens) >= self.limit:
            return None
        token = await self.scene.engine.likeliest(await self.logits(lane, tokens, *extra))
        return None if token in self.family.stop_tokens else token


class Policy(Protocol):
    @property
    def extra_rows(self) -> int:
        """The most rows that it uses, for each row of plain decoding."""

    async def __call__(self, request: Request) -> list[int]: ...


@dataclass(frozen=True)
class Greedy:
    extra_rows: int = 0

    async def __call__(self, request: Request) -> list[int]:
        tokens: list[int] = []
        while (token := await request.next(request.scene.lane, tokens)) is not None:
            tokens.append(token)
        return tokens


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: list[int]
    decoded: int
    """Tokens decoded, with those that were rejected."""
    cut_off: bool
    """Whether the token cap ended it, not the model."""
    phases: tuple[Checked, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Method:
    """With no parts and the greedy policy, the unmodified model."""

    parts: tuple[Part, ...] = ()
    policy: Policy = Greedy()

    def __add__(self, other: "Method") -> "Method":
        policy = self.policy if isinstance(other.policy, Greedy) else other.policy
        return Method(self.parts + other.parts, policy)

    @property
    def rows(self) -> int:
        contrasts = sum(part.contrast(Branch("")) is not None for part in self.parts)
        return (1 + contrasts) * (1 + self.policy.extra_rows)

    async def answer(
        self, scene: Scene, text: str | None = None, limit: int | None = None
    ) -> Answer:
        """Answers `text` in up to `limit` tokens. Both default to the engine's settings."""
        settings = scene.engine.settings
        branch = Branch(settings.prompt if text is None else text)
        for part in self.parts:
            branch = await part.prepare(scene, branch)
        request = Request(scene, branch, self.parts, limit or settings.max_new_tokens)
        tokens = await self.policy(request)
        text = request.family.text(tokens) if request.text is None else request.text
        cut_off, phases = len(tokens) >= request.limit, tuple(request.phases)
        return Answer(text.strip(), tokens, request.decoded, cut_off, phases)


BASE = Method()
