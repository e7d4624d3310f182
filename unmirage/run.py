"""A run is a folder of stages, each kept under a hash of all that determines it."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from unmirage.errors import DamagedError, UnmirageError
from unmirage.settings import ModelSettings
from unmirage.storage import Place

FORMAT = 1

_COMMANDS = {
    "features": "sae-train",
    "sae": "sae-train",
    "reward": "reward-train --rewards clip",
    "head": "reward-train",
    "search": "tune",
    "vti": "eval --methods vti --data COCO",
}


def digest(value: Any) -> str:
    hashed = hashlib.sha256()
    for piece in json.JSONEncoder(sort_keys=True, default=asdict).iterencode(value):
        hashed.update(piece.encode())  # a piece at a time, as the whole may be gigabytes
    return hashed.hexdigest()[:16]


def stage_name(title: str) -> str:
    """`title` as a folder's name. A hash keeps titles apart that hold a path or are too long."""
    name = re.sub(r"[^\w.+=-]", "_", title)
    return name if len(name) <= 120 and "/" not in title else f"{name[:100]}-{digest(title)}"


@dataclass(frozen=True)
class Stage:
    name: str
    key: str
    folder: Place

    @property
    def done(self) -> bool:
        """Whether it finished, and every file that it then had is still whole."""
        if not (self.folder / "manifest.json").exists():
            return False
        with suppress(DamagedError):
            return self._manifest()["files"].items() <= self.folder.sizes().items()
        return False

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self._manifest()["summary"]

    @property
    def seconds(self) -> float:
        return self._manifest()["seconds"]

    @property
    def shards(self) -> dict[Place, int]:
        """Each shard that the actors wrote, with its number of rows."""
        return {self.folder / name: rows for name, rows in self.summary["shards"].items()}

    def rows(self) -> list[dict[str, Any]]:
        return [row for shard in self.shards for row in shard.read_rows()]

    def finish(self, summary: dict[str, Any], seconds: float) -> None:
        vars(self).pop("summary", None)
        files = {name: size for name, size in self.folder.sizes().items() if name[0] != "."}
        files.pop("manifest.json", None)
        manifest = {"format": FORMAT, "stage": self.name, "key": self.key, "seconds": seconds}
        (self.folder / "manifest.json").write_json(manifest | {"summary": summary, "files": files})

    def _manifest(self) -> dict[str, Any]:
        return read_versioned(self.folder / "manifest.json")


@dataclass(frozen=True)
class Run:
    """`run.json` names the model, and the key that each stage was last run with."""

    folder: Place

    @classmethod
    def open(cls, location: str) -> "Run":
        run = cls(Place.at(location))
        if not run.exists():
            raise UnmirageError(f"{location} is not a run: it has no run.json")
        return run

    def exists(self) -> bool:
        return (self.folder / "run.json").exists()

    @property
    def settings(self) -> ModelSettings:
        return ModelSettings(**self._index()["model"])

    @property
    def weights(self) -> str:
        return self._index()["weights"]

    def begin(self, settings: ModelSettings, fingerprint: str, model: str) -> None:
        stages: dict[str, str] = {}
        if self.exists():
            self.require_weights(fingerprint, model)
            stages = self._index()["stages"]
        index = {"format": FORMAT, "model": settings, "weights": fingerprint, "stages": stages}
        (self.folder / "run.json").write_json(index)

    def require_weights(self, fingerprint: str, model: str) -> None:
        if fingerprint != self.weights:
            raise UnmirageError(
                f"{self.folder} was made for the weights of {self.settings.model}, and those of "
                f"{model} differ: drop --model, or make a new run with another --out"
            )

    def stage(self, name: str, *causes: Any) -> Stage:
        """Other causes give another folder, so no stage reuses or overwrites another's work."""
        return self._stage(name, digest([self.weights, *causes]))

    def adopt(self, stage: Stage) -> None:
        """Makes `stage` the one that later commands use."""
        index = self._index()
        index["stages"][stage.name] = stage.key
        (self.folder / "run.json").write_json(index)

    def stages(self) -> dict[str, Stage]:
        return {name: self._stage(name, key) for name, key in self._index()["stages"].items()}

    def finished(self, name: str) -> Stage:
        stage = self.stages().get(name)
        if stage is None or not stage.done:
            command = _COMMANDS.get(name, "run")
            raise UnmirageError(f"{self.folder} has no finished {name}: run `unmirage {command}`")
        return stage

    def _stage(self, name: str, key: str) -> Stage:
        return Stage(name, key, self.folder / name / key)

    def _index(self) -> dict[str, Any]:
        return read_versioned(self.folder / "run.json")


def read_versioned(place: Place) -> dict[str, Any]:
    content = place.read_json()
    if content.get("format") != FORMAT:
        raise UnmirageError(
            f"{place} has format {content.get('format')}, not {FORMAT}: upgrade unmirage"
        )
    return content
