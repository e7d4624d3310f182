"""Runs a job on each image of some shards, through an actor's one engine."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from torch import Tensor

from unmirage.actors.receipts import Shard, Task, Written
from unmirage.engine.engine import Engine
from unmirage.engine.scene import Scene
from unmirage.errors import ImageError
from unmirage.images import ImageLike
from unmirage.samples import Sample
from unmirage.settings import ModelSettings
from unmirage.storage import Place, join

T = TypeVar("T")
Row = dict[str, Any]

load_engine = lru_cache(maxsize=1)(Engine)
"""One for each actor, whatever tasks it serves."""


@dataclass
class EngineTask(Task, Generic[T]):
    model: ModelSettings

    @property
    def engine(self) -> Engine:
        return load_engine(self.model)

    @property
    def rows(self) -> int:
        return 1

    def image(self, sample: Sample) -> ImageLike:
        return sample.path

    async def work(self, scene: Scene, sample: Sample) -> T:
        raise NotImplementedError

    def save(self, results: list[tuple[Sample, T]], file: Place) -> int:
        """Returns the number of rows written."""
        raise NotImplementedError

    def write(self, shards: Sequence[Shard]) -> Iterator[Written]:
        engine, rows = self.engine, self.rows
        places = [(shard, at) for shard in shards for at in range(len(shard.samples))]
        samples = (shard.samples[at] for shard, at in places)
        jobs = ((self.image(sample), partial(self.work, sample=sample)) for sample in samples)
        at_once = max(1, engine.batch_size(rows) >> (shards[0].attempt - 1))
        notes = {
            "precision": str(engine.family.dtype).removeprefix("torch."),
            "batch_size": min(at_once, len(places)),
        }
        finished: dict[int, dict[int, T | ImageError]] = defaultdict(dict)
        clocks = self._clocks()
        for index, result in engine.stream(jobs, rows, at_once):
            shard, at = places[index]
            finished[shard.index][at] = result
            shard.report(len(finished[shard.index]))
            if len(finished[shard.index]) == len(shard.samples):
                before, clocks = clocks, self._clocks()
                spent = {name: clocks[name] - before[name] for name in clocks}
                yield self._write(shard, finished.pop(shard.index), notes | spent)

    def _write(
        self, shard: Shard, results: dict[int, T | ImageError], notes: dict[str, Any]
    ) -> Written:
        pairs = [(sample, results[at]) for at, sample in enumerate(shard.samples)]
        skipped = {sample.id: str(why) for sample, why in pairs if isinstance(why, ImageError)}
        kept = [(sample, result) for sample, result in pairs if not isinstance(result, ImageError)]
        return Written(shard, self.save(kept, shard.file), skipped, notes)

    def _clocks(self) -> dict[str, float]:
        """The first stands still while the vision tower runs."""
        tower = self.engine.encoder.seconds
        return {"seconds": time.perf_counter() - tower, "tower_seconds": tower}


class TensorTask(EngineTask[dict[str, Tensor]]):
    """A shard holds each name's tensors, end to end."""

    suffix = "safetensors"

    def save(self, results: list[tuple[Sample, dict[str, Tensor]]], file: Place) -> int:
        file.write_tensors(tensors := join(part for _, part in results))
        return max(map(len, tensors.values()), default=0)


class TableTask(EngineTask[list[Row]]):
    """A shard holds the samples' rows, each with its sample's id."""

    suffix = "parquet"

    def save(self, results: list[tuple[Sample, list[Row]]], file: Place) -> int:
        rows = [{"id": sample.id, **row} for sample, found in results for row in found]
        file.write_rows(rows)
        return len(rows)
