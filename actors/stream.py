"""Residuals straight from the model actors to Ray Train, for budgets that no disk holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import ray.data
import torch
from safetensors.torch import load, save
from torch import Tensor, distributed

from unmirage.actors.crew import Crew
from unmirage.actors.pool import through_actors
from unmirage.actors.tasks import Record
from unmirage.datasets.shards import read_block
from unmirage.errors import ImageError, UnmirageError
from unmirage.sae.shards import BUFFER_BYTES, HELD_OUT_EVERY, shuffled
from unmirage.sae.train import CALIBRATION_ROWS
from unmirage.samples import Sample

_IMAGES_PER_CALL = 256
_MOST_HELD_OUT = 256


class _Recorder:
    def __init__(self, task: Record) -> None:
        self.task = task

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        """A row for each image, in order. They go as bytes, since Arrow has no bfloat16."""
        (samples,) = read_block(block)[1].values()
        jobs = ((sample.path, partial(self.task.work, sample=sample)) for sample in samples)
        for _, found in sorted(self.task.engine.stream(jobs), key=lambda pair: pair[0]):
            tensors = {"residuals": torch.empty(0)} if isinstance(found, ImageError) else found
            yield pa.table({"residuals": [save(tensors)]})


@dataclass
class Stream:
    """The first Train worker runs the actors, and hands the others what it gets from them."""

    task: Record
    samples: Sequence[Sample]
    rows: int
    recorders: Crew

    def calibration(self, seed: int, device: torch.device) -> Tensor:
        return _from_first(lambda: self._aside[0]).to(device)

    def held_out(self) -> Tensor:
        return self._aside[1]

    def batches(
        self, size: int, seed: int, position: Tensor, device: torch.device
    ) -> Iterator[Tensor]:
        trained = self.samples[self._held :]

        def read(order: list[int]) -> Iterator[Tensor]:
            return self._record([trained[index] for index in order])

        source = shuffled(read, len(trained), size, seed, position, BUFFER_BYTES)
        while True:
            yield _from_first(partial(next, source)).to(device)

    @property
    def _held(self) -> int:
        return min(_MOST_HELD_OUT, 1 + len(self.samples) // HELD_OUT_EVERY)

    @cached_property
    def _aside(self) -> tuple[Tensor, Tensor]:
        """Tokens to calibrate on, and those of the held-out images."""
        parts = list(self._record(self.samples[: 2 * self._held]))
        first, held_out = torch.cat(parts[self._held :]), torch.cat(parts[: self._held])
        if not (len(first) and len(held_out)):
            raise UnmirageError("--record.stream found too few readable images")
        return first[:: 1 + len(first) // CALIBRATION_ROWS], held_out

    def _record(self, samples: Sequence[Sample]) -> Iterator[Tensor]:
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        starts = range(0, len(samples), _IMAGES_PER_CALL)
        blocks = [("", {0: samples[start : start + _IMAGES_PER_CALL]}) for start in starts]
        for row in through_actors(blocks, _Recorder, (self.task,), self.recorders).iter_rows():
            yield load(row["residuals"])["residuals"]


def _from_first(make: Callable[[], Tensor]) -> Tensor:
    if not distributed.is_initialized():
        return make()
    values: list[Any] = [make() if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(values)
    return values[0]
