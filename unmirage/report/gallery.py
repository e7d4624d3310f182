"""Each test image with its captions, kept in the run so that the report needs no data."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from unmirage.errors import ImageError
from unmirage.images import load_image
from unmirage.metrics.vocabulary import Reader
from unmirage.results import Results
from unmirage.run import Run
from unmirage.samples import Sample

_FILE = "gallery.parquet"
_MOST_IMAGES = 500
_SIDE = 360


@dataclass(frozen=True)
class Caption:
    pieces: list[tuple[str, bool]]
    """The text, and whether each piece names an object that is not there."""
    retries: list[tuple[str, list[str]]]
    """Each phase that was kept, with what was rejected in its place."""

    @property
    def wrong(self) -> bool:
        return any(false for _, false in self.pieces)


@dataclass(frozen=True)
class Exhibit:
    id: str
    thumbnail: bytes
    present: list[str]
    before: Caption
    after: Caption


def keep(
    run: Run,
    samples: Sequence[Sample],
    answers: Mapping[str, Mapping[str, str]],
    truth: Mapping[str, frozenset[str]],
    reader: Reader,
) -> None:
    rows = []
    for sample in [sample for sample in samples if sample.id in answers["base"]][:_MOST_IMAGES]:
        false = [
            {"method": method, "start": mention.start, "end": mention.end}
            for method, texts in answers.items()
            for mention in reader.mentions(texts[sample.id])
            if mention.category not in truth[sample.id]
        ]
        known = {"present": sorted(truth[sample.id]), "false": false}
        rows.append({"id": sample.id, "thumbnail": _thumbnail(sample.path), **known})
    (run.folder / _FILE).write_rows(rows)


def exhibits(run: Run, methods: Results, shown: str) -> Iterator[Exhibit]:
    """The base model's captions beside those of the method `shown`."""
    if not (run.folder / _FILE).exists():
        return
    written = {
        name: {row["id"]: row for row in run.finished(methods[name]["stage"]).rows()}
        for name in ("base", shown)
    }
    answered = written["base"].keys() & written[shown].keys()
    for row in (run.folder / _FILE).read_rows():
        if row["id"] not in answered:
            continue  # a later evaluation was interrupted
        before, after = (
            _caption(written[name][row["id"]], [m for m in row["false"] if m["method"] == name])
            for name in ("base", shown)
        )
        yield Exhibit(row["id"], row["thumbnail"], row["present"], before, after)


def _caption(answer: Mapping[str, Any], false: Sequence[Mapping[str, Any]]) -> Caption:
    text = answer["text"]
    ends = (end for mention in false for end in (mention["start"], mention["end"]))
    cuts = list(accumulate([0, *ends, len(text)], max))
    pieces = [(text[cuts[at] : cuts[at + 1]], at % 2 == 1) for at in range(len(cuts) - 1)]
    phases = answer.get("phases") or ()
    return Caption(pieces, [(p["text"].strip(), p["rejected"]) for p in phases if p["rejected"]])


def _thumbnail(path: str) -> bytes:
    file = io.BytesIO()
    with suppress(ImageError):  # it has gone since it was captioned
        (image := load_image(path)).thumbnail((_SIDE, _SIDE))
        image.save(file, "webp", quality=50)
    return file.getvalue()
