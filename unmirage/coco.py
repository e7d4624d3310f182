"""A folder in COCO's layout: `<split>/` beside `annotations/instances_<split>.json`.

pycocotools would keep every mask and an index of them, gigabytes that no metric here reads.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from unmirage.errors import UnmirageError
from unmirage.records import by_id, normal_id, read_text, some_of
from unmirage.samples import Sample
from unmirage.storage import Location, Place

T = TypeVar("T")


def is_coco(root: Location) -> bool:
    return bool(_split_names(Place.at(root)))


@dataclass(frozen=True, slots=True)
class _Split:
    samples: list[Sample]
    categories: list[str]


class Coco:
    """Reads a split's annotations on first use, and once."""

    def __init__(self, root: Location, only: str | None = None) -> None:
        """With `only`, the other splits are never opened."""
        self.root = Place.at(root)
        self.splits = _split_names(self.root)
        self._loaded: dict[str, _Split] = {}
        if not self.splits:
            raise UnmirageError(f"{root} is no COCO root: it has no annotations/instances_*.json")
        if only is not None:
            self._check(only)
            self.splits = (only,)

    @property
    def categories(self) -> tuple[str, ...]:
        """Every category that a split declares, whether or not an image shows it."""
        names = (name for split in self.splits for name in self._split(split).categories)
        return tuple(dict.fromkeys(names))

    def samples(self, split: str) -> list[Sample]:
        """The split's images, in the order of their ids."""
        return list(self._split(split).samples)

    def _check(self, split: str) -> None:
        if split not in self.splits:
            raise UnmirageError(f'{self.root} has no split "{split}", only {some_of(self.splits)}')

    def _split(self, split: str) -> _Split:
        if split not in self._loaded:
            self._check(split)
            self._loaded[split] = self._read(split)
        return self._loaded[split]

    def _read(self, split: str) -> _Split:
        captions = defaultdict(list)
        if (path := self.root / "annotations" / f"captions_{split}.json").exists():
            for row in _decode(path, _Captions).annotations:
                captions[normal_id(row.image_id)].append(row.caption.strip())

        path = self.root / "annotations" / f"instances_{split}.json"
        file = _decode(path, _Instances)
        names = {normal_id(category.id): category.name.strip() for category in file.categories}
        files = by_id(((normal_id(image.id), image.file_name) for image in file.images), path)
        objects: dict[str, dict[str, None]] = {key: {} for key in files}
        try:
            for label in dict.fromkeys(file.annotations):
                objects[normal_id(label.image_id)][names[normal_id(label.category_id)]] = None
        except KeyError as error:
            problem = f"it lacks the image or category {error}"
            raise UnmirageError(f"{path} is not in COCO's format: {problem}") from error
        folder = self.root / split
        samples = [
            Sample(key, (folder / files[key]).uri, tuple(captions[key]), tuple(objects[key]))
            for key in sorted(files, key=lambda key: (len(key), key))  # numeric order
        ]
        return _Split(samples, list(names.values()))


def _split_names(root: Place) -> tuple[str, ...]:
    files = (root / "annotations").names("instances_*.json")
    return tuple(file.removeprefix("instances_").removesuffix(".json") for file in files)


def _decode(path: Place, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(path.on_disk()), type=kind)
    except msgspec.DecodeError as error:
        raise UnmirageError(f"{path} is not in COCO's format: {error}") from error


# Only the fields named here are built, which skips the masks: most of a file.
_Id = int | float | str


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str


class _Category(msgspec.Struct):
    id: _Id
    name: str


class _Label(msgspec.Struct, frozen=True, gc=False):
    image_id: _Id
    category_id: _Id


class _Caption(msgspec.Struct, gc=False):
    image_id: _Id
    caption: str


class _Instances(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Label]


class _Captions(msgspec.Struct):
    annotations: list[_Caption]
