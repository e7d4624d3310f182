"""A phase as a reward sees it, and the one interface of all rewards."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import torch
from torch import Tensor

from unmirage.engine.scene import Branch, Scene
from unmirage.families.base import Family
from unmirage.language import Thing, things
from unmirage.reward.phases import split_phases


@dataclass(frozen=True)
class Claim:
    text: str
    things: list[Thing]
    length: int
    """In tokens."""
    states: Tensor
    """[things, taps, d] The residuals at each thing's last token, at the layers that are tapped."""

    @classmethod
    def of(cls, family: Family, tokens: Sequence[int], states: Mapping[int, Tensor]) -> "Claim":
        """`states` has [taps, d] by the index of each token that may end a noun, or nothing."""
        pieces = [family.piece(token) for token in tokens]
        found, ends = things("".join(pieces)), list(accumulate(map(len, pieces)))
        places = [bisect_left(ends, thing.end) for thing in found]
        chosen = [states[place] for place in places if states]
        stacked = torch.stack(chosen) if chosen else torch.empty(len(found), 0, 0)
        return cls(family.text(tokens).strip(), found, len(tokens), stacked)


class Reward(Protocol):
    @property
    def taps(self) -> tuple[int, ...]:
        """The layers whose residuals it reads."""

    async def __call__(self, scene: Scene, claim: Claim) -> list[float]:
        """A score for each of the claim's things, higher where it is likelier to be there."""


async def read_claims(scene: Scene, tokens: Sequence[int], taps: tuple[int, ...]) -> list[Claim]:
    """The phases of any caption, as if the model had written it for the clean image."""
    branch, states = Branch(scene.engine.settings.prompt), torch.empty(0)
    if taps and tokens:
        await scene.lane.read(branch, (), taps, logits=False)  # so that every token is fed anew
        output = await scene.lane.read(branch, tokens, taps, logits=False, history=True)
        states = torch.stack([output.taps[layer] for layer in taps], dim=1)
    return claims_in(scene.engine.family, tokens, states)


def claims_in(family: Family, tokens: Sequence[int], states: Tensor) -> list[Claim]:
    """`states` is [tokens, taps, d], or empty."""
    pieces = [family.piece(token) for token in tokens]
    ends = list(accumulate(map(len, pieces)))
    cuts = accumulate(map(len, split_phases("".join(pieces))))
    stops = sorted({min(bisect_left(ends, cut) + 1, len(tokens)) for cut in cuts})
    spans = map(slice, [0, *stops], stops)
    return [Claim.of(family, tokens[span], dict(enumerate(states[span]))) for span in spans]
