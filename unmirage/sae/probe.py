"""Finds the features that tell right answers from hallucinated ones (SAVE, section 4.2)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from unmirage.metrics.statistics import auroc
from unmirage.sae.model import CHUNK, Sae, sae_file
from unmirage.storage import Place, read_joined

Score = Literal["paper", "within"]
SECTIONS: dict[Score, str] = {"paper": "layers", "within": "within"}
"""Where the stage's summary has each score's rankings."""

DIRECTIONS = "directions.safetensors"
_KEPT = 5
_HELD_OUT = 0.2


@dataclass(frozen=True)
class Ranking:
    grounded: list[int]
    """The visual understanding features, best first."""
    hallucinated: list[int]
    scores: list[float]
    """The separation scores of `grounded`."""
    median_norm: float
    """Of the layer's residuals, which relative strengths multiply."""
    grounded_auroc: float | None = None
    """Of the best one's activation, for right against wrong answers to held-out questions."""
    hallucinated_auroc: float | None = None
    answer_auroc: float | None = None
    """Of the same activation for "Yes" against "No". Far from 0.5, it tracks the answer."""


def separation(sae: Sae, x: Tensor, correct: Tensor) -> Tensor:
    """[latents] How much more often each latent fires on right answers: equations 4 to 6."""
    if correct.all() or not correct.any():
        return torch.zeros(sae.latents)

    def frequency(rows: Tensor) -> Tensor:
        return sum(sae.encode(part).firings(sae.latents) for part in rows.split(CHUNK)) / len(rows)  # type: ignore[return-value]

    return frequency(x[correct]) - frequency(x[~correct])


def separation_within(sae: Sae, x: Tensor, correct: Tensor, said_yes: Tensor) -> Tensor:
    """The score's mean over "Yes" and over "No", to which a feature for either adds nothing."""
    yes, no = (separation(sae, x[rows], correct[rows]) for rows in (said_yes, ~said_yes))
    return (yes + no) / 2


def activations(sae: Sae, x: Tensor, feature: int) -> Tensor:
    return torch.cat([sae.encode(part).of(feature) for part in x.split(CHUNK)])


def rank_features(
    answers: Sequence[Place], saes: Place, layers: Sequence[int], folder: Place
) -> dict[str, Any]:
    """Ranks each layer's features by both scores, and keeps the best directions in `folder`."""
    found = read_joined(answers)
    states, said_yes = found["residuals"], found["said_yes"]
    correct = said_yes == found["present"]
    # An image's questions lie together, so the last ones are about images of their own.
    cut = len(correct) - int(_HELD_OUT * len(correct))
    summary: dict[str, Any] = {section: {} for section in SECTIONS.values()}
    directions: dict[str, Tensor] = {}
    for layer, x in zip(layers, states.float().unbind(1), strict=True):
        sae, seen = Sae.load(sae_file(saes, layer)), (x[:cut], correct[:cut])
        both = separation(sae, *seen), separation_within(sae, *seen, said_yes[:cut])
        for section, scores in zip(SECTIONS.values(), both, strict=True):
            order = scores.argsort(descending=True, stable=True)
            best, worst = order[:_KEPT].tolist(), order.flip(0)[:_KEPT].tolist()
            good, bad = (activations(sae, x, features[0])[cut:] for features in (best, worst))
            areas = (
                auroc(good, correct[cut:]),
                auroc(bad, ~correct[cut:]),
                auroc(good, said_yes[cut:]),
            )
            ranking = Ranking(best, worst, scores[best].tolist(), sae.median_norm.item(), *areas)
            summary[section][str(layer)] = asdict(ranking)
            directions |= {f"{layer}.{feature}": sae.direction(feature) for feature in best + worst}
    (folder / DIRECTIONS).write_tensors(directions)
    return summary | {
        "sae": saes.name,
        "questions": len(correct),
        "accuracy": correct.float().mean().item(),
        "yes_ratio": said_yes.float().mean().item(),
    }
