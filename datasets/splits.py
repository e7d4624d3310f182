"""Divides a data folder into disjoint images for training, tuning and testing."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from unmirage.coco import Coco, is_coco
from unmirage.errors import UnmirageError
from unmirage.images import find_images
from unmirage.records import some_of
from unmirage.samples import Sample
from unmirage.settings import SplitSettings


@dataclass(frozen=True)
class Splits:
    train: list[Sample]
    tune: list[Sample] = field(default_factory=list)
    test: list[Sample] = field(default_factory=list)
    categories: tuple[str, ...] = ()
    """Empty for images with no labels."""


def load_splits(root: Path, sizes: SplitSettings, seed: int) -> Splits:
    if not is_coco(root):
        return Splits(choose(find_images(root), sizes.train, seed))
    coco = Coco(root)
    train, tune, test = _pools(coco, sizes, seed)
    splits = Splits(
        choose(train, sizes.train, seed),
        choose(tune, sizes.tune, seed),
        choose(test, sizes.test, seed),
        coco.categories,
    )
    named = {"train": splits.train, "tune": splits.tune, "test": splits.test}
    for (first, ours), (second, theirs) in combinations(named.items(), 2):
        if both := sorted({s.id for s in ours} & {s.id for s in theirs}):
            raise UnmirageError(f"{root} has images in both {first} and {second}: {some_of(both)}")
    return splits


def choose(samples: Iterable[Sample], count: int | None, seed: int) -> list[Sample]:
    """A random `count` of the samples that depends on their ids alone, not on their order."""
    return sorted(samples, key=lambda s: hashlib.sha256(f"{seed}/{s.id}".encode()).digest())[:count]


def describe(samples: Sequence[Sample]) -> list[object]:
    """What must stay the same for work on `samples` to be reused. Fails on a missing file."""
    try:
        files = [Path(sample.path).stat() for sample in samples]
    except OSError as error:
        raise UnmirageError(f"cannot read the image {error.filename}: {error.strerror}") from error
    return [
        (sample.id, sample.captions, sample.prompts, file.st_size, file.st_mtime_ns)
        for sample, file in zip(samples, files, strict=True)
    ]


def _pools(coco: Coco, sizes: SplitSettings, seed: int) -> tuple[list[Sample], ...]:
    if {"train", "tune", "test"} <= set(coco.splits):
        return tuple(coco.samples(split) for split in ("train", "tune", "test"))
    for year in ("2014", "2017", ""):  # CHAIR is reported on val2014, which train2017 overlaps
        if {f"train{year}", f"val{year}"} <= set(coco.splits):
            held = choose(coco.samples(f"val{year}"), None, seed)
            tested = min(sizes.test, len(held) * sizes.test // (sizes.test + sizes.tune))
            return coco.samples(f"train{year}"), held[tested:], held[:tested]
    raise UnmirageError(
        f"{coco.root} has annotations for {some_of(coco.splits)}, but needs train, tune and test, "
        "or COCO's train and val of one year"
    )
