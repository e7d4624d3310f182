"""Finds the features that tell right answers from hallucinated ones (SAVE, section 4.2)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from unmirage.sae.model import Codes, Sae, sae_file
from unmirage.storage import Place, read_joined

DIRECTIONS = "directions.safetensors"
_KEPT = 5


@dataclass(frozen=True)
class Ranking:
    grounded: list[int]
    """The visual understanding features, best first."""
    hallucinated: list[int]
    scores: list[float]
    """The separation scores of `grounded`."""
    median_norm: float
    """Of the layer's residuals, which relative strengths multiply."""


def separation(codes: Codes, correct: Tensor, latents: int) -> Tensor:
    """[latents] How much more often each latent fires on right answers: equations 4 to 6."""

    def frequency(rows: Tensor) -> Tensor:
        fired = codes.indices[rows][codes.values[rows] > 0]
        return fired.bincount(minlength=latents) / rows.sum().clamp(min=1)

    return frequency(correct) - frequency(~correct)


def rank_features(
    answers: Sequence[Place], saes: Place, layers: Sequence[int], folder: Place
) -> dict[str, Any]:
    """Ranks each layer's features, and keeps the directions of the best in `folder`."""
    found = read_joined(answers)
    states, said_yes = found["residuals"], found["said_yes"]
    correct = said_yes == found["present"]
    rankings = {}
    directions: dict[str, Tensor] = {}
    for layer, x in zip(layers, states.unbind(1), strict=True):
        sae = Sae.load(sae_file(saes, layer))
        scores = separation(sae.encode(x.float()), correct, len(sae.W_dec))
        order = scores.argsort(descending=True, stable=True)
        best, worst = order[:_KEPT].tolist(), order.flip(0)[:_KEPT].tolist()
        ranking = Ranking(best, worst, scores[best].tolist(), sae.median_norm.item())
        rankings[str(layer)] = asdict(ranking)
        directions |= {f"{layer}.{feature}": sae.direction(feature) for feature in best + worst}
    (folder / DIRECTIONS).write_tensors(directions)
    return {
        "questions": len(correct),
        "accuracy": correct.float().mean().item(),
        "yes_ratio": said_yes.float().mean().item(),
        "layers": rankings,
    }
