"""Runs a job on each of many images, all through the same forward passes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from unmirage.engine import scheduler
from unmirage.engine.decoder import Decoder
from unmirage.engine.scene import Scene
from unmirage.engine.scheduler import Job, batched
from unmirage.engine.vision import Encoder
from unmirage.errors import ImageError
from unmirage.families import load_family
from unmirage.hardware import free_memory, keep_freed_memory, memory_bound_by
from unmirage.images import ImageLike
from unmirage.settings import ModelSettings
from unmirage.weights import Checkpoint

T = TypeVar("T")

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
        self.device = self.decoder.device
        self._cache_budget = _CACHE_SHARE * free_memory(self.device)

    @torch.inference_mode()
    def stream(
        self, jobs: Iterable[tuple[ImageLike, Callable[[Scene], Job[T]]]], rows: int = 1
    ) -> Iterator[tuple[int, T | ImageError]]:
        """Each job's index and result, as they finish. A job uses up to `rows` rows at once."""

        async def on_scene(
            index: int, image: ImageLike, job: Callable[[Scene], Job[T]]
        ) -> tuple[int, T | ImageError]:
            try:
                scene = Scene(self, image)
            except ImageError as error:
                return index, error
            with scene:
                return index, await job(scene)

        started = (on_scene(index, *pair) for index, pair in enumerate(jobs))
        with memory_bound_by("--batch-size"):
            yield from scheduler.run(started, self.batch_size(rows), slowest=self.decoder)

    def map(
        self, job: Callable[[Scene], Job[T]], images: Iterable[ImageLike], rows: int = 1
    ) -> list[T]:
        """The result of `job` on each image, in order."""
        results = {}
        for index, result in self.stream(((image, job) for image in images), rows):
            if isinstance(result, ImageError):
                raise result
            results[index] = result
        return [results[index] for index in range(len(results))]

    def batch_size(self, rows: int) -> int:
        length = self.family.max_image_tokens + _PROMPT_ALLOWANCE + self.settings.max_new_tokens
        fitting = int(self._cache_budget / (rows * length * self.decoder.bytes_per_token))
        paying = (128 if rows == 1 else 64) if self.device.type == "cpu" else 256
        return self.settings.batch_size or max(1, min(fitting, paying))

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
