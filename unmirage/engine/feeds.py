"""What one row asks of one forward pass, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from unmirage.families.base import Prompt


@dataclass(frozen=True, eq=False)
class Edit:
    """Changes activations by a vector for each layer. Rows with equal rules are edited together."""

    site: Literal["residual", "mlp"]
    """The output of the block, or of its MLP."""
    layers: tuple[int, ...]
    vectors: Tensor
    """[len(layers), d]"""
    rule: Callable[[Tensor, Tensor], Tensor]
    """From activations and their vectors, both [n, d], to new activations."""
    generated: bool = True
    """Whether generated tokens are edited as well as the prompt."""


@dataclass(frozen=True)
class ScoreEdit:
    """Changes the attention of the token that predicts the next, before the softmax."""

    layers: tuple[int, ...]
    rule: Callable[[Tensor, Tensor], Tensor]
    """From scores [n, heads, keys] and which keys are image tokens [n, 1, keys] to new scores."""


Edits = tuple[Edit | ScoreEdit, ...]


def edit_scores(edits: Edits) -> bool:
    return any(isinstance(edit, ScoreEdit) for edit in edits)


@dataclass(slots=True)
class Feed:
    slot: int
    prompt: Prompt
    edits: Edits
    start: int
    """How many tokens the slot already holds."""
    ids: list[int]
    taps: tuple[int, ...]
    logits: bool
    """Without logits, the pass may stop at the last tap."""
    history: bool
    """Tap every token that is fed, and not only the last."""

    @property
    def stop(self) -> int:
        return self.start + len(self.ids)

    @property
    def edits_scores(self) -> bool:
        return bool(self.edits) and edit_scores(self.edits)


@dataclass(slots=True)
class Output:
    logits: Tensor
    """[vocabulary] For the next token, in float32. Empty if none were asked for."""
    taps: dict[int, Tensor]
    """[fed tokens or 1, d] The outputs of the tapped blocks, after any edits."""
