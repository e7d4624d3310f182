"""Finds the image files below a folder, without opening them."""

import os
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")


def is_image(name: str) -> bool:
    """Whether the relative path `name` is an image's, and not hidden."""
    return name.lower().endswith(IMAGE_SUFFIXES) and "/." not in f"/{name}"


def image_names(folder: Path) -> list[str]:
    """Relative paths, sorted. Links are followed, as splits often lie on another disk."""
    return sorted(_walk(folder, "", above=frozenset()), key=lambda name: name.split("/"))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    for entry in list(os.scandir(folder)):
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        elif is_image(entry.name):
            yield prefix + entry.name
