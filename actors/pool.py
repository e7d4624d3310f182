"""Streams samples through a pool of model actors on Ray Data."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray.data

from unmirage.actors.cluster import require_seen
from unmirage.actors.crew import Crew
from unmirage.actors.meter import Meter
from unmirage.actors.receipts import Shard, Task, receipt_file, shard_file
from unmirage.datasets.shards import Shards, as_dataset, read_block
from unmirage.errors import UnmirageError
from unmirage.progress import EFFORT, every_second
from unmirage.samples import Sample
from unmirage.storage import Place

_ATTEMPTS = 4
"""Ray restarts a dead actor without limit, so a shard that kills it would loop for ever."""
_SHARDS_PER_CALL = 16
"""Within a call, the next shard's images take the rows that finish."""


class _Actor:
    """Serves several stages in turn, which then share its start-up and its model."""

    def __init__(self, stages: dict[str, tuple[Task, Place]], crew: Crew, meter: Meter) -> None:
        self.stages, self.crew, self.meter = stages, crew, meter
        self.name = secrets.token_hex(8)

    def __call__(self, block: pa.Table) -> dict[str, list[Any]]:
        stage, samples = read_block(block)
        started, error = time.perf_counter(), ""
        try:
            require_seen(self.crew.shared)  # this node may have joined since the start
            with every_second(lambda: self.meter.note(self.name, EFFORT)):
                self._write(stage, samples)
        except UnmirageError as problem:  # as a row, so that Ray does not bury it in a traceback
            error = str(problem)
        return {"stage": [stage], "error": [error], "seconds": [time.perf_counter() - started]}

    def _write(self, stage: str, samples: dict[int, list[Sample]]) -> None:
        task, folder = self.stages[stage]
        # Ray retries a call as a whole.
        if not (left := [index for index in samples if not receipt_file(folder, index).exists()]):
            return
        if (attempt := self.meter.begin(f"{stage}/{left[0]}")) > _ATTEMPTS:
            raise UnmirageError(
                f"the worker died {_ATTEMPTS} times on the images from "
                f"{samples[left[0]][0].path} on: if memory ran out, lower --batch-size"
            )
        shards = [
            Shard(
                index,
                samples[index],
                shard_file(folder, index, task),
                partial(self.meter.report, f"{stage}/{index}"),
                attempt,
            )
            for index in left
        ]
        # A copy, so that what a task loads besides the model goes when the call ends.
        for written in copy(task).write(shards):
            receipt_file(folder, written.shard.index).write_json(written.receipt())


def write_shards(
    work: Mapping[str, tuple[Task, Place, Shards]], crew: Crew, meter: Meter
) -> dict[str, float]:
    """Fills each stage's folder, and returns the seconds that the actors spent on each."""
    blocks: list[tuple[str, Shards]] = []
    for stage, (_, folder, shards) in work.items():
        for index in shards:
            receipt_file(folder, index).delete()
        blocks += ((stage, block) for block in as_blocks(shards, crew.workers))
    stages = {stage: (task, folder) for stage, (task, folder, _) in work.items()}
    seconds: dict[str, float] = defaultdict(float)
    for row in through_actors(blocks, _Actor, (stages, crew, meter), crew).iter_rows():
        if row["error"]:
            raise UnmirageError(row["error"])
        seconds[row["stage"]] += row["seconds"]
    return seconds


def as_blocks(shards: Shards, workers: int) -> Iterator[Shards]:
    size, waiting = min(_SHARDS_PER_CALL, len(shards) // workers) or 1, iter(shards.items())
    while block := dict(islice(waiting, size)):
        yield block


def through_actors(
    blocks: Sequence[tuple[str, Shards]], actor: type, arguments: tuple[Any, ...], crew: Crew
) -> ray.data.Dataset:
    size = min(crew.workers, len(blocks))
    return as_dataset(blocks).map_batches(
        actor,
        fn_constructor_args=arguments,
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=1),
        num_cpus=crew.cpus,
        num_gpus=crew.gpus,
    )
