"""Runs a job on each of many images, all through the same forward passes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor

from unmirage.engine import scheduler
from unmirage.engine.decoder import Decoder
from unmirage.engine.scene import Scene
from unmirage.engine.scheduler import Job, batched
from unmirage.engine.vision import Encoder
from unmirage.errors import ImageError, UnmirageError
from unmirage.families import load_family
from unmirage.hardware import free_memory, keep_freed_memory
from unmirage.images import ImageLike
from unmirage.settings import ModelSettings
from unmirage.weights import Checkpoint

T = TypeVar("T")
Work = tuple[ImageLike, Callable[[Scene], Job[T]]]
"""An image, and the job to do on it."""

_CACHE_SHARE = 0.4
"""Of the memory that the weights leave free."""
_PROMPT_ALLOWANCE = 128


class Engine:
    def __init__(self, settings: ModelSettings) -> None:
        keep_freed_memory()
        self.settings = settings
        checkpoint = Checkpoint(settings.model)
        self.family = load_family(checkpoint, settings)
        self.fingerprint = checkpoint.fingerprint
        self.encoder = Encoder(self.family, self.fingerprint)
        self.decoder = Decoder(self.family)
        self.name, self.device, self.depth = settings.model, self.decoder.device, self.decoder.depth
        self.width: int = self.family.decoder.config.hidden_size
        self._cache_budget = _CACHE_SHARE * free_memory(self.device)
        self._fitting = sys.maxsize

    @torch.inference_mode()
    def stream(
        self, jobs: Iterable[Work[T]], rows: int = 1, at_once: int | None = None
    ) -> Iterator[tuple[int, T | ImageError]]:
        """Each job's index and result, as they finish. A job uses up to `rows` rows at once.

        If the device runs out of memory, the jobs under way start again, half as many at a time.
        """
        under_way: dict[int, Work[T]] = {}

        async def on_scene(index: int, work: Work[T]) -> tuple[int, T | ImageError]:
            image, job = work
            try:
                scene = Scene(self, image)
            except ImageError as error:
                return index, error
            with scene:
                return index, await job(scene)

        def started(numbered: Iterable[tuple[int, Work[T]]]) -> Iterator[Job[Any]]:
            for index, work in numbered:
                under_way[index] = work
                yield on_scene(index, work)

        waiting, size = enumerate(jobs), at_once or self.batch_size(rows)
        while True:
            try:
                again = chain(sorted(under_way.items()), waiting)
                for index, result in scheduler.run(started(again), size, slowest=self.decoder):
                    del under_way[index]
                    yield index, result
                return
            except torch.OutOfMemoryError as error:
                if size == 1:
                    way_out = "lower --max-new-tokens or --max-pixels, or use more GPUs a worker"
                    raise UnmirageError(f"one image does not fit in memory: {way_out}") from error
                size = self._fitting = max(1, min(size, len(under_way)) // 2)
            self.decoder.forget()

    def map(
        self, job: Callable[[Scene], Job[T]], images: Iterable[ImageLike], rows: int = 1
    ) -> list[T]:
        """The result of `job` on each image, in order."""
        return self.collect(((image, job) for image in images), rows)

    def collect(self, jobs: Iterable[Work[T]], rows: int = 1) -> list[T]:
        """The jobs' results in order. An unreadable image is an error."""
        results = {}
        for index, result in self.stream(jobs, rows):
            if isinstance(result, ImageError):
                raise result
            results[index] = result
        return [results[index] for index in range(len(results))]

    def batch_size(self, rows: int) -> int:
        length = self.family.max_image_tokens + _PROMPT_ALLOWANCE + self.settings.max_new_tokens
        fitting = int(self._cache_budget / (rows * length * self.decoder.bytes_per_token))
        paying = (128 if rows == 1 else 64) if self.device.type == "cpu" else 256
        return min(self.settings.batch_size or max(1, min(fitting, paying)), self._fitting)

    async def likeliest(self, logits: Tensor) -> int:
        return await batched(self._argmax, logits)

    async def unembed(self, states: Tensor, norm: bool) -> Tensor:
        """From [n, d] to logits [n, vocabulary], with the model's final norm or without."""
        return await batched(self._unembed, self.decoder.model.norm(states) if norm else states)

    def _argmax(self, logits: Sequence[Tensor]) -> list[int]:
        """The one point in a step where the host waits for the device."""
        if logits[0].is_cpu:  # NumPy's is vectorised, and needs no copy
            return [int(row.numpy().argmax()) for row in logits]
        return torch.stack(list(logits)).argmax(-1).tolist()

    def _unembed(self, states: Sequence[Tensor]) -> Sequence[Tensor]:
        logits = self.decoder.unembed(torch.cat(list(states)))
        return logits.split([len(part) for part in states])
