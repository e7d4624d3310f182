"""Samples as a Ray Dataset with a block of one row for each call to an actor."""

import zlib
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import ray.data
from msgspec import msgpack

from unmirage.samples import Sample

Shards = Mapping[int, Sequence[Sample]]
"""By their index in the stage."""


def as_dataset(blocks: Iterable[tuple[str, Shards]]) -> ray.data.Dataset:
    """Needs no read tasks, which actors that hold every CPU would starve. Labels stay behind."""
    return ray.data.from_arrow([as_block(stage, shards) for stage, shards in blocks])


def as_block(stage: str, shards: Shards) -> pa.Table:
    packed = [{"index": index, "samples": _packed(shards[index])} for index in shards]
    return pa.Table.from_pylist([{"stage": stage, "shards": packed}])


def read_block(block: pa.Table) -> tuple[str, dict[int, list[Sample]]]:
    (row,) = block.to_pylist()
    return row["stage"], {
        shard["index"]: msgpack.decode(zlib.decompress(shard["samples"]), type=list[Sample])
        for shard in row["shards"]
    }


def _packed(samples: Sequence[Sample]) -> bytes:
    """Compressed, or a million captions would be on the driver three times over."""
    names = "id", "path", "captions", "prompts", "row"
    unlabelled = [{name: getattr(sample, name) for name in names} for sample in samples]
    return zlib.compress(msgpack.encode(unlabelled), level=1)
