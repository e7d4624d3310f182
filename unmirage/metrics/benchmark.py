"""What every benchmark offers, so that any method can be run on any of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

from unmirage.errors import UnmirageError
from unmirage.metrics.options import BenchmarkName, Options
from unmirage.metrics.pictures import Pictures
from unmirage.records import Record, by_id, read_records, require
from unmirage.samples import Question

BENCHMARKS: dict[BenchmarkName, str] = {
    "chair": "captioning:Chair",
    "pope": "pope:Pope",
    "amber": "amber:AmberGenerative",
    "amber-yes-no": "amber:AmberYesNo",
    "objhal": "objhal:ObjectHalBench",
    "mmhal": "mmhal:MMHalBench",
    "mme": "mme:MME",
    "mmvet": "mmvet:MMVet",
    "aokvqa": "aokvqa:AOKVQA",
}

ANSWER_FIELDS = (
    *("answer", "caption", "response", "text"),
    *("model_answer", "output", "prediction", "value"),
)
SHORT_ANSWER = "Answer the question using a single word or phrase."
"""LLaVA-1.5's instruction, with which most published scores were made."""

Truth = TypeVar("Truth")
Scores = TypeVar("Scores")


@dataclass(frozen=True, slots=True)
class Item(Generic[Truth]):
    image: str
    """A file name, a path or a COCO id."""
    prompt: str
    truth: Truth


class Benchmark(ABC, Generic[Truth, Scores]):
    """A subclass reads its items and grades answers. Joining the two by id is done here."""

    max_new_tokens: ClassVar[int]
    id_fields: ClassVar[tuple[str, ...]] = ("question_id", "id")

    def __init__(self, truth: Path, options: Options) -> None:
        self.source = truth
        self.options = options
        self.items = self.read_items(truth)

    @abstractmethod
    def read_items(self, truth: Path) -> dict[str, Item[Truth]]:
        """The benchmark's questions, by id."""

    @abstractmethod
    def grade(self, answers: Mapping[str, str]) -> Scores:
        """Score answers whose ids are known to be among the items."""

    def questions(self, images: Path) -> list[Question]:
        """Everything to ask a model, with each image found somewhere under `images`."""
        pictures = Pictures(images)
        wanted = dict.fromkeys(item.image for item in self.items.values())
        found = {image: path for image in wanted if (path := pictures.find(image))}
        if not (self.options.partial and found):
            require(wanted, found, f"{images} lacks these images: {{}}. --partial leaves them out")
        return [
            Question(key, str(found[item.image]), item.prompt)
            for key, item in self.items.items()
            if item.image in found
        ]

    def score(self, answers: Mapping[str, str]) -> Scores:
        """A frozen dataclass of scores, for the answers to `questions` by their ids."""
        require(answers, self.items, f"{self.source} has no ground truth for these ids: {{}}")
        if not (self.options.partial and answers):
            problem = "these questions have no answer: {}. --partial scores the rest"
            require(self.items, answers, problem)
        return self.grade({key: answers[key] for key in self.items if key in answers})

    def read_answers(self, path: Path) -> dict[str, str]:
        """Rows of {"id", "answer"}, or what the benchmark's usual programs write."""
        rows = by_id(((self.id_of(row), row) for row in read_records(path)), path)
        return {key: self.answer_of(row, key) for key, row in rows.items()}

    def id_of(self, row: Record) -> str:
        return row.id(*self.id_fields)

    def answer_of(self, row: Record, key: str) -> str:
        """Never a guess, since programs also keep labels in "answer" and questions in "text"."""
        if self.options.answer_field:
            return row.text(self.options.answer_field)
        names = [name for name in ANSWER_FIELDS if row.has(name)]
        if len(names) > 1 and key in self.items:
            question = self.items[key].prompt.partition("\n")[0]
            names = [name for name in names if not str(row.fields[name]).startswith(question)]
        if len({str(row.fields[name]) for name in names}) > 1:
            raise row.error(f"the answer could be {' or '.join(names)}: choose with --answer-field")
        return row.text(*names or ANSWER_FIELDS)


def benchmark_class(name: BenchmarkName) -> type[Benchmark[Any, Any]]:
    if name not in BENCHMARKS:
        raise UnmirageError(f'there is no benchmark "{name}": choose from {", ".join(BENCHMARKS)}')
    return resolve_name(f"{__package__}.{BENCHMARKS[name]}")


def load(name: BenchmarkName, truth: Path, options: Options | None = None) -> Benchmark[Any, Any]:
    return benchmark_class(name)(truth, options or Options())
