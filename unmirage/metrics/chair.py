"""CHAIR (Rohrbach et al., 2018), with the numbers that show when it has been cheated."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unmirage.errors import UnmirageError
from unmirage.metrics.statistics import (
    Interval,
    Ratio,
    harmonic_mean,
    paired_bootstrap,
    signed_rank,
)
from unmirage.metrics.vocabulary import Reader, Vocabulary
from unmirage.records import require
from unmirage.samples import Sample


@dataclass(frozen=True, slots=True)
class ChairScores:
    """In percent, but for `words` and `captions`."""

    chair_s: float
    """Captions that mention an object which is not there."""
    chair_i: float
    """Mentions that are false, counting repeats."""
    chair_i_distinct: float
    """The same over each caption's distinct objects, which repeating a true one cannot lower."""
    recall: float
    """Objects in the images that the captions mention."""
    words: float
    """The mean length of a caption."""
    repetition: float
    """4-grams of words that occurred earlier in the same caption."""
    f1: float
    """Of recall and precision, which is 100 - chair_i_distinct."""
    captions: int
    vocabulary: str


@dataclass(frozen=True, slots=True)
class Comparison:
    base: ChairScores
    base_cut_to_length: ChairScores
    difference: dict[str, Interval]
    """The paired bootstrap's 95% interval of method minus base."""
    wilcoxon_p: dict[str, float]


class CaptionCounts(NamedTuple):
    mentions: int
    false_mentions: int
    objects: int
    false_objects: int
    present: int
    words: int
    ngrams: int
    repeated_ngrams: int


@dataclass(frozen=True, slots=True)
class Tally:
    counts: Mapping[str, CaptionCounts]
    """By image id."""
    vocabulary: str

    def scores(self) -> ChairScores:
        pooled = {name: ratio.pooled() for name, ratio in self.ratios().items()}
        f1 = harmonic_mean(100 - pooled["chair_i_distinct"], pooled["recall"])
        return ChairScores(**pooled, f1=f1, captions=len(self.counts), vocabulary=self.vocabulary)

    def ratios(self) -> dict[str, Ratio]:
        """Each score's terms, in the order of the image ids, so that two tallies pair up."""
        rows = np.array([self.counts[image] for image in sorted(self.counts)], dtype=float)
        mentions, false_mentions, objects, false_objects, present, words, ngrams, repeated = rows.T
        captions = np.ones(len(rows))
        return {
            "chair_s": Ratio(np.sign(false_mentions), captions),
            "chair_i": Ratio(false_mentions, mentions),
            "chair_i_distinct": Ratio(false_objects, objects),
            "recall": Ratio(objects - false_objects, present),
            "words": Ratio(words, captions, scale=1),
            "repetition": Ratio(repeated, ngrams),
        }


def truth_of(sample: Sample, vocabulary: Vocabulary) -> frozenset[str]:
    """The annotated categories, and those that the reference captions mention."""
    if sample.objects is None:
        raise UnmirageError(f"image {sample.id} has no object labels, which CHAIR needs")
    annotated = {vocabulary.category_of(name) or name for name in sample.objects}
    described = {m.category for caption in sample.captions for m in vocabulary.mentions(caption)}
    return frozenset(annotated | described)


def tally(
    captions: Mapping[str, str], truth: Mapping[str, frozenset[str]], vocabulary: Reader
) -> Tally:
    """Count the true and false objects of each caption. Both mappings go by image id."""
    if not captions:
        raise UnmirageError("there are no captions to score")
    require(captions, truth, "these images have no ground truth: {}")
    labels = sorted(set().union(*(truth[image] for image in captions)))
    require(labels, vocabulary.categories, "the vocabulary lacks these categories: {}")
    counts = {image: _count(text, truth[image], vocabulary) for image, text in captions.items()}
    return Tally(counts, vocabulary.name)


def beside_base(
    method: Mapping[str, str],
    base: Mapping[str, str],
    truth: Mapping[str, frozenset[str]],
    vocabulary: Reader,
) -> Comparison:
    cut = cut_to_length(base, method)
    ours, theirs, control = (tally(texts, truth, vocabulary) for texts in (method, base, cut))
    return Comparison(
        theirs.scores(), control.scores(), compare(ours, theirs), wilcoxon(ours, theirs)
    )


def compare(method: Tally, base: Tally, seed: int = 0) -> dict[str, Interval]:
    """For each score, the paired bootstrap's 95% interval of method minus base."""
    return paired_bootstrap(_paired(method, base), seed)


def wilcoxon(method: Tally, base: Tally) -> dict[str, float]:
    """For each score, the two-sided p-value of the signed-rank test over images."""
    return {name: signed_rank(*pair) for name, pair in _paired(method, base).items()}


def cut_to_length(base: Mapping[str, str], method: Mapping[str, str]) -> dict[str, str]:
    """Each base caption cut to as many words as the method wrote for that image.

    Hallucinations come late in a caption, so this is what the method gains by stopping alone.
    """
    _require_same_images(method, base)
    return {image: _first_words(text, len(method[image].split())) for image, text in base.items()}


def _count(caption: str, present: frozenset[str], vocabulary: Reader) -> CaptionCounts:
    mentioned = [mention.category for mention in vocabulary.mentions(caption)]
    false = [category for category in mentioned if category not in present]
    words = caption.lower().split()
    ngrams = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    return CaptionCounts(
        mentions=len(mentioned),
        false_mentions=len(false),
        objects=len(set(mentioned)),
        false_objects=len(set(false)),
        present=len(present),
        words=len(words),
        ngrams=len(ngrams),
        repeated_ngrams=len(ngrams) - len(set(ngrams)),
    )


def _first_words(text: str, count: int) -> str:
    return "".join(re.findall(r"\s*\S+", text)[:count])


def _paired(method: Tally, base: Tally) -> dict[str, tuple[Ratio, Ratio]]:
    _require_same_images(method.counts, base.counts)
    if method.vocabulary != base.vocabulary:
        raise UnmirageError(f'"{method.vocabulary}" and "{base.vocabulary}" scores do not compare')
    baseline = base.ratios()
    return {name: (ratio, baseline[name]) for name, ratio in method.ratios().items()}


def _require_same_images(method: Mapping[str, object], base: Mapping[str, object]) -> None:
    require(method, base, "a paired comparison needs base captions for these images too: {}")
    require(base, method, "a paired comparison needs the method's captions for these too: {}")
