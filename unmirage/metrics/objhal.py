"""Object HalBench (Yu et al., 2023): CHAIR over the objects that a judge finds in each answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import Benchmark, Item
from unmirage.metrics.english import noun_forms, phrase_of
from unmirage.metrics.judge import Grades, Judge
from unmirage.metrics.labels import read_labels
from unmirage.metrics.statistics import mean_percent
from unmirage.records import by_id, read_records

PROMPT = """\
Below are a question about a picture and a model's answer. List the physical objects, people and \
animals that the answer claims are visible in the picture. Leave out whatever it denies, only \
guesses at, or mentions as a comparison. Name each by a short noun phrase without adjectives.

Question: {question}
Answer: {answer}

Reply with nothing but a JSON list of strings, such as ["dog", "tennis racket"], or [] for none.
"""


@dataclass(frozen=True, slots=True)
class ObjHalScores:
    """In percent, but for `words` and the counts."""

    response_rate: float
    """Answers with a false object, among those that mention any object."""
    mention_rate: float
    """Mentions that are false."""
    recall: float
    words: float
    unparsed: int
    unparsed_replies: dict[str, str]
    questions: int
    judge: str
    vocabulary: str


def parse_objects(reply: str) -> list[str] | None:
    """The reply's last JSON list of strings, which may sit in an object or a code block."""
    lists = re.findall(r'\[\s*(?:"[^"\\\x00-\x1f]*"(?:\s*,\s*"[^"\\\x00-\x1f]*")*)?\s*\]', reply)
    return json.loads("".join(lists[-1].splitlines())) if lists else None


class ObjectHalBench(Benchmark[frozenset[str], ObjHalScores]):
    """The truth is the question file. The images' objects come from `Options.objects`."""

    max_new_tokens = 512
    id_fields = ("image_id", "id", "question_id")

    def read_items(self, truth: Path) -> dict[str, Item[frozenset[str]]]:
        options = self.options
        if options.objects is None:
            raise UnmirageError(
                "Object HalBench needs the images' labels: give --objects COCO_ROOT"
            )
        judged = options.judge_url or options.judge_model or options.judge_prompt
        self.judge = Judge(options, PROMPT, parse_objects) if judged else None
        rows = read_records(truth)
        prompts = by_id(((r.id("image_id"), r.text("question", "prompt")) for r in rows), truth)
        labels = read_labels(options.objects, options)
        self.vocabulary = labels.vocabulary
        images = prompts.keys() & {s.id for s in labels.samples} if options.partial else prompts
        present = labels.truth(images)
        return {key: Item(key, prompts[key], present[key]) for key in prompts if key in present}

    def grade(self, answers: Mapping[str, str]) -> ObjHalScores:
        named = self._objects_named(answers)
        truth = {key: self.items[key].truth for key in named.parsed}
        false = [[name not in truth[key] for name in named.parsed[key]] for key in truth]
        return ObjHalScores(
            response_rate=mean_percent(any(flags) for flags in false if flags),
            mention_rate=mean_percent(flag for flags in false for flag in flags),
            recall=mean_percent(name in named.parsed[key] for key in truth for name in truth[key]),
            words=sum(len(answer.split()) for answer in answers.values()) / len(answers),
            unparsed=len(named.unparsed),
            unparsed_replies=named.unparsed,
            questions=len(answers),
            judge=self.judge.name if self.judge else "none: words are matched by rule",
            vocabulary=self.vocabulary.name,
        )

    def _objects_named(self, answers: Mapping[str, str]) -> Grades[list[str]]:
        """The category of each mention. Both modes follow the official ones on repeats."""
        if self.judge is None:
            mentions = {key: self.vocabulary.mentions(text) for key, text in answers.items()}
            return Grades({key: [m.category for m in mentions[key]] for key in answers}, {})
        cases = {
            key: {"question": self.items[key].prompt, "answer": answer}
            for key, answer in answers.items()
            if len(answer.split()) > 3  # officially, a shorter answer names nothing
        }
        grades = self.judge.grade(cases)
        lists = {key: grades.parsed.get(key, []) for key in answers if key not in grades.unparsed}
        return Grades({key: self._by_word(names) for key, names in lists.items()}, grades.unparsed)

    def _by_word(self, names: list[str]) -> list[str]:
        """One category for each distinct word: "man" and "woman" are two, "dog" and "dogs" one."""
        text = "; ".join(f"the {name}" for name in names)  # which makes each a noun
        words = {
            phrase_of(text[m.start : m.end]): m.category for m in self.vocabulary.mentions(text)
        }
        plurals = {form for word in words for form in noun_forms(word) if form != word}
        return [category for word, category in words.items() if word not in plurals]
