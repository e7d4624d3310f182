"""Streams samples through a pool of model actors on Ray Data, into shards that survive a kill."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import pyarrow as pa
import ray.data

from unmirage.actors.cluster import Crew, require_seen
from unmirage.actors.meter import Meter
from unmirage.datasets.shards import Shards, as_dataset, read_block
from unmirage.errors import DamagedError, UnmirageError
from unmirage.images import image_key
from unmirage.samples import Sample
from unmirage.storage import Place

_ATTEMPTS = 4
"""Ray restarts a dead actor without limit, so a shard that kills it would loop for ever."""
_SHARDS_PER_CALL = 16
"""Within a call, the next shard's images take the rows that finish."""
_READERS = 32
"""Of receipts at once. On object storage each is a request, and there may be 20,000."""


@dataclass(frozen=True)
class Shard:
    """One unit of work, as an actor sees it."""

    index: int
    samples: list[Sample]
    file: Place
    report: Callable[[int], None]
    """Takes the number of samples finished."""
    attempt: int = 1
    """A worker may have died for want of memory, so each later attempt halves the batch."""


@dataclass(frozen=True)
class Written:
    shard: Shard
    rows: int
    skipped: dict[str, str]
    """Why, by the sample's id."""
    notes: dict[str, Any]

    def receipt(self) -> "Receipt":
        file, ids = self.shard.file, [image_key(sample.path) for sample in self.shard.samples]
        return Receipt(file.name, file.size(), self.rows, ids, self.skipped, self.notes)


@dataclass(frozen=True)
class Receipt:
    """Written after its shard, so a shard with a receipt of the right size is whole."""

    file: str
    bytes: int
    rows: int
    ids: list[str]
    skipped: dict[str, str]
    notes: dict[str, Any]


class Task:
    """Built on the driver and copied to each actor, which loads its model on first use."""

    suffix: ClassVar[str]

    def causes(self) -> object:
        """All that determines the shards, besides the weights and the samples."""
        raise NotImplementedError

    def write(self, shards: Sequence[Shard]) -> Iterator[Written]:
        """Yields as soon as a shard's file is written."""
        raise NotImplementedError


class _Actor:
    """Serves several stages in turn, which then share its start-up and its model."""

    def __init__(self, stages: dict[str, tuple[Task, Place]], crew: Crew, meter: Meter) -> None:
        self.stages, self.crew, self.meter = stages, crew, meter

    def __call__(self, block: pa.Table) -> dict[str, list[Any]]:
        stage, samples = read_block(block)
        started, error = time.perf_counter(), ""
        try:
            require_seen(self.crew.shared)  # this node may have joined since the start
            self._write(stage, samples)
        except UnmirageError as problem:  # as a row, so that Ray does not bury it in a traceback
            error = str(problem)
        return {"stage": [stage], "error": [error], "seconds": [time.perf_counter() - started]}

    def _write(self, stage: str, samples: dict[int, list[Sample]]) -> None:
        task, folder = self.stages[stage]
        # Ray retries a call as a whole.
        if not (left := [index for index in samples if not _receipt_file(folder, index).exists()]):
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
                _shard_file(folder, index, task),
                partial(self.meter.report, f"{stage}/{index}"),
                attempt,
            )
            for index in left
        ]
        # A copy, so that what a task loads besides the model goes when the call ends.
        for written in copy(task).write(shards):
            _receipt_file(folder, written.shard.index).write_json(written.receipt())


def write_once(
    task: Task, index: int, samples: list[Sample], folder: Place, report: Callable[[int], None]
) -> Receipt:
    """One shard in this process, unless it is there already."""
    if index not in _whole(folder):
        (written,) = task.write([Shard(index, samples, _shard_file(folder, index, task), report)])
        _receipt_file(folder, index).write_json(written.receipt())
    return _receipts(folder)[index]


def unfinished(samples: Sequence[Sample], size: int, folder: Place) -> Shards:
    """The shards that have yet to be written, or that are no longer whole."""
    whole = _whole(folder)
    shards = (samples[start : start + size] for start in range(0, len(samples), size))
    return {index: shard for index, shard in enumerate(shards) if index not in whole}


def write_shards(
    work: Mapping[str, tuple[Task, Place, Shards]], crew: Crew, meter: Meter
) -> dict[str, float]:
    """Fills each stage's folder, and returns the seconds that the actors spent on each."""
    blocks: list[tuple[str, Shards]] = []
    for stage, (_, folder, shards) in work.items():
        for index in shards:
            _receipt_file(folder, index).delete()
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


def write_bare_receipt(ids: list[str], folder: Place) -> dict[str, Any]:
    _receipt_file(folder, 0).write_json(Receipt("", 0, 0, ids, {}, {}))
    return {"images": len(ids), "skipped": {}, "shards": {}}


def read_receipts(folder: Place) -> list[Receipt]:
    return list(_receipts(folder).values())


def _receipt_file(folder: Place, index: int) -> Place:
    return folder / f"{index:05}.receipt.json"


def _shard_file(folder: Place, index: int, task: Task) -> Place:
    return folder / f"{index:05}.{task.suffix}"


def _whole(folder: Place) -> set[int]:
    sizes = folder.sizes()
    return {
        index
        for index, receipt in _receipts(folder).items()
        # What could not be read may have been mended, as by mounting a disk.
        if sizes.get(receipt.file) == receipt.bytes and not receipt.skipped
    }


def _receipts(folder: Place) -> dict[int, Receipt]:
    def read(index: int) -> Receipt | None:
        with suppress(DamagedError):
            return Receipt(**_receipt_file(folder, index).read_json())
        return None

    indices = sorted(int(name.partition(".")[0]) for name in folder.names("*.receipt.json"))
    with ThreadPoolExecutor(_READERS) as readers:
        found = zip(indices, readers.map(read, indices), strict=True)
        return {index: receipt for index, receipt in found if receipt}
