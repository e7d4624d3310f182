"""Samples as a Ray Dataset with a row for each shard, and a block for each call to an actor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

import pyarrow as pa
import ray.data

from unmirage.samples import Sample

Shards = Mapping[int, Sequence[Sample]]
"""By their index in the stage."""

_TEXTS = pa.list_(pa.string())
_SAMPLE = pa.struct({"id": pa.string(), "path": pa.string(), "captions": _TEXTS, "prompts": _TEXTS})
_SCHEMA = pa.schema({"stage": pa.string(), "index": pa.int64(), "samples": pa.list_(_SAMPLE)})


def as_dataset(blocks: Iterable[tuple[str, Shards]]) -> ray.data.Dataset:
    """Needs no read tasks, which actors that hold every CPU would starve. Labels stay behind."""
    rows = (
        [
            {"stage": stage, "index": index, "samples": list(map(asdict, samples))}
            for index, samples in shards.items()
        ]
        for stage, shards in blocks
    )
    return ray.data.from_arrow([pa.Table.from_pylist(block, _SCHEMA) for block in rows])


def read_block(block: pa.Table) -> tuple[str, dict[int, list[Sample]]]:
    rows = block.to_pylist()
    return rows[0]["stage"], {
        row["index"]: [
            Sample(s["id"], s["path"], tuple(s["captions"]), prompts=tuple(s["prompts"]))
            for s in row["samples"]
        ]
        for row in rows
    }
