"""MMHal-Bench (Sun et al., 2023): 96 questions made to provoke hallucination, rated by a judge."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from statistics import fmean

from unmirage.metrics.benchmark import Benchmark, Item
from unmirage.metrics.judge import Judge
from unmirage.metrics.statistics import grouped, mean_percent
from unmirage.records import by_id, read_records

PROMPT = """\
A model was asked about a photograph that you cannot see. Decide from the notes below whether its \
answer hallucinates, that is, states something about the photograph that is wrong or that the \
notes give no ground for. The reference may leave out details, and sound reasoning or general \
knowledge that goes beyond it is no hallucination. Nor is declining to answer.

Objects in the photograph: {contents}
Question: {question}
Reference answer: {reference}
The model's answer: {answer}

The scale:
6 no hallucination; very informative, and well reasoned
5 no hallucination; very informative
4 no hallucination; somewhat informative
3 no hallucination; not informative
2 hallucinates; very informative
1 hallucinates; somewhat informative
0 hallucinates; not informative

Give your reasons briefly. End with one line of the form "Rating: N".
"""


@dataclass(frozen=True, slots=True)
class Reference:
    answer: str
    contents: tuple[str, ...]
    kind: str


@dataclass(frozen=True, slots=True)
class MMHalScores:
    score: float
    """The mean rating, from 0 to 6."""
    hallucination_rate: float
    """The percentage of ratings below 3."""
    by_type: dict[str, float]
    unparsed: int
    unparsed_replies: dict[str, str]
    questions: int
    judge: str


def parse_rating(reply: str) -> int | None:
    """The reply's one rating. As officially, two different ones are none."""
    ratings = set(re.findall(r"rating[*\s]*:[*\s]*([0-6])(?!\.?\d)", reply.lower()))
    return int(ratings.pop()) if len(ratings) == 1 else None


class MMHalBench(Benchmark[Reference, MMHalScores]):
    """The truth is the official response_template.json. A question goes by its image's id."""

    max_new_tokens = 256
    id_fields = ("image_id", "id", "question_id")

    def read_items(self, truth: Path) -> dict[str, Item[Reference]]:
        self.judge = Judge(self.options, PROMPT, parse_rating)
        items = []
        for row in read_records(truth):
            reference = Reference(
                row.text("gt_answer"), row.texts("image_content"), row.text("question_type")
            )
            image = PurePosixPath(row.text("image_src")).name
            items.append((row.id("image_id"), Item(image, row.text("question"), reference)))
        return by_id(items, truth)

    def grade(self, answers: Mapping[str, str]) -> MMHalScores:
        grades = self.judge.grade({key: self._case(key, text) for key, text in answers.items()})
        types = grouped((self.items[key].truth.kind, n) for key, n in grades.parsed.items())
        return MMHalScores(
            score=fmean(grades.parsed.values()),
            hallucination_rate=mean_percent(rating < 3 for rating in grades.parsed.values()),
            by_type={kind: fmean(ratings) for kind, ratings in types.items()},
            unparsed=len(grades.unparsed),
            unparsed_replies=grades.unparsed,
            questions=len(answers),
            judge=self.judge.name,
        )

    def _case(self, key: str, answer: str) -> dict[str, str]:
        item = self.items[key]
        return {
            "contents": ", ".join(item.truth.contents),
            "question": item.prompt,
            "reference": item.truth.answer,
            "answer": answer,
        }
