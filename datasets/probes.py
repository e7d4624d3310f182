"""The probe's questions, as samples whose prompts ask and whose captions hold the right answers."""

import random
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.images import image_key
from unmirage.metrics.amber import AmberYesNo
from unmirage.metrics.options import Options
from unmirage.metrics.pictures import Pictures
from unmirage.metrics.pope import build_questions
from unmirage.metrics.statistics import grouped
from unmirage.metrics.yes_no import read_label
from unmirage.records import read_records
from unmirage.samples import Sample
from unmirage.settings import ProbeSettings

Asked = tuple[str, str, bool]
"""An image, a question about it, and whether the answer is yes."""


def from_labels(images: Sequence[Sample], settings: ProbeSettings, seed: int) -> list[Sample]:
    """Each present object is paired with the absent one that most often comes with it."""
    asked = build_questions(
        images[: settings.images], "adversarial", settings.questions_per_image, seed
    )
    ids = {q.question.path: q.image_id for q in asked}
    return _by_image(((q.question.path, q.question.text, q.present) for q in asked), ids)


def from_file(
    settings: ProbeSettings, root: str, held_out: Container[str], seed: int
) -> list[Sample]:
    """LURE's or AMBER's questions on the images at hand, as many for yes as for no."""
    assert settings.questions is not None
    source, pictures = Path(settings.questions), Pictures(Path(settings.image_folder or root))
    asked = _amber(source, settings.kinds) if source.is_dir() else _lure(source)
    files = {image: pictures.find(image) for image in dict.fromkeys(row[0] for row in asked)}
    usable = [i for i, file in files.items() if file and image_key(str(file)) not in held_out]
    dice = random.Random(seed)
    chosen = set(dice.sample(usable, min(len(usable), settings.images)))
    rows = [(str(files[image]), text, yes) for image, text, yes in asked if image in chosen]
    sides = [[row for row in rows if row[2] == answer] for answer in (True, False)]
    if not (size := min(map(len, sides))):
        raise UnmirageError(
            f"{source} has {len(sides[0])} questions for yes and {len(sides[1])} for no on images "
            f"in {pictures.folder} that are not held out: check --probe.image-folder"
        )
    rows = [row for side in sides for row in dice.sample(side, size)]
    return _by_image(dice.sample(rows, len(rows)), {path: image_key(path) for path, *_ in rows})


def _lure(file: Path) -> list[Asked]:
    return [
        (row.text("image"), row.text("text", "question"), read_label(row, "label"))
        for row in read_records(file)
    ]


def _amber(folder: Path, kinds: Sequence[str]) -> list[Asked]:
    return [
        (item.image, item.prompt, item.truth.holds)
        for item in AmberYesNo(folder, Options()).items.values()
        if not kinds or set(kinds) & set(item.truth.dimensions)
    ]


def _by_image(asked: Iterable[Asked], ids: dict[str, str]) -> list[Sample]:
    samples = []
    for path, pairs in grouped((path, (text, yes)) for path, text, yes in asked).items():
        answers = tuple("Yes" if yes else "No" for _, yes in pairs)
        samples.append(Sample(ids[path], path, answers, prompts=tuple(text for text, _ in pairs)))
    return samples
