"""AMBER (Wang et al., 2023): 1,004 images to describe, and 14,216 yes/no questions about them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

from unmirage.metrics.benchmark import SHORT_ANSWER, Benchmark, Item, Scores, Truth
from unmirage.metrics.nouns import Nouns
from unmirage.metrics.statistics import grouped, mean_percent
from unmirage.metrics.yes_no import Verdict, YesNoScores, leading_yes_no, read_label, yes_no_scores
from unmirage.records import Record, by_id, read_object, read_records, read_text, require

DIMENSIONS = {
    "discriminative-hallucination": ("existence",),
    "discriminative-attribute-state": ("attribute", "state"),
    "discriminative-attribute-number": ("attribute", "number"),
    "discriminative-attribute-action": ("attribute", "action"),
    "discriminative-relation": ("relation",),
    "relation": ("relation",),
}


@dataclass(frozen=True, slots=True)
class Scene:
    present: tuple[str, ...]
    tempting: tuple[str, ...]
    """Absent objects that a person would expect in such a scene."""


@dataclass(frozen=True, slots=True)
class Fact:
    holds: bool
    dimensions: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AmberScores:
    """In percent, but for `words` and `questions`."""

    chair: float
    """Nouns that are false."""
    cover: float
    """Present objects that are mentioned."""
    hal: float
    """Answers with a false noun."""
    cog: float
    """Tempting objects that are mentioned."""
    words: float
    questions: int
    pipeline: str


@dataclass(frozen=True, slots=True)
class AmberYesNoScores(YesNoScores):
    """No is the positive class."""

    accuracy_by_dimension: dict[str, float]
    f1_by_dimension: dict[str, float]


class _Amber(Benchmark[Truth, Scores]):
    """The truth is AMBER's `data` folder."""

    queries: ClassVar[str]
    instruction: ClassVar[str] = ""

    @abstractmethod
    def truth_of(self, annotation: Record) -> Truth: ...

    def read_items(self, truth: Path) -> dict[str, Item[Truth]]:
        labels, queries = (_rows(truth / name) for name in ("annotations.json", self.queries))
        require(queries, labels, f"{truth / 'annotations.json'} lacks these questions: {{}}")
        self.other_task = labels.keys() - queries.keys()
        return {
            key: Item(
                row.text("image"), row.text("query") + self.instruction, self.truth_of(labels[key])
            )
            for key, row in queries.items()
        }

    def read_answers(self, path: Path) -> dict[str, str]:
        """One file may answer both tasks."""
        answers = super().read_answers(path)
        return {key: answer for key, answer in answers.items() if key not in self.other_task}


class AmberYesNo(_Amber[Fact, AmberYesNoScores]):
    max_new_tokens = 16
    queries = "query/query_discriminative.json"
    instruction = f"\n{SHORT_ANSWER}"

    def truth_of(self, annotation: Record) -> Fact:
        kind = annotation.text("type")
        return Fact(read_label(annotation, "truth"), DIMENSIONS.get(kind, (kind,)))

    def grade(self, answers: Mapping[str, str]) -> AmberYesNoScores:
        facts = {key: self.items[key].truth for key in answers}
        verdicts = {key: Verdict(leading_yes_no(answers[key]), facts[key].holds) for key in facts}
        groups = grouped((name, verdicts[key]) for key in facts for name in facts[key].dimensions)
        parts = {name: yes_no_scores(group, positive=False) for name, group in groups.items()}
        return AmberYesNoScores(
            **asdict(yes_no_scores(verdicts.values(), positive=False)),
            accuracy_by_dimension={name: part.accuracy for name, part in parts.items()},
            f1_by_dimension={name: part.f1 for name, part in parts.items()},
        )


class AmberGenerative(_Amber[Scene, AmberScores]):
    max_new_tokens = 512
    queries = "query/query_generative.json"

    def read_items(self, truth: Path) -> dict[str, Item[Scene]]:
        items = super().read_items(truth)
        relations = read_object(truth / "relation.json")
        self.aliases = {name: relations.texts(name) for name in relations.fields}
        self.safe = frozenset(read_text(truth / "safe_words.txt").split())
        known = set(self.aliases).union(*self.aliases.values())
        self.nouns = Nouns(self.options.spacy_pipeline, known)
        return items

    def truth_of(self, annotation: Record) -> Scene:
        return Scene(annotation.texts("truth"), annotation.texts("hallu"))

    def grade(self, answers: Mapping[str, str]) -> AmberScores:
        false, covered, tempted = [], [], []
        for key, nouns in zip(answers, self.nouns.find(answers.values()), strict=True):
            scene = self.items[key].truth
            present = _Checklist(scene.present, self.aliases)
            tempting = _Checklist(scene.tempting, self.aliases)
            false.append([self._is_false(noun, present, tempting) for noun in nouns])
            covered += present.ticked
            tempted += tempting.ticked
        return AmberScores(
            chair=mean_percent(flag for flags in false for flag in flags),
            cover=mean_percent(covered),
            hal=mean_percent(map(any, false)),
            cog=mean_percent(tempted),
            words=sum(len(answer.split()) for answer in answers.values()) / len(answers),
            questions=len(answers),
            pipeline=self.nouns.name,
        )

    def _is_false(self, noun: str, present: "_Checklist", tempting: "_Checklist") -> bool:
        """Ticks off what the noun names, in the official order."""
        if noun in self.safe or present.tick(noun, str.__eq__):
            return False
        tempting.tick(noun, str.__eq__)
        tempting.tick(noun, self.nouns.are_similar)
        return not present.tick(noun, self.nouns.are_similar)


class _Checklist:
    """Objects, and which of them an answer has named."""

    def __init__(self, objects: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> None:
        self.ticked = [False] * len(objects)
        # Officially, any object's alias comes before the objects' own names.
        self._names = [
            (n, word) for n, name in enumerate(objects) for word in aliases.get(name, ())
        ]
        self._names += enumerate(objects)

    def tick(self, noun: str, matches: Callable[[str, str], bool]) -> bool:
        """Tick the first object that the noun names, if there is one."""
        for index, name in self._names:
            if matches(noun, name):
                self.ticked[index] = True
                return True
        return False


def _rows(path: Path) -> dict[str, Record]:
    return by_id(((row.id("id"), row) for row in read_records(path)), path)
