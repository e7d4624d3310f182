"""Samples as a Ray Dataset with one row, and one block, for each shard."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import pyarrow as pa
import ray.data

from unmirage.samples import Sample

_TEXTS = pa.list_(pa.string())
_SAMPLE = pa.struct({"id": pa.string(), "path": pa.string(), "captions": _TEXTS, "prompts": _TEXTS})
_SCHEMA = pa.schema({"index": pa.int64(), "samples": pa.list_(_SAMPLE)})


def as_dataset(shards: Mapping[int, Sequence[Sample]]) -> ray.data.Dataset:
    """Needs no read tasks, which actors that hold every CPU would starve. Labels stay behind."""
    rows = (
        {"index": index, "samples": list(map(asdict, shard))} for index, shard in shards.items()
    )
    return ray.data.from_arrow([pa.Table.from_pylist([row], _SCHEMA) for row in rows])


def read_shard(batch: pa.Table) -> tuple[int, list[Sample]]:
    (row,) = batch.to_pylist()
    return row["index"], [
        Sample(s["id"], s["path"], tuple(s["captions"]), prompts=tuple(s["prompts"]))
        for s in row["samples"]
    ]
