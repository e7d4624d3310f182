"""Finds a benchmark's images in a folder, however it was unpacked."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePath

from unmirage.errors import UnmirageError
from unmirage.folders import image_names
from unmirage.records import normal_id, some_of


class Pictures:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UnmirageError(f"{folder} is not a folder of images")
        self.folder = folder.resolve()

    def find(self, image: str) -> Path | None:
        """The file at that path, or else the one of that name or COCO id under the same folders."""
        if (exact := self.folder / image).is_file():
            return exact
        wanted = PurePath(image)
        files = [
            file
            for file in self._by_name.get(_key(wanted), [])
            if set(wanted.parent.parts) <= set(file.parent.parts)
        ]
        if len(files) > 1:
            names = some_of([str(file) for file in files])
            raise UnmirageError(f"image {image} could be any of {names}. Name a narrower folder")
        return files[0] if files else None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in map(self.folder.joinpath, image_names(self.folder)):
            index[_key(file)].append(file)
        return index


def _key(image: PurePath) -> str:
    return normal_id(image.stem)
