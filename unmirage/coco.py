"""A folder in COCO's layout: `<split>/` beside `annotations/instances_<split>.json`.

pycocotools would keep every mask and an index of them, gigabytes that no metric here reads.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.records import by_id, normal_id, read_object, some_of
from unmirage.samples import Sample


def is_coco(root: Path) -> bool:
    return bool(_split_names(root))


@dataclass(frozen=True, slots=True)
class _Split:
    samples: list[Sample]
    categories: list[str]


class Coco:
    """Reads a split's annotations on first use, and once."""

    def __init__(self, root: Path, only: str | None = None) -> None:
        """With `only`, the other splits are never opened."""
        self.root = root.resolve()
        self.splits = _split_names(root)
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
        captions = _read_captions(self.root / "annotations" / f"captions_{split}.json")
        path = self.root / "annotations" / f"instances_{split}.json"
        file = read_object(path, skip=["segmentation"])
        with _coco_format(path):
            names = {normal_id(c["id"]): c["name"].strip() for c in file.get(list, "categories")}
            images = by_id(((normal_id(i["id"]), i) for i in file.get(list, "images")), path)
            objects: dict[str, dict[str, None]] = {key: {} for key in images}
            labels = ((a["image_id"], a["category_id"]) for a in file.get(list, "annotations"))
            for image, category in dict.fromkeys(labels):
                objects[normal_id(image)][names[normal_id(category)]] = None
            folder = str(self.root / split)
            samples = [
                Sample(
                    id=key,
                    path=f"{folder}/{images[key]['file_name']}",
                    captions=tuple(captions.get(key, ())),
                    objects=tuple(objects[key]),
                )
                for key in sorted(images, key=lambda key: (len(key), key))  # numeric order
            ]
        return _Split(samples, list(names.values()))


def _split_names(root: Path) -> tuple[str, ...]:
    files = root.glob("annotations/instances_*.json")
    return tuple(sorted(file.stem.removeprefix("instances_") for file in files))


def _read_captions(path: Path) -> dict[str, list[str]]:
    captions = defaultdict(list)
    if path.exists():
        with _coco_format(path):
            for row in read_object(path).get(list, "annotations"):
                captions[normal_id(row["image_id"])].append(row["caption"].strip())
    return captions


@contextmanager
def _coco_format(path: Path) -> Iterator[None]:
    """Blames the file for a failed look-up, which is cheaper than checking a million rows."""
    try:
        yield
    except KeyError as error:
        problem = f"it lacks the field, image or category {error}"
        raise UnmirageError(f"{path} is not in COCO's format: {problem}") from error
    except (TypeError, AttributeError) as error:
        raise UnmirageError(f"{path} is not in COCO's format: {error}") from error
