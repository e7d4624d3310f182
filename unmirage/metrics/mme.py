"""MME (Fu et al., 2023): two yes/no questions about each image, in fourteen subtasks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import Benchmark, Item
from unmirage.metrics.statistics import grouped, mean_percent
from unmirage.metrics.yes_no import read_label
from unmirage.records import Record, by_id, read_text, require

PERCEPTION = (
    *("existence", "count", "position", "color", "posters"),
    *("celebrity", "scene", "landmark", "artwork", "OCR"),
)
COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")

_COLUMNS = ("image", "question", "label", "response")


@dataclass(frozen=True, slots=True)
class MMEScores:
    perception: float
    """The sum of its ten subtasks, so at most 2000."""
    cognition: float
    """The sum of its four, so at most 800."""
    subtasks: dict[str, float]
    """The percentage of questions right, plus that of images with both right."""
    yes_ratio: float
    unparsed: int
    questions: int


def parse_answer(answer: str) -> bool | None:
    """The official reading: yes or no within the first four characters."""
    start = answer.strip().lower()[:4]
    return True if "yes" in start else False if "no" in start else None


class MME(Benchmark[bool, MMEScores]):
    """The truth is a folder of `<subtask>.txt`. Ids are `<subtask>/<image's stem>/<0 or 1>`."""

    max_new_tokens = 16

    def read_items(self, truth: Path) -> dict[str, Item[bool]]:
        pairs = grouped(
            (_pair_id(image), Item(image, row.text("question"), read_label(row, "label")))
            for image, row in _read_tables(truth)
        )
        complete = {pair for pair, items in pairs.items() if len(items) == 2}
        require(pairs, complete, f"{truth} should have two questions for each of these: {{}}")
        return {f"{pair}/{n}": item for pair in pairs for n, item in enumerate(pairs[pair])}

    def read_answers(self, path: Path) -> dict[str, str]:
        """Also reads the official tool's folder, where the answer is a fourth column."""
        if not path.is_dir():
            return super().read_answers(path)
        rows = _read_tables(path)
        return by_id(((self._match(image, r), r.text("response")) for image, r in rows), path)

    def id_of(self, row: Record) -> str:
        key = row.text(*self.id_fields)  # as written: several subtasks use one COCO image
        return key if key in self.items else self._match(key, row)

    def grade(self, answers: Mapping[str, str]) -> MMEScores:
        said = {key: parse_answer(answer) for key, answer in answers.items()}
        pairs = grouped((key[:-2], said[key] == self.items[key].truth) for key in answers)
        both = (f"{pair}/{n}" for pair in pairs for n in (0, 1))
        require(both, answers, "MME scores an image's two questions together, so it needs: {}")
        by_subtask = grouped((pair.partition("/")[0], right) for pair, right in pairs.items())
        subtasks = {
            name: mean_percent(sum(right) / 2 for right in images) + mean_percent(map(all, images))
            for name, images in by_subtask.items()
        }
        return MMEScores(
            perception=sum(subtasks.get(name, 0.0) for name in PERCEPTION),
            cognition=sum(subtasks.get(name, 0.0) for name in COGNITION),
            subtasks=subtasks,
            yes_ratio=mean_percent(answer is True for answer in said.values()),
            unparsed=sum(answer is None for answer in said.values()),
            questions=len(answers),
        )

    def _match(self, image: str, row: Record) -> str:
        """Which of the image's questions a row answers, since other programs give both one id.

        The nearer one is taken, as copies of MME differ in spacing and in the closing instruction.
        """
        if f"{(pair := _pair_id(image))}/0" not in self.items:
            return image
        asked = _bare(row.text("prompt", "question"))
        first, second = (
            SequenceMatcher(None, asked, _bare(self.items[f"{pair}/{n}"].prompt), False).ratio()
            for n in (0, 1)
        )
        if first == second:
            raise row.error(f"cannot tell which question about {image} this answers")
        return f"{pair}/{int(second > first)}"


def _read_tables(folder: Path) -> Iterator[tuple[str, Record]]:
    """Each line of each subtask's table, with the path of its image."""
    files = [file for name in PERCEPTION + COGNITION if (file := folder / f"{name}.txt").exists()]
    if not files:
        raise UnmirageError(f"{folder} should be a folder with MME's existence.txt, count.txt, ...")
    for file in files:
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if line.strip():
                fields = dict(zip(_COLUMNS, line.split("\t", 3), strict=False))
                row = Record(fields, f"{file}, line {number}")
                yield f"{file.stem}/{row.text('image')}", row


def _pair_id(image: str) -> str:
    return f"{image.partition('/')[0]}/{PurePosixPath(image).stem}"


def _bare(prompt: str) -> str:
    return " ".join(prompt.partition("\n")[0].replace("Please answer yes or no.", "").split())
