"""Faster forms of frozen layers, which compute what the stock ones do."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unmirage.engine.hooks import use_attention

_CACHED_SCORES = 2**21


class PackedLinear(nn.Module):
    """In oneDNN's own layout, which a plain linear layer rebuilds on each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class NarrowLinear(nn.Module):
    """Float32 arithmetic on weights kept in 16 bits, which halves what a decoding step reads."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(x, self.packed)


class SigmoidGelu(nn.Module):
    """GELU's tanh form through 1 + tanh(u) = 2 sigmoid(2u), since torch's tanh is slow."""

    def forward(self, x: Tensor) -> Tensor:
        slope = 2 * math.sqrt(2 / math.pi)
        gate = torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope)
        return gate.mul_(x).sigmoid_().mul_(x)


class FusedNorm(nn.Module):
    """A family's own RMS norm in one call, where it makes eight."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.arguments = norm.weight.shape, norm.weight.detach(), norm.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        return torch.rms_norm(x, *self.arguments)


def prepack(layer: nn.Module, like: Tensor) -> nn.Module:
    """The fastest form of `layer` for the device and precision of `like`."""
    if like.is_cuda and _is_rms_norm(layer) and layer.weight.device == like.device:
        return FusedNorm(layer)
    if not (like.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return layer
    single = like.dtype == torch.float32
    if type(layer) is nn.Linear and layer.weight.is_cpu:
        if single and _fits_in_half(layer.weight):
            return NarrowLinear(layer)
        if single or _has_bf16_products(like):
            return PackedLinear(layer)
    if single and _is_rms_norm(layer) and layer.weight.is_cpu:
        return FusedNorm(layer)
    return SigmoidGelu() if single and type(layer).__name__ == "GELUTanh" else layer


def prepack_all(module: nn.Module, like: Tensor) -> None:
    for name, child in module.named_children():
        setattr(module, name, prepack(child, like))
        prepack_all(child, like)


def attend_by_heads(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """Unmasked attention as plain products, of as few heads at a time as fit the caches."""
    at_once = max(1, _CACHED_SCORES // query.shape[2] ** 2)
    parts = zip(*(x.flatten(0, 1).split(at_once) for x in (query, key, value)), strict=True)
    heads = torch.cat([(scaling * q @ k.mT).softmax(-1) @ v for q, k, v in parts])
    return heads.view(query.shape).transpose(1, 2).contiguous(), None


def prepack_tower(layers: Sequence[nn.Module], like: Tensor) -> None:
    for layer in layers:
        prepack_all(layer, like)
    # Patches arrive transposed, and every later sum would inherit that and be copied again.
    layers[0].register_forward_pre_hook(lambda _, x: (x[0].contiguous(), *x[1:]))
    # Without AMX, torch's fused attention runs bfloat16 no faster than float32.
    if _has_bf16_products(like) and not torch.cpu._is_amx_tile_supported():
        config = next(part.config for part in layers[0].modules() if hasattr(part, "config"))
        use_attention(config, attend_by_heads)


def _has_bf16_products(like: Tensor) -> bool:
    is_bf16 = like.is_cpu and like.dtype == torch.bfloat16
    return is_bf16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _is_rms_norm(layer: nn.Module) -> bool:
    return type(layer).__name__.endswith("RMSNorm")


def _fits_in_half(weight: Tensor) -> bool:
    """Whether narrowing loses less than float32's own rounding, as for 16-bit checkpoints."""
    whole = weight.flatten()
    lost = whole.half().float().sub_(whole)
    return bool(lost @ lost <= 2**-48 * (whole @ whole))  # several times as fast as `norm`
