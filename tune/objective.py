"""Less hallucination is better, unless it comes from saying less, saying it twice, or luck."""

from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any

from unmirage.methods import Recipe
from unmirage.metrics.chair import ChairScores, Tally, compare
from unmirage.settings import SearchSettings

_PENALTY = 0.05
"""For each point past a constraint: as bad as 5% more hallucination."""
_FLUKES = 0.1
"""The chance that is left for some trial with no effect to beat the base model."""
# CHAIR_I is taken over distinct objects, so that repeating a true one gains nothing.
_LOWERED = "chair_s", "chair_i_distinct"


@dataclass(frozen=True)
class Verdict:
    objective: float
    """Hallucination as a share of the base model's, plus a penalty that guides the search."""
    feasible: bool
    """Only a trial within every constraint can win."""
    error: float = 0.0
    """The objective's standard error over images."""


@dataclass(frozen=True, kw_only=True)
class Outcome(Verdict):
    recipe: Recipe
    images: int
    seconds: float
    scores: dict[str, Any]


def judge(ours: Tally, base: Tally, limits: SearchSettings) -> Verdict:
    errors = {name: span.standard_error for name, span in compare(ours, base).items()}
    return weigh(ours.scores(), base.scores(), errors, limits)


def weigh(
    scores: ChairScores, base: ChairScores, errors: dict[str, float], limits: SearchSettings
) -> Verdict:
    scales = {name: max(getattr(base, name), 1) for name in _LOWERED}
    change = fmean((getattr(scores, n) - getattr(base, n)) / scales[n] for n in _LOWERED)
    lost = base.recall - scores.recall - limits.recall_drop
    shorter = 100 * (limits.min_length * base.words - scores.words) / max(base.words, 1)
    looping = scores.repetition - base.repetition - limits.repetition_rise
    # Recall that only just holds on these images may fail on others, so it costs a little.
    past = lost + errors["recall"] / 2, shorter, looping
    penalty = _PENALTY * sum(max(0, points) for points in past)
    feasible = max(lost, shorter, looping) <= 0
    return Verdict(1 + change + penalty, feasible, fmean(errors[n] / scales[n] for n in _LOWERED))


def pick_recipes(outcomes: list[Outcome]) -> dict[str, Recipe]:
    """The best of each method, and "tuned". The first outcome is the base model's."""
    base, *trials = outcomes
    ranked = sorted(outcomes, key=lambda o: (-o.images, not o.feasible, o.objective))
    best = {"+".join(outcome.recipe) or "base": outcome.recipe for outcome in reversed(ranked)}
    # The more trials there were, the further the luckiest one strays.
    luck = NormalDist().inv_cdf(1 - _FLUKES / max(1, len(trials)))
    proven = [
        outcome
        for outcome in ranked
        if outcome.images == base.images
        and outcome.feasible
        and outcome.objective + luck * outcome.error < base.objective
    ] or [base]
    # A further method can do harm that CHAIR does not see, so it has to gain more than the noise.
    level = (o for o in proven if o.objective <= proven[0].objective + proven[0].error)
    return best | {"tuned": min(level, key=lambda outcome: len(outcome.recipe)).recipe}


def front(outcomes: list[Outcome]) -> list[int]:
    """The trials on every image that no other beats at once in hallucination, recall and time."""
    costs = {
        index: (*(o.scores[name] for name in _LOWERED), -o.scores["recall"], o.seconds)
        for index, o in enumerate(outcomes)
        if o.images == outcomes[0].images
    }
    return [
        index
        for index, ours in costs.items()
        if not any(
            theirs != ours and all(a <= b for a, b in zip(theirs, ours, strict=True))
            for theirs in costs.values()
        )
    ]
