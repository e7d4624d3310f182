"""Tasks, their shards, and the receipts by which finished shards survive a kill."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from unmirage.datasets.shards import Shards
from unmirage.errors import DamagedError
from unmirage.images import image_key
from unmirage.samples import Sample
from unmirage.storage import Place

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


def write_once(
    task: Task, index: int, samples: list[Sample], folder: Place, report: Callable[[int], None]
) -> Receipt:
    """One shard in this process, unless it is there already."""
    if index not in _whole(folder):
        (written,) = task.write([Shard(index, samples, shard_file(folder, index, task), report)])
        receipt_file(folder, index).write_json(written.receipt())
    return _receipts(folder)[index]


def unfinished(samples: Sequence[Sample], size: int, folder: Place) -> Shards:
    """The shards that have yet to be written, or that are no longer whole."""
    whole = _whole(folder)
    shards = (samples[start : start + size] for start in range(0, len(samples), size))
    return {index: shard for index, shard in enumerate(shards) if index not in whole}


def write_bare_receipt(ids: list[str], folder: Place) -> dict[str, Any]:
    receipt_file(folder, 0).write_json(Receipt("", 0, 0, ids, {}, {}))
    return {"images": len(ids), "skipped": {}, "shards": {}}


def read_receipts(folder: Place) -> list[Receipt]:
    return list(_receipts(folder).values())


def receipt_file(folder: Place, index: int) -> Place:
    return folder / f"{index:05}.receipt.json"


def shard_file(folder: Place, index: int, task: Task) -> Place:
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
            return Receipt(**receipt_file(folder, index).read_json())
        return None

    indices = sorted(int(name.partition(".")[0]) for name in folder.names("*.receipt.json"))
    with ThreadPoolExecutor(_READERS) as readers:
        found = zip(indices, readers.map(read, indices), strict=True)
        return {index: receipt for index, receipt in found if receipt}
