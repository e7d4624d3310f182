"""Device, precision and memory, chosen from the machine."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor, nn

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


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return psutil.virtual_memory().available


@contextmanager
def memory_bound_by(flag: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UnmirageError(f"the device ran out of memory: lower {flag}") from error


class PackedLinear(nn.Module):
    """A frozen linear layer in oneDNN's own layout, which a plain one rebuilds on each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def prepack(linear: nn.Linear) -> nn.Module:
    """The fastest form of `linear` for the few rows of a decoding step."""
    weight = linear.weight
    if weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        bf16 = weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if bf16 or weight.dtype == torch.float32:
            return PackedLinear(linear)
    return linear


def prepack_all(module: nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, prepack(child))
        else:
            prepack_all(child)
