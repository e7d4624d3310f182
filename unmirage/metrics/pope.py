"""POPE (Li et al., 2023): is there a given object in the image?"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unmirage.coco import Coco
from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import SHORT_ANSWER, Benchmark, Item
from unmirage.metrics.options import PopeKind
from unmirage.metrics.yes_no import (
    Verdict,
    YesNoScores,
    leading_yes_no,
    read_label,
    yes_no_scores,
)
from unmirage.records import Record, by_id, read_records
from unmirage.samples import Question, Sample

_OBJECT = re.compile(r"Is there an? (.+?) in the ")


@dataclass(frozen=True, slots=True)
class Presence:
    question: Question
    image_id: str
    name: str
    present: bool


def build_questions(
    samples: Iterable[Sample], kind: PopeKind, per_image: int = 6, seed: int = 0
) -> list[Presence]:
    """For each image, up to `per_image` questions: a present object, then an absent one, in turn.

    The absent one is drawn at random, or is the most frequent in `samples` ("popular"), or the
    most frequent beside the present one ("adversarial").
    """
    samples = sorted(samples, key=lambda sample: sample.id)
    frequency: Counter[str] = Counter()
    beside: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        frequency.update(objects := sample.objects or ())
        for name in objects:
            beside[name].update(objects)

    questions = []
    for sample in samples:
        objects = sample.objects or ()
        absent = sorted(frequency.keys() - objects)
        random.Random(f"{seed}/{sample.id}").shuffle(absent)  # which also breaks the ties
        for name in objects[: min(per_image // 2, len(absent))]:
            weight = {"random": Counter(), "popular": frequency, "adversarial": beside[name]}[kind]
            absent.remove(decoy := max(absent, key=weight.__getitem__))
            questions += [_ask(sample, name, present=True), _ask(sample, decoy, present=False)]
    return questions


def says_yes(answer: str) -> bool:
    """The official reading: yes, unless the first sentence has "No", "no" or "not"."""
    words = answer.partition(".")[0].replace(",", "").split(" ")
    return {"No", "no", "not"}.isdisjoint(words)


class Pope(Benchmark[bool, YesNoScores]):
    """The truth is an official question file, or a COCO root to build the questions from."""

    max_new_tokens = 16

    def read_items(self, truth: Path) -> dict[str, Item[bool]]:
        if truth.is_dir():
            return self._build(Coco(truth, self.options.split))
        items = []
        for row in read_records(truth):
            prompt = f"{row.text('text', 'question')}\n{SHORT_ANSWER}"
            item = Item(row.text("image"), prompt, read_label(row, "label", "answer"))
            items.append((row.id(*self.id_fields), item))
        return by_id(items, truth)

    def id_of(self, row: Record) -> str:
        """The three official files share their ids, so a row's own question is checked too."""
        key = super().id_of(row)
        if key in self.items and row.has("prompt", "question"):
            theirs = _OBJECT.search(row.text("prompt", "question"))
            ours = _OBJECT.search(self.items[key].prompt)
            if theirs and ours and theirs[1] != ours[1]:
                problem = f'question {key} is about "{theirs[1]}", but "{ours[1]}" in {self.source}'
                raise row.error(f"{problem}. Is that the file that was asked?")
        return key

    def grade(self, answers: Mapping[str, str]) -> YesNoScores:
        said = {key: says_yes(answer.strip()) for key, answer in answers.items()}
        # The official reading takes "", "maybe" and "NO" for yes. Keep it, and show how often.
        unparsed = sum(
            said[key] and leading_yes_no(answer) is not True for key, answer in answers.items()
        )
        verdicts = (Verdict(said[key], self.items[key].truth) for key in answers)
        return replace(yes_no_scores(verdicts, positive=True), unparsed=unparsed)

    def _build(self, coco: Coco) -> dict[str, Item[bool]]:
        if len(coco.splits) > 1:
            raise UnmirageError(f"choose the images with --split: {', '.join(coco.splits)}")
        options = self.options
        samples = _richest(coco.samples(coco.splits[0]), options.pope_images, options.pope_seed)
        built = build_questions(samples, options.pope_kind, seed=options.pope_seed)
        if not built:
            raise UnmirageError(f"POPE needs images in {coco.root} whose objects differ")
        return {p.question.id: Item(p.question.path, p.question.text, p.present) for p in built}


def _richest(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """A random choice of images with three objects or more, as POPE's, and then of the others."""
    shuffled = random.Random(seed).sample(samples, len(samples))
    return sorted(shuffled, key=lambda sample: -min(len(sample.objects or ()), 3))[:count]


def _ask(sample: Sample, name: str, present: bool) -> Presence:
    article = "an" if name.lower().startswith(tuple("aeiou")) else "a"
    text = f"Is there {article} {name.replace('_', ' ')} in the image?\n{SHORT_ANSWER}"
    return Presence(Question(f"{sample.id}/{name}", sample.path, text), sample.id, name, present)
