"""Files on any file system that pyarrow knows, each written whole or not at all."""

import contextlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unmirage.errors import UnmirageError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem
    from torch import Tensor


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("UNMIRAGE_CACHE") or shared / "unmirage")


@dataclass(frozen=True)
class Place:
    """A file or folder, by absolute path or URI. Imports wait until a format is used."""

    uri: str

    @classmethod
    def at(cls, location: str | Path) -> "Place":
        remote = "://" in str(location)
        return cls(
            str(location).rstrip("/") if remote else str(Path(location).expanduser().resolve())
        )

    def __truediv__(self, name: str) -> "Place":
        base, mark, options = self.uri.partition("?") if "://" in self.uri else (self.uri, "", "")
        return Place(f"{base}/{name}{mark}{options}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return self.locate()[1].rpartition("/")[2]

    def locate(self) -> tuple["FileSystem", str]:
        from pyarrow import fs

        if "://" not in self.uri:
            return fs.LocalFileSystem(), self.uri
        try:
            return fs.FileSystem.from_uri(self.uri)
        except (OSError, ValueError) as error:
            raise UnmirageError(f"cannot open {self}: {error}") from error

    def exists(self) -> bool:
        system, path = self.locate()
        return system.get_file_info(path).type.name != "NotFound"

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

    def sizes(self) -> dict[str, int]:
        """The bytes in each file of this folder, by name."""
        from pyarrow.fs import FileSelector

        system, path = self.locate()
        found = system.get_file_info(FileSelector(path, allow_not_found=True))
        return {info.base_name: info.size for info in found if info.is_file}

    def read(self) -> bytes:
        system, path = self.locate()
        with system.open_input_file(path) as file:
            return file.read()

    def write(self, data: bytes) -> None:
        system, path = self.locate()
        folder = path.rpartition("/")[0]
        draft = f"{folder}/.{uuid.uuid4().hex}"
        try:
            system.create_dir(folder)
            with system.open_output_stream(draft) as file:
                file.write(data)
            system.move(draft, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                system.delete_file(draft)
            raise UnmirageError(f"cannot write {self}: {error}") from error

    def delete(self) -> None:
        if self.exists():
            system, path = self.locate()
            system.delete_file(path)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2, ensure_ascii=False, default=asdict).encode() + b"\n")

    def read_tensors(self) -> dict[str, "Tensor"]:
        from safetensors.torch import load

        return load(self.read())

    def write_tensors(self, tensors: dict[str, "Tensor"]) -> None:
        from safetensors.torch import save

        self.write(save({name: tensor.detach().contiguous() for name, tensor in tensors.items()}))

    def read_rows(self) -> list[dict[str, Any]]:
        from pyarrow import BufferReader, parquet

        return parquet.read_table(BufferReader(self.read())).to_pylist()

    def write_rows(self, rows: list[dict[str, Any]]) -> None:
        from pyarrow import BufferOutputStream, Table, parquet

        buffer = BufferOutputStream()
        parquet.write_table(Table.from_pylist(rows), buffer)
        self.write(buffer.getvalue().to_pybytes())


def join(parts: Iterable[dict[str, "Tensor"]]) -> dict[str, "Tensor"]:
    """Each name's tensors, end to end. A shard whose images were all skipped is an empty part."""
    import torch

    parts = [part for part in parts if part]
    return {name: torch.cat([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def read_joined(shards: Iterable[Place]) -> dict[str, "Tensor"]:
    return join(shard.read_tensors() for shard in shards)
