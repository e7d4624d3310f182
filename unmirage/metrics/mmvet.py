"""MM-Vet (Yu et al., 2023): open questions that need several skills at once, graded by a judge."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from unmirage.metrics.benchmark import Benchmark, Item
from unmirage.metrics.judge import Judge
from unmirage.metrics.statistics import grouped, mean_percent
from unmirage.records import Record, by_id, read_records

PROMPT = """\
Grade how correct a model's answer is, given the reference. In a reference, <AND> joins parts that \
are all needed, so an answer with only some of them earns that share. <OR> joins alternatives, any \
one of which earns the full grade. Wording does not matter; meaning does.

Question: {question}
Reference: {reference}
The model's answer: {answer}

Reply with nothing but a number from 0.0 (wrong) to 1.0 (right), in steps of 0.1.
"""

TEMPERATURES = (0.0, 0.5, 1.0, 1.5, 2.0)
"""The official schedule for replies that hold no grade."""


@dataclass(frozen=True, slots=True)
class Reference:
    answer: str
    capabilities: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class MMVetScores:
    total: float
    """The mean grade, in percent."""
    by_capability: dict[str, float]
    unparsed: int
    unparsed_replies: dict[str, str]
    questions: int
    judge: str


def parse_grade(reply: str) -> float | None:
    number = re.match(r"[\s*]*(\d+(?:\.\d+)?)(?![\d/%]|[.,]\d)", reply)
    return float(number[1]) if number and float(number[1]) <= 1 else None


class MMVet(Benchmark[Reference, MMVetScores]):
    """The truth is the official mm-vet.json."""

    max_new_tokens = 512

    def read_items(self, truth: Path) -> dict[str, Item[Reference]]:
        self.judge = Judge(self.options, PROMPT, parse_grade, TEMPERATURES)
        items = []
        for row in read_records(truth):
            reference = Reference(row.text("answer"), row.texts("capability"))
            items.append(
                (row.id("id"), Item(row.text("imagename"), row.text("question"), reference))
            )
        return by_id(items, truth)

    def id_of(self, row: Record) -> str:
        key = super().id_of(row)
        return f"v1_{key}" if f"v1_{key}" in self.items else key  # LLaVA drops the prefix

    def grade(self, answers: Mapping[str, str]) -> MMVetScores:
        grades = self.judge.grade({key: self._case(key, text) for key, text in answers.items()})
        capabilities = grouped(
            (capability, grade)
            for key, grade in grades.parsed.items()
            for capability in self.items[key].truth.capabilities
        )
        return MMVetScores(
            total=mean_percent(grades.parsed.values()),
            by_capability={name: mean_percent(values) for name, values in capabilities.items()},
            unparsed=len(grades.unparsed),
            unparsed_replies=grades.unparsed,
            questions=len(answers),
            judge=self.judge.name,
        )

    def _case(self, key: str, answer: str) -> dict[str, str]:
        item = self.items[key]
        reference = re.sub("<AND>|<OR>", r" \g<0> ", item.truth.answer)
        return {"question": item.prompt, "reference": reference, "answer": answer}
