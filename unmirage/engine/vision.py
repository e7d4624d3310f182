"""Encodes images, each at most once while the cache on disk has room."""

import contextlib
import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL.Image import Image
from safetensors import SafetensorError
from safetensors.torch import load, save

from unmirage.engine.hooks import editing_outputs
from unmirage.engine.packed import prepack_tower
from unmirage.engine.views import View, VisionEdit
from unmirage.families.base import Family, Tensors, Vision
from unmirage.progress import EFFORT
from unmirage.storage import cache_folder


@dataclass(frozen=True)
class Look:
    image: Callable[[], Image]
    digest: str
    view: View


class FeatureCache:
    """A folder of safetensors files that several processes share; the least used go first."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self._room = 0

    def get(self, key: str) -> Vision | None:
        if self.limit > 0:
            with contextlib.suppress(OSError, SafetensorError):
                os.utime(self.folder / key)
                return Vision(**load((self.folder / key).read_bytes()))
        return None

    def put(self, key: str, vision: Vision) -> None:
        data = save({name: tensor.contiguous() for name, tensor in vars(vision).items()})
        if len(data) > self.limit:
            return
        draft = self.folder / f".{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):  # a full or read-only disk costs only speed
            if len(data) > self._room:
                self._make_room(len(data))
            self._room -= len(data)
            draft.write_bytes(data)
            draft.replace(self.folder / key)

    def _make_room(self, needed: int) -> None:
        """Frees a small share only, so that others' writes are counted again soon."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._room = max(needed, self.limit // 32)
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = self._room
        for _, size, path in sorted(files, reverse=True):
            used += size
            if used > self.limit:
                Path(path).unlink(missing_ok=True)


class Encoder:
    def __init__(self, family: Family, fingerprint: str) -> None:
        self.family = family
        prepack_tower(family.vision_layers, family.decoder.embed_tokens.weight)
        self.cache = FeatureCache(cache_folder() / "vision", int(family.settings.cache_gib * 2**30))
        # One image already fills a processor, and a second would only spill its caches.
        self.batch_size = 1 if family.model.device.type == "cpu" else 32
        preprocessing = family.processor.image_processor.to_json_string()
        self._model_key = f"{fingerprint}{family.dtype}{preprocessing}{family.image_options}"
        self.seconds = 0.0
        """Spent on images that the cache lacked."""

    def __call__(self, looks: Sequence[Look]) -> list[Vision]:
        keys = [self._key(look) for look in looks]
        found: dict[str, Vision] = {}
        missing: dict[VisionEdit | None, list[tuple[str, Look]]] = defaultdict(list)
        for key, look in dict(zip(keys, looks, strict=True)).items():
            if vision := self.cache.get(key):
                features = vision.features.to(self.family.model.device)
                found[key] = Vision(vision.ids, features, vision.layout)
                EFFORT["seen"] += 1
            else:
                missing[look.view.edit].append((key, look))
        started = time.perf_counter()
        new: dict[str, Vision] = {}
        for edit, group in missing.items():
            for start in range(0, len(group), self.batch_size):
                new |= self._encode(dict(group[start : start + self.batch_size]), edit)
        for key, vision in new.items():
            self.cache.put(key, vision)  # it waits for the device, so only now
        found |= new
        self.seconds += time.perf_counter() - started
        return [found[key] for key in keys]

    def _encode(self, looks: dict[str, Look], edit: VisionEdit | None) -> dict[str, Vision]:
        """A GPU is still at work on one batch while threads prepare the next."""
        with ThreadPoolExecutor() as threads:
            each = threads.map if len(looks) > 1 else map
            inputs = list(each(self._preprocess, looks.values()))
        mlps = (
            {layer: self.family.vision_layers[layer].mlp for layer in edit.layers} if edit else {}
        )
        with editing_outputs(mlps, edit):
            visions = self.family.encode(inputs)
        EFFORT["seen"] += len(visions)
        return dict(zip(looks, visions, strict=True))

    def _preprocess(self, look: Look) -> Tensors:
        return look.view.preprocess(self.family, look.image(), look.digest)

    def _key(self, look: Look) -> str:
        return hashlib.sha256(f"{self._model_key}{look.digest}{look.view.key}".encode()).hexdigest()
