"""The rows of a large job: a folder's images, or a Parquet set with an image in each row."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from unmirage.errors import UnmirageError
from unmirage.images import Encoded, ImageLike, find_images
from unmirage.records import by_id, some_of
from unmirage.samples import Sample
from unmirage.storage import Place


@dataclass(frozen=True)
class Columns:
    image: str
    """Holds a path, or the file's bytes, bare or as Hugging Face stores them."""
    id: str | None
    root: Place | None
    """Where relative paths start. By default the folder of the row's Parquet file."""


def find_rows(source: Place, columns: Columns) -> list[Sample]:
    """Reads no column but the key's. A row's own fields wait for the actor that gets it."""
    if source.is_file():
        files = {source.name: source} if source.name.endswith(".parquet") else {}
    else:
        files = {name: source / name for name in source.names("[!._]*.parquet")}
    if not files:
        return find_images(source)
    samples = (s for name, file in files.items() for s in _rows_of(name, file, columns))
    return list(by_id(((sample.id, sample) for sample in samples), source).values())


def fields_of(sample: Sample) -> pa.Table:
    """The sample's row, as a table of one."""
    if sample.row is None:
        return pa.table({"image": [sample.id]})
    starts = _row_group_starts(sample.path)
    group = bisect_right(starts, sample.row) - 1
    return _row_group(sample.path, group).take([sample.row - starts[group]])


def image_of(sample: Sample, columns: Columns) -> ImageLike:
    if sample.row is None:
        return sample.path
    match fields_of(sample)[columns.image][0].as_py():
        case bytes(data) | {"bytes": bytes(data)}:
            return Encoded(sample.id, data)
        case str(path) | {"path": str(path)}:
            whole = path.startswith("/") or "://" in path
            return path if whole else ((columns.root or Place(sample.path).parent) / path).uri
    return Encoded(sample.id, b"")


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _rows_of(name: str, file: Place, columns: Columns) -> Iterator[Sample]:
    reader = _open(file.uri)
    schema = reader.schema_arrow
    for flag, column in ("--image-column", columns.image), ("--id-column", columns.id):
        if column and column not in schema.names:
            found = some_of(schema.names)
            raise UnmirageError(f'{file} has no column "{column}", only {found}: give {flag}')
    keys: list[Any] = [f"{name}#{row}" for row in range(reader.metadata.num_rows)]
    by_path = columns.image if is_text(schema.field(columns.image).type) else None
    if key := columns.id or ("id" if "id" in schema.names else by_path):
        keys = reader.read([key])[key].to_pylist()
    if None in keys:
        raise UnmirageError(f'{file}, row {keys.index(None) + 1}: "{key}" is empty')
    return (Sample(str(key), file.uri, row=row) for row, key in enumerate(keys))


@lru_cache(maxsize=4)
def _open(uri: str) -> parquet.ParquetFile:
    try:
        return parquet.ParquetFile(Place(uri).open())
    except (OSError, pa.ArrowInvalid) as error:
        raise UnmirageError(f"{uri} cannot be read as Parquet: {error}") from error


@lru_cache(maxsize=4)
def _row_group_starts(uri: str) -> list[int]:
    metadata = _open(uri).metadata
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return list(accumulate(sizes, initial=0))[:-1]


@lru_cache(maxsize=2)
def _row_group(uri: str, group: int) -> pa.Table:
    return _open(uri).read_row_group(group)
