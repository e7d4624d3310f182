"""Ratios, and whether two methods differ on the same images."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 10_000

T = TypeVar("T")
Counts = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Interval:
    low: float
    high: float

    @property
    def standard_error(self) -> float:
        return (self.high - self.low) / (2 * 1.96)


@dataclass(frozen=True, slots=True)
class Ratio:
    """A score that pools over images: `scale * sum(part) / sum(whole)`."""

    part: Counts  # [images]
    whole: Counts  # [images]
    scale: float = 100.0

    def pooled(self) -> float:
        return float(self.scale * _divide(self.part.sum(), self.whole.sum()))

    def per_image(self) -> Counts:
        return self.scale * _divide(self.part, self.whole)

    def weighted(self, weights: Counts) -> Counts:
        """The score of each resample, given how often it drew each image: [resamples, images]."""
        return self.scale * _divide(weights @ self.part, weights @ self.whole)


def mean_percent(values: Iterable[float]) -> float:
    """A share of nothing is 0."""
    values = list(values)
    return 100 * sum(values) / len(values) if values else 0.0


def grouped(pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def harmonic_mean(a: float, b: float) -> float:
    return 2 * a * b / (a + b) if a + b else 0.0


def paired_bootstrap(pairs: Mapping[str, tuple[Ratio, Ratio]], seed: int) -> dict[str, Interval]:
    """The 95% percentile interval of each first minus its second, all from the same draws."""
    rng, images = np.random.default_rng(seed), len(next(iter(pairs.values()))[0].part)
    differences: dict[str, list[Counts]] = {name: [] for name in pairs}
    for _ in range(RESAMPLES // 100):  # in blocks, so that memory stays small for many images
        draws = rng.integers(images, size=(100, images))
        weights = np.array([np.bincount(row, minlength=images) for row in draws], dtype=float)
        for name, (method, base) in pairs.items():
            differences[name].append(method.weighted(weights) - base.weighted(weights))
    return {
        name: Interval(*np.percentile(found, [2.5, 97.5]).tolist())
        for name, found in differences.items()
    }


def signed_rank(method: Ratio, base: Ratio) -> float:
    """The two-sided p-value of Wilcoxon's test on the scores of single images."""
    from scipy import stats  # a second to import, which plain scoring should not pay

    # Rounded, so that 1/3 - 0 and 1 - 2/3 tie as they should.
    differences = np.round(method.per_image() - base.per_image(), 9)
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


def auroc(scores: ArrayLike, positive: ArrayLike) -> float | None:
    """The chance that a positive outscores a negative, or None where one kind is missing."""
    high, low = _sides(scores, positive)
    if not (len(high) and len(low)):
        return None
    below, tied_too = (np.searchsorted(np.sort(low), high, side) for side in ("left", "right"))
    return float((below + tied_too).mean() / 2 / len(low))


def overlap(scores: ArrayLike, positive: ArrayLike, bins: int = 20) -> float | None:
    """The area that the two kinds' histograms share: 0 where they are apart, 1 where alike."""
    sides = _sides(scores, positive)
    if not all(map(len, sides)):
        return None
    edges = np.histogram_bin_edges(np.concatenate(sides), bins)
    return float(np.minimum(*(np.histogram(side, edges)[0] / len(side) for side in sides)).sum())


def _sides(scores: ArrayLike, positive: ArrayLike) -> tuple[Counts, Counts]:
    values, chosen = np.asarray(scores).astype(float), np.asarray(positive).astype(bool)
    return values[chosen], values[~chosen]


def _divide(part: Counts | float, whole: Counts | float) -> Counts:
    return np.divide(part, whole, out=np.zeros_like(part), where=np.not_equal(whole, 0))
