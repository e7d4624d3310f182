"""Divides a data folder into disjoint images for training, tuning and testing."""

import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import combinations

from unmirage.coco import Coco, is_coco
from unmirage.errors import UnmirageError
from unmirage.images import find_images
from unmirage.metrics.statistics import grouped
from unmirage.records import some_of
from unmirage.samples import Sample
from unmirage.settings import SplitSettings
from unmirage.storage import Location, Place

MAX_SKIPPED_SHARE = 0.05


@dataclass(frozen=True)
class Splits:
    train: list[Sample]
    tune: list[Sample] = field(default_factory=list)
    test: list[Sample] = field(default_factory=list)
    categories: tuple[str, ...] = ()
    """Empty for images with no labels."""

    @property
    def labelled(self) -> bool:
        return bool(self.categories)


def load_splits(root: Location, sizes: SplitSettings, seed: int) -> Splits:
    if not is_coco(root):
        return _split_folder(find_images(root), sizes, seed)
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
    """What must stay the same for work on `samples` to be reused. Refuses many missing files."""
    listing = cache(Place.listing)

    def stamp(file: Place) -> tuple[int, int] | tuple[()]:
        with suppress(OSError, KeyError):
            if file.remote:
                return (info := listing(file.parent)[file.name]).size, info.mtime_ns
            return (stat := os.stat(file.uri)).st_size, stat.st_mtime_ns  # noqa: PTH116
        return ()

    stamps = [stamp(Place(sample.path)) for sample in samples]
    missing = [sample.path for sample, found in zip(samples, stamps, strict=True) if not found]
    require_few_skipped(missing, len(samples), "are missing")
    return [(s.id, s.captions, s.prompts, *found) for s, found in zip(samples, stamps, strict=True)]


def require_few_skipped(skipped: Collection[str], images: int, problem: str) -> None:
    """One bad file should not end a long job, and a disk that is not mounted should."""
    if skipped and len(skipped) > min(images - 1, max(1, MAX_SKIPPED_SHARE * images)):
        raise UnmirageError(
            f"{len(skipped):,} of {images:,} images {problem} ({some_of(skipped, 3)}): "
            "mend or remove them"
        )


def _split_folder(images: list[Sample], sizes: SplitSettings, seed: int) -> Splits:
    """By the subfolders train, tune and test if it has just those, and otherwise at random."""
    pools = grouped((image.id.partition("/")[0], image) for image in images)
    if pools.keys() == {"train", "tune", "test"}:
        train, tune, test = (choose(pools[n], size, seed) for n, size in asdict(sizes).items())
        return Splits(train, tune, test)
    images = choose(images, None, seed)
    tested = min(sizes.test, len(images) // 5)
    held = tested + min(sizes.tune, tested and max(1, len(images) // 10))
    return Splits(images[held:][: sizes.train], images[tested:held], images[:tested])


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
