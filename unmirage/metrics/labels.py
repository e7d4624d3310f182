"""The objects that are really in each image, from a COCO root or from a JSON map."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from unmirage.coco import Coco
from unmirage.errors import UnmirageError
from unmirage.metrics.chair import truth_of
from unmirage.metrics.options import Options
from unmirage.metrics.vocabulary import Vocabulary, vocabulary_for
from unmirage.records import by_id, normal_id, read_records, require, some_of
from unmirage.samples import Sample


@dataclass(frozen=True, slots=True)
class Labels:
    source: Path
    samples: list[Sample]
    vocabulary: Vocabulary

    @classmethod
    def of(cls, objects: dict[str, tuple[str, ...]], source: Path, options: Options) -> "Labels":
        """A map declares no categories, so it is taken to label all that the vocabulary knows."""
        vocabulary = vocabulary_for(None, (), options.vocabulary)
        unknown = {n for names in objects.values() for n in names if not vocabulary.category_of(n)}
        samples = [Sample(key, key, objects=names) for key, names in objects.items()]
        return cls(source, samples, vocabulary.including(unknown))

    def truth(self, images: Collection[str]) -> dict[str, frozenset[str]]:
        """The categories in each of these images, which go by id or else by file name."""
        ids, files = defaultdict(list), defaultdict(list)
        for sample in self.samples:
            ids[sample.id].append(sample)
            files[_name(sample.path)].append(sample)
        found = {key: hits for key in images if (hits := ids[key] or files[_name(key)])}
        require(images, found, f"{self.source} has no ground truth for these images: {{}}")
        # COCO 2014 and 2017 share images, but other data may start its ids anew in each split.
        if unclear := [key for key, hits in found.items() if len(set(map(_identity, hits))) > 1]:
            problem = f"several splits of {self.source} use these ids: {some_of(unclear)}"
            raise UnmirageError(f"{problem}. Choose one with --split")
        # An id and a file name may be the same image.
        by_id(((hits[0].path, key) for key, hits in found.items()), "the file of answers")
        return {key: truth_of(hits[0], self.vocabulary) for key, hits in found.items()}


def read_labels(source: Path, options: Options) -> Labels:
    if source.is_dir():
        coco = Coco(source, options.split)
        samples = [sample for split in coco.splits for sample in coco.samples(split)]
        return Labels(source, samples, vocabulary_for(source, coco.categories, options.vocabulary))

    if source.match("annotations/instances_*.json"):
        raise UnmirageError(f"give the COCO root, {source.parents[1]}, in place of {source.name}")
    rows = read_records(source)
    objects = by_id(((r.id("image_id", "id"), r.texts("objects", "value")) for r in rows), source)
    return Labels.of(objects, source, options)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _identity(sample: Sample) -> tuple[str, frozenset[str]]:
    return normal_id(_name(sample.path)), frozenset(sample.objects or ())
