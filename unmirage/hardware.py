"""Device, precision and memory, chosen from the machine."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch

from unmirage.errors import UnmirageError


def pick_device(name: str = "auto") -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [kind for kind, found in present.items() if found]
    if name == "auto":
        return torch.device(usable[0])
    if name not in usable:
        raise UnmirageError(
            f"--device {name} is not on this machine, which has {' and '.join(usable)}"
        )
    return torch.device(name)


def pick_dtype(device: torch.device, name: str = "auto") -> torch.dtype:
    """Half precision only where it is native: emulated, it is slower than float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "mps":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device, name: str = "auto") -> torch.autocast:
    """For training: dense products in bfloat16 where it is native, or where `name` says so."""
    return torch.autocast(device.type, torch.bfloat16, pick_dtype(device, name) == torch.bfloat16)


@contextmanager
def fast_products() -> Iterator[None]:
    """TF32 on CUDA, which suits training. The switch is the whole process's, so it is put back."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, True
    try:
        yield
    finally:
        matmul.allow_tf32 = before


def upload(values: Any, device: torch.device) -> torch.Tensor:
    """Copies to the device without waiting for the work queued on it."""
    return torch.from_numpy(np.asarray(values)).to(device, non_blocking=device.type == "cuda")


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return psutil.virtual_memory().available


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and pays page faults for the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 * 2**20)


@contextmanager
def memory_bound_by(flag: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UnmirageError(f"the device ran out of memory: lower {flag}") from error
