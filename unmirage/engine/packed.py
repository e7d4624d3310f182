"""Faster forms of frozen layers on x86 processors, which compute what the stock ones do."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh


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
    if not (like.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return layer
    single = like.dtype == torch.float32
    if type(layer) is nn.Linear and layer.weight.is_cpu:
        if single and _fits_in_half(layer.weight):
            return NarrowLinear(layer)
        if single or (
            like.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        ):
            return PackedLinear(layer)
    if single and type(layer).__name__.endswith("RMSNorm") and layer.weight.is_cpu:
        return FusedNorm(layer)
    return SigmoidGelu() if single and type(layer) is GELUTanh else layer


def prepack_all(module: nn.Module, like: Tensor) -> None:
    for name, child in module.named_children():
        setattr(module, name, prepack(child, like))
        prepack_all(child, like)


def _fits_in_half(weight: Tensor) -> bool:
    """Whether narrowing loses less than float32's own rounding, as for 16-bit checkpoints."""
    return bool(torch.dist(weight, weight.half().float()) <= 2**-24 * weight.norm())
