"""CHAIR as a benchmark: one caption for each image, scored against the image's objects."""

from collections.abc import Mapping
from pathlib import Path

from unmirage.metrics import chair
from unmirage.metrics.benchmark import Benchmark, Item
from unmirage.metrics.labels import read_labels
from unmirage.records import read_records, require
from unmirage.settings import ModelSettings


class Chair(Benchmark[None, chair.ChairScores]):
    """The truth is a COCO root, or a JSON map from image id to object names."""

    max_new_tokens = 512
    id_fields = ("image_id", "image", "id", "question_id")

    def read_items(self, truth: Path) -> dict[str, Item[None]]:
        self.labels = read_labels(truth, self.options)
        items = {s.id: Item(s.path, ModelSettings.prompt, None) for s in self.labels.samples}
        if not (file := self.options.image_list):
            return items
        listed = list(map(self.id_of, read_records(file)))
        require(listed, items, f"{truth} lacks these images of {file}: {{}}")
        return {key: items[key] for key in listed}

    def score(self, answers: Mapping[str, str]) -> chair.ChairScores:
        """CHAIR has no fixed list of images: any that have labels will do."""
        return self.grade(answers)

    def grade(self, answers: Mapping[str, str]) -> chair.ChairScores:
        return chair.tally(answers, self.labels.truth(answers), self.labels.vocabulary).scores()

    def compare(self, method: Mapping[str, str], base: Mapping[str, str]) -> chair.Comparison:
        return chair.beside_base(method, base, self.labels.truth(base), self.labels.vocabulary)
