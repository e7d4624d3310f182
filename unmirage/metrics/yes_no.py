"""The scores of a benchmark whose questions take yes or no."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from unmirage.metrics.statistics import harmonic_mean, mean_percent
from unmirage.records import Record


class Verdict(NamedTuple):
    said: bool | None
    """None is wrong whatever the truth."""
    truth: bool


@dataclass(frozen=True, slots=True)
class YesNoScores:
    """In percent, but for the two counts."""

    accuracy: float
    precision: float
    recall: float
    f1: float
    yes_ratio: float
    """A method that only shifts this has not made the model see better."""
    unparsed: int
    """Answers that are no plain yes or no."""
    questions: int


def shifts(base: Mapping[str, str], method: Mapping[str, str]) -> dict[str, int]:
    """How many answers changed each way. Far more one way is a bias, and not better sight."""
    pairs = [(leading_yes_no(base[key]), leading_yes_no(answer)) for key, answer in method.items()]
    return {"yes_to_no": pairs.count((True, False)), "no_to_yes": pairs.count((False, True))}


def yes_no_scores(verdicts: Iterable[Verdict], positive: bool) -> YesNoScores:
    """`positive` is the answer that precision and recall are about."""
    verdicts = list(verdicts)
    precision = mean_percent(v.truth == positive for v in verdicts if v.said == positive)
    recall = mean_percent(v.said == positive for v in verdicts if v.truth == positive)
    return YesNoScores(
        accuracy=mean_percent(v.said == v.truth for v in verdicts),
        precision=precision,
        recall=recall,
        f1=harmonic_mean(precision, recall),
        yes_ratio=mean_percent(v.said is True for v in verdicts),
        unparsed=sum(v.said is None for v in verdicts),
        questions=len(verdicts),
    )


def leading_yes_no(answer: str) -> bool | None:
    """The answer's first word, if that is yes or no."""
    word = re.match(r"\W*(yes|no)\b", answer.lower())
    return word[1] == "yes" if word else None


def read_label(row: Record, *names: str) -> bool:
    if (label := row.text(*names).strip().lower()) not in ("yes", "no"):
        raise row.error(f'the label should be yes or no, not "{label}"')
    return label == "yes"
