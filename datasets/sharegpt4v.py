"""ShareGPT4V's records: an image, and a conversation about it in LLaVA's layout."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.records import Record, normal_id, stream_records
from unmirage.samples import Sample
from unmirage.storage import Place


@dataclass(frozen=True)
class ShareGpt4v:
    samples: list[Sample]
    absent: int
    """Records whose image is not at hand. The set draws on sources that few users have all of."""
    held_out: int
    """Records left out because their image is in the tune or test split."""


def load_sharegpt4v(
    file: Path,
    roots: Collection[Place],
    coco: Mapping[str, str],
    held_out: Collection[str],
    sources: Collection[str] = (),
) -> ShareGpt4v:
    """Looks for each image under `roots`, and for a COCO image among the paths in `coco` by id.

    With `sources`, only the records whose image path starts with one of those folders count.
    """
    names_in = cache(lambda folder: frozenset(folder.listing()))  # not a request for each image
    samples, absent, excluded = [], 0, 0
    for number, record in enumerate(stream_records(file)):
        if not record.fields.get("image"):  # a text-only record
            continue
        if sources and (record.text("image").partition("/")[0] not in sources):
            continue
        name = record.text("image")
        image_id = normal_id(name) if "coco" in name.lower() else ""
        places = (place for root in roots if (place := root / name).name in names_in(place.parent))
        if image_id in held_out:
            excluded += 1
        elif path := next((place.uri for place in places), coco.get(image_id)):
            prompts, captions = _turns(record)
            samples.append(Sample(f"sharegpt4v/{number}", path, captions, None, prompts))
        else:
            absent += 1
    if not samples and not excluded:
        raise UnmirageError(f"no image of {file} was found: give --sharegpt4v-images FOLDER")
    return ShareGpt4v(samples, absent, excluded)


def _turns(record: Record) -> tuple[tuple[str, ...], tuple[str, ...]]:
    turns = [Record.of(turn, record.where) for turn in record.get(list, "conversations")]
    pairs = [
        (sys.intern(question.text("value")), answer.text("value"))  # a few prompts recur
        for question, answer in pairwise(turns)
        if question.text("from") == "human" and answer.text("from") == "gpt"
    ]
    return tuple(prompt for prompt, _ in pairs), tuple(caption for _, caption in pairs)
