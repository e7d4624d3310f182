"""ShareGPT4V's records: an image, and a conversation about it in LLaVA's layout."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.records import Record, normal_id, read_records
from unmirage.samples import Sample


@dataclass(frozen=True)
class ShareGpt4v:
    samples: list[Sample]
    absent: int
    """Records whose image is not at hand. The set draws on sources that few users have all of."""
    held_out: int
    """Records left out because their image is in the tune or test split."""


def load_sharegpt4v(
    file: Path, roots: Collection[Path], coco: Mapping[str, str], held_out: Collection[str]
) -> ShareGpt4v:
    """Looks for each image under `roots`, and for a COCO image among the paths in `coco` by id."""
    samples, absent, excluded = [], 0, 0
    for number, record in enumerate(read_records(file)):
        if not record.fields.get("image"):  # a text-only record
            continue
        name = record.text("image")
        image_id = normal_id(name) if "coco" in name.lower() else ""
        places = [root / name for root in roots]
        if image_id in coco:
            places.append(Path(coco[image_id]))
        if image_id in held_out:
            excluded += 1
        elif path := next((place for place in places if place.is_file()), None):
            prompts, captions = _turns(record)
            samples.append(
                Sample(f"sharegpt4v/{number}", str(path.resolve()), captions, None, prompts)
            )
        else:
            absent += 1
    if not samples and not excluded:
        raise UnmirageError(f"no image of {file} was found: give --sharegpt4v-images FOLDER")
    return ShareGpt4v(samples, absent, excluded)


def _turns(record: Record) -> tuple[tuple[str, ...], tuple[str, ...]]:
    turns = [Record(turn, record.where) for turn in record.get(list, "conversations")]
    pairs = [
        (question.text("value"), answer.text("value"))
        for question, answer in pairwise(turns)
        if question.text("from") == "human" and answer.text("from") == "gpt"
    ]
    return tuple(prompt for prompt, _ in pairs), tuple(caption for _, caption in pairs)
