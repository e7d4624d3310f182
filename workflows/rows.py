"""Rows of JSON for a command that works through images in this process."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from unmirage.errors import ImageError, UnmirageError
from unmirage.progress import EFFORT, advance, every_second, progress_bar

T = TypeVar("T")
Row = dict[str, Any]


def out_file(name: str | None) -> Path | None:
    if (out := Path(name) if name else None) and (out.is_dir() or not out.parent.is_dir()):
        raise UnmirageError(f"--out {name} must name a file, in a folder that exists")
    return out


def write_rows(
    title: str, results: Iterable[tuple[int, Row | ImageError]], total: int, path: Path | None
) -> None:
    """In the order of their indices. An unreadable image fails the command, after the others."""
    failed = 0
    with (
        path.open("w", encoding="utf-8") if path else nullcontext(sys.stdout) as out,
        progress_bar(title, total, "images") as bar,
        every_second(lambda: advance(bar, 0, EFFORT)),
    ):
        for row in in_order(_counted(results, bar)):
            if isinstance(row, ImageError):
                failed += 1
                bar.write(f"skipped: {row}", sys.stderr)
            else:
                bar.write(json.dumps(row, ensure_ascii=False), out)
                out.flush()
    if failed:
        raise UnmirageError(f"{failed} of {total} images could not be read")


def _counted(results: Iterable[T], bar: tqdm) -> Iterator[T]:
    for result in results:
        bar.update()
        yield result


def in_order(results: Iterable[tuple[int, T]]) -> Iterator[T]:
    early: dict[int, T] = {}
    due = 0
    for index, result in results:
        early[index] = result
        while due in early:
            yield early.pop(due)
            due += 1
