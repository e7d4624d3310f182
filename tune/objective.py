"""Less hallucination is better, unless it comes from saying less or saying it twice."""

from dataclasses import dataclass

from unmirage.metrics.chair import ChairScores
from unmirage.settings import SearchSettings

_PENALTY = 0.05
"""For each point past a constraint: as bad as 5% more hallucination."""


@dataclass(frozen=True)
class Verdict:
    objective: float
    """Hallucination as a share of the base model's, plus a penalty that guides the search."""
    feasible: bool
    """Only a trial within every constraint can win."""


def judge(scores: ChairScores, base: ChairScores, limits: SearchSettings) -> Verdict:
    # CHAIR_I is taken over distinct objects, so that repeating a true one gains nothing.
    pairs = (scores.chair_s, base.chair_s), (scores.chair_i_distinct, base.chair_i_distinct)
    relative = 1 + sum((ours - theirs) / max(theirs, 1) for ours, theirs in pairs) / len(pairs)
    excess = sum(
        max(0, points)
        for points in (
            base.recall - scores.recall - limits.recall_drop,
            100 * (limits.min_length * base.words - scores.words) / max(base.words, 1),
            scores.repetition - base.repetition - limits.repetition_rise,
        )
    )
    return Verdict(relative + _PENALTY * excess, feasible=excess == 0)
