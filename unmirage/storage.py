"""Files on any file system that pyarrow knows, each written whole or not at all."""

import contextlib
import fnmatch
import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from unmirage.errors import DamagedError, UnmirageError

if TYPE_CHECKING:
    from pyarrow import NativeFile, Table
    from pyarrow.fs import FileInfo, FileSystem
    from torch import Tensor

_OBJECT_STORES = "s3", "gcs", "abfs"


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("UNMIRAGE_CACHE") or shared / "unmirage")


@dataclass(frozen=True)
class Place:
    """A file or folder, by absolute path or URI. Imports wait until a format is used."""

    uri: str

    @classmethod
    def at(cls, location: "Location") -> "Place":
        remote = "://" in str(location)
        return cls(
            str(location).rstrip("/") if remote else str(Path(str(location)).expanduser().resolve())
        )

    def __truediv__(self, name: str) -> "Place":
        if not self.remote:
            return Place(f"{self.uri}/{name}")
        base, mark, options = self.uri.partition("?")
        return Place(f"{base}/{quote(name, safe='/+=')}{mark}{options}")

    def __str__(self) -> str:
        return self.uri

    @property
    def remote(self) -> bool:
        return "://" in self.uri

    @property
    def name(self) -> str:
        path = unquote(urlsplit(self.uri).path) if self.remote else self.uri
        return path.rpartition("/")[2]

    @property
    def parent(self) -> "Place":
        base, mark, options = self.uri.partition("?") if self.remote else (self.uri, "", "")
        return Place(f"{base.rpartition('/')[0] or '/'}{mark}{options}")

    def locate(self) -> tuple["FileSystem", str]:
        if not self.remote:
            return _file_system("file:///")[0], self.uri
        parts = urlsplit(self.uri)
        try:
            system, root = _file_system(f"{parts.scheme}://{parts.netloc}/?{parts.query}")
        except (OSError, ValueError) as error:
            raise UnmirageError(f"cannot open {self}: {error}") from error
        return system, root.rstrip("/") + unquote(parts.path)

    def exists(self) -> bool:
        system, path = self.locate()
        try:
            return system.get_file_info(path).type.name != "NotFound"
        except OSError as error:  # such as a store that refuses the keys
            raise UnmirageError(f"cannot open {self}: {error}") from error

    def is_file(self) -> bool:
        system, path = self.locate()
        return system.get_file_info(path).is_file

    def size(self) -> int:
        system, path = self.locate()
        return system.get_file_info(path).size

    def free(self) -> float:
        """The bytes that a folder here could still take. Object storage has no such limit."""
        system, path = self.locate()
        if system.type_name != "local":
            return math.inf
        return shutil.disk_usage(
            next(p for p in (Path(path), *Path(path).parents) if p.exists())
        ).free

    def listing(self, recursive: bool = False) -> dict[str, "FileInfo"]:
        """The files in this folder, by their path from it."""
        from pyarrow.fs import FileSelector

        system, path = self.locate()
        found = system.get_file_info(FileSelector(path, True, recursive))
        return {info.path[len(path) :].lstrip("/"): info for info in found if info.is_file}

    def sizes(self) -> dict[str, int]:
        """The bytes in each file of this folder, by name."""
        return {name: info.size for name, info in self.listing().items()}

    def names(self, pattern: str) -> list[str]:
        return sorted(fnmatch.filter(self.listing(), pattern))

    def open(self) -> "NativeFile":
        system, path = self.locate()
        return system.open_input_file(path)

    def on_disk(self) -> Path:
        """This file's own path, or that of a copy in the cache."""
        if not self.remote:
            return Path(self.uri)
        from pyarrow.fs import copy_files

        system, path = self.locate()
        info = system.get_file_info(path)
        key = hashlib.sha256(f"{self} {info.size} {info.mtime_ns}".encode()).hexdigest()[:16]
        copy = cache_folder() / "copies" / key / self.name
        if not (copy.exists() and copy.stat().st_size == info.size):
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                copy_files(path, str(copy), source_filesystem=system)
            except OSError as error:
                raise UnmirageError(f"cannot read {self}: {error}") from error
        return copy

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, data: bytes) -> None:
        system, path = self.locate()
        folder, on_disk = path.rpartition("/")[0], system.type_name not in _OBJECT_STORES
        # An object appears only once it is whole, and moving it would copy it.
        draft = f"{folder}/.{uuid.uuid4().hex}" if on_disk else path
        try:
            if on_disk:
                system.create_dir(folder)
            with system.open_output_stream(draft, compression=None) as file:
                file.write(data)
            if on_disk:
                system.move(draft, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                if on_disk:
                    system.delete_file(draft)
            raise UnmirageError(f"cannot write {self}: {error}") from error

    def delete(self) -> None:
        """A file, or a folder with all that it holds."""
        system, path = self.locate()
        if (kind := system.get_file_info(path).type.name) != "NotFound":
            (system.delete_file if kind == "File" else system.delete_dir)(path)

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise DamagedError(f"{self} is damaged ({error}): restore or delete it") from error

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2, ensure_ascii=False, default=asdict).encode() + b"\n")

    def read_tensors(self) -> dict[str, "Tensor"]:
        from safetensors import SafetensorError
        from safetensors.torch import load, load_file

        try:
            return load(self.read()) if self.remote else load_file(self.uri)
        except SafetensorError as error:
            raise DamagedError(f"{self} is damaged ({error}): restore or delete it") from error

    def write_tensors(self, tensors: dict[str, "Tensor"]) -> None:
        from safetensors.torch import save

        self.write(save({name: tensor.detach().contiguous() for name, tensor in tensors.items()}))

    def read_rows(self) -> list[dict[str, Any]]:
        from pyarrow import BufferReader, parquet

        return parquet.read_table(BufferReader(self.read())).to_pylist()

    def write_rows(self, rows: list[dict[str, Any]]) -> None:
        from pyarrow import Table

        self.write_table(Table.from_pylist(rows))

    def write_table(self, table: "Table") -> None:
        from pyarrow import BufferOutputStream, parquet

        buffer = BufferOutputStream()
        parquet.write_table(table, buffer)
        self.write(buffer.getvalue().to_pybytes())


Location = Place | Path | str


@cache
def _file_system(root: str) -> tuple["FileSystem", str]:
    """Kept, since making a client can cost a request."""
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(root)


def join(parts: Iterable[dict[str, "Tensor"]]) -> dict[str, "Tensor"]:
    """Each name's tensors, end to end. A shard whose images were all skipped is an empty part."""
    import torch

    parts = [part for part in parts if part]
    return {name: torch.cat([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def read_joined(shards: Iterable[Place]) -> dict[str, "Tensor"]:
    return join(shard.read_tensors() for shard in shards)
