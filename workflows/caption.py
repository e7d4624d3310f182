"""Captions images in this process, with no Ray."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TypeVar

from unmirage.engine.engine import Engine
from unmirage.errors import ImageError, UnmirageError
from unmirage.images import find_images, image_key
from unmirage.methods import build
from unmirage.methods.kit import Kit
from unmirage.methods.names import recipe_named
from unmirage.progress import progress_bar
from unmirage.run import Run
from unmirage.workflows.config import CaptionConfig

T = TypeVar("T")


def main(config: CaptionConfig) -> None:
    if not config.images:
        raise UnmirageError("name the images or folders to caption")
    images = [
        (str(source / sample.id if source.is_dir() else source), sample)
        for source in config.images
        for sample in find_images(source)
    ]
    run = Run.open(config.run) if config.run else None
    if run is None and config.method is None:
        print("unmirage: with no --run, these are the unguarded model's captions", file=sys.stderr)
    recipe = recipe_named(config.method or ("tuned" if run else "base"), run)
    if config.out and (config.out.is_dir() or not config.out.parent.is_dir()):
        raise UnmirageError(f"--out {config.out} must name a file, in a folder that exists")

    engine = Engine(config.vlm)
    method = build(recipe, Kit(engine, run))
    results = engine.stream(((sample.path, method.answer) for _, sample in images), method.rows)
    failed = 0
    with (
        config.out.open("w", encoding="utf-8") if config.out else nullcontext(sys.stdout) as out,
        progress_bar("caption", len(images), "images") as bar,
    ):
        for (name, sample), answer in zip(images, in_order(results), strict=True):
            if isinstance(answer, ImageError):
                failed += 1
                bar.write(f"skipped: {answer}", sys.stderr)
            else:
                row = {"image": name, "image_id": image_id(sample.id), "caption": answer.text}
                bar.write(json.dumps(row, ensure_ascii=False), out)
                out.flush()
            bar.update()
    if failed:
        raise UnmirageError(f"{failed} of {len(images)} images could not be read")


def image_id(name: str) -> int | str:
    """The number in a COCO file name, and otherwise the path within the folder given."""
    key = image_key(name)
    return int(key) if key.isdecimal() else name


def in_order(results: Iterator[tuple[int, T]]) -> Iterator[T]:
    early: dict[int, T] = {}
    due = 0
    for index, result in results:
        early[index] = result
        while due in early:
            yield early.pop(due)
            due += 1
