"""Finds a model's files and tells one set of weights from another, without loading them."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils import tqdm
from safetensors import SafetensorError, safe_open

from unmirage.errors import UnmirageError

_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]
_SAMPLED_BYTES = 4096


class Checkpoint:
    """A folder, or a hub model as NAME or NAME@REVISION."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._home = self._fetch(["config.json"])
        if not (self._home / "config.json").is_file():
            raise UnmirageError(
                f"--model {name} has no config.json: it is not a transformers model"
            )
        self.config: dict[str, Any] = json.loads((self._home / "config.json").read_bytes())

    @property
    def pinned(self) -> str:
        """A name that means the same files from any directory and on any later day."""
        if Path(self.name).is_dir():
            return str(self._home)
        return f"{self.name.partition('@')[0]}@{self._home.name}"

    @property
    def downloaded(self) -> bool:
        return any(self._home.glob("*.safetensors"))

    @cached_property
    def folder(self) -> Path:
        """Downloads the weights, which are not needed to refuse a model."""
        folder = self._fetch(_FILES)
        if not any(folder.glob("*.safetensors")):
            raise UnmirageError(f"--model {self.name} has no .safetensors weights")
        return folder

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the middle of every tensor, so the same for a copy or a resharded one."""
        digest = hashlib.sha256()
        for tensor in sorted(self._tensors, key=lambda tensor: tensor.name):
            digest.update(tensor.name.encode() + tensor.middle)
        return digest.hexdigest()[:16]

    @cached_property
    def text_config(self) -> Any:
        """The language model's. config.json leaves out the values that are its class's defaults."""
        from transformers import AutoConfig

        return AutoConfig.from_pretrained(self._home, trust_remote_code=False).get_text_config()

    @property
    def parameters(self) -> int:
        return sum(tensor.numel for tensor in self._tensors)

    @cached_property
    def _tensors(self) -> list["_Tensor"]:
        return [t for file in self.folder.glob("*.safetensors") for t in _read_tensors(file)]

    def _fetch(self, patterns: list[str]) -> Path:
        if Path(self.name).is_dir():
            return Path(self.name).resolve()
        repo, _, revision = self.name.partition("@")
        try:
            return Path(
                snapshot_download(
                    repo, revision=revision or None, allow_patterns=patterns, tqdm_class=_BarIfSlow
                )
            )
        except errors.GatedRepoError as error:
            raise UnmirageError(
                f"--model {repo} is gated: accept its terms at https://huggingface.co/{repo}, "
                "then log in with `hf auth login` or set HF_TOKEN"
            ) from error
        except (errors.HFValidationError, OSError) as error:
            raise UnmirageError(
                f"--model {self.name} is neither a folder nor a model that the Hugging Face hub "
                f"serves ({type(error).__name__}): check the name, or `hf auth login`"
            ) from error


class _BarIfSlow(tqdm):
    """Shows a real download, and stays out of sight for files already in the cache."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 3})


@dataclass(frozen=True)
class _Tensor:
    name: str
    numel: int
    middle: bytes


def _read_tensors(path: Path) -> Iterator[_Tensor]:
    try:
        safe_open(path, "numpy")
    except SafetensorError as error:
        raise UnmirageError(f"{path} is damaged ({error}): download it again") from error
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data = file.tell()
        for name, entry in header.items():
            start, stop = entry["data_offsets"]
            size = min(stop - start, _SAMPLED_BYTES)
            file.seek(data + (start + stop - size) // 2)
            yield _Tensor(name, math.prod(entry["shape"]), file.read(size))
