"""Streams samples through a pool of model actors on Ray Data, into shards that survive a kill."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import ray.data

from unmirage.actors.cluster import Crew
from unmirage.actors.meter import Meter
from unmirage.datasets.shards import as_dataset, read_shard
from unmirage.errors import UnmirageError
from unmirage.images import image_key
from unmirage.samples import Sample
from unmirage.storage import Place

_ATTEMPTS = 3
"""Ray restarts a dead actor without limit, so a shard that kills it would loop for ever."""


@dataclass(frozen=True)
class Shard:
    """One unit of work, as an actor sees it."""

    index: int
    samples: list[Sample]
    file: Place
    report: Callable[[int], None]
    """Takes the number of samples finished."""


@dataclass(frozen=True)
class Written:
    rows: int
    skipped: dict[str, str]
    """Why, by the sample's id."""
    notes: dict[str, Any]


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

    def write(self, shard: Shard) -> Written:
        raise NotImplementedError


class _Actor:
    def __init__(self, task: Task, folder: Place, meter: Meter) -> None:
        self.task, self.folder, self.meter = task, folder, meter

    def __call__(self, batch: pa.Table) -> dict[str, list[str]]:
        index, samples = read_shard(batch)
        name = f"{index:05}.{self.task.suffix}"
        file = self.folder / name
        if _receipt_file(self.folder, index).exists():  # Ray retried a call that had gone through
            return {"error": [""]}
        try:
            if self.meter.begin(name) > _ATTEMPTS:
                raise UnmirageError(
                    f"the worker died {_ATTEMPTS} times on shard {index}, which starts with "
                    f"{samples[0].path}: if memory ran out, lower --batch-size"
                )
            written = self.task.write(Shard(index, samples, file, partial(self.meter.report, name)))
        except UnmirageError as error:  # as a row, so that Ray does not bury it in a traceback
            return {"error": [str(error)]}
        ids = [image_key(sample.path) for sample in samples]
        receipt = Receipt(name, file.size(), written.rows, ids, written.skipped, written.notes)
        _receipt_file(self.folder, index).write_json(receipt)
        return {"error": [""]}


def unfinished(samples: Sequence[Sample], size: int, folder: Place) -> dict[int, Sequence[Sample]]:
    """The shards that have yet to be written, or that are no longer whole."""
    sizes = folder.sizes()
    whole = {
        index
        for index, receipt in _receipts(folder)
        # What could not be read may have been mended, as by mounting a disk.
        if sizes.get(receipt.file) == receipt.bytes and not receipt.skipped
    }
    shards = (samples[start : start + size] for start in range(0, len(samples), size))
    return {index: shard for index, shard in enumerate(shards) if index not in whole}


def write_shards(
    task: Task, shards: dict[int, Sequence[Sample]], folder: Place, crew: Crew, meter: Meter
) -> None:
    for index in shards:
        _receipt_file(folder, index).delete()
    results = as_dataset(shards).map_batches(
        _Actor,
        fn_constructor_args=(task, folder, meter),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=min(crew.workers, len(shards))),
        num_cpus=crew.cpus,
        num_gpus=crew.gpus,
    )
    for row in results.iter_rows():
        if row["error"]:
            raise UnmirageError(row["error"])


def read_receipts(folder: Place) -> list[Receipt]:
    return [receipt for _, receipt in _receipts(folder)]


def _receipt_file(folder: Place, index: int) -> Place:
    return folder / f"{index:05}.receipt.json"


def _receipts(folder: Place) -> Iterator[tuple[int, Receipt]]:
    indices = (int(name.partition(".")[0]) for name in folder.sizes() if ".receipt." in name)
    for index in sorted(indices):
        yield index, Receipt(**_receipt_file(folder, index).read_json())
