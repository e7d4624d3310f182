"""A-OKVQA (Schwenk et al., 2022): questions about COCO images that need outside knowledge."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from unmirage.metrics.benchmark import SHORT_ANSWER, Benchmark, Item
from unmirage.metrics.statistics import mean_percent
from unmirage.records import Record, by_id, read_records

PICK_A_LETTER = "Answer with the option's letter from the given choices directly."

# A letter must stand alone or before a mark, so that "A dog" is not option A.
_LETTER = re.compile(r"(?:(?i:(?:the )?answer(?: is)?):?\s*)?\(?([A-Z])(?:$|[.):,\n])")


@dataclass(frozen=True, slots=True)
class Reference:
    choices: tuple[str, ...]
    correct: str
    direct_answers: tuple[str, ...]
    difficult: bool


@dataclass(frozen=True, slots=True)
class ChoiceScores:
    accuracy: float
    unparsed: int
    """Answers that pick no option. They count as wrong."""
    questions: int


@dataclass(frozen=True, slots=True)
class DirectScores:
    accuracy: float
    """The official score, for which "Dog." is not "dog"."""
    accuracy_normalized: float
    """The same, without regard to case and a closing full stop."""
    questions: int
    """Those that count: the ones marked as difficult do not."""


def parse_choice(answer: str, choices: Sequence[str]) -> str | None:
    """The option that an answer picks, by its text or by its letter."""
    if (answer := answer.strip()) in choices:
        return answer
    if letter := _LETTER.match(answer):
        return dict(zip(ascii_uppercase, choices, strict=False)).get(letter[1])
    return next((choice for choice in choices if _normal(choice) == _normal(answer)), None)


class AOKVQA(Benchmark[Reference, ChoiceScores | DirectScores]):
    """The truth is an official file with answers, such as aokvqa_v1p0_val.json."""

    max_new_tokens = 16

    def read_items(self, truth: Path) -> dict[str, Item[Reference]]:
        return by_id(
            ((row.id("question_id"), self._item(row)) for row in read_records(truth)), truth
        )

    def answer_of(self, row: Record, key: str) -> str:
        official = "direct_answer" if self.options.direct_answer else "multiple_choice"
        return row.text(official) if row.has(official) else super().answer_of(row, key)

    def grade(self, answers: Mapping[str, str]) -> ChoiceScores | DirectScores:
        cases = [(answer, self.items[key].truth) for key, answer in answers.items()]
        return _grade_direct(cases) if self.options.direct_answer else _grade_choices(cases)

    def _item(self, row: Record) -> Item[Reference]:
        choices, index = row.texts("choices"), row.get(int, "correct_choice_idx")
        if index not in range(len(choices)):
            raise row.error(f"there is no choice number {index}")
        difficult = row.get(bool, "difficult_direct_answer")
        reference = Reference(choices, choices[index], row.texts("direct_answers"), difficult)
        options = [f"{a}. {choice}" for a, choice in zip(ascii_uppercase, choices, strict=False)]
        rest = [SHORT_ANSWER] if self.options.direct_answer else [*options, PICK_A_LETTER]
        return Item(row.id("image_id"), "\n".join([row.text("question"), *rest]), reference)


def _grade_choices(cases: Sequence[tuple[str, Reference]]) -> ChoiceScores:
    picks = [(parse_choice(answer, truth.choices), truth.correct) for answer, truth in cases]
    return ChoiceScores(
        accuracy=mean_percent(pick == correct for pick, correct in picks),
        unparsed=sum(pick is None for pick, _ in picks),
        questions=len(picks),
    )


def _grade_direct(cases: Sequence[tuple[str, Reference]]) -> DirectScores:
    easy = [(answer, truth.direct_answers) for answer, truth in cases if not truth.difficult]
    exact = (given.count(answer) for answer, given in easy)
    loose = ([*map(_normal, given)].count(_normal(answer)) for answer, given in easy)
    return DirectScores(
        accuracy=mean_percent(min(1, votes / 3) for votes in exact),
        accuracy_normalized=mean_percent(min(1, votes / 3) for votes in loose),
        questions=len(easy),
    )


def _normal(answer: str) -> str:
    return answer.strip().removesuffix(".").lower()
