"""Where captions go wrong, and how well labels and rewards notice, against the true objects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from unmirage.analysis import Row
from unmirage.metrics.statistics import auroc, grouped, mean_percent, overlap
from unmirage.metrics.vocabulary import Vocabulary
from unmirage.reward.phases import split_phases

_VIEWS, _PROMPTS = ("clean", "noised"), ("natural", "induced")
_BINS = 5
_ENOUGH = 0.25
"""The share of captions that must reach a phase for its rate to count."""


@dataclass(frozen=True)
class Truth:
    objects: Mapping[str, frozenset[str]]
    """By image."""
    vocabulary: Vocabulary

    def holds(self, image: str, text: str) -> bool | None:
        """Whether all that `text` names is there. None if it names nothing that has a label."""
        named = {mention.category for mention in self.vocabulary.mentions(text)}
        return named <= self.objects[image] if named else None


def dynamics(captions: Mapping[str, str], truth: Truth) -> Row:
    """In percent. Positions count object mentions only, since nouns come late in a phase."""
    by_phase, by_position = [], []
    for image, caption in captions.items():
        for index, phase in enumerate(split_phases(caption)):
            by_phase.append((str(index), truth.holds(image, phase) is False))
            for mention in truth.vocabulary.mentions(phase):
                place = _BINS * len(phase[: mention.start].split()) // (1 + len(phase.split()))
                by_position.append((str(place), mention.category not in truth.objects[image]))
    phases, places = grouped(by_phase).values(), grouped(by_position)
    rates = [mean_percent(found) for found in phases if len(found) >= _ENOUGH * len(captions)]
    return {
        "by_phase": rates,
        "by_position": [mean_percent(places.get(str(place), ())) for place in range(_BINS)],
        "accumulation": float(np.diff(rates).mean()) if len(rates) > 1 else 0.0,
    }


def label_quality(labels: Iterable[Row], truth: Truth) -> dict[str, Row]:
    """The judge's labels against the truth, over all phases and for each way of eliciting them."""
    known = [
        row | {"true": t}
        for row in labels
        if (t := truth.holds(row["id"], row["text"])) is not None
    ]
    kinds = grouped(
        (
            f"{_VIEWS[row['sigma'] > 0]}, {_PROMPTS[row['induced']]}",
            row,
        )
        for row in known
    )
    return {
        kind: {
            "phases": len(rows),
            "false": mean_percent(not row["true"] for row in rows),
            "accuracy": mean_percent((row["p_yes"] > row["p_no"]) == row["true"] for row in rows),
            "auroc": auroc(
                [row["p_yes"] - row["p_no"] for row in rows], [row["true"] for row in rows]
            ),
        }
        for kind, rows in {"all": known, **dict(sorted(kinds.items()))}.items()
    }


def scored(
    audit: Iterable[Row], reward: str, unit: str, truth: Truth
) -> tuple[list[float], list[bool]]:
    """The scores of the phases or things that name a labelled object, and which are true."""
    pairs = [
        (score, truth.holds(row["id"], text))
        for row in audit
        for text, score in (
            [(row["text"], min(row[reward]))]
            if unit == "phases"
            else zip(row["things"], row[reward], strict=True)
        )
    ]
    known = [(score, true) for score, true in pairs if true is not None]
    return [score for score, _ in known], [true for _, true in known]


def separation(scores: list[float], true: list[bool]) -> Row:
    areas = {"auroc": auroc(scores, true), "overlap": overlap(scores, true)}
    return areas | {"count": len(true), "false": true.count(False)}


def against_penalty(rows: Sequence[Row]) -> Row:
    whole = [row["rewards"] for row in rows if None not in row["rewards"]]
    return {
        "phases": len(whole),
        "mean": [fmean(column) for column in zip(*whole, strict=True)],
        "rose": mean_percent(max(rewards[1:]) > rewards[0] for rewards in whole),
    }
